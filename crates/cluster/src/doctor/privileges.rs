//! Whether the login has what pvelink needs, and if not, which side lacks it.

use std::collections::BTreeSet;

use pvelink_api::LoginId;
use pvelink_api::access::{AclEntry, Permissions};
use pvelink_connect::NodeClient;
use pvelink_model::Scope;
use pvelink_model::text::listed;

use super::CheckResult;
use super::CheckStatus::{Fail, Note, Pass};
use crate::access::{AccessState, AccessStep, AccountName, Rights, RoleGrant, permissions_of};

pub(super) async fn examine(
    login: &LoginId,
    held: &Permissions,
    major: u32,
    scope: Option<&Scope>,
    administrator: Option<&NodeClient>,
    setup: &str,
) -> CheckResult {
    let account = match login {
        LoginId::Token(token) => AccountName::of_token(token),
        LoginId::User(_) => None,
    };
    let rights = match scope.filter(|scope| {
        account.as_ref().is_some_and(|name| name.to_string() == scope.owner.as_str())
    }) {
        Some(scope) => {
            Rights { read_only: scope.read_only, pool: scope.pool.clone(), ..Rights::default() }
        }
        None => apparent_rights(held),
    };
    let grants = rights.grants(major, &[]);
    let missing = lacking(&grants, held);
    if missing.is_empty() {
        if held.iter().any(|(_, privilege)| privilege == "Permissions.Modify") {
            return Note.on("privileges", format!("{login} is an administrator, which is far more than pvelink needs\nfix: {setup}"));
        }
        let reach = rights
            .pool
            .as_ref()
            .map_or("every guest".to_owned(), |pool| format!("the guests in the pool {pool}"));
        return Pass.on(
            "privileges",
            format!(
                "all that it takes to {} {reach}",
                if rights.read_only { "read" } else { "manage" }
            ),
        );
    }
    let lacks = if held.is_empty() {
        format!("{login} has no permissions")
    } else {
        format!("{login} lacks {}", listed(&missing))
    };
    let text = match login {
        _ if account.is_some() => format!("{lacks}\nfix: {setup}"),
        LoginId::User(user) => {
            format!("{lacks}\nfix: {}", granting(&rights, &grants, &[&user.to_string()]))
        }
        LoginId::Token(token) => {
            let (user, token) = (token.user().to_string(), token.to_string());
            let fix = |subjects: &[&str]| granting(&rights, &grants, subjects);
            let rule = "With privilege separation, a token has only what both it and its user are granted.";
            match sides(administrator, &user, &token, &grants).await {
                Some((false, _)) if held.is_empty() => format!(
                    "{login} has no permissions of its own\n{rule}\nfix: {}",
                    fix(&[&token])
                ),
                Some((false, _)) => {
                    format!("{lacks}, although its user does not\n{rule}\nfix: {}", fix(&[&token]))
                }
                Some((true, false)) if held.is_empty() => format!(
                    "{lacks}, because its user {user} has none\n{rule}\nfix: {}",
                    fix(&[&user])
                ),
                Some((true, false)) => {
                    format!("{lacks}, because its user does\n{rule}\nfix: {}", fix(&[&user]))
                }
                Some((true, true)) => format!(
                    "{lacks}, and neither it nor its user is granted enough\n{rule}\nfix: {}",
                    fix(&[&user, &token])
                ),
                // Not both at once: a user's own ACL hides what its groups give it.
                None => format!(
                    "{lacks}\n{rule}\nEither it has no ACL of its own, or its user has none. Add --ssh root@NODE to learn which.\n\
                     fix: for the token: {}\nfix: if that is not enough, for its user: {}",
                    fix(&[&token]),
                    fix(&[&user])
                ),
            }
        }
    };
    Fail.on("privileges", text)
}

/// The scope that a login was evidently meant to have.
fn apparent_rights(held: &Permissions) -> Rights {
    let audited: Vec<_> = held
        .iter()
        .filter(|(_, privilege)| *privilege == "VM.Audit")
        .map(|(path, _)| path)
        .collect();
    let pool = audited.iter().find_map(|path| path.strip_prefix("/pool/")?.parse().ok());
    let writes = held.iter().any(|(_, privilege)| {
        privilege.starts_with("VM.") && !privilege.ends_with("Audit") && privilege != "VM.Monitor"
    });
    Rights {
        read_only: !audited.is_empty() && !writes,
        pool: pool.filter(|_| !audited.contains(&"/vms")),
        ..Rights::default()
    }
}

/// A privilege counts if it is held anywhere that it has an effect: people grant single storages.
fn lacking(grants: &[RoleGrant], held: &Permissions) -> BTreeSet<&'static str> {
    let is_held = |wanted: &str| {
        let folders: &[&str] = match wanted.split('.').next() {
            Some("VM") => &["/vms", "/pool/"],
            Some("Datastore") => &["/storage"],
            Some("SDN") => &["/sdn"],
            Some("Pool") => &["/pool"],
            _ => &["/nodes"],
        };
        held.iter().any(|(path, privilege)| {
            privilege == wanted && folders.iter().any(|folder| path.starts_with(folder))
        })
    };
    grants
        .iter()
        .flat_map(|grant| grant.privileges.iter().copied())
        .filter(|wanted| !is_held(wanted))
        .collect()
}

/// Whether the user lacks something, and whether the token's own ACLs do.
async fn sides(
    administrator: Option<&NodeClient>,
    user: &str,
    token: &str,
    grants: &[RoleGrant],
) -> Option<(bool, bool)> {
    if user == "root@pam" {
        return Some((false, true));
    }
    let (state, of_user) = tokio::join!(
        AccessState::read_if_possible(administrator),
        permissions_of(administrator?, user)
    );
    let state = state?;
    let is_separated = state
        .user(user)?
        .tokens
        .iter()
        .any(|own| token.ends_with(&format!("!{}", own.name)) && own.separated);
    let roles = state
        .roles
        .iter()
        .filter(|role| state.acls.iter().any(|acl| acl.subject == token && acl.role == role.id));
    let own: BTreeSet<_> =
        roles.flat_map(|role| role.privileges.iter().map(String::as_str)).collect();
    Some((
        !lacking(grants, &of_user.ok()?).is_empty(),
        is_separated && grants.iter().any(|grant| !own.is_superset(&grant.privileges)),
    ))
}

/// One line for a node's shell. If a role exists already, the rest still runs.
fn granting(rights: &Rights, grants: &[RoleGrant], subjects: &[&str]) -> String {
    let mut steps = Vec::new();
    for RoleGrant { suffix, privileges, paths, propagate } in grants {
        let kind = if rights.read_only { "Auditor" } else { "Provisioner" };
        let role = format!("Link{}{kind}{suffix}", if rights.pool.is_some() { "Pool" } else { "" });
        steps.push(AccessStep::AddRole {
            role: role.clone(),
            privileges: Vec::from_iter(privileges.clone()).join(","),
        });
        for path in paths {
            let acl = |subject: &&str| AclEntry {
                path: path.clone(),
                role: role.clone(),
                subject: (*subject).to_owned(),
                propagate: *propagate,
            };
            steps.push(AccessStep::AddAcl(subjects.iter().map(acl).collect()));
        }
    }
    steps.iter().map(AccessStep::to_string).collect::<Vec<_>>().join("; ")
}
