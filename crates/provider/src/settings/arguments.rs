//! The provider block's arguments, and the variables that stand in for them.

use pvelink_connect::{Environment, SettingKey};
use pvelink_tfplugin::{Attribute, Block, Diagnostic, Mode, Type, Value};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Secret,
    Switch,
    Number,
    List,
    Map,
}

use Kind::{List, Map, Number, Secret, Switch, Text};

/// The name, the variable if there is one, the kind and the description.
#[rustfmt::skip]
const ARGUMENTS: &[(&str, &str, Kind, &str)] = &[
    ("profile", "PVELINK_PROFILE", Text, "A profile that `pvelink setup` saved. By default, the default one."),
    ("vault", "PVELINK_VAULT", Text, "A Vault KV v2 secret with the settings, such as `secret/proxmox/terraform`. It is read with Vault's own `VAULT_*` variables, and reaches neither plan nor state."),
    ("ssh", SettingKey::SSH.variable, Text, "A node, as `[user@]host[:port]` or an SSH alias. Without it, only guest agents and containers give addresses."),
    ("ssh_config", SettingKey::SSH_CONFIG.variable, Text, "An SSH config file to use in place of your own."),
    ("ssh_key", SettingKey::SSH_KEY.variable, Secret, "A private key without a passphrase, as text or base64. It is never written to disk."),
    ("ssh_host_key", SettingKey::SSH_HOST_KEY.variable, Text, "The node's host key, such as `ssh-ed25519 AAAA...`."),
    ("nodes", SettingKey::NODES.variable, Text, "The nodes to fail over to, as `pvelink setup --export` prints them."),
    ("ca", SettingKey::CA.variable, Text, "The CA of the API's certificate: a path, or the PEM text."),
    ("fingerprint", SettingKey::FINGERPRINT.variable, Text, "The SHA-256 fingerprint of the API's certificate, in place of a CA."),
    ("subnets", SettingKey::SUBNETS.variable, List, "Ranges to ask about where the node has no address, each `[BRIDGE[.VLAN]=]CIDR`."),
    ("skip_conflict_check", "PVELINK_NO_CONFLICT_CHECK", Switch, "Accept a guest's address even if another machine also answers for it. Default: false."),
    ("pm_api_url", SettingKey::URL.variable, Text, "Such as `https://pve:8006/api2/json`."),
    ("pm_api_token_id", SettingKey::TOKEN_ID.variable, Text, "Such as `terraform@pve!tf`. A token wins over a password."),
    ("pm_api_token_secret", SettingKey::TOKEN_SECRET.variable, Secret, "The token's secret."),
    ("pm_user", SettingKey::USER.variable, Text, "A user with its realm, such as `root@pam`."),
    ("pm_password", SettingKey::PASSWORD.variable, Secret, "The user's password."),
    ("pm_otp", SettingKey::OTP.variable, Secret, "A code for the user's second factor. It is required if `PM_OTP_PROMPT` is 1, but never asked for."),
    ("pm_tls_insecure", SettingKey::INSECURE.variable, Switch, "Accept any certificate. Credentials from `pvelink setup` still go only to the cluster pinned with them. Default: false."),
    ("pm_http_headers", "PM_HTTP_HEADERS", Secret, "Headers for every API request, as `Name,value,Name,value`."),
    ("pm_proxy_server", "PM_PROXY", Text, "A proxy for the API, as `http://` or `socks5://[user:password@]host:port`. SSH does not use it."),
    ("pm_timeout", "PM_TIMEOUT", Number, "Seconds that one Proxmox task may take. Default: 1200."),
    ("pm_parallel", "", Number, "How many guests may be changed at once. By default, only Terraform's `-parallelism` limits that."),
    ("pm_debug", "PM_DEBUG", Switch, "Log every API request, without secrets, to `pm_log_file` if that is enabled, and else to Terraform's `TF_LOG`. Default: false."),
    ("pm_log_enable", "", Switch, "Log to `pm_log_file`. Default: false."),
    ("pm_log_file", "", Text, "Default: `terraform-plugin-proxmox.log`."),
    ("pm_log_levels", "", Map, "Such as `{ _default = \"debug\" }`. There is one log, and it takes the most detailed level given. The key `_capturelog` adds the API's requests. Default: `info`."),
    ("pm_minimum_permission_check", "", Switch, "False turns off the check of `pm_minimum_permission_list`. Nothing else is checked in advance."),
    ("pm_minimum_permission_list", "", List, "Privileges to warn about if the login lacks them on `/`. By default, none."),
    ("pm_dangerously_ignore_unknown_attributes", "PM_DANGEROUSLY_IGNORE_UNKNOWN_ATTRIBUTES", Switch, "No effect, as in Telmate's provider."),
];

