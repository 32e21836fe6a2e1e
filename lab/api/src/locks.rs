//! Provides named locks with a limited number of holders, for file locks and pvedaemon's workers.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Locks a mutex and ignores poisoning, so that a handler's panic fails only its own request.
pub fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct LockTable {
    taken: Mutex<HashMap<String, usize>>,
    freed: Condvar,
}

pub struct LockGuard<'a> {
    locks: &'a LockTable,
    name: String,
}

impl LockTable {
    pub fn take(&self, name: &str, capacity: usize, timeout: Duration) -> Option<LockGuard<'_>> {
        let full =
            |taken: &mut HashMap<String, usize>| taken.get(name).is_some_and(|n| *n >= capacity);
        let waited = self.freed.wait_timeout_while(lock_mutex(&self.taken), timeout, full);
        let (mut taken, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            return None;
        }
        *taken.entry(name.to_owned()).or_default() += 1;
        Some(LockGuard { locks: self, name: name.to_owned() })
    }

    /// Takes a shared lock, which excludes only exclusive holders.
    pub fn share(&self, name: &str, timeout: Duration) -> Option<[LockGuard<'_>; 2]> {
        let names = [format!("{name} shared"), name.to_owned()];
        let is_taken = |taken: &mut HashMap<String, usize>| {
            let [sharers, holders] = names.each_ref().map(|it| taken.get(it).unwrap_or(&0));
            holders > sharers
        };
        let waited = self.freed.wait_timeout_while(lock_mutex(&self.taken), timeout, is_taken);
        let (mut taken, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        (!wait.timed_out()).then(|| {
            names.map(|name| {
                *taken.entry(name.clone()).or_default() += 1;
                LockGuard { locks: self, name }
            })
        })
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        lock_mutex(&self.locks.taken).entry(self.name.clone()).and_modify(|count| *count -= 1);
        self.locks.freed.notify_all();
    }
}
