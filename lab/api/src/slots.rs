//! Named things of which only a few may be held at once: file locks, and a daemon's workers.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A handler's panic must fail its own request, not every later one.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Slots {
    taken: Mutex<HashMap<String, usize>>,
    freed: Condvar,
}

pub struct Slot<'a> {
    slots: &'a Slots,
    name: String,
}

impl Slots {
    pub fn take(&self, name: &str, of: usize, patience: Duration) -> Option<Slot<'_>> {
        let full = |taken: &mut HashMap<String, usize>| taken.get(name).is_some_and(|n| *n >= of);
        let waited = self.freed.wait_timeout_while(locked(&self.taken), patience, full);
        let (mut taken, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            return None;
        }
        *taken.entry(name.to_owned()).or_default() += 1;
        Some(Slot { slots: self, name: name.to_owned() })
    }

    /// Holds a lock together with others who share it, and against anyone who takes it.
    pub fn share(&self, name: &str, patience: Duration) -> Option<[Slot<'_>; 2]> {
        let names = [format!("{name} shared"), name.to_owned()];
        let is_taken = |taken: &mut HashMap<String, usize>| {
            let [sharers, holders] = names.each_ref().map(|it| taken.get(it).unwrap_or(&0));
            holders > sharers
        };
        let waited = self.freed.wait_timeout_while(locked(&self.taken), patience, is_taken);
        let (mut taken, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        (!wait.timed_out()).then(|| {
            names.map(|name| {
                *taken.entry(name.clone()).or_default() += 1;
                Slot { slots: self, name }
            })
        })
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        locked(&self.slots.taken).entry(self.name.clone()).and_modify(|count| *count -= 1);
        self.slots.freed.notify_all();
    }
}
