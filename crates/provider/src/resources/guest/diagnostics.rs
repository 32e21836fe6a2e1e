//! Errors about a guest, with the advice that only a Terraform user can follow.

use pvelink_cluster::guest::{GuestError, noun};
use pvelink_model::advice::{Advice, Hint, Message, SettingHint};

use crate::schema::{Diag, wording};

pub fn wording(setting: &SettingHint) -> Option<String> {
    match setting {
        SettingHint::Wait => Some("raise `agent_timeout`".into()),
        other => wording::provider(other),
    }
}

pub fn to_diag(error: &GuestError) -> Diag {
    let hint = error.hint();
    let hint = match error {
        GuestError::Gone(_) => "plan again".into(),
        GuestError::HotplugFailed(..) => Hint::from("apply again, which reboots it").or(hint),
        GuestError::VmidTaken(_) => hint.or("import it"),
        GuestError::Unfinished { guest, node } => {
            hint.or(format!("import it as {node}/{}/{}", guest.kind, guest.vmid))
        }
        GuestError::Unidentified(guest) => format!(
            "look at it in Proxmox; if it is not this {}, drop this one with `terraform state rm`",
            noun(guest.kind)
        )
        .into(),
        GuestError::UnprivilegedIsFixed(_) => {
            hint.or("taint it, to destroy the container with its volumes and make another")
        }
        _ => hint,
    };
    Diag::error(Message::new(error.to_string(), hint))
}
