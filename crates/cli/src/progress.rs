//! The one line that shows long work on a terminal, and nothing in a pipe.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use pvelink_model::text::printable;

const TICK: Duration = Duration::from_millis(120);
const SLOW: Duration = Duration::from_secs(1);

static LINE: Mutex<Option<ProgressLine>> = Mutex::new(None);

#[derive(Clone)]
enum ProgressLine {
    Static(&'static str),
    Spinner(ProgressBar),
}

fn line() -> MutexGuard<'static, Option<ProgressLine>> {
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Holds the line, and clears it when dropped. There is one at a time.
#[must_use]
pub struct ProgressGuard(());

impl ProgressGuard {
    pub fn start(what: &str) -> Self {
        Self::begin(|| {
            let bar = ProgressBar::new_spinner().with_style(style(None));
            bar.set_message(printable(what));
            bar.enable_steady_tick(TICK);
            ProgressLine::Spinner(bar)
        })
    }

    /// For work during which `ssh` or `sudo` may prompt. A spinner would erase the prompt, so
    /// `what` is drawn once. It must be short enough for the prompt to overwrite it.
    pub fn without_spinner(what: &'static str) -> Self {
        Self::begin(|| {
            draw(what);
            ProgressLine::Static(what)
        })
    }

    fn begin(show: impl FnOnce() -> ProgressLine) -> Self {
        *line() = (!ProgressDrawTarget::stderr().is_hidden()).then(show);
        Self(())
    }
}

impl Drop for ProgressGuard {
    fn drop(&mut self) {
        clear();
    }
}

pub fn clear() {
    match line().take() {
        Some(ProgressLine::Static(_)) => draw(""),
        Some(ProgressLine::Spinner(bar)) => bar.finish_and_clear(),
        None => {}
    }
}

pub async fn during<T>(what: &str, work: impl Future<Output = T>) -> T {
    let _progress = ProgressGuard::start(what);
    work.await
}

/// Shows a spinner only if the work takes longer than [`SLOW`].
pub async fn if_slow<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    match tokio::time::timeout(SLOW, &mut work).await {
        Ok(result) => result,
        Err(_) => during(what, work).await,
    }
}

/// Replaces the cursor's line, and leaves the cursor at its start.
fn draw(text: &str) {
    let _ = write!(io::stderr(), "\r\x1b[K{text}\r");
}

fn bar() -> Option<ProgressBar> {
    if let Some(ProgressLine::Spinner(bar)) = &*line() { Some(bar.clone()) } else { None }
}

fn style(bytes: Option<u64>) -> ProgressStyle {
    let layout = match bytes {
        Some(_) => "{spinner} {wide_msg} [{bar:20}] {bytes}/{total_bytes}, {eta} left",
        None => "{spinner} {wide_msg} {elapsed}",
    };
    ProgressStyle::with_template(layout).expect("the layouts are constants").progress_chars("=> ")
}

/// Starts a step, with a bar if it has `bytes` to transfer, and otherwise with a clock.
pub fn step(what: &str, bytes: Option<u64>) {
    let Some(bar) = bar() else { return };
    bar.reset();
    bar.set_length(bytes.unwrap_or(0));
    bar.set_style(style(bytes));
    bar.set_message(printable(what));
}

/// Changes the text without restarting the step.
pub fn set_message(what: &str) {
    bar().inspect(|bar| bar.set_message(printable(what)));
}

pub fn advance(bytes: u64) {
    bar().inspect(|bar| bar.set_position(bytes));
}

/// Takes the line away while something else is written or asked.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    let shown = line().clone();
    match shown {
        Some(ProgressLine::Static(what)) => {
            draw("");
            let result = write();
            draw(what);
            result
        }
        Some(ProgressLine::Spinner(bar)) => bar.suspend(write),
        None => write(),
    }
}
