//! The resource `proxmox_node_key`.

use std::sync::LazyLock;

use pvelink_cluster::access::{AccessError, AccountName, AdminSession, AuthorizedKeys, NodeKey};
use pvelink_connect::ssh::{SshKey, SshLogin};
use pvelink_model::text::without_bom;
use pvelink_model::{HostKey, NodeName, PoolName};
use tokio::sync::Mutex;

use crate::context::ProviderContext;
use crate::schema::prelude::*;

names! { TABLE => HOST_KEY, ID, MISSING_ON, NAME, POOL, PRIVATE_KEY, PUBLIC_KEY, READ_ONLY, SSH }

static TABLE: LazyLock<BlockSpec> = LazyLock::new(|| {
    block("", "An SSH key that can run only pvelink's node program, on every node. The provider needs an administrator's `ssh`, or the password of `root@pam`.")
    // A generated key takes the place of `private_key = ""`, which a checked plan may not do.
    .with(BlockFlag::LegacyTypeSystem)
    .attributes([
        attribute("name", Text, "The owner of the snippets that it writes: up to 32 letters, digits, `-` and `_`.")
            .required()
            .canonical(canonical_as::<AccountName>)
            .with(Replaces),
        attribute("private_key", Text, "A key in OpenSSH's format, with no passphrase. If neither this nor `public_key` is set, an Ed25519 key is made. Null if only the public key is known, as after an import.")
            .or_computed()
            .canonical(|text| Ok(text.parse::<SshKey>()?.expose().to_owned()))
            .with(Sensitive),
        attribute("public_key", Text, "Give only this to keep the private key out of the state.").or_computed().canonical(public_key),
        attribute("read_only", Flag, "Lets it only list guests and find their addresses.").or_computed().default(false),
        attribute("pool", Text, "Limits it to the guests of this pool.").canonical(canonical_as::<PoolName>),
        attribute("ssh", Text, "Where it logs in, such as `root@192.0.2.10`.").computed(),
        attribute("host_key", Text, "The host key of that node.").computed(),
        attribute("missing_on", Codec::text_list(), "The nodes that lack the key, or this release's node program. The next apply installs it there.").computed(),
        attribute("id", Text, "The name in lower case. It is also the id to import.").computed(),
    ])
});

pub struct NodeKeyResource {
    context: ProviderContext,
    /// All keys share one file, and removing the last of them removes the node program too.
    lock: Mutex<()>,
}

impl ResourceType for NodeKeyResource {
    fn table(&self) -> Table {
        &TABLE
    }

    fn validate(&self, config: &Value, call: &Operation) {
        if !call.has_failed() {
            call.check(check_pair(&TABLE.canonicalize(config)));
        }
    }

    /// The refresh that follows fills in the rest, or finds that there is no such key.
    async fn import(&self, id: &str, _: &Operation) -> Result<State> {
        let name = canonical_as::<AccountName>(id)?;
        Ok(Value::object([(ID, name.as_str().into()), (NAME, name.into())]).into())
    }

    async fn read(&self, stored: &Value, _: &mut Vec<u8>, call: &Operation) -> Result<Value> {
        self.with_keys(call, async |keys| refresh(keys, stored, call).await).await
    }

    async fn plan(&self, change: Change, _: &Operation) -> Result<Plan> {
        Ok(plan(&change.config, &change.prior))
    }

    /// Ctrl-C does not interrupt it, since a new key would be installed and not stored.
    async fn apply(&self, change: Change, call: &Operation) -> State {
        let mut value = change.prior.clone();
        let outcome = self.with_keys(call, async |keys| {
            if change.planned.is_null() {
                keys.remove(&change.prior.required(NAME, str::parse)?).await?;
                value = Value::Null;
                return Ok(());
            }
            self.install(keys, &change, &mut value, call).await
        });
        call.check(outcome.await);
        value.into()
    }
}

impl NodeKeyResource {
    pub fn new(context: ProviderContext) -> Self {
        Self { context, lock: Mutex::default() }
    }

