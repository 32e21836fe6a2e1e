//! Logging in to a guest with the user's own `ssh`.
//!
//! ssh knows a host by its name or address, and a guest may change either. So pvelink checks the
//! host key in ssh's place. The step that finds the address ([`GuestLogin`], or the `ProxyCommand`
//! of a [`GuestSshConfig`]) saves a [`PendingLogin`] that says which guest is there. ssh then runs
//! pvelink as its `KnownHostsCommand`, and [`HostKeyStore`] compares the offered key with the one
//! stored for that guest.

mod config;
mod guest;
mod host_keys;
mod jump;
mod login;
mod route;
mod tunnel;

pub use config::{GuestSshConfig, HostSuffix};
pub use guest::{GuestUser, StableGuestId, cloud_init_user};
pub use host_keys::{HostKeyError, HostKeyStatus, HostKeyStore, PendingLogin};
pub use jump::JumpChain;
pub use login::{GuestLogin, PvelinkPath};
pub use route::{GuestRoute, relay};
pub use tunnel::run_tunnel;
