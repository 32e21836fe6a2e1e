//! A holder's lines in root's `authorized_keys`.

use std::collections::BTreeMap;

use pvelink_model::Scope;
use pvelink_model::bootstrap::INSTALLED_PATH;

use super::Name;

/// `restrict` turns off forwarding, terminals and whatever OpenSSH adds later. The command
/// replaces a shell, and also scp and sftp.
const OPTIONS: &str = "restrict,command=\"";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Edit {
    pub remove: Vec<String>,
    pub add: Vec<String>,
}

/// One of a holder's lines.
struct Line<'a> {
    whole: &'a str,
    /// Options that an administrator put in front, such as `from="..."` and its comma.
    added: &'a str,
    key: &'a str,
    token: &'a str,
}

fn lines<'a>(file: &'a str, name: &Name) -> impl Iterator<Item = Line<'a>> {
    let comment = format!(" {}", name.key_comment(""));
    file.lines().filter(|line| !line.trim_start().starts_with('#')).filter_map(move |whole| {
        let (added, rest) = whole.trim().split_once(&format!("{OPTIONS}{INSTALLED_PATH} "))?;
        let (key, token) = rest.split_once("\" ")?.1.split_once(&comment)?;
        Some(Line { whole, added, key, token })
    })
}

/// The holder's public keys in `file`, by token.
pub(super) fn found(file: &str, name: &Name) -> BTreeMap<String, String> {
    lines(file, name).map(|line| (line.token.to_owned(), line.key.to_owned())).collect()
}

/// Whether this line, whoever put it there, starts the node program.
pub(super) fn needs_program(line: &str) -> bool {
    line.contains(INSTALLED_PATH)
}

/// What makes `keys`, by token, the holder's only lines in `file`.
pub(super) fn edit(
    file: &str,
    name: &Name,
    scope: &Scope,
    keys: &BTreeMap<String, String>,
) -> Edit {
    let present: Vec<_> = lines(file, name).collect();
    let added =
        present.iter().map(|line| line.added).find(|added| !added.is_empty()).unwrap_or_default();
    let line = |(token, key): (&String, &String)| {
        format!("{added}{OPTIONS}{}\" {key} {}", scope.command(), name.key_comment(token))
    };
    let wanted: Vec<_> = keys.iter().map(line).collect();
    let stale =
        present.iter().filter(|line| !wanted.iter().any(|wanted| wanted == line.whole.trim()));
    Edit {
        remove: stale.map(|line| line.whole.to_owned()).collect(),
        add: wanted
            .iter()
            .filter(|wanted| present.iter().all(|line| line.whole.trim() != *wanted))
            .cloned()
            .collect(),
    }
}
