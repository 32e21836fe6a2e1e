//! How every resource, data source and the provider block declares and reads its attributes.
//!
//! A table is a [`BlockSpec`] made with [`block`] and [`attribute`]. The Terraform schema, the
//! reference docs and the checks of single values all come from it. Code that needs one attribute
//! by name gets a constant from [`names!`], and reads it with [`Attributes`]. [`BlockItem`] walks over
//! nested blocks, and errors and warnings are [`Diag`]s.

mod attribute;
mod block;
mod describe;
mod diagnostic;
mod flat;
mod name;
mod reader;
mod target;
pub mod timeouts;
mod validate;
mod walk;
pub mod wording;

use attribute::AttributeRule;
pub use attribute::{AttributeFlag, AttributeSpec, Codec, Unset, attribute};
pub use block::{BlockFlag, BlockSpec, DeviceKey, Table, block};
pub use diagnostic::{Diag, Operation, expect};
pub use flat::canonical_as;
pub use name::AttributeName;
pub(crate) use name::names;
pub use reader::{Attributes, is_set, is_zero, non_empty, single_block};
pub use target::{KeyKind, Part, Target};
pub use walk::BlockItem;
