//! The registries and the versions under which the provider is installed.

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

#[test]
fn this_release_is_among_those_installed() {
    assert!(RELEASES.contains(&VERSION), "add {VERSION} to RELEASES, and keep the others");
}