    async fn with_keys<T>(
        &self,
        call: &Operation,
        work: impl AsyncFnOnce(&AuthorizedKeys<'_>) -> Result<T>,
    ) -> Result<T> {
        let _lock = self.lock.lock().await;
        let session = call.interruptible(log_in_as_administrator(&self.context, call)).await?;
        Box::pin(work(&AuthorizedKeys::read(&session).await?)).await
    }

    /// Whatever happens, `state` holds the key once a node may have it.
    async fn install(
        &self,
        keys: &AuthorizedKeys<'_>,
        Change { prior, planned, .. }: &Change,
        state: &mut Value,
        call: &Operation,
    ) -> Result<()> {
        let name: AccountName = planned.required(NAME, str::parse)?;
        if prior.is_null() && keys.find(&name).is_some() {
            let text = format!("the node key '{name}' exists already, and is left as it is");
            return Err(Issue::error(text)
                .fix("choose another name")
                .fix(format!("to manage it here: terraform import proxmox_node_key.NAME {name}")));
        }
        let mut value = planned.clone();
        if planned[PRIVATE_KEY].is_unknown() {
            value.set(PRIVATE_KEY, NodeKey::generate(&name).expose());
        }
        if planned[PUBLIC_KEY].is_unknown() {
            value.set(PUBLIC_KEY, public_half(&value[PRIVATE_KEY]));
        }
        let given = TABLE.canonicalize(&value);
        let (_, public) = pair(&given, &TABLE.canonicalize(prior), false);
        let public = public.as_str().unwrap_or_default().to_owned();
        let pool = given.optional(POOL, str::parse)?;
        let key = NodeKey { name, public, read_only: given.is_true(READ_ONLY), pool };
        keys.check(&key).await?;
        let (ssh, host_key) = keys.login().await?;
        if prior.is_null() {
            value.set(ID, key.name.to_string());
            value.set(SSH, ssh.to_string());
            value.set(HOST_KEY, host_key.to_string());
        }
        *state = value;
        keys.install(&key).await?;

        let Some(private) = given.optional(PRIVATE_KEY, str::parse)? else { return Ok(()) };
        let login = self.context.other_login(ssh, Some(host_key), Some(private))?;
        // Only a warning: the key may be meant for a machine that has another way to the nodes.
        let (name, verified) = (&key.name, keys.verify(&key, login).await);
        if let Err(AccessError::VerificationFailed { why, hint, .. }) = verified {
            let text =
                format!("the node key '{name}' is installed, but does not work from this machine");
            call.report(Issue::warning(text).detail(&why).fix(hint));
        }
        Ok(())
    }
}

/// Uses the provider's SSH login if that is an administrator's, and otherwise the node's web shell.
async fn log_in_as_administrator<'a>(
    context: &ProviderContext,
    call: &'a Operation,
) -> Result<AdminSession<'a>> {
    let (settings, program) = (context.settings()?, context.program);
    let ssh = settings.logins.first().cloned();
    let mut ssh_error = None;
    if settings.has_node() {
        match AdminSession::log_in(ssh.clone(), program, false, false, call).await {
            Ok(session) => return Ok(session),
            Err(error) => ssh_error = Some(error),
        }
    }
    match (context.api().ok().filter(|api| api.credentials().is_root()), ssh_error) {
        (Some(api), _) => {
            let at_api = || format!("root@{}", settings.servers[0].origin.host()).parse();
            let ssh = ssh.map_or_else(|| at_api().map(SshLogin::new), Ok)?;
            Ok(AdminSession::log_in_by_web_shell(&api, ssh, program, false, call).await?)
        }
        (None, None | Some(AccessError::Restricted(_))) => {
            Err(Issue::error("a node key needs root on a node, which no token and no restricted key gives")
                .fix("give the provider an administrator's `ssh`, or pm_user = \"root@pam\" with pm_password and no token"))
        }
        (None, Some(error)) => Err(error.into()),
    }
}

fn plan(config: &Value, prior: &Value) -> Plan {
    let mut plan = TABLE.plan(config, prior);
    let (given, stored) = (TABLE.canonicalize(config), TABLE.canonicalize(prior));
    let (private, public) = pair(&given, &stored, prior.is_null());
    for (name, key) in [(PRIVATE_KEY, private), (PUBLIC_KEY, public)] {
        // A key that stays keeps its stored spelling.
        let key = if key == stored[name] { prior[name].clone() } else { key };
        if given[name].is_null() {
            plan.state.value.set(name, key);
        }
    }
    plan.state.value.set(MISSING_ON, Value::List(Vec::new()));
    plan
}

async fn refresh(keys: &AuthorizedKeys<'_>, stored: &Value, call: &Operation) -> Result<Value> {
    let name: AccountName = stored.required(NAME, str::parse)?;
    let public = TABLE.canonicalize(stored).get::<String>(PUBLIC_KEY);
    if public.is_some_and(|public| keys.has_other_line(&name, &public)) {
        call.report(
            Issue::warning(format!("the node key '{name}' may not be restricted"))
                .detail("Root's authorized_keys has it on a line that this resource did not write.")
                .fix("remove that line from /root/.ssh/authorized_keys"),
        );
    }
    let Some(key) = keys.find(&name) else { return Ok(Value::Null) };
    let outdated = keys.outdated_nodes(&key).await?;
    let (ssh, host_key) = keys.login().await?;
    let found = Value::object([
        (PUBLIC_KEY, key.public.into()),
        (READ_ONLY, key.read_only.into()),
        (POOL, key.pool.as_ref().map(PoolName::as_str).into()),
        (SSH, ssh.to_string().into()),
        (HOST_KEY, host_key.to_string().into()),
    ]);
    let mut value = TABLE.refresh(stored, &found);
    value.set(MISSING_ON, outdated.iter().map(NodeName::as_str).collect::<Value>());
    Ok(value)
}

