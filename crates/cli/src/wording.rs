//! The command line's words for a setting that a hint recommends.

use pvelink_model::advice::SettingHint;

/// The command line has a flag for every setting, so this is never `None`.
#[expect(clippy::unnecessary_wraps, reason = "it is a `Wording`")]
pub fn flag(setting: &SettingHint) -> Option<String> {
    Some(match setting {
        SettingHint::Ca => "give --ca a copy of the node's /etc/pve/pve-root-ca.pem".into(),
        SettingHint::Profile => "name one with --profile".into(),
        SettingHint::Ssh => "name a node with --ssh root@NODE".into(),
        SettingHint::Wait => "use --wait".into(),
        SettingHint::Nic => "choose another NIC with --nic".into(),
        SettingHint::Known => "give it with --known".into(),
        SettingHint::Subnet(subnet) => format!("add --subnet {subnet} (or PVELINK_SUBNETS)"),
        SettingHint::Unverified => "accept that with --unverified".into(),
        SettingHint::Overwrite => "add --overwrite".into(),
        SettingHint::AsAdmin => "add --as-admin".into(),
    })
}
