//! SSH, and the node program on every node.

use futures_util::future::join_all;
use pvelink_connect::{ConnectError, NodeClient, NodeProgram, Nodes, Settings};
use pvelink_model::protocol::ClusterMember;
use pvelink_model::text::excerpt;

use super::CheckStatus::{Fail, Note, Pass};
use super::{CheckResult, with_fix};

/// Also gives the first node that let us in.
pub(super) async fn examine(
    settings: &Settings,
    program: NodeProgram,
    setup: &str,
) -> (Vec<CheckResult>, Option<NodeClient>) {
    if !settings.has_node() {
        let text = format!(
            "no SSH login is set up, so guests without an agent cannot be asked\nfix: {setup}"
        );
        return (vec![Note.on("ssh", text)], None);
    }
    let mut logins: Vec<_> = settings.logins.iter().cloned().map(Some).collect();
    if logins.is_empty() {
        logins.push(None);
    }
    // Only a lone login may prompt: several would talk over each other.
    let interactive = settings.interactive && logins.len() == 1;
    let opened =
        join_all(logins.iter().map(|ssh| Nodes::open(ssh.clone(), program, interactive))).await;

    let is_from_setup = !settings.contacts.is_empty();
    let mut findings = Vec::new();
    for (index, (ssh, outcome)) in logins.iter().zip(&opened).enumerate() {
        findings.push(match outcome {
            Ok(nodes) => {
                let Some(ssh) = ssh else { continue };
                let how = if nodes.first().greeting().scope.is_some() {
                    "a restricted key"
                } else {
                    "an administrator's login"
                };
                Pass.on("ssh", format!("{} lets us in, with {how}", ssh.destination()))
            }
            Err(error @ ConnectError::Unreachable { .. }) if index > 0 => {
                Note.on("ssh", error.to_string())
            }
            Err(
                error @ (ConnectError::LoginRefused { .. }
                | ConnectError::WrongHostKey { .. }
                | ConnectError::NotStarted { .. }
                | ConnectError::Outdated { .. }),
            ) if is_from_setup => Fail.on("ssh", with_fix(error, setup)),
            Err(error) => Fail.on("ssh", error.to_string()),
        });
    }
    let Some(nodes) = opened.into_iter().find_map(Result::ok) else { return (findings, None) };
    match nodes.first().members().await {
        Ok(members) => findings.extend(
            join_all(members.iter().map(|member| program_on(member, &nodes, settings, setup)))
                .await,
        ),
        Err(error) => findings.push(Fail.on("node", error.to_string())),
    }
    (findings, Some(nodes.first().clone()))
}

async fn program_on(
    member: &ClusterMember,
    nodes: &Nodes,
    settings: &Settings,
    setup: &str,
) -> CheckResult {
    let name = &member.name;
    let version = match nodes.get(name).await {
        Ok(node) => excerpt(&node.greeting().version),
        Err(error) if member.online && nodes.first().greeting().scope.is_some() => {
            return Fail.on("node", with_fix(&error, setup));
        }
        Err(error) => return Fail.on("node", error.to_string()),
    };
    if !settings.contacts.is_empty()
        && settings.contacts.iter().all(|contact| contact.name != *name)
    {
        return Note.on(
            "node",
            format!("{name} works, but is not yet among the nodes to fail over to\nfix: {setup}"),
        );
    }
    if version != env!("CARGO_PKG_VERSION") {
        return Note
            .on("node", format!("{name} has the node program of pvelink {version}\nfix: {setup}"));
    }
    Pass.on("node", format!("{name} runs the node program"))
}
