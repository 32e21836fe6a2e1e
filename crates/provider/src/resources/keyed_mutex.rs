//! A lock for each key, so that the resources of one apply take turns at one file or template.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

pub struct KeyedMutex<K, V>(RefCell<BTreeMap<K, Arc<Mutex<V>>>>);

impl<K: Ord, V: Default> KeyedMutex<K, V> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    pub async fn lock(&self, key: K) -> OwnedMutexGuard<V> {
        let mutex = Arc::clone(self.0.borrow_mut().entry(key).or_default());
        mutex.lock_owned().await
    }
}
