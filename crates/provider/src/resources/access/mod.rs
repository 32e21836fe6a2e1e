//! Access as code: roles, users, tokens, ACLs, pools and node keys.
//!
//! [`kinds`] says what the arguments of each record are, and [`record`] is their life cycle.

mod field;
mod kinds;
mod login;
mod node_key;
mod record;

use pvelink_cluster::access::records::{Acl, Pool, Role, Token, User};
use pvelink_tfplugin::Plugin;

use crate::Context;
pub use login::{sources, with_login};
use record::{Kind, Managed};

pub fn add_resources(plugin: Plugin, context: &Context) -> Plugin {
    plugin
        .resource(Acl::RESOURCE, Managed::<Acl>::new(context))
        .resource("proxmox_node_key", node_key::NodeKeys::new(context))
        .resource(Pool::RESOURCE, Managed::<Pool>::new(context))
        .resource(Role::RESOURCE, Managed::<Role>::new(context))
        .resource(Token::RESOURCE, Managed::<Token>::new(context))
        .resource(User::RESOURCE, Managed::<User>::new(context))
}
