//! How the hints of shared code are put in Terraform's terms.
//!
//! A resource that has arguments of its own for a setting words that one itself, and leaves the
//! others to [`provider`].

use pvelink_model::advice::SettingHint;

/// The settings of the provider block, which apply to every resource.
pub fn provider(setting: &SettingHint) -> Option<String> {
    Some(match setting {
        SettingHint::Ca => "give `ca` a copy of the node's /etc/pve/pve-root-ca.pem".into(),
        SettingHint::Profile => "choose one with the provider's `profile`".into(),
        SettingHint::Ssh => "name a node in the provider's `ssh`".into(),
        SettingHint::Subnet(subnet) => format!("add \"{subnet}\" to the provider's `subnets`"),
        SettingHint::CloudInitDisk => {
            "use proxmox_cloud_init_disk, which needs only a token".into()
        }
        _ => return None,
    })
}
