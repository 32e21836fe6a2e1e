//! Access as code: roles, users, tokens, ACLs, pools and node keys.
//!
//! [`kinds`] says what the arguments of each record are, and [`record`] is their life cycle.

mod field;
mod kinds;
mod login;
mod node_key;
mod record;

use pvelink_cluster::access::records::{
    AclRecord, PoolRecord, RoleRecord, TokenRecord, UserRecord,
};
use pvelink_tfplugin::Plugin;

use crate::Context;
pub use login::{sources, with_login};
use record::{Kind, Managed};

pub fn add_resources(plugin: Plugin, context: &Context) -> Plugin {
    plugin
        .resource(AclRecord::RESOURCE, Managed::<AclRecord>::new(context))
        .resource("proxmox_node_key", node_key::NodeKeys::new(context))
        .resource(PoolRecord::RESOURCE, Managed::<PoolRecord>::new(context))
        .resource(RoleRecord::RESOURCE, Managed::<RoleRecord>::new(context))
        .resource(TokenRecord::RESOURCE, Managed::<TokenRecord>::new(context))
        .resource(UserRecord::RESOURCE, Managed::<UserRecord>::new(context))
}
