//! Logging in through the user's own `ssh`, so that their config, agent and jump hosts work.

mod agent;
mod command;
mod config;
mod failure;
mod key;
mod login;
mod spawn;
mod stderr;
mod target;

pub use agent::SshAgent;
pub use config::{SshRoute, quote_for_proxy_command};
pub use key::{PublicKey, SshKey};
use login::PINNED_NAME;
pub use login::SshLogin;
pub use spawn::piped_command;
use spawn::without_prompts;
pub use stderr::StderrTail;
pub use target::SshTarget;
