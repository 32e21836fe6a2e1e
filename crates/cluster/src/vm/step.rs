//! One change to a VM, and what is left of it after an attempt.

use pvelink_api::{Ha, Keys};
use pvelink_model::{DiskSize, PoolName, Slot, StorageId};

use super::setting::{self, family};
use super::{Attached, Vm};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Writes keys. An empty value deletes its key, which detaches a disk and keeps it.
    Configure(Keys),
    Move {
        slot: Slot,
        storage: StorageId,
        format: Option<String>,
    },
    Grow {
        slot: Slot,
        size: DiskSize,
    },
    Pool(Option<PoolName>),
    Ha(Option<Ha>),
    ShutDown,
    Start,
}

impl Step {
    /// What is left of this step, after an attempt that may have done all or part of it.
    pub(super) fn remaining(&self, vm: &Vm) -> Option<Self> {
        let is_done = match self {
            Self::Configure(keys) => {
                // `storage:8` makes another disk each time, and a NIC with no MAC gets another.
                let is_done = |key: &str, value: &str| match (vm.get(key), key.parse::<Slot>()) {
                    (None, _) => value.is_empty(),
                    (Some(found), Ok(slot)) if !value.is_empty() => {
                        let [found, written] = [found, value].map(|it| Attached::parse(slot, it));
                        // Nor may a disk that has been moved meanwhile be exchanged for its old name.
                        written.is_request() || found.holds_data() && found.file() != written.file()
                    }
                    (Some(_), _) => {
                        family(key) == "net"
                            && !value.is_empty()
                            && !setting::parts(key, value).contains_key("macaddr")
                    }
                };
                let mut keys = keys.clone();
                keys.retain(|key, value| !is_done(key, value));
                return (!keys.is_empty()).then_some(Self::Configure(keys));
            }
            Self::Move { slot, storage, format } => vm.drive(*slot).is_some_and(|drive| {
                drive.storage() == Some(storage)
                    && format.as_ref().is_none_or(|format| format == drive.format())
            }),
            Self::Grow { slot, size } => vm.drive(*slot).and_then(|d| d.size()) >= Some(*size),
            Self::Pool(pool) => vm.pool == *pool,
            Self::Ha(ha) => vm.ha == *ha,
            Self::ShutDown => !vm.running,
            Self::Start => vm.running,
        };
        (!is_done).then(|| self.clone())
    }
}
