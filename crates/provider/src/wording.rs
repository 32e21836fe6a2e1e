//! Messages that were written for the command line, put in terms of Terraform's arguments.

use std::fmt::Display;

use pvelink_model::advice::{Message, SettingHint};
use pvelink_tfplugin::Diagnostic;

const ARGUMENTS: [(&str, &str); 11] = [
    ("--ca", "`ca`"),
    ("--fingerprint", "`fingerprint`"),
    ("--insecure", "`pm_tls_insecure`"),
    ("--known", "the state"),
    ("--nic", "`nic`"),
    ("--profile", "`profile`"),
    ("--ssh", "`ssh`"),
    ("--ssh-config", "`ssh_config`"),
    ("--strict", "`strict`"),
    ("--subnet", "the provider's `subnets`:"),
    ("--wait", "`wait`"),
];

pub fn reworded(message: impl Display) -> String {
    let mut in_command = false;
    let mut result = String::new();
    for word in message.to_string().split_inclusive([' ', '\n']) {
        // A command that the user is to run keeps its flags.
        in_command |= ["pvelink ", "`pvelink "].contains(&word);
        let flag = word.trim_end_matches([' ', '\n', ',', ';', '.']);
        match ARGUMENTS.iter().find(|(name, _)| *name == flag && !in_command) {
            Some((_, argument)) => result.extend([*argument, &word[flag.len()..]]),
            None => result.push_str(word),
        }
        in_command &= !word.ends_with('\n') && !flag.ends_with('`');
    }
    result
}

fn worded(message: impl Into<Message>) -> String {
    reworded(message.into().worded(|setting| match setting {
        SettingHint::Ca => Some("give `ca` a copy of the node's /etc/pve/pve-root-ca.pem".into()),
        SettingHint::Profile => Some("name one with `profile`".into()),
        SettingHint::CloudInitDisk => {
            Some("use proxmox_cloud_init_disk, which needs only a token".into())
        }
        _ => None,
    }))
}

pub fn error(message: impl Into<Message>) -> Diagnostic {
    Diagnostic::error(worded(message))
}

pub fn warning(message: impl Into<Message>) -> Diagnostic {
    Diagnostic::warning(worded(message))
}

#[cfg(test)]
mod tests {
    #[test]
    fn flags_become_arguments_except_within_a_command() {
        assert_eq!(
            super::reworded(
                "run `pvelink setup --ca f`, or give --ca.\npvelink ip --wait\n--wait --waiter"
            ),
            "run `pvelink setup --ca f`, or give `ca`.\npvelink ip --wait\n`wait` --waiter"
        );
    }
}
