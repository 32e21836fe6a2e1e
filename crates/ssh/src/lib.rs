//! Logging in to a guest with the user's own `ssh`.
//!
//! ssh knows a host by its name or address, and a guest may change either. So pvelink checks the
//! host key in ssh's place. Whatever finds the address ([`Login`], or the `ProxyCommand` of a
//! [`Config`]) leaves a [`Visit`] that says which guest is there. ssh then runs pvelink as its
//! `KnownHostsCommand`, and [`HostKeys`] holds the offered key against that guest's.

mod config;
mod host_keys;
mod identity;
mod jump;
mod login;
mod pvelink_path;
mod route;
mod tunnel;
mod user;

pub use config::{Config, Suffix};
pub use host_keys::{Error, HostKeys, Verdict, Visit};
pub use identity::Identity;
pub use jump::Jump;
pub use login::Login;
pub use pvelink_path::OwnPath;
pub use route::{Route, relay};
pub use tunnel::run_tunnel;
pub use user::{User, cloud_init_user};
