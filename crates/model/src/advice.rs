//! What to do about an error or a warning, kept as a value beside its text.
//!
//! The command line and the Terraform provider show the same errors, but their users change a
//! setting in different ways: one passes `--ca`, the other sets `ca`. So shared code only says
//! which setting would help, with a [`SettingHint`], and each front end words that itself.

pub use pvelink_advice_derive::Advice;
use serde::{Deserialize, Serialize};

/// A setting that would help. A front end that lacks the setting leaves the advice out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
pub enum SettingHint {
    /// Trust the cluster's certificate authority.
    Ca,
    /// Choose one of several profiles.
    Profile,
    /// Name a node to log in to over SSH.
    Ssh,
    /// Wait for the address, or wait longer.
    Wait,
    /// Ask for the address of another NIC.
    Nic,
    /// Say which address the guest is known by.
    Known,
    /// Search one more subnet. The text is what to write, such as `vmbr0.20=CIDR`.
    Subnet(String),
    /// Accept an address that the guest has not confirmed.
    Unverified,
    /// Replace what is there: a snippet with other content, or other saved credentials.
    Overwrite,
    /// Write a snippet with an administrator's login.
    AsAdmin,
    /// Use a cloud-init disk, which needs only a token, in place of a snippet.
    CloudInitDisk,
    /// Give the service account another name.
    AccountName,
    /// Give the service account a new token and key.
    Rotate,
    /// Forget the rights that earlier runs gave the service account.
    ResetScope,
    /// Save the service account's secrets in another profile or Vault secret.
    SaveElsewhere,
    /// Save another address for the API than that of the SSH login.
    ApiUrl,
}

/// How a front end words a [`SettingHint`], such as "use --wait". `None` if it lacks the setting.
pub type Wording = fn(&SettingHint) -> Option<String>;

/// What the user can do: no action, one, or several to choose from.
///
/// Plain text is shown as it is by every front end. In code that both front ends use, it must
/// therefore name a flag only as part of a whole command, such as `pvelink setup --rotate`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hint(Vec<Action>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Text(String),
    Setting(SettingHint),
    /// Sent by a newer node program. It is left out.
    #[serde(untagged)]
    Unknown {},
}

impl Hint {
    /// No advice.
    pub const NONE: Self = Self(Vec::new());

    /// Adds an alternative.
    #[must_use]
    pub fn or(mut self, other: impl Into<Self>) -> Self {
        self.0.extend(other.into().0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Such as "resume it, or use --wait". `None` if nothing applies to this front end.
    pub fn worded(&self, wording: Wording) -> Option<String> {
        let word = |action: &Action| match action {
            Action::Text(text) => Some(text.clone()),
            Action::Setting(setting) => wording(setting),
            Action::Unknown {} => None,
        };
        let actions: Vec<String> = self.0.iter().filter_map(word).collect();
        (!actions.is_empty()).then(|| actions.join(", or "))
    }
}

impl From<String> for Hint {
    fn from(text: String) -> Self {
        Self(vec![Action::Text(text)])
    }
}

impl From<&str> for Hint {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&Self> for Hint {
    fn from(hint: &Self) -> Self {
        hint.clone()
    }
}

impl From<SettingHint> for Hint {
    fn from(setting: SettingHint) -> Self {
        Self(vec![Action::Setting(setting)])
    }
}

/// An error or a warning that knows what to do about itself. Its `Display` gives only the cause.
///
/// An enum can derive it:
///
/// ```
/// use pvelink_model::advice::{Advice, SettingHint};
///
/// #[derive(Debug, thiserror::Error, Advice)]
/// enum PowerError {
///     #[error("VM {vmid} is paused")]
///     #[hint("run `qm resume {vmid}`", SettingHint::Wait)]
///     Paused { vmid: u32 },
/// }
///
/// let message = PowerError::Paused { vmid: 100 }.message();
/// let worded = message.worded(|_| Some("use --wait".to_owned()));
/// assert_eq!(worded, "VM 100 is paused\nfix: run `qm resume 100`, or use --wait");
/// ```
pub trait Advice: std::fmt::Display {
    fn hint(&self) -> Hint {
        Hint::NONE
    }

    /// The cause together with the hint.
    fn message(&self) -> Message {
        Message::new(self.to_string(), self.hint())
    }
}

impl Advice for std::io::Error {}
impl Advice for serde_json::Error {}
impl Advice for crate::Invalid {}

/// An error or a warning that is only to be shown.
///
/// It has no `Display`, so that the hint cannot be dropped by accident: use [`Self::worded`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// A headline, and details on further lines.
    pub text: String,
    pub hint: Hint,
}

impl Message {
    pub fn new(text: impl Into<String>, hint: impl Into<Hint>) -> Self {
        Self { text: text.into(), hint: hint.into() }
    }

    /// Puts `context` before the text, as in "cannot read x: " or "pve2 was left out\n".
    #[must_use]
    pub fn prefixed(self, context: &str) -> Self {
        Self { text: format!("{context}{}", self.text), ..self }
    }

    /// The text, and then the hint on a line that starts with `fix: `.
    pub fn worded(&self, wording: Wording) -> String {
        match self.hint.worded(wording) {
            Some(hint) => format!("{}\nfix: {hint}", self.text),
            None => self.text.clone(),
        }
    }
}

impl<E: Advice> From<E> for Message {
    fn from(error: E) -> Self {
        error.message()
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::new(text, Hint::NONE)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::new(text, Hint::NONE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_front_end_gets_the_actions_that_it_has() {
        let message = Message::new("it is paused", Hint::from("resume it").or(SettingHint::Wait));
        let with_wait: Wording = |_| Some("use --wait".to_owned());
        assert_eq!(message.worded(with_wait), "it is paused\nfix: resume it, or use --wait");
        assert_eq!(message.worded(|_| None), "it is paused\nfix: resume it");
        assert_eq!(Message::new("no net1", SettingHint::Nic).worded(|_| None), "no net1");
    }

    #[test]
    fn a_setting_that_only_a_newer_node_program_knows_is_left_out() {
        let json = r#"[{"text":"resume it"},{"setting":"teleport"},{"setting":"wait"}]"#;
        let hint: Hint = serde_json::from_str(json).unwrap();
        let worded = hint.worded(|setting| Some(format!("{setting:?}")));
        assert_eq!(worded.as_deref(), Some("resume it, or Wait"));
    }
}
