//! Finds and edits a service account's lines in root's `authorized_keys`. They are recognised by
//! the `prefix` of their comments.

use std::collections::BTreeMap;

use pvelink_model::Scope;
use pvelink_model::bootstrap::INSTALLED_PATH;

/// `restrict` turns off forwarding, terminals and whatever OpenSSH adds later. The command
/// replaces a shell, and also scp and sftp.
const OPTIONS: &str = "restrict,command=\"";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct KeyFileEdit {
    pub remove: Vec<String>,
    pub add: Vec<String>,
}

impl KeyFileEdit {
    pub fn is_empty(&self) -> bool {
        self.remove.is_empty() && self.add.is_empty()
    }
}

/// One of a service account's lines.
struct KeyLine<'a> {
    whole: &'a str,
    /// Options that an administrator put in front, such as `from="..."` and its comma.
    extra_options: &'a str,
    arguments: &'a str,
    key: &'a str,
    token: &'a str,
}

fn active_lines(file: &str) -> impl Iterator<Item = &str> {
    file.lines().filter(|line| !line.trim_start().starts_with('#'))
}

fn lines<'a>(file: &'a str, prefix: &str) -> impl Iterator<Item = KeyLine<'a>> {
    let comment = format!(" {prefix}");
    active_lines(file).filter_map(move |whole| {
        let (extra_options, rest) =
            whole.trim().split_once(&format!("{OPTIONS}{INSTALLED_PATH} "))?;
        let (arguments, rest) = rest.split_once("\" ")?;
        let (key, token) = rest.split_once(&comment)?;
        Some(KeyLine { whole, extra_options, arguments, key, token })
    })
}

/// The service account's public keys in `file`, by token.
pub(super) fn public_keys(file: &str, prefix: &str) -> BTreeMap<String, String> {
    lines(file, prefix).map(|line| (line.token.to_owned(), line.key.to_owned())).collect()
}

/// The account's first public key, with its scope if that can be parsed.
pub(super) fn first(file: &str, prefix: &str) -> Option<(String, Option<Scope>)> {
    let line = lines(file, prefix).next()?;
    let scope = Scope::from_arguments(&line.arguments.split(' ').collect::<Vec<_>>());
    Some((line.key.to_owned(), scope.ok().flatten()))
}

/// Whether `key`, given as `TYPE BASE64`, is on a line that is not the account's.
pub(super) fn has_other_line(file: &str, prefix: &str, key: &str) -> bool {
    let has_key =
        |line: &&str| line.split_whitespace().any(|word| key.split(' ').nth(1) == Some(word));
    active_lines(file).filter(has_key).any(|line| lines(line, prefix).next().is_none())
}

/// Whether a line that is not the account's starts the node program, whoever put it there.
pub(super) fn others_need_program(file: &str, prefix: &str) -> bool {
    file.lines().any(|line| line.contains(INSTALLED_PATH) && lines(line, prefix).next().is_none())
}

/// The keys that are to be the only ones whose comments start with `prefix`.
pub(super) struct DesiredKeys {
    pub prefix: String,
    pub scope: Scope,
    /// Public keys, by the name of their token.
    pub keys: BTreeMap<String, String>,
}

pub(super) fn edit(file: &str, DesiredKeys { prefix, scope, keys }: &DesiredKeys) -> KeyFileEdit {
    let present: Vec<_> = lines(file, prefix).collect();
    let mut extra_options = present.iter().map(|line| line.extra_options);
    let extra_options = extra_options.find(|options| !options.is_empty()).unwrap_or_default();
    let line = |(token, key): (&String, &String)| {
        format!("{extra_options}{OPTIONS}{}\" {key} {prefix}{token}", scope.command())
    };
    let wanted: Vec<_> = keys.iter().map(line).collect();
    let stale =
        present.iter().filter(|line| !wanted.iter().any(|wanted| wanted == line.whole.trim()));
    let remove = stale.map(|line| line.whole.to_owned()).collect();
    let is_missing = |wanted: &String| present.iter().all(|line| line.whole.trim() != wanted);
    KeyFileEdit { remove, add: wanted.into_iter().filter(is_missing).collect() }
}
