//! Represents the two ways in which a Proxmox handler fails: Perl's `die`, and a `PVE::Exception`
//! with a status.

use std::collections::BTreeMap;
use std::fmt;

pub type PveResult<T> = std::result::Result<T, PveError>;

#[derive(Clone, Debug)]
pub struct PveError {
    pub status: u16,
    /// The message. As in Proxmox, it nearly always ends in a newline, which clients see.
    pub message: String,
    /// What is wrong with each parameter.
    pub errors: BTreeMap<String, String>,
}

impl PveError {
    pub fn new(status: u16, message: impl fmt::Display) -> Self {
        Self { status, message: format!("{message}\n"), errors: BTreeMap::new() }
    }

    pub fn parameters(errors: BTreeMap<String, String>) -> Self {
        Self { errors, ..Self::new(400, "Parameter verification failed.") }
    }

    pub fn parameter(name: &str, text: impl Into<String>) -> Self {
        Self::parameters([(name.to_owned(), text.into())].into())
    }

    pub fn denied(what: impl fmt::Display) -> Self {
        Self::new(403, format!("Permission check failed ({what})"))
    }

    /// The 403 of a rule with several alternatives, for which Proxmox names no privilege.
    pub fn denied_without_detail() -> Self {
        Self::new(403, "Permission check failed")
    }

    /// Adds the prefix that Proxmox puts on an error under a lock. The status becomes 500.
    pub fn prefixed(self, action: &str) -> Self {
        Self { status: 500, message: format!("{action}: {self}"), errors: BTreeMap::new() }
    }

    pub fn reason(&self) -> &str {
        self.message.split(['\r', '\n']).next().unwrap_or_default()
    }
}

/// What a command-line tool or a task log shows.
impl fmt::Display for PveError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.status != 500 {
            write!(f, "{} ", self.status)?;
        }
        f.write_str(&self.message)?;
        self.errors.iter().try_for_each(|(name, text)| writeln!(f, "{name}: {text}"))
    }
}

impl std::error::Error for PveError {}

impl From<std::io::Error> for PveError {
    fn from(error: std::io::Error) -> Self {
        Self::new(500, error)
    }
}

/// Returns a failure with status 500.
macro_rules! die {
    ($($format:tt)*) => {
        return Err($crate::error::PveError::new(500, format!($($format)*)))
    };
}
pub(crate) use die;
