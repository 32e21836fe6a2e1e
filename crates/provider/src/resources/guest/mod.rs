//! What `proxmox_vm_qemu` and `proxmox_lxc` share.
//!
//! Their tables are made of [`field`] and [`group`]. [`Guest`] has the steps of their life that do
//! not depend on a table, and [`journal`] lets a run finish a guest that a killed one began.

pub mod addresses;
pub mod advice;
pub mod checks;
pub mod field;
pub mod group;
pub mod journal;
mod schema;

use pvelink_cluster::guest::{
    DestroyOutcome, GuestError, GuestIdentity, GuestPath, GuestState, Lookup, noun,
};
use pvelink_model::GuestKind;
use pvelink_model::advice::Message;
use pvelink_model::text::excerpt;
use pvelink_tfplugin::{Call, Diagnostic, State, Value};

use crate::timeouts::within;
use crate::{Context, wording};
use field::{is_zero, parsed};
use group::Group;
use journal::Journal;

pub trait Guest: Sized {
    type Identity: GuestIdentity;
    const KIND: GuestKind = <Self::Identity as GuestIdentity>::KIND;
    /// The middle of its id.
    const TYPE: &str;
    /// The attribute that holds its name.
    const NAME: &str;
    /// How it shows that a guest with its vmid is another.
    const MISMATCH: &str;

    fn context(&self) -> &Context;

    fn table() -> &'static Group;

    /// Whichever guest of this kind has the vmid now.
    fn whichever(path: GuestPath) -> Self::Identity;

    /// The guest of a state.
    fn identity(state: &Value) -> Result<Self::Identity, Diagnostic>;

    /// `stored`, corrected wherever `found` differs from it.
    fn corrected(stored: &Value, found: &GuestState) -> Value;

    /// Reads `NODE/TYPE/VMID`.
    fn path(id: &str) -> Result<GuestPath, Diagnostic> {
        let path = id.trim().split_once(&format!("/{}/", Self::TYPE)).and_then(|(node, vmid)| {
            Some(GuestPath { node: node.parse().ok()?, vmid: vmid.parse().ok()? })
        });
        path.ok_or_else(|| {
            let (id, noun, kind) = (excerpt(id), noun(Self::KIND), Self::TYPE);
            Diagnostic::error(format!(
                "'{id}' is not a {noun}'s id\nfix: write it as in pve/{kind}/100"
            ))
        })
    }

    /// Where a state says that its guest is.
    fn stored_path(state: &Value) -> Result<GuestPath, Diagnostic> {
        Self::path(state["id"].as_str().unwrap_or_default())
    }

    /// The attributes that say where it is.
    fn place(path: &GuestPath) -> [(&'static str, Value); 3] {
        [
            ("id", format!("{}/{}/{}", path.node, Self::TYPE, path.vmid).into()),
            ("vmid", path.vmid.get().into()),
            ("current_node", path.node.as_str().into()),
        ]
    }

    /// For an import.
    async fn find(&self, id: &str) -> Result<Box<GuestState>, Diagnostic> {
        let (identity, vms) = (Self::whichever(Self::path(id)?), self.context().vms()?);
        // Reading HA takes a privilege that the rest does not.
        let found = match vms.read(&identity, true).await {
            Ok(found) => found,
            Err(_) => vms
                .read(&identity, false)
                .await
                .map_err(|error| wording::error(advice::worded(&error)))?,
        };
        let Lookup::Found(guest) = found else {
            let (noun, vmid) = (noun(Self::KIND), identity.vmid());
            return Err(Diagnostic::error(format!("there is no {noun} {vmid}\nfix: check the id")));
        };
        Ok(guest)
    }

    async fn refresh(&self, state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.context().is_known() {
            return Ok(state);
        }
        let stored = &state.value;
        let read = async {
            let (identity, with_ha) = (Self::identity(stored)?, !is_zero(&stored["hastate"]));
            let found = self.context().vms()?.read_cached(&identity, with_ha).await;
            Ok(match found.map_err(|error| wording::error(advice::worded(&error)))? {
                Lookup::Found(guest) => {
                    Journal::of_project().forget(&guest.path);
                    let mut value = Self::corrected(stored, &guest);
                    addresses::store(
                        &mut value,
                        addresses::refresh(self, &guest, stored, call).await,
                    );
                    value
                }
                Lookup::Unidentified => {
                    call.report(Diagnostic::warning(advice::worded(&GuestError::Unidentified(
                        identity.label(),
                    ))));
                    stored.clone()
                }
                Lookup::OtherGuest => {
                    call.report(Self::stranger(&identity));
                    Value::Null
                }
                Lookup::Absent => Value::Null,
            })
        };
        let value = within(stored, "read", call, read).await?;
        Ok(State { value, ..state })
    }

    /// Null, or `prior` after an error.
    async fn destroy(&self, prior: &Value, call: &Call) -> Value {
        let removal = async {
            let _turn = self.context().turn().await;
            let identity = Self::identity(prior)?;
            match self
                .context()
                .vms()?
                .destroy(&identity)
                .await
                .map_err(|error| wording::error(advice::worded(&error)))?
            {
                DestroyOutcome::Destroyed(notices) => Self::tell(call, prior, notices),
                DestroyOutcome::OtherGuest => call.report(Self::stranger(&identity)),
            }
            Ok(Value::Null)
        };
        call.check(within(prior, "delete", call, removal).await).unwrap_or_else(|| prior.clone())
    }

    /// Terraform shows only one of the warnings that start alike, so each starts with its guest.
    fn tell(call: &Call, planned: &Value, notices: impl IntoIterator<Item: Into<Message>>) {
        let noun = noun(Self::KIND);
        let vmid = planned["vmid"].as_i64().map(|vmid| format!("{noun} {vmid}"));
        let label = parsed(&planned[Self::NAME]).or(vmid).unwrap_or_else(|| format!("new {noun}"));
        for notice in notices {
            call.report(Diagnostic::warning(
                notice.into().prefixed(&format!("{label}: ")).worded(|_| None),
            ));
        }
    }

    fn stranger(identity: &Self::Identity) -> Diagnostic {
        let (vmid, noun) = (identity.vmid(), noun(Self::KIND));
        Diagnostic::warning(format!(
            "the vmid {vmid} now belongs to another guest\n\
             {} It is left alone, and that {noun} counts as gone.\n\
             fix: if it is the same {noun} after all, import it",
            Self::MISMATCH
        ))
    }
}

/// `one`, unknown wherever `other` differs from it.
pub fn blur(one: Value, other: &Value) -> Value {
    match (one, other) {
        (Value::Map(entries), Value::Map(_)) => {
            Value::object(entries.into_iter().map(|(name, value)| {
                let value = blur(value, &other[&*name]);
                (name, value)
            }))
        }
        (Value::List(items), Value::List(others)) if items.len() == others.len() => {
            items.into_iter().zip(others).map(|(item, other)| blur(item, other)).collect()
        }
        (one, other) if one == *other => one,
        _ => Value::Unknown,
    }
}
