//! The command line's words for a setting that a hint recommends.

use pvelink_model::advice::SettingHint;

/// `None` for the settings that only Terraform has.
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
        SettingHint::CloudInitDisk => return None,
        SettingHint::AccountName => "choose another --name".into(),
        SettingHint::Rotate => "add --rotate to make a new token and key".into(),
        SettingHint::ResetScope => "give the whole scope again with --reset-scope".into(),
        SettingHint::SaveElsewhere => {
            "save these elsewhere with --profile NAME or --vault PATH".into()
        }
        SettingHint::ApiUrl => "add --api URL with an address that this machine can reach, \
             and --ca FILE if a proxy there has a private CA"
            .into(),
    })
}
