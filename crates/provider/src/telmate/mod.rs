//! Everything that exists only so that a project can move here from Telmate's provider.

pub(crate) mod dialect;
pub(crate) mod imported;
pub mod migrate;
pub(crate) mod normalize;
pub(crate) mod table;
pub(crate) mod upgrade;
