//! Errors and warnings, and the attribute that they point at.

use std::fmt::{self, Display};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathStep {
    Attribute(String),
    Index(usize),
    Key(String),
}

/// Such as `Path::from("network").index(0).attribute("bridge")`. A set's items have no path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path(pub Vec<PathStep>);

impl Path {
    #[must_use]
    pub fn attribute(&self, name: &str) -> Self {
        self.then(PathStep::Attribute(name.to_owned()))
    }

    #[must_use]
    pub fn index(&self, index: usize) -> Self {
        self.then(PathStep::Index(index))
    }

    #[must_use]
    pub fn key(&self, key: &str) -> Self {
        self.then(PathStep::Key(key.to_owned()))
    }

    fn then(&self, step: PathStep) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl From<&str> for Path {
    fn from(name: &str) -> Self {
        Self::default().attribute(name)
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            PathStep::Attribute(name) if position == 0 => f.write_str(name),
            PathStep::Attribute(name) => write!(f, ".{name}"),
            PathStep::Index(index) => write!(f, "[{index}]"),
            PathStep::Key(key) => write!(f, "[{key:?}]"),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub summary: String,
    pub detail: String,
    pub path: Path,
}

impl Diagnostic {
    /// The first line of `message` is the summary, and the rest the detail.
    pub fn error(message: impl Display) -> Self {
        let message = message.to_string();
        let (summary, detail) = message.split_once('\n').unwrap_or((&message, ""));
        let (summary, detail) = (summary.to_owned(), detail.to_owned());
        Self { severity: Severity::Error, summary, detail, path: Path::default() }
    }

    #[must_use]
    pub fn at(self, path: impl Into<Path>) -> Self {
        Self { path: path.into(), ..self }
    }
}
