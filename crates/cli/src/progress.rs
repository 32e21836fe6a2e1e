//! The one line that shows long work on a terminal, and nothing in a pipe.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use pvelink_model::text::printable;

const TICK: Duration = Duration::from_millis(120);
const SLOW: Duration = Duration::from_secs(1);

static LINE: Mutex<Option<Line>> = Mutex::new(None);

#[derive(Clone)]
enum Line {
    Still(&'static str),
    Moving(ProgressBar),
}

fn line() -> MutexGuard<'static, Option<Line>> {
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Holds the line, and clears it when dropped. There is one at a time.
#[must_use]
pub struct Progress(());

impl Progress {
    pub fn start(what: &str) -> Self {
        Self::hold(|| {
            let bar = ProgressBar::new_spinner().with_style(style(None));
            bar.set_message(printable(what));
            bar.enable_steady_tick(TICK);
            Line::Moving(bar)
        })
    }

    /// For work during which `ssh` or `sudo` may ask something. A spinner would wipe their prompt,
    /// whereas `what` is drawn once, for the prompt to cover, and so must be short.
    pub fn still(what: &'static str) -> Self {
        Self::hold(|| {
            draw(what);
            Line::Still(what)
        })
    }

    fn hold(show: impl FnOnce() -> Line) -> Self {
        *line() = (!ProgressDrawTarget::stderr().is_hidden()).then(show);
        Self(())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        clear();
    }
}

pub fn clear() {
    match line().take() {
        Some(Line::Still(_)) => draw(""),
        Some(Line::Moving(bar)) => bar.finish_and_clear(),
        None => {}
    }
}

pub async fn during<T>(what: &str, work: impl Future<Output = T>) -> T {
    let _progress = Progress::start(what);
    work.await
}

/// For work that is mostly over at once, and should then leave the cursor's line as it is.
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
    if let Some(Line::Moving(bar)) = &*line() { Some(bar.clone()) } else { None }
}

fn style(bytes: Option<u64>) -> ProgressStyle {
    let layout = match bytes {
        Some(_) => "{spinner} {wide_msg} [{bar:20}] {bytes}/{total_bytes}, {eta} left",
        None => "{spinner} {wide_msg} {elapsed}",
    };
    ProgressStyle::with_template(layout).expect("the layouts are constants").progress_chars("=> ")
}

/// A step begins, with a clock of its own, or a bar if it has so many `bytes` to move.
pub fn step(what: &str, bytes: Option<u64>) {
    let Some(bar) = bar() else { return };
    bar.reset();
    bar.set_length(bytes.unwrap_or(0));
    bar.set_style(style(bytes));
    bar.set_message(printable(what));
}

/// Other words for the same step.
pub fn say(what: &str) {
    bar().inspect(|bar| bar.set_message(printable(what)));
}

pub fn advance(bytes: u64) {
    bar().inspect(|bar| bar.set_position(bytes));
}

/// Takes the line away while something else is written or asked.
pub fn aside<T>(write: impl FnOnce() -> T) -> T {
    let shown = line().clone();
    match shown {
        Some(Line::Still(what)) => {
            draw("");
            let result = write();
            draw(what);
            result
        }
        Some(Line::Moving(bar)) => bar.suspend(write),
        None => write(),
    }
}
