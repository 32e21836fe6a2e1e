//! Showing that new credentials work with nothing else, before anyone relies on them.

use futures_util::future::try_join_all;
use pvelink_connect::{Access, NodeProgram, Nodes, Settings};
use pvelink_model::{NodeName, Scope};

use super::{AccessError, RoleGrant};

pub(super) async fn verify(
    access: &Access,
    grants: &[RoleGrant],
    scope: &Scope,
    nodes: &[NodeName],
    program: NodeProgram,
) -> Result<(), AccessError> {
    let settings = Settings::of_access(access)?;
    let key = async { key_works(settings.nodes(program).await, scope, nodes).await };
    let (token, key) = tokio::join!(token_works(&settings, grants), key);
    token.and(key)
}

async fn token_works(settings: &Settings, grants: &[RoleGrant]) -> Result<(), AccessError> {
    let failed = |why: &dyn ToString, fix| unproven("token", why, fix);
    let api = settings.api().expect("an Access has a URL and a token");
    let held = api.permissions().await.map_err(|error| {
        let fix = match error {
            pvelink_api::ApiError::NotAccepted(_) => "add --rotate to make a new one",
            _ => "add --api URL with an address that this machine can reach, and --ca FILE if a proxy there has a private CA",
        };
        failed(&error, fix)
    })?;
    for RoleGrant { privileges, paths, .. } in grants {
        for wanted in paths
            .iter()
            .flat_map(|path| privileges.iter().map(move |privilege| (path.as_str(), *privilege)))
        {
            if !held.iter().any(|held| held == wanted) {
                let why = format!("It lacks {} on {}.", wanted.1, wanted.0);
                return Err(failed(&why, "look in `pveum acl list` for a NoAccess on its user"));
            }
        }
    }
    Ok(())
}

pub(super) async fn key_works(
    login: Result<Nodes, pvelink_connect::ConnectError>,
    scope: &Scope,
    nodes: &[NodeName],
) -> Result<(), AccessError> {
    let failed = |error| {
        let fix = match error {
            pvelink_connect::ConnectError::LoginRefused { .. } => {
                "on the node, `sshd -T` must show .ssh/authorized_keys among the key files, and a permitrootlogin other than no (forced-commands-only will do)"
            }
            _ => "mend that, and run this again",
        };
        unproven("SSH key", &error, fix)
    };
    let login = login.map_err(failed)?;
    let reached = try_join_all(nodes.iter().map(|name| login.get(name))).await.map_err(failed)?;
    match reached.iter().find(|node| node.greeting().scope.as_ref() != Some(scope)) {
        Some(node) => Err(unproven(
            "SSH key",
            &format!("{} does not restrict it as asked.", node.name()),
            "remove ForceCommand from that node's sshd_config",
        )),
        None => Ok(()),
    }
}

/// The cause's own fix is for someone who has finished `setup`, so it is replaced.
fn unproven(what: &'static str, why: &dyn ToString, fix: &'static str) -> AccessError {
    AccessError::VerificationFailed {
        what,
        why: super::without_fix(&why.to_string()).to_owned(),
        fix,
    }
}
