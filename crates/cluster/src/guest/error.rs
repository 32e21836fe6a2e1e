//! Why a guest cannot be read, created, changed or destroyed.

use pvelink_api::ApiError;
use pvelink_model::advice::{Advice, Hint, Message};
use pvelink_model::{DiskSize, GuestKind, NodeName, Slot, Vmid, text::listed};

use super::label::{GuestLabel, disk_noun, noun};

/// The hints hold for every front end. One that can import or replace a guest adds that itself.
#[derive(Clone, Debug, thiserror::Error)]
pub enum GuestError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(
        "{key} cannot shrink from {has} to {wanted}\nProxmox only grows {}s. Nothing was changed.",
        disk_noun(*.kind)
    )]
    Shrink { kind: GuestKind, key: String, has: DiskSize, wanted: DiskSize },
    #[error(
        "{key} holds {volume}, which is not this {}'s own\nIt is never moved or grown. Nothing was changed.",
        noun(*.kind)
    )]
    ForeignVolume { kind: GuestKind, key: String, volume: String },
    #[error("{0} must be rebooted to change {keys}, and may not be", keys = listed(.1))]
    NeedsReboot(GuestLabel, Vec<String>),
    /// With the line of Proxmox's error that says why.
    #[error("{0} would not take a change while it runs\n{1}")]
    HotplugFailed(GuestLabel, String),
    #[error("what {wanted} is to hold is in {ignored}, which is to be left alone")]
    InIgnoredSlot { ignored: Slot, wanted: Slot },
    /// With the key of a container's mount point.
    #[error("{0} has no volume yet")]
    NoVolume(String),
    /// With the value that the container has.
    #[error(
        "`unprivileged` is {0} for this container, and cannot change\n\
         It is fixed when a container is made, and a clone has its source's."
    )]
    UnprivilegedIsFixed(bool),
    #[error("a template cannot become a container again")]
    TemplateIsPermanent,
    #[error(
        "the vmid {} is held by a guest that does not show whose it is\n\
         It is being cloned, or is hidden from this login, and may be someone else's.", .0.vmid
    )]
    Unidentified(GuestLabel),
    /// Something that the guest needs does not exist, or is hidden from the login.
    #[error("{}", .message.text)]
    Missing { subject: ErrorSubject, message: Message },
    #[error("{} guests are called {name}: {}", .vmids.len(), listed(.vmids))]
    AmbiguousSource { name: String, vmids: Vec<Vmid> },
    #[error(
        "the vmid {0} is taken\nThe guest that has it was not touched. A run that was killed may have made it."
    )]
    VmidTaken(Vmid),
    #[error(
        "{guest} on {node} has the same {}, and is unfinished\n\
         An earlier run was killed while creating it, or is still at work. No second {} was made.",
        if .guest.kind == GuestKind::Qemu { "name" } else { "host name" }, noun(.guest.kind)
    )]
    Unfinished { guest: GuestLabel, node: NodeName },
    #[error(
        "guest {vmid} exists, but {login} may not see it\n\
         VM.Audit on /vms/{vmid} is missing, or the vmid now belongs to someone else."
    )]
    Hidden { vmid: Vmid, login: String },
    #[error("{0} has been removed, or its vmid now belongs to another guest")]
    Gone(GuestLabel),
    #[error(
        "{0} is protected, and was left as it is{detail}",
        detail = if .0.kind == GuestKind::Lxc { "\nThat forbids removing it, and changing its mount points." } else { "" }
    )]
    Protected(GuestLabel),
    #[error("{0} is locked ({1})")]
    Locked(GuestLabel, String),
    /// With what was waited for, such as "started".
    #[error("{0} has not {1} in time")]
    TimedOut(GuestLabel, &'static str),
}

