//! One change to Proxmox's users, as a call and as the `pveum` command that does the same.

use std::collections::BTreeMap;
use std::fmt;

use pvelink_api::access::AclEntry;
use pvelink_model::protocol::{AdminRequest, PveshMethod};
use pvelink_model::text::quoted;

/// The entries of one ACL step differ only in their subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccessStep {
    AddUser { user: String, comment: String },
    ModifyUser { user: String, comment: String },
    DeleteUser { user: String },
    AddRole { role: String, privileges: String },
    ModifyRole { role: String, privileges: String },
    DeleteRole { role: String },
    AddToken { user: String, token: String, comment: String },
    ModifyToken { user: String, token: String, comment: String },
    DeleteToken { user: String, token: String },
    AddAcl(Vec<AclEntry>),
    DeleteAcl(Vec<AclEntry>),
}

impl AccessStep {
    /// Groups `acls` into as few steps as possible, since each step takes about a second.
    pub(crate) fn grouped(
        acls: impl IntoIterator<Item = AclEntry>,
        step: fn(Vec<AclEntry>) -> Self,
    ) -> impl Iterator<Item = Self> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for acl in acls {
            groups
                .entry((acl.path.clone(), acl.role.clone(), acl.propagate))
                .or_default()
                .push(acl);
        }
        groups.into_values().map(step)
    }

    pub(super) fn request(&self) -> AdminRequest {
        let mut params: BTreeMap<_, _> =
            self.options().into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let mut set = |name: &str, value: &str| params.insert(name.to_owned(), value.to_owned());
        let of_token = |user, token| format!("/access/users/{user}/token/{token}");
        let (method, path) = match self {
            Self::AddUser { user, .. } => {
                set("userid", user);
                (PveshMethod::Create, "/access/users".to_owned())
            }
            Self::ModifyUser { user, .. } => (PveshMethod::Set, format!("/access/users/{user}")),
            Self::DeleteUser { user } => (PveshMethod::Delete, format!("/access/users/{user}")),
            Self::AddRole { role, .. } => {
                set("roleid", role);
                (PveshMethod::Create, "/access/roles".to_owned())
            }
            Self::ModifyRole { role, .. } => (PveshMethod::Set, format!("/access/roles/{role}")),
            Self::DeleteRole { role } => (PveshMethod::Delete, format!("/access/roles/{role}")),
            Self::AddToken { user, token, .. } => (PveshMethod::Create, of_token(user, token)),
            Self::ModifyToken { user, token, .. } => (PveshMethod::Set, of_token(user, token)),
            Self::DeleteToken { user, token } => (PveshMethod::Delete, of_token(user, token)),
            Self::AddAcl(acls) | Self::DeleteAcl(acls) => {
                set("path", &acls[0].path);
                if matches!(self, Self::DeleteAcl(_)) {
                    set("delete", "1");
                }
                (PveshMethod::Set, "/access/acl".to_owned())
            }
        };
        AdminRequest::Pvesh { method, path, params }
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::AddUser { comment, .. }
            | Self::ModifyUser { comment, .. }
            | Self::ModifyToken { comment, .. } => {
                vec![("comment", comment.clone())]
            }
            Self::AddToken { comment, .. } => {
                vec![("privsep", "1".to_owned()), ("comment", comment.clone())]
            }
            Self::AddRole { privileges, .. } | Self::ModifyRole { privileges, .. } => {
                vec![("privs", privileges.clone())]
            }
            Self::DeleteUser { .. } | Self::DeleteRole { .. } | Self::DeleteToken { .. } => {
                Vec::new()
            }
            Self::AddAcl(acls) | Self::DeleteAcl(acls) => {
                let subjects = acls.iter().map(|acl| acl.subject.as_str());
                let (tokens, users): (Vec<_>, Vec<_>) =
                    subjects.partition(|subject| subject.contains('!'));
                let stays = matches!(self, Self::AddAcl(_)) && !acls[0].propagate;
                let options = [
                    ("users", users.join(",")),
                    ("tokens", tokens.join(",")),
                    ("roles", acls[0].role.clone()),
                    ("propagate", if stays { "0" } else { "" }.to_owned()),
                ];
                options.into_iter().filter(|(_, value)| !value.is_empty()).collect()
            }
        }
    }
}

impl fmt::Display for AccessStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, objects) = match self {
            Self::AddUser { user, .. } => ("user add", vec![user]),
            Self::ModifyUser { user, .. } => ("user modify", vec![user]),
            Self::DeleteUser { user } => ("user delete", vec![user]),
            Self::AddRole { role, .. } => ("role add", vec![role]),
            Self::ModifyRole { role, .. } => ("role modify", vec![role]),
            Self::DeleteRole { role } => ("role delete", vec![role]),
            Self::AddToken { user, token, .. } => ("user token add", vec![user, token]),
            Self::ModifyToken { user, token, .. } => ("user token modify", vec![user, token]),
            Self::DeleteToken { user, token } => ("user token remove", vec![user, token]),
            Self::AddAcl(acls) => ("acl modify", vec![&acls[0].path]),
            Self::DeleteAcl(acls) => ("acl delete", vec![&acls[0].path]),
        };
        write!(f, "pveum {verb}")?;
        objects.iter().try_for_each(|object| write!(f, " {}", quoted(object)))?;
        self.options().iter().try_for_each(|(name, value)| write!(f, " --{name} {}", quoted(value)))
    }
}
