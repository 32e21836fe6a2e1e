//! Implements `pveum` and `pvesm`, whose subcommands each call one endpoint.

use std::sync::Arc;

use super::ToolOutput;
use super::invocation::{DIED, ToolInvocation};
use crate::cluster::StandInCluster;
use crate::params::Params;

const TOKEN: &[&str] = &["userid", "tokenid"];

/// The command, its endpoint, and its positional parameters.
const COMMANDS: [(&str, &str, &[&str]); 23] = [
    ("pvesm set", "PUT /storage/{storage}", &["storage"]),
    ("pveum acl delete", "PUT /access/acl", &["path"]),
    ("pveum acl list", "GET /access/acl", &[]),
    ("pveum acl modify", "PUT /access/acl", &["path"]),
    ("pveum group add", "POST /access/groups", &["groupid"]),
    ("pveum pool add", "POST /pools", &["poolid"]),
    ("pveum pool delete", "DELETE /pools", &["poolid"]),
    ("pveum pool list", "GET /pools", &[]),
    ("pveum pool modify", "PUT /pools", &["poolid"]),
    ("pveum role add", "POST /access/roles", &["roleid"]),
    ("pveum role delete", "DELETE /access/roles/{roleid}", &["roleid"]),
    ("pveum role list", "GET /access/roles", &[]),
    ("pveum role modify", "PUT /access/roles/{roleid}", &["roleid"]),
    ("pveum user add", "POST /access/users", &["userid"]),
    ("pveum user delete", "DELETE /access/users/{userid}", &["userid"]),
    ("pveum user list", "GET /access/users", &[]),
    ("pveum user modify", "PUT /access/users/{userid}", &["userid"]),
    ("pveum user permissions", "GET /access/permissions", &["userid"]),
    ("pveum user token add", "POST /access/users/{userid}/token/{tokenid}", TOKEN),
    ("pveum user token delete", "DELETE /access/users/{userid}/token/{tokenid}", TOKEN),
    ("pveum user token list", "GET /access/users/{userid}/token", &["userid"]),
    ("pveum user token modify", "PUT /access/users/{userid}/token/{tokenid}", TOKEN),
    ("pveum user token permissions", "GET /access/permissions", &["userid"]),
];

const ALIASES: [(&str, &str); 10] = [
    ("pveum acldel", "pveum acl delete"),
    ("pveum aclmod", "pveum acl modify"),
    ("pveum groupadd", "pveum group add"),
    ("pveum roleadd", "pveum role add"),
    ("pveum roledel", "pveum role delete"),
    ("pveum rolemod", "pveum role modify"),
    ("pveum user token remove", "pveum user token delete"),
    ("pveum useradd", "pveum user add"),
    ("pveum userdel", "pveum user delete"),
    ("pveum usermod", "pveum user modify"),
];

/// Returns the command's full name, and how many words it consumed. A word may be a unique prefix.
fn resolve(line: &[&str]) -> Option<(&'static str, usize)> {
    let mut known: Vec<_> =
        COMMANDS.iter().map(|(name, ..)| (*name, *name)).chain(ALIASES).collect();
    for (index, word) in line.iter().enumerate() {
        let nth = |name: &'static str| name.split(' ').nth(index).unwrap_or_default();
        let is_whole = known.iter().any(|(name, _)| nth(name) == *word);
        known.retain(
            |(name, _)| if is_whole { nth(name) == *word } else { nth(name).starts_with(word) },
        );
        let (name, meaning) = *known.first()?;
        if known.iter().any(|(other, _)| nth(other) != nth(name)) {
            return None;
        } else if name.split(' ').count() == index + 1 {
            return Some((meaning, index + 1));
        }
    }
    None
}

pub fn run(cluster: &Arc<StandInCluster>, node: &str, line: &[&str]) -> ToolOutput {
    let found = resolve(line).and_then(|(name, length)| {
        let (_, route, positional) = COMMANDS.into_iter().find(|(known, ..)| *known == name)?;
        let (method, path) = route.split_once(' ')?;
        Some((name, length, cluster.route(method, path)?.0, positional))
    });
    let Some((name, length, endpoint, positional)) = found else {
        let words: Vec<_> =
            line.iter().copied().take_while(|word| !word.starts_with('-')).collect();
        return ToolOutput::failure(
            DIED,
            format!("ERROR: unknown command '{}'\n", words.join(" ")),
        );
    };
    let (tool, command) = name.split_once(' ').unwrap_or_default();
    let mut fixed = Params::new();
    if let Some(verb) = command.strip_prefix("acl ").filter(|verb| *verb != "list") {
        fixed.insert("delete".into(), u8::from(verb == "delete").to_string());
    }
    let synopsis =
        positional.iter().fold(command.to_owned(), |text, name| format!("{text} <{name}>"));
    let prints = endpoint.method == "GET" || command.starts_with("user token");
    let invocation = ToolInvocation { tool, synopsis, endpoint, fixed, positional, prints };
    match (command, &line[length..]) {
        ("user token permissions", [user, token, options @ ..]) => invocation.run(
            cluster,
            node,
            &[&[format!("{user}!{token}").as_str()], options].concat(),
        ),
        (_, words) => invocation.run(cluster, node, words),
    }
}
