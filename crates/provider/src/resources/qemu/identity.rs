//! A VM's identity in the state: the UUID in `smbios`, or else the mark in `description`.

use pvelink_cluster::guest::qemu::{IdentifiedBy, VmIdentity};
use pvelink_cluster::guest::{GuestIdentity, is_mark};

use super::attr;
use crate::resources::guest::{NotedGuest, StoredIdentity, id};
use crate::schema::prelude::*;

impl StoredIdentity for VmIdentity {
    const MISMATCH: &str = "Its SMBIOS UUID is not that of the VM in the state.";

    fn from_state(state: &Value) -> Result<Self> {
        let uuid = state[attr::SMBIOS].first().get(attr::UUID).map(IdentifiedBy::Uuid);
        let mark = state.get::<String>(attr::DESCRIPTION).filter(|text| is_mark(text));
        let by = uuid.or(mark.map(IdentifiedBy::Mark)).unwrap_or(IdentifiedBy::Vmid);
        Ok(Self { path: id::stored_path(Self::KIND, state)?, by })
    }

    fn store(&self, state: &mut Value) {
        state.set_all(id::location(Self::KIND, &self.path));
        let uuid = match &self.by {
            IdentifiedBy::Uuid(uuid) => Value::from(uuid.as_str()),
            IdentifiedBy::Mark(mark) => {
                state.set(attr::DESCRIPTION, mark.as_str());
                Value::Null
            }
            IdentifiedBy::Vmid => return,
        };
        match state.entry(attr::SMBIOS).items_mut() {
            [smbios] => smbios.set(attr::UUID, uuid),
            _ => state.set(attr::SMBIOS, single_block([(attr::UUID, uuid)])),
        }
    }

    fn from_note(NotedGuest { path, mut identifiers }: NotedGuest) -> Self {
        let by = match identifiers.pop_first() {
            Some(mark) if is_mark(&mark) => IdentifiedBy::Mark(mark),
            Some(uuid) => IdentifiedBy::Uuid(uuid),
            None => IdentifiedBy::Vmid,
        };
        Self { path, by }
    }

    fn to_note(&self) -> NotedGuest {
        let identifiers = match &self.by {
            IdentifiedBy::Mark(text) | IdentifiedBy::Uuid(text) => [text.clone()].into(),
            IdentifiedBy::Vmid => [].into(),
        };
        NotedGuest { path: self.path.clone(), identifiers }
    }

    fn needs_mark(&self) -> bool {
        !matches!(self.by, IdentifiedBy::Uuid(_))
    }
}
