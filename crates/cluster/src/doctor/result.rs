//! The result of one check.

use pvelink_model::advice::{Hint, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckStatus {
    Pass,
    /// Worth knowing, but what is set up works.
    Note,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckResult {
    pub topic: &'static str,
    pub status: CheckStatus,
    /// A headline, and details on further lines.
    pub text: String,
    /// Each is shown on a line of its own, so that a command in it can be copied whole.
    pub hints: Vec<Hint>,
    /// The text names two possible causes, and an administrator's SSH login would tell which it is.
    pub is_ambiguous: bool,
}

impl CheckStatus {
    /// A result with this status, as in `Fail.on("login", error)`.
    pub fn on(self, topic: &'static str, message: impl Into<Message>) -> CheckResult {
        let Message { text, hint } = message.into();
        let hints = if hint.is_empty() { Vec::new() } else { vec![hint] };
        CheckResult { topic, status: self, text, hints, is_ambiguous: false }
    }
}

impl CheckResult {
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<Hint>) -> Self {
        self.hints.push(hint.into());
        self
    }
}
