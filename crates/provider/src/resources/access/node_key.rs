//! The resource `proxmox_node_key`.

use pvelink_cluster::access::{AccessError, AccountName, AuthorizedKeys, NodeKey};
use pvelink_connect::ssh::SshKey;
use pvelink_model::text::without_bom;
use pvelink_model::{HostKey, NodeName, PoolName};
use pvelink_tfplugin::Mode::{Computed, Optional, OptionalComputed, Required};
use pvelink_tfplugin::{Block, Call, Change, Diagnostic, Plan, Resource, State, Type, Value};
use tokio::sync::Mutex;

use super::field::{Field, Fields, as_a, blame, is_on, parsed, text};
use super::login::{self, Teller};
use crate::{Context, wording};

const PRIVATE: &str = "private_key";
const PUBLIC: &str = "public_key";

pub struct NodeKeys {
    context: Context,
    fields: Fields,
    /// All keys share one file, and the last of them takes the node program with it.
    turn: Mutex<()>,
}

fn fields() -> Fields {
    let name = "The owner of the snippets that it writes: up to 32 letters, digits, `-` and `_`.";
    let private = "A key in OpenSSH's format, with no passphrase. If neither this nor `public_key` is set, \
        an Ed25519 key is made. Null if only the public key is known, as after an import.";
    let missing =
        "The nodes that lack the key, or this release's node program. The next apply mends them.";
    Fields(vec![
        Field::text("name", Required, name).spelt(as_a::<AccountName>).key(),
        Field::text(PRIVATE, OptionalComputed, private).spelt(private_key).sensitive(),
        Field::text(
            PUBLIC,
            OptionalComputed,
            "Give only this to keep the private key out of the state.",
        )
        .spelt(public_key),
        Field::switch("read_only", false, "Lets it only list guests and find their addresses."),
        Field::text("pool", Optional, "Limits it to the guests of this pool.")
            .spelt(as_a::<PoolName>),
        Field::text("ssh", Computed, "Where it logs in, such as `root@192.0.2.10`."),
        Field::text("host_key", Computed, "The host key of that node."),
        Field::new("missing_on", Type::list(Type::String), Computed, missing),
        Field::text("id", Computed, "The name in lower case. It is also the id to import."),
    ])
}

impl Resource for NodeKeys {
    fn schema(&self) -> Block {
        self.fields.block(
            "An SSH key that can run only pvelink's node program, on every node. The provider needs \
             an administrator's `ssh`, or the password of `root@pam`.",
        )
    }

    fn validate(&self, config: &Value, call: &Call) {
        self.fields.validate(config, call);
        if !call.has_failed() {
            call.check(check_pair(&self.fields.canonical(config)));
        }
    }

    /// The refresh that follows fills in the rest, or finds that there is no such key.
    async fn import(&self, id: &str, _: &Call) -> Result<State, Diagnostic> {
        let name = id.parse::<AccountName>()?.to_string();
        let value = Value::object([("id", name.as_str().into()), ("name", name.into())]);
        Ok(State { value, private: Vec::new() })
    }

    async fn read(&self, state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.context.is_known() {
            return Ok(state);
        }
        let value = self.with_ring(call, async |ring| self.refresh(ring, &state.value, call).await);
        Ok(State { value: value.await?, private: Vec::new() })
    }

    async fn plan(&self, change: Change, _: &Call) -> Result<Plan, Diagnostic> {
        let Change { config, prior, private, .. } = change;
        let (mut value, replace) = self.fields.plan(&config, &prior);
        let given = self.fields.canonical(&config);
        let (private_key, public_key) =
            pair(&given, &self.fields.canonical(&prior), prior.is_null());
        for (name, chosen) in [(PRIVATE, private_key), (PUBLIC, public_key)] {
            if given[name].is_null() {
                value.set(name, chosen);
            }
        }
        // As the state spells them, where that means the same.
        value = self.fields.refreshed(&prior, &value);
        value.set("missing_on", Value::List(Vec::new()));
        Ok(Plan { state: State { value, private }, replace })
    }

    /// Ctrl-C does not cut it short, since a new key would be installed and not stored.
    async fn apply(&self, change: Change, call: &Call) -> State {
        let mut value = change.prior.clone();
        let outcome = self.with_ring(call, async |ring| {
            if change.planned.is_null() {
                ring.remove(&parsed(&change.prior, "name")?).await.map_err(wording::error)?;
                value = Value::Null;
                return Ok(());
            }
            self.install(ring, &change, &mut value, call).await
        });
        call.check(outcome.await);
        State { value, private: change.private }
    }
}

