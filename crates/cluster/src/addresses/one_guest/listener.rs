//! Having the node listen before a guest is started, so that it cannot miss the guest's lease.

use std::sync::{Arc, Mutex};

use super::options::AddressOptions;
use super::query::SearchContext;
use super::search::GuestSearch;
use crate::addresses::watch::Watch;
use crate::guest::StartHook;

/// Holds the watches that began before one guest's start.
#[derive(Default)]
pub struct StartListener(Arc<Mutex<Vec<Watch>>>);

impl StartListener {
    /// The hook that begins the watches.
    pub fn hook(
        &self,
        context: impl SearchContext + 'static,
        options: AddressOptions,
    ) -> StartHook {
        let (watches, context) = (Arc::clone(&self.0), Arc::new(context));
        Box::new(move |guest| {
            let (watches, context) = (Arc::clone(&watches), Arc::clone(&context));
            Box::pin(async move {
                let begun = GuestSearch::new(&*context, &guest, options).listen().await;
                *watches.lock().expect("never poisoned") = begun;
            })
        })
    }

    /// The watches for [`GuestSearch::wait`]. There are none if the hook has not run.
    pub fn take(&self) -> Vec<Watch> {
        std::mem::take(&mut self.0.lock().expect("never poisoned"))
    }
}
