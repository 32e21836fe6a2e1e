//! Logging in to a guest with the user's own `ssh`.
//!
//! ssh knows a host by its name or address, and a guest may change either. So pvelink checks the
//! host key in ssh's place. Whatever finds the address ([`Login`], or the `ProxyCommand` of a
//! [`Config`]) leaves a [`Visit`] that says which guest is there. ssh then runs pvelink as its
//! `KnownHostsCommand`, and [`HostKeys`] holds the offered key against that guest's.

mod config;
mod host_keys;
mod route;
mod tunnel;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use pvelink_connect::ssh::quote_for_proxy_command;
use pvelink_model::text::quoted;
use pvelink_model::{Details, Guest, GuestKind, Invalid, checked_name};

pub use config::{Config, Suffix};
pub use host_keys::{Error, HostKeys, Verdict, Visit};
pub use route::{Route, relay};
pub use tunnel::run_tunnel;

checked_name!(
    /// An account on a guest.
    User,
    "-._@",
    "a user's name (a letter or digit, then those, '-', '.', '_' or '@')"
);

/// The account that Proxmox gives a guest's SSH keys to, if its config says. `ciuser` is free text.
pub fn cloud_init_user(guest: &Guest, details: Option<&Details>) -> Result<Option<User>, Invalid> {
    let root = (guest.kind == GuestKind::Lxc).then_some("root");
    details.and_then(|details| details.user.as_deref()).or(root).map(str::parse).transpose()
}

/// A line end cannot be quoted, and ssh and the shell read a quoted backslash in different ways.
fn fits_a_config(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || c == '\\')
}

/// The path by which ssh runs pvelink.
pub struct OwnPath(String);

impl OwnPath {
    pub fn new(path: &Path) -> Result<Self, Invalid> {
        path.to_str()
            .filter(|text| fits_a_config(text))
            .map(|text| Self(text.to_owned()))
            .ok_or_else(|| {
                Invalid::new(
                    &path.to_string_lossy(),
                    "a path that ssh can run; move pvelink elsewhere",
                )
            })
    }

    /// The options that leave the host key to pvelink.
    fn host_key_options(&self) -> [(&'static str, String); 9] {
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

/// One run of `ssh`, to an address that has just been found.
pub struct Login {
    pub address: IpAddr,
    pub route: Route,
    pub user: Option<User>,
    /// More of ssh's options.
    pub options: Vec<OsString>,
    pub command: Vec<OsString>,
}

impl Login {
    pub fn command(&self, pvelink: &OwnPath) -> Command {
        let mut ssh = self.route.ssh();
        ssh.args(pvelink.host_key_options().map(|(name, value)| format!("-o{name}={value}")));
        // An open connection to this address may be to the guest that had it before.
        ssh.arg("-oControlPath=none");
        if let Some(jump) = &self.route.jump {
            // Not ProxyJump, which gives up on a jump host that is busy for a moment.
            let config =
                self.route.config.iter().map(|it| format!("--ssh-config={}", it.display()));
            let words = [pvelink.0.clone(), "ssh-tunnel".to_owned(), format!("--jump={jump}")];
            let words: Vec<_> =
                words.into_iter().chain(config).map(|it| quote_for_proxy_command(&it)).collect();
            ssh.arg(format!("-oProxyCommand={} '[%h]:%p'", words.join(" ")));
        }
        // Of two values for an option, ssh takes the first.
        ssh.args(&self.options).args(self.user.iter().map(|user| format!("-oUser={user}")));
        ssh.arg("--").arg(self.address.to_string()).args(&self.command);
        ssh
    }
}