impl NodeKeys {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), fields: fields(), turn: Mutex::default() }
    }

    async fn with_ring<T>(
        &self,
        call: &Call,
        work: impl AsyncFnOnce(&AuthorizedKeys<'_>) -> Result<T, Diagnostic>,
    ) -> Result<T, Diagnostic> {
        let (_turn, teller) = (self.turn.lock().await, Teller(call));
        let logging_in = Box::pin(login::administrator(&self.context, &teller));
        let administrator = call.stop.or(logging_in).await??;
        let ring = AuthorizedKeys::read(&administrator).await.map_err(wording::error)?;
        Box::pin(work(&ring)).await
    }

    async fn refresh(
        &self,
        ring: &AuthorizedKeys<'_>,
        stored: &Value,
        call: &Call,
    ) -> Result<Value, Diagnostic> {
        let name: AccountName = parsed(stored, "name")?;
        let public = text(&self.fields.canonical(stored), PUBLIC);
        if !public.is_empty() && ring.has_other_line(&name, &public) {
            call.report(Diagnostic::warning(format!(
                "the node key '{name}' may not be restricted\n\
                 Root's authorized_keys has it on a line that this resource did not write.\n\
                 fix: remove that line from /root/.ssh/authorized_keys"
            )));
        }
        let Some(key) = ring.find(&name) else { return Ok(Value::Null) };
        let outdated_nodes = ring.outdated_nodes(&key).await.map_err(wording::error)?;
        let (ssh, host_key) = ring.login().await.map_err(wording::error)?;
        let found = Value::object([
            (PUBLIC, key.public.into()),
            ("read_only", key.read_only.into()),
            ("pool", key.pool.as_ref().map(PoolName::as_str).into()),
            ("ssh", ssh.to_string().into()),
            ("host_key", host_key.to_string().into()),
        ]);
        let mut value = self.fields.refreshed(stored, &found);
        value.set("missing_on", outdated_nodes.iter().map(NodeName::as_str).collect::<Value>());
        Ok(value)
    }

    /// Whatever happens, `state` then holds the key if a node may.
    async fn install(
        &self,
        ring: &AuthorizedKeys<'_>,
        Change { prior, planned, .. }: &Change,
        state: &mut Value,
        call: &Call,
    ) -> Result<(), Diagnostic> {
        let name: AccountName = parsed(planned, "name")?;
        if prior.is_null() && ring.find(&name).is_some() {
            return Err(Diagnostic::error(format!(
                "the node key '{name}' exists already, and is left as it is\n\
                 fix: choose another name, or to manage it here: terraform import proxmox_node_key.NAME {name}"
            )));
        }
        let mut value = planned.clone();
        if planned[PUBLIC].is_unknown() {
            let made = NodeKey::generate(&name);
            value.set(PRIVATE, made.expose());
            value.set(PUBLIC, public_half(&value[PRIVATE]));
        }
        let given = self.fields.canonical(&value);
        let key = NodeKey {
            name,
            public: text(&given, PUBLIC),
            read_only: is_on(&given, "read_only"),
            pool: given["pool"].as_str().map(str::parse).transpose()?,
        };
        ring.check(&key).await.map_err(wording::error)?;
        let (ssh, host_key) = ring.login().await.map_err(wording::error)?;
        if prior.is_null() {
            value.set("id", key.name.to_string());
            value.set("ssh", ssh.to_string());
            value.set("host_key", host_key.to_string());
        }
        *state = value;
        ring.install(&key).await.map_err(wording::error)?;

        let Some(private) = given[PRIVATE].as_str() else { return Ok(()) };
        let login = login::with_key(&self.context, ssh, Some(host_key), Some(private.parse()?))?;
        // Only a warning: the key may be meant for a machine that has another way to the nodes.
        if let Err(AccessError::VerificationFailed { why, hint, .. }) =
            ring.verify(&key, login).await
        {
            let text = format!(
                "the node key '{}' is installed, but does not work from this machine\n{why}",
                key.name
            );
            call.report(wording::warning(pvelink_model::advice::Message::new(text, hint)));
        }
        Ok(())
    }
}

fn private_key(text: &str) -> Result<String, String> {
    text.parse::<SshKey>().map(|key| key.expose().to_owned()).map_err(|why| why.to_string())
}

/// One key, without the options that would be dropped from it.
fn public_key(text: &str) -> Result<String, String> {
    let text = without_bom(text).trim();
    let key = as_a::<HostKey>(text).ok().filter(|key| {
        text.split_whitespace().next() == key.split(' ').next() && !text.contains(['\n', '\r'])
    });
    key.ok_or_else(|| "it is not one public key, such as ssh-ed25519 AAAA...".into())
}

/// Null if it cannot be worked out.
fn public_half(private: &Value) -> Value {
    let half = || Some(private.as_str()?.parse::<SshKey>().ok()?.public()?.key);
    if private.is_unknown() { Value::Unknown } else { half().into() }
}

fn check_pair(given: &Value) -> Result<(), Diagnostic> {
    match (&given[PRIVATE], public_half(&given[PRIVATE]), &given[PUBLIC]) {
        (Value::String(_), Value::Null, Value::Null) => Err(blame(
            PRIVATE,
            "its public half cannot be read from it\nfix: set `public_key` too, or give an Ed25519 or RSA key in OpenSSH's own format",
        )),
        (_, Value::String(half), Value::String(public)) if half != *public => {
            Err(blame(PUBLIC, "it does not belong to `private_key`\nfix: leave it out"))
        }
        _ => Ok(()),
    }
}

/// The private and the public key to have. A key that exists stays until another is given.
fn pair(given: &Value, prior: &Value, is_new: bool) -> (Value, Value) {
    let or = |value: Value, other: &Value| if value.is_null() { other.clone() } else { value };
    match (&given[PRIVATE], &given[PUBLIC]) {
        (Value::Null, Value::Null) if is_new => (Value::Unknown, Value::Unknown),
        (Value::Null, Value::Null) => {
            (prior[PRIVATE].clone(), or(public_half(&prior[PRIVATE]), &prior[PUBLIC]))
        }
        (Value::Null, Value::Unknown) => (Value::Unknown, Value::Unknown),
        (Value::Null, public) => {
            let belongs = public_half(&prior[PRIVATE]) == *public;
            (belongs.then(|| prior[PRIVATE].clone()).into(), public.clone())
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
        Value::object([(PRIVATE, private.clone()), (PUBLIC, public.clone())])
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
    fn two_halves_must_belong_together() {
        let (ours, other) = (new_pair(), new_pair());
        let check = |given| check_pair(&given).map_err(|error| error.summary);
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
