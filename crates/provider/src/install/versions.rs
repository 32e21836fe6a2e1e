//! The registries, versions and platforms under which the provider is installed.

use std::str::FromStr;

use pvelink_model::Invalid;

pub const HOSTS: [&str; 2] = ["registry.terraform.io", "registry.opentofu.org"];
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Every release so far, since a lock file may name any of them.
const RELEASES: [&str; 1] = ["0.1.0"];

/// Our releases, and those of Telmate's that a configuration may be pinned to.
pub fn versions() -> impl Iterator<Item = String> {
    (RELEASES.map(str::to_owned).into_iter())
        .chain((0..=14).map(|patch| format!("2.9.{patch}")))
        .chain((1..=10).map(|rc| format!("3.0.1-rc{rc}")))
        .chain((1..=9).map(|rc| format!("3.0.2-rc{rc:02}")))
        // With no pin, `init` takes the highest version that is no pre-release. That must not be 2.9.14.
        .chain(["3.0.2".to_owned()])
}

/// An operating system and an architecture, as Terraform names them.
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
        let expected = "linux_amd64, linux_arm64, darwin_amd64 or darwin_arm64";
        found.ok_or_else(|| Invalid::new(text, expected))
    }
}

#[test]
fn this_release_is_among_those_installed() {
    assert!(RELEASES.contains(&VERSION), "add {VERSION} to RELEASES, and keep the others");
}