impl Advice for GuestError {
    fn hint(&self) -> Hint {
        use GuestKind::{Lxc, Qemu};
        match self {
            Self::Api(error) => error.hint(),
            Self::Missing { message, .. } => message.hint.clone(),
            Self::Shrink { has, .. } => format!("ask for {has} or more").into(),
            Self::ForeignVolume { kind: Qemu, .. } => "declare it as a passthrough".into(),
            Self::ForeignVolume { kind: Lxc, .. } => "give its storage and size as they are".into(),
            Self::NeedsReboot(guest, _) => {
                format!("allow the reboot, or stop the {} first", noun(guest.kind)).into()
            }
            Self::HotplugFailed(..) => "reboot it from Proxmox".into(),
            Self::InIgnoredSlot { ignored, .. } => format!("stop ignoring {ignored}").into(),
            Self::NoVolume(_) => "give it a storage and a size, or a volume".into(),
            Self::UnprivilegedIsFixed(value) => format!("set it to {value}").into(),
            Self::TemplateIsPermanent => "keep `template`, and clone it".into(),
            Self::Unidentified(_) => "look at it in Proxmox".into(),
            Self::AmbiguousSource { .. } => {
                "rename all but one, or name the source by its vmid".into()
            }
            Self::VmidTaken(_) => "choose another vmid, or remove that guest".into(),
            Self::Unfinished { guest: GuestLabel { kind, vmid }, .. } => match kind {
                Qemu => format!("remove it (qm stop {vmid}; qm destroy {vmid})").into(),
                Lxc => format!("remove it (pct destroy {vmid} --force)").into(),
            },
            Self::Hidden { .. } => "pvelink doctor".into(),
            Self::Gone(_) => Hint::NONE,
            Self::Protected(_) => "turn its protection off first".into(),
            Self::Locked(GuestLabel { kind, vmid }, _) => {
                let tool = if *kind == Qemu { "qm" } else { "pct" };
                format!("wait for that task to end; if there is none, run: {tool} unlock {vmid}")
                    .into()
            }
            Self::TimedOut(..) => "see Proxmox's task list, and allow more time".into(),
        }
    }
}

/// The part of a request that an error is about, so that a front end can point at it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorSubject {
    /// A config key, and one of its parts or else "".
    Key(String, &'static str),
    Source,
    Vmid,
    Node,
    /// The storage for all disks that name none.
    Storage,
}

impl GuestError {
    pub fn subject(&self) -> Option<ErrorSubject> {
        let part = |key: &str, part| Some(ErrorSubject::Key(key.to_owned(), part));
        match self {
            Self::Shrink { key, .. } => part(key, "size"),
            Self::ForeignVolume { kind: GuestKind::Qemu, key, .. } => part(key, "storage"),
            Self::ForeignVolume { key, .. } => part(key, ""),
            Self::Missing { subject, .. } => Some(subject.clone()),
            Self::AmbiguousSource { .. } => Some(ErrorSubject::Source),
            Self::VmidTaken(_) => Some(ErrorSubject::Vmid),
            Self::Protected(_) => part("protection", ""),
            Self::UnprivilegedIsFixed(_) => part("unprivileged", ""),
            Self::TemplateIsPermanent => part("template", ""),
            Self::Api(ApiError::Refused(refusal)) => part(refusal.parameters.keys().next()?, ""),
            _ => None,
        }
    }

    pub(super) fn missing(subject: ErrorSubject, text: String, hint: impl Into<Hint>) -> Self {
        Self::Missing { subject, message: Message::new(text, hint) }
    }
}

/// The first line from Proxmox in `error` that contains one of `phrases`. Proxmox has no error codes.
pub(super) fn line_from_proxmox(error: &ApiError, phrases: &[&str]) -> Option<String> {
    let (message, details) = match error {
        ApiError::Refused(refusal) => {
            let problems = refusal.parameters.iter().map(|(key, text)| format!("{key}: {text}"));
            (&refusal.message, problems.collect())
        }
        ApiError::Task(failure) => (&failure.message, failure.log.clone()),
        _ => return None,
    };
    let mut lines = std::iter::once(message).chain(&details);
    lines.find(|line| phrases.iter().any(|it| line.contains(it))).map(|line| line.trim().to_owned())
}