pub fn schema() -> Block {
    let block = Block::new(
        "Which Proxmox VE cluster to reach, and how. An argument wins over its variable, and both \
         over a profile or Vault. After `pvelink setup`, the block can be empty.",
    );
    ARGUMENTS.iter().fold(block, |block, &(name, variable, kind, description)| {
        let form = match kind {
            Text | Secret => Type::String,
            Switch => Type::Bool,
            Number => Type::Number,
            List => Type::list(Type::String),
            Map => Type::map(Type::String),
        };
        let description = match variable {
            "" => description.to_owned(),
            _ => format!("{description} Variable: `{variable}`."),
        };
        let attribute = Attribute::new(form, Mode::Optional, description);
        block.attribute(name, Attribute { sensitive: kind == Secret, ..attribute })
    })
}

/// The block laid over the environment.
pub struct Arguments<'a> {
    pub config: &'a Value,
    pub environment: Environment,
}

impl<'a> Arguments<'a> {
    pub fn new(config: &'a Value, mut environment: Environment) -> Self {
        for &(name, variable, ..) in ARGUMENTS.iter().filter(|argument| !argument.1.is_empty()) {
            if let Some(text) = text(&config[name]) {
                environment.set_from_argument(variable, name, text);
            }
        }
        Self { config, environment }
    }

    /// The argument, or else its variable. An error names whichever it came from.
    pub fn get<T, Why: std::fmt::Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, Why>,
    ) -> Result<Option<T>, Diagnostic> {
        let variable = ARGUMENTS.iter().find(|it| it.0 == name).expect("it is in the table").1;
        let given = text(&self.config[name]);
        let label = if given.is_some() { name } else { variable };
        let text = given.as_deref().or(self.environment.get(variable));
        text.map(|text| parse(text.trim()))
            .transpose()
            .map_err(|why| self.blame(label, format!("{label}: {why}")))
    }

    /// An error that points at `label`, if that is an argument.
    pub fn blame(&self, label: &str, message: String) -> Diagnostic {
        let error = crate::wording::error(message);
        if self.config[label].is_null() { error } else { error.at(label) }
    }
}

/// A value as its variable would spell it. Blank is unset, since modules often default to `""`.
fn text(value: &Value) -> Option<String> {
    let text = match value {
        Value::List(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(","),
        _ => Type::String.conform(value.clone()).as_str()?.to_owned(),
    };
    (!text.trim().is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_is_an_argument() {
        for field in SettingKey::ALL {
            assert!(ARGUMENTS.iter().any(|it| it.1 == field.variable), "{}", field.variable);
        }
    }

    #[test]
    fn an_argument_wins_unless_it_is_blank_and_errors_name_the_source() {
        let environment = [("PM_TIMEOUT", "7"), ("PM_PROXY", "x"), ("PM_DEBUG", "x")];
        let config = Value::object([
            ("pm_timeout", 9.into()),
            ("pm_proxy_server", "".into()),
            ("pm_parallel", 1.5.into()),
        ]);
        let arguments = Arguments::new(&config, environment.into_iter().collect());
        let number = |name| {
            let number = arguments.get(name, |text| text.parse::<u8>().map_err(|_| "bad"));
            number.map_err(|error| format!("{} at {}", error.summary, error.path))
        };
        assert_eq!(number("pm_timeout"), Ok(Some(9)));
        assert_eq!(number("pm_proxy_server"), Err("PM_PROXY: bad at ".into()));
        assert_eq!(number("pm_parallel"), Err("pm_parallel: bad at pm_parallel".into()));
        assert_eq!(number("pm_log_file"), Ok(None));
    }
}
