//! The `ssh` command that logs in to one guest.

use std::ffi::OsString;
use std::net::IpAddr;
use std::process::Command;

use pvelink_connect::ssh::quote_for_proxy_command;

use crate::{GuestRoute, GuestUser, PvelinkPath};

/// One run of `ssh`, to an address that has just been found.
pub struct GuestLogin {
    pub address: IpAddr,
    pub route: GuestRoute,
    pub user: Option<GuestUser>,
    /// More of ssh's options.
    pub options: Vec<OsString>,
    pub command: Vec<OsString>,
}

impl GuestLogin {
    pub fn command(&self, pvelink: &PvelinkPath) -> Command {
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
