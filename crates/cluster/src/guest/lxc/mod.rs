//! What is particular to a container: its spec, its planner and its identity.

mod guest_spec;
mod identity;
mod mounts;
mod plan;
pub mod setting;
mod spec;

pub use identity::ContainerIdentity;
pub use plan::plan;
pub use spec::{ContainerOrigin, ContainerSpec, DesiredMount, MountBacking};

#[cfg(test)]
mod tests;
