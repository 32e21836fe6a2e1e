//! The path by which ssh calls pvelink back, and the ssh options that make it do so.

use std::path::Path;

use pvelink_model::Invalid;
use pvelink_model::text::quoted;

/// A line end cannot be quoted, and ssh and the shell read a quoted backslash in different ways.
pub fn is_safe_in_ssh_config(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || c == '\\')
}

/// The path by which ssh runs pvelink.
pub struct PvelinkPath(pub(crate) String);

impl PvelinkPath {
    pub fn new(path: &Path) -> Result<Self, Invalid> {
        let text = path.to_str().filter(|text| is_safe_in_ssh_config(text));
        let expected = "a path that ssh can run; move pvelink elsewhere";
        Ok(Self(text.ok_or_else(|| Invalid::new(&path.to_string_lossy(), expected))?.to_owned()))
    }

    /// The options that leave the host key to pvelink.
    pub(crate) fn host_key_options(&self) -> [(&'static str, String); 9] {
        // ssh expands tokens in the arguments, and not in the program.
        let command = format!("{} ssh-host-key %n %I %t %K %f", quoted(&self.0));
        [
            ("KnownHostsCommand", command.as_str()),
            ("StrictHostKeyChecking", "yes"),
            ("UserKnownHostsFile", "/dev/null"),
            ("GlobalKnownHostsFile", "/dev/null"),
            // A certificate changes with each renewal, while its key stays.
            ("HostKeyAlgorithms", "-*-cert-v01@openssh.com"),
            ("CheckHostIP", "no"),
            ("UpdateHostKeys", "no"),
            ("VerifyHostKeyDNS", "no"),
            ("NoHostAuthenticationForLocalhost", "no"),
        ]
        .map(|(name, value)| (name, value.to_owned()))
    }
}
