//! Plans the steps that create, change or remove a service account. A run may stop after any step:
//! the user, whose comment identifies everything else, is created first and deleted last.

use pvelink_api::access::AclEntry;

use super::{
    AccessError, AccessState, AccessStep, AccountName, IssuedToken, Rights, RoleGrant,
    ServiceAccount,
};

/// What a service account should have once the run is over.
pub(super) struct DesiredAccess<'a> {
    pub name: &'a AccountName,
    pub rights: &'a Rights,
    pub grants: &'a [RoleGrant],
    /// The tokens that exist and stay, oldest first.
    pub kept: &'a [IssuedToken],
    pub new: Option<&'a IssuedToken>,
}

/// Refuses to take over a user or a role that only shares our name.
pub(super) fn check_ownership(state: &AccessState, name: &AccountName) -> Result<(), AccessError> {
    let user = name.user();
    let role = state.roles.iter().map(|role| role.id.clone()).find(|role| name.has_role(role));
    let (what, deletion) = match (state.user(&user), role) {
        (Some(entry), _) if ServiceAccount::of_user(entry).is_none() => {
            (format!("user {user}"), AccessStep::DeleteUser { user })
        }
        (None, Some(role)) => (format!("role {role}"), AccessStep::DeleteRole { role }),
        _ => return Ok(()),
    };
    Err(AccessError::NameTaken { what, deletion })
}

pub(super) fn grant(state: &AccessState, wanted: &DesiredAccess) -> Vec<AccessStep> {
    let DesiredAccess { name, grants, .. } = *wanted;
    let (user, comment) = (name.user(), ServiceAccount::comment(wanted.rights));
    let mut steps = Vec::from_iter(match state.user(&user) {
        None => Some(AccessStep::AddUser { user: user.clone(), comment }),
        Some(existing) => (existing.comment != comment)
            .then(|| AccessStep::ModifyUser { user: user.clone(), comment }),
    });

    // A token has only what both it and its user are granted.
    let mut subjects = vec![user.clone()];
    subjects.extend(wanted.kept.iter().chain(wanted.new).map(|token| name.token(&token.name)));
    let mut acls = Vec::new();
    for grant in grants {
        acls.extend(grant.acls_by_path(&name.role(grant.suffix), &subjects).flatten());
    }
    // Copy to the new token the ACLs that an administrator gave the old one by hand.
    if let (Some(old), Some(new)) = (wanted.kept.last(), wanted.new) {
        let old = name.token(&old.name);
        let added = state.acls.iter().filter(|acl| acl.subject == old && !name.has_role(&acl.role));
        acls.extend(added.map(|acl| AclEntry { subject: name.token(&new.name), ..acl.clone() }));
    }

    // Remove before adding, so that the account never has the old and the new rights at once.
    let is_stale = |acl: &&AclEntry| {
        name.has_role(&acl.role) && subjects.contains(&acl.subject) && !acls.contains(acl)
    };
    let unwanted = state.acls.iter().filter(is_stale).cloned();
    steps.extend(AccessStep::grouped(unwanted, AccessStep::DeleteAcl));
    let in_use = |role: &str| grants.iter().any(|grant| name.role(grant.suffix) == role);
    let unused = unused_roles(state, name, &subjects).filter(|role| !in_use(role));
    steps.extend(unused.map(|role| AccessStep::DeleteRole { role }));

    for grant in grants {
        let (role, privileges) = (name.role(grant.suffix), grant.privilege_list());
        match state.roles.iter().find(|existing| existing.id == role) {
            None => steps.push(AccessStep::AddRole { role, privileges }),
            Some(existing) if existing.privileges.iter().ne(grant.privileges.iter()) => {
                steps.push(AccessStep::ModifyRole { role, privileges });
            }
            Some(_) => {}
        }
    }
    if let Some(new) = wanted.new {
        steps.push(AccessStep::AddToken { user, token: new.name.clone(), comment: new.comment() });
    }
    acls.retain(|acl| !state.acls.contains(acl));
    steps.extend(AccessStep::grouped(acls, AccessStep::AddAcl));
    steps
}

/// Removes tokens and their ACLs. Proxmox would leave the ACLs, and warn of them at every command.
pub(super) fn revoke(
    state: &AccessState,
    name: &AccountName,
    tokens: &[IssuedToken],
) -> Vec<AccessStep> {
    let is_theirs =
        |acl: &&AclEntry| tokens.iter().any(|token| name.token(&token.name) == acl.subject);
    let acls = state.acls.iter().filter(is_theirs).cloned();
    let delete =
        |it: &IssuedToken| AccessStep::DeleteToken { user: name.user(), token: it.name.clone() };
    AccessStep::grouped(acls, AccessStep::DeleteAcl).chain(tokens.iter().map(delete)).collect()
}

/// Removes a service account. Also returns a warning for each object that stays because it is in
/// use.
pub(super) fn removal(
    state: &AccessState,
    account: &ServiceAccount,
) -> (Vec<AccessStep>, Vec<String>) {
    let (name, user) = (&account.name, account.name.user());
    let mut subjects = vec![user.clone()];
    subjects.extend(account.tokens.iter().map(|token| name.token(&token.name)));
    let mut steps = revoke(state, name, &account.tokens);

    let of_user = state.acls.iter().filter(|acl| acl.subject == user).cloned();
    let (ours, added): (Vec<_>, Vec<_>) = of_user.partition(|acl| name.has_role(&acl.role));
    steps.extend(AccessStep::grouped(ours, AccessStep::DeleteAcl));
    let unused: Vec<_> = unused_roles(state, name, &subjects).collect();
    let shared =
        state.roles.iter().filter(|role| name.has_role(&role.id) && !unused.contains(&role.id));
    let mut kept: Vec<_> = shared
        .map(|role| format!("the role {} stays: it has been given to someone else", role.id))
        .collect();
    steps.extend(unused.into_iter().map(|role| AccessStep::DeleteRole { role }));

    let has_more = state
        .user(&user)
        .is_some_and(|entry| entry.tokens.len() > account.tokens.len() || !entry.groups.is_empty());
    if has_more || !added.is_empty() {
        kept.push(format!(
            "the user {user} stays: it has a token, a group or an ACL that setup did not make"
        ));
    } else {
        steps.push(AccessStep::DeleteUser { user });
    }
    (steps, kept)
}

/// The service account's roles that nobody but `subjects` has. Deleting a role deletes its ACLs.
fn unused_roles(
    state: &AccessState,
    name: &AccountName,
    subjects: &[String],
) -> impl Iterator<Item = String> {
    let is_shared = |role: &String| {
        state.acls.iter().any(|acl| acl.role == *role && !subjects.contains(&acl.subject))
    };
    let roles = state.roles.iter().map(|role| role.id.clone());
    roles.filter(move |role| name.has_role(role) && !is_shared(role))
}
