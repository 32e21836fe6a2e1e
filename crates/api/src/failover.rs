//! Trying equivalent servers in turn, without waiting for a silent one to time out.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;

/// Starts each attempt when the one before has failed or had its head start, as in RFC 8305.
/// Gives the first success with its index, or else every error in order.
pub async fn first_to_succeed<T, E: Display>(
    attempts: Vec<impl Future<Output = Result<T, E>>>,
    head_start: Duration,
) -> Result<(usize, T), Vec<E>> {
    let mut waiting = attempts.into_iter().enumerate();
    let mut running = FuturesUnordered::new();
    let mut errors = BTreeMap::new();
    loop {
        if let Some((index, attempt)) = waiting.next() {
            running.push(async move { (index, attempt.await) });
        }
        match timeout(head_start, running.next()).await {
            Ok(Some((index, Ok(success)))) => return Ok((index, success)),
            Ok(Some((index, Err(error)))) => {
                tracing::info!("attempt {} failed: {error}", index + 1);
                errors.insert(index, error);
            }
            Ok(None) => return Err(errors.into_values().collect()),
            Err(_) => {}
        }
    }
}
