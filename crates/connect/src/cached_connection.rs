//! Keeping the connection to one node, or the error if connecting has just timed out.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::{ConnectError, ConnectResult, NodeClient};

/// A faster failure is not remembered, because it is cheap to repeat.
const SLOW: Duration = Duration::from_secs(1);
/// How long a slow failure is remembered, unless a later attempt ends first.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct CachedConnection {
    /// Locked for as long as an attempt lasts.
    node: Arc<tokio::sync::Mutex<Option<NodeClient>>>,
    failure: Mutex<Option<(Instant, ConnectError)>>,
}

impl CachedConnection {
    /// The connection, if it is open and no other is being made.
    pub fn live(&self) -> Option<NodeClient> {
        self.node.try_lock().ok()?.clone().filter(NodeClient::is_alive)
    }

    /// The live connection, or else the one that `open` makes.
    ///
    /// Only the first callers wait for a node that is dead. Later ones get their error at once,
    /// while `open` runs in the background, so that the node is used again when it is back.
    pub async fn get(
        self: Arc<Self>,
        open: impl Future<Output = ConnectResult<NodeClient>> + Send + 'static,
    ) -> ConnectResult<NodeClient> {
        if let Some(error) = self.recent_failure() {
            if let Ok(mut node) = Arc::clone(&self.node).try_lock_owned() {
                tokio::spawn(async move { self.attempt(&mut node, open).await.map(drop) });
            }
            return Err(error);
        }
        let mut node = self.node.lock().await;
        match (node.as_ref().filter(|node| node.is_alive()), self.recent_failure()) {
            (Some(node), _) => Ok(node.clone()),
            (None, Some(error)) => Err(error),
            (None, None) => self.attempt(&mut node, open).await,
        }
    }

    async fn attempt(
        &self,
        node: &mut Option<NodeClient>,
        open: impl Future<Output = ConnectResult<NodeClient>>,
    ) -> ConnectResult<NodeClient> {
        let started = Instant::now();
        let outcome = open.await;
        let failure = outcome.as_ref().err().filter(|_| started.elapsed() >= SLOW);
        *self.failure.lock().expect("never poisoned") =
            failure.map(|error| (Instant::now(), error.clone()));
        *node = outcome.as_ref().ok().cloned();
        outcome
    }

    fn recent_failure(&self) -> Option<ConnectError> {
        let failure = self.failure.lock().expect("never poisoned").clone();
        failure.filter(|(since, _)| since.elapsed() < LIFETIME).map(|(_, error)| error)
    }
}