/// Accepts one key with no options, since those would be dropped.
fn public_key(text: &str) -> Result<String> {
    let text = without_bom(text).trim();
    let key = canonical_as::<HostKey>(text).ok().filter(|key| {
        text.split_whitespace().next() == key.split(' ').next() && !text.contains(['\n', '\r'])
    });
    key.ok_or_else(|| "it is not one public key, such as ssh-ed25519 AAAA...".into())
}

/// Null if it cannot be worked out.
fn public_half(private: &Value) -> Value {
    let half = || Some(private.as_str()?.parse::<SshKey>().ok()?.public()?.key);
    if private.is_unknown() { Value::Unknown } else { half().into() }
}

fn check_pair(given: &Value) -> Result<()> {
    match (&given[PRIVATE_KEY], public_half(&given[PRIVATE_KEY]), &given[PUBLIC_KEY]) {
        (Value::String(_), Value::Null, Value::Null) => Err(PRIVATE_KEY
            .invalid("its public half cannot be read from it")
            .fix("set `public_key` too, or give an Ed25519 or RSA key in OpenSSH's own format")),
        (_, Value::String(half), Value::String(public)) if half != *public => {
            Err(PUBLIC_KEY.invalid("it does not belong to `private_key`").fix("leave it out"))
        }
        _ => Ok(()),
    }
}

/// The private and the public key to have. A key that exists stays until another is given.
fn pair(given: &Value, prior: &Value, is_new: bool) -> (Value, Value) {
    let or = |value: Value, other: &Value| if value.is_null() { other.clone() } else { value };
    match (&given[PRIVATE_KEY], &given[PUBLIC_KEY]) {
        (Value::Null, Value::Null) if is_new => (Value::Unknown, Value::Unknown),
        (Value::Null, Value::Null) => {
            (prior[PRIVATE_KEY].clone(), or(public_half(&prior[PRIVATE_KEY]), &prior[PUBLIC_KEY]))
        }
        (Value::Null, Value::Unknown) => (Value::Unknown, Value::Unknown),
        (Value::Null, public) => {
            let belongs = public_half(&prior[PRIVATE_KEY]) == *public;
            (belongs.then(|| prior[PRIVATE_KEY].clone()).into(), public.clone())
        }
        (private, public) => (private.clone(), or(public.clone(), &public_half(private))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_pair() -> (Value, Value) {
        let private = Value::from(SshKey::generate("").expose());
        (private.clone(), public_half(&private))
    }

    fn keys(private: &Value, public: &Value) -> Value {
        Value::object([(PRIVATE_KEY, private.clone()), (PUBLIC_KEY, public.clone())])
    }

    #[test]
    fn a_key_stays_until_another_is_given() {
        let (ours, other, null) = (new_pair(), new_pair(), Value::Null);
        let (nothing, stored) = (keys(&null, &null), keys(&ours.0, &ours.1));
        assert_eq!(pair(&nothing, &nothing, true), (Value::Unknown, Value::Unknown));
        assert_eq!(pair(&nothing, &stored, false), ours);
        assert_eq!(pair(&keys(&null, &ours.1), &stored, false), ours);
        assert_eq!(pair(&keys(&other.0, &null), &stored, false), other);
        let only_public = (null.clone(), other.1.clone());
        assert_eq!(pair(&keys(&null, &other.1), &stored, false), only_public);
        // After an import, and after someone has put another key on our line.
        assert_eq!(pair(&nothing, &keys(&null, &other.1), false), only_public);
        assert_eq!(pair(&nothing, &keys(&ours.0, &other.1), false), ours);
    }

    #[test]
    fn a_blank_key_is_the_same_as_none() {
        let (ours, blank, null) = (new_pair(), Value::from(""), Value::Null);
        let planned = |config: Value, prior: &Value| {
            let value = plan(&config, prior).state.value;
            (value[PRIVATE_KEY].clone(), value[PUBLIC_KEY].clone())
        };
        assert_eq!(planned(keys(&blank, &blank), &keys(&ours.0, &ours.1)), ours);
        assert_eq!(planned(keys(&blank, &ours.1), &null), (null.clone(), ours.1));
        assert_eq!(planned(keys(&blank, &blank), &null), (Value::Unknown, Value::Unknown));
    }

    #[test]
    fn two_halves_must_belong_together() {
        let (ours, other) = (new_pair(), new_pair());
        let check = |given| check_pair(&given).map_err(|error| error.message.text);
        assert_eq!(check(keys(&ours.0, &ours.1)), Ok(()));
        assert_eq!(
            check(keys(&ours.0, &other.1)),
            Err("`public_key`: it does not belong to `private_key`".into())
        );
    }

    #[test]
    fn a_public_key_brings_no_option_and_no_second_line_with_it() {
        assert_eq!(public_key("\u{feff}ssh-rsa AAAAB3 me@laptop\r\n"), Ok("ssh-rsa AAAAB3".into()));
        for bad in ["pty ssh-rsa AAAAB3", "ssh-rsa AAAAB3\nssh-rsa AAAAC3", "~/.ssh/id_rsa.pub"] {
            assert!(public_key(bad).is_err(), "{bad}");
        }
    }
}
