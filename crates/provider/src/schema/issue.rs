//! Errors and warnings that keep their hint as a value until they are sent to Terraform.

use pvelink_model::advice::{Hint, Message, Wording};
use pvelink_model::text::excerpt;
use pvelink_tfplugin::{Call, Diagnostic, Path, Severity, Value};

/// An error or a warning, and the attribute that it points at. `?` makes one from any error that
/// implements `Advice`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Issue {
    pub severity: Severity,
    pub message: Message,
    pub path: Path,
}

pub type Result<T, E = Issue> = std::result::Result<T, E>;

impl Issue {
    pub fn error(message: impl Into<Message>) -> Self {
        Self { severity: Severity::Error, message: message.into(), path: Path::default() }
    }

    /// Terraform shows only the first of several warnings that have the same first line.
    pub fn warning(message: impl Into<Message>) -> Self {
        Self::error(message).into_warning()
    }

    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// Adds something that the user can do. Put arguments in backticks: a test checks that they exist.
    pub fn fix(mut self, action: impl Into<Hint>) -> Self {
        self.message.hint = self.message.hint.or(action);
        self
    }

    pub fn at(self, path: impl Into<Path>) -> Self {
        Self { path: path.into(), ..self }
    }

    pub fn prefixed(self, context: &str) -> Self {
        Self { message: self.message.prefixed(context), ..self }
    }

    /// Adds a line of detail.
    pub fn detail(mut self, line: &str) -> Self {
        self.message.text.extend(["\n", line]);
        self
    }
}

impl<E: Into<Message>> From<E> for Issue {
    fn from(error: E) -> Self {
        Self::error(error)
    }
}

/// Fails with "'TEXT' is not EXPECTED" unless `is_valid`.
pub fn expect(is_valid: bool, text: &str, expected: &str) -> Result<()> {
    if is_valid { Ok(()) } else { Err(format!("'{}' is not {expected}", excerpt(text)).into()) }
}

/// One call from Terraform, such as a plan of one resource. It words hints for that resource.
pub struct Operation {
    pub call: Call,
    pub wording: Wording,
}

impl Operation {
    pub fn new(call: &Call, wording: Wording) -> Self {
        Self { call: call.clone(), wording }
    }

    /// The only place where a message becomes text.
    pub fn word(&self, Issue { severity, message, path }: Issue) -> Diagnostic {
        Diagnostic { severity, ..Diagnostic::error(message.worded(self.wording)).at(path) }
    }

    pub fn report(&self, issue: Issue) {
        self.call.report(self.word(issue));
    }

    pub fn warn(&self, message: impl Into<Message>) {
        self.report(Issue::warning(message));
    }

    pub fn warn_all(&self, messages: impl IntoIterator<Item: Into<Message>>) {
        messages.into_iter().for_each(|message| self.warn(message));
    }

    /// Reports the error, if there is one.
    pub fn check<T>(&self, result: Result<T, impl Into<Issue>>) -> Option<T> {
        result.map_err(|error| self.report(error.into())).ok()
    }

    /// Reports an error in `config`, unless it is about an argument that is still unknown.
    pub fn check_known<T>(&self, config: &Value, result: Result<T>) {
        let is_unknown = |error: &Issue| {
            config.entries().any(|(name, value)| value.is_unknown() && error.path == name.into())
        };
        result.err().filter(|error| !is_unknown(error)).into_iter().for_each(|it| self.report(it));
    }

    pub fn has_failed(&self) -> bool {
        self.call.has_failed()
    }

    /// Runs `work`, or drops it at Ctrl-C.
    pub async fn interruptible<T>(
        &self,
        work: impl Future<Output = Result<T, impl Into<Issue>>>,
    ) -> Result<T> {
        let outcome = self.call.stop.or(Box::pin(work)).await;
        outcome.map_err(|interrupted| interrupted.summary)?.map_err(Into::into)
    }

    /// What `check` reports, each as `PATH: SUMMARY`.
    #[cfg(test)]
    pub fn collect(check: impl FnOnce(&Operation)) -> Vec<(Severity, String)> {
        let call = Call::default();
        check(&Operation::new(&call, |_| None));
        let found = call.diagnostics().into_iter();
        found.map(|it| (it.severity, format!("{}: {}", it.path, it.summary))).collect()
    }
}
