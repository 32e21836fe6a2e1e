//! The operating systems and architectures that the provider is built for.

use std::str::FromStr;

use pvelink_model::Invalid;

/// As Terraform names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub struct Platform(&'static str);

impl Platform {
    pub const ALL: [Self; 4] =
        [Self("linux_amd64"), Self("linux_arm64"), Self("darwin_amd64"), Self("darwin_arm64")];
    pub const OWN: Self =
        Self::ALL[2 * cfg!(target_os = "macos") as usize + cfg!(target_arch = "aarch64") as usize];
}

impl FromStr for Platform {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.into_iter().find(|it| it.0.eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            Invalid::new(text, "linux_amd64, linux_arm64, darwin_amd64 or darwin_arm64")
        })
    }
}
