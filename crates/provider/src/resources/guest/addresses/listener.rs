//! Having the node listen before a guest is started, so that it cannot miss the guest's lease.

use std::sync::{Arc, Mutex};

use pvelink_cluster::addresses::Watch;
use pvelink_cluster::guest::{GuestState, StartHook};
use pvelink_model::Question;
use pvelink_tfplugin::Value;

use super::Search;
use crate::resources::guest::Guest;

/// The searches that began before one guest's start.
#[derive(Default)]
pub struct Listener(Arc<Mutex<Vec<Watch>>>);

impl Listener {
    /// What is to run before the start. `None` if the plan has the addresses already.
    pub fn hook<G: Guest>(&self, guest: &G, planned: &Value) -> Option<StartHook> {
        if !planned["ssh_host"].is_unknown() {
            return None;
        }
        let shared = Arc::new((Arc::clone(&self.0), guest.context().clone(), planned.clone()));
        let (kind, table) = (G::KIND, G::table());
        Some(Box::new(move |vm: GuestState| {
            let shared = Arc::clone(&shared);
            Box::pin(async move {
                let (watches, context, planned) = &*shared;
                let begun = Search::new(context, kind, table, &vm, planned).listen().await;
                *watches.lock().expect("never poisoned") = begun;
            })
        }))
    }

    /// The search for the family of `question`, if there is one.
    pub(super) fn take(&self, question: &Question) -> Option<Watch> {
        let mut watches = self.0.lock().expect("never poisoned");
        let at = watches.iter().position(|watch| watch.question().ipv6 == question.ipv6)?;
        Some(watches.remove(at))
    }
}
