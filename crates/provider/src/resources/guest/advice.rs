//! The advice on a guest's errors that only a Terraform user can follow.

use pvelink_cluster::guest::{GuestError, noun};
use pvelink_model::GuestKind;
use pvelink_model::advice::{Advice, Hint, Message};

/// The error with its own hint, and with what Terraform offers besides.
pub fn message(error: &GuestError) -> Message {
    let hint = error.hint();
    let hint = match error {
        GuestError::Gone(_) => "plan again".into(),
        GuestError::HotplugFailed(..) => Hint::from("apply again, which reboots it").or(hint),
        GuestError::VmidTaken(_) => hint.or("import it"),
        GuestError::Unfinished { guest, node } => {
            let kind = if guest.kind == GuestKind::Qemu { "qemu" } else { "lxc" };
            hint.or(format!("import it as {node}/{kind}/{}", guest.vmid))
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
    Message::new(error.to_string(), hint)
}

/// [`message`] as text.
pub fn worded(error: &GuestError) -> String {
    message(error).worded(|_| None)
}
