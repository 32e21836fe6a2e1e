//! Trying again, for a server that is busy for a moment.

use std::time::Duration;

/// The second pause outlasts the one-second window of Vault's rate limits.
const PAUSES: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(2)];
/// In milliseconds, on average.
const LOGIN_PAUSES: [u64; 10] = [250, 500, 1000, 2000, 3000, 4000, 4000, 5000, 5000, 5000];

/// Makes up to three attempts, until the outcome is not transient.
pub async fn retry<T, F: Future<Output = T>>(
    attempt: impl Fn() -> F,
    is_transient: impl Fn(&T) -> bool,
) -> T {
    for pause in PAUSES {
        match attempt().await {
            outcome if is_transient(&outcome) => {}
            outcome => return outcome,
        }
        tracing::info!("trying again in {pause:?}");
        tokio::time::sleep(pause).await;
    }
    attempt().await
}

/// Repeats `log_in` for about half a minute, for as long as sshd drops the connection.
///
/// By default, sshd drops new connections at random once ten have yet to log in (`MaxStartups`).
/// The pauses are random, so that logins which began together do not come back together.
pub async fn retry_ssh_login<T, F: Future<Output = T>>(
    log_in: impl Fn() -> F,
    was_dropped: impl Fn(&T) -> bool,
) -> T {
    for mean in LOGIN_PAUSES {
        match log_in().await {
            outcome if was_dropped(&outcome) => {}
            outcome => return outcome,
        }
        let pause = Duration::from_millis(fastrand::u64(mean / 2..mean * 3 / 2));
        tracing::info!("sshd hung up; trying again in {pause:?}");
        tokio::time::sleep(pause).await;
    }
    log_in().await
}
