//! The errors of reading settings and of reaching a node.

mod connect;
mod profile;
mod settings;
mod vault;

pub use connect::ConnectError;
pub use profile::ProfileError;
pub use settings::SettingsError;
pub use vault::VaultError;
