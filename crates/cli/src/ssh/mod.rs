//! `pvelink ssh` and `pvelink ssh-config`, and the hidden commands that `ssh` runs for them.

mod callbacks;
mod config;
mod login;
mod resolver;

pub use callbacks::{SshHostKeyArgs, SshProxyArgs, SshTunnelArgs};
pub use config::SshConfigArgs;
pub use login::SshArgs;
