//! Trying again, for a server that is busy for a moment.

use std::time::Duration;

/// The second outlasts the one-second window of Vault's rate limits.
const PAUSES: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(2)];

/// The first outcome that is not `passing`, or else the third.
pub async fn thrice<T, F: Future<Output = T>>(
    attempt: impl Fn() -> F,
    is_passing: impl Fn(&T) -> bool,
) -> T {
    for pause in PAUSES {
        match attempt().await {
            outcome if is_passing(&outcome) => {}
            outcome => return outcome,
        }
        tracing::info!("trying again in {pause:?}");
        tokio::time::sleep(pause).await;
    }
    attempt().await
}
