//! Logging in to a guest with the user's own `ssh`.
//!
//! ssh knows a host by its name or address, and a guest may change either. So pvelink checks the
//! host key in ssh's place. The step that finds the address ([`GuestLogin`], or the `ProxyCommand`
//! of a [`GuestSshConfig`]) saves a [`PendingLogin`] that says which guest is there. ssh then runs
//! pvelink as its `KnownHostsCommand`, and [`HostKeyStore`] compares the offered key with the one
//! stored for that guest.

mod config;
mod host_keys;
mod identity;
mod jump;
mod login;
mod pvelink_path;
mod route;
mod tunnel;
mod user;

pub use config::{GuestSshConfig, HostSuffix};
pub use host_keys::{HostKeyError, HostKeyStatus, HostKeyStore, PendingLogin};
pub use identity::StableGuestId;
pub use jump::JumpChain;
pub use login::GuestLogin;
pub use pvelink_path::PvelinkPath;
pub use route::{GuestRoute, relay};
pub use tunnel::run_tunnel;
pub use user::{GuestUser, cloud_init_user};
