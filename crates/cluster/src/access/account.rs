//! A service account, and how to recognise the objects that `setup` made for it.
//!
//! Each account has its own user and roles, so changing one account's rights never widens
//! another's. All state is kept in the cluster, in the comments of the user, the tokens and the
//! keys.

use std::collections::BTreeSet;
use std::str::FromStr;

use itertools::Itertools;
use pvelink_api::access::{UserEntry, UserToken};
use pvelink_api::{LoginId, TokenId};
use pvelink_connect::ssh::SshKey;
use pvelink_model::{Invalid, Scope};

use super::{Rights, RoleGrant};

const USER_PREFIX: &str = "Made by pvelink setup";
const TOKEN_PREFIX: &str = "Made by pvelink setup. Kept in:";
const KEY_PREFIX: &str = "pvelink:";
const NOWHERE: &str = "nothing yet";

/// A service account's name. It is lower case and has no dots, so the roles of two accounts never
/// have the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub struct AccountName(String);

impl Default for AccountName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl FromStr for AccountName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let valid = text.len() <= 32
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let expected = "a service account's name (up to 32 letters, digits, '-' and '_')";
        valid.then(|| Self(text.to_ascii_lowercase())).ok_or_else(|| Invalid::new(text, expected))
    }
}

impl AccountName {
    pub fn of_user(user: &str) -> Option<Self> {
        let name: Self = user.strip_prefix("pvelink-")?.strip_suffix("@pve")?.parse().ok()?;
        (name.user() == user).then_some(name)
    }

    pub fn of_token(token: &TokenId) -> Option<Self> {
        Self::of_user(&token.user().to_string())
    }

    pub(crate) fn of_login(login: &LoginId) -> Option<Self> {
        if let LoginId::Token(token) = login { Self::of_token(token) } else { None }
    }

    pub fn user(&self) -> String {
        format!("pvelink-{self}@pve")
    }

    pub fn token(&self, token: &str) -> String {
        format!("{}!{token}", self.user())
    }

    /// The prefix is `Link`, because Proxmox reserves role names that start with `pve`.
    pub fn role(&self, suffix: &str) -> String {
        format!("Link.{self}{suffix}")
    }

    pub fn has_role(&self, role: &str) -> bool {
        RoleGrant::SUFFIXES.iter().any(|suffix| self.role(suffix) == role)
    }

    pub fn scope(&self, rights: &Rights) -> Scope {
        let owner = self.0.parse().expect("a service account's name is a valid owner");
        Scope { owner, read_only: rights.read_only, pool: rights.pool.clone() }
    }

    /// The comment of the key that goes with a token.
    pub fn key_comment(&self, token: &str) -> String {
        self.key_prefix() + token
    }

    /// How the comments of the service account's keys start.
    pub(super) fn key_prefix(&self) -> String {
        format!("{KEY_PREFIX}{self}:")
    }

    /// How the comment of the node key with this name starts.
    pub(super) fn node_key_prefix(&self) -> String {
        format!("{KEY_PREFIX}{self}@")
    }
}

/// Whether `setup` made this key. Such a key cannot serve as an administrator's login.
pub fn is_restricted(key: &SshKey) -> bool {
    key.public().is_some_and(|public| public.comment.starts_with(KEY_PREFIX))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAccount {
    pub name: AccountName,
    /// An error if the comment cannot be parsed: a newer pvelink or a person may have written it.
    pub rights: Result<Rights, Invalid>,
    /// Oldest first. There are several during a rotation.
    pub tokens: Vec<IssuedToken>,
}

impl ServiceAccount {
    /// `None` for a user that `setup` did not make.
    pub fn of_user(user: &UserEntry) -> Option<Self> {
        let rights = user.comment.strip_prefix(USER_PREFIX)?.parse();
        let tokens = user.tokens.iter().filter_map(IssuedToken::of_token).sorted().collect();
        Some(Self { name: AccountName::of_user(&user.id)?, rights, tokens })
    }

    pub(super) fn comment(rights: &Rights) -> String {
        format!("{USER_PREFIX} {rights}").trim_end().to_owned()
    }
}

/// A token and the key that goes with it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IssuedToken {
    pub generation: u32,
    /// Such as `k2-1a2b3c4d`. The random part keeps a new token from getting the name of a removed
    /// one.
    pub name: String,
    /// Where its secret was saved. Empty if the run that made it was interrupted before saving.
    pub locations: BTreeSet<String>,
}

impl IssuedToken {
    /// The location of secrets that were printed. `setup` cannot overwrite those copies.
    pub const EXPORTS: &str = "exports";

    pub(super) fn next(tokens: &[Self], random: u32) -> Self {
        let generation = tokens.last().map_or(1, |newest| newest.generation.saturating_add(1));
        Self { generation, name: format!("k{generation}-{random:08x}"), locations: BTreeSet::new() }
    }

    fn of_token(token: &UserToken) -> Option<Self> {
        let locations = token.comment.strip_prefix(TOKEN_PREFIX)?.split(';').map(str::trim);
        let locations =
            locations.filter(|location| *location != NOWHERE).map(str::to_owned).collect();
        let generation = token.name.strip_prefix('k')?.split_once('-')?.0.parse().ok()?;
        Some(Self { generation, name: token.name.clone(), locations })
    }

    /// Replaces the characters that would not survive in a token's comment.
    pub(super) fn escape_location(text: &str) -> String {
        text.replace(|c: char| c != ' ' && !c.is_ascii_graphic() || ";%".contains(c), "_")
    }

    pub fn locations_text(&self) -> String {
        if self.locations.is_empty() { NOWHERE.into() } else { self.locations.iter().join("; ") }
    }

    pub(super) fn comment(&self) -> String {
        format!("{TOKEN_PREFIX} {}", self.locations_text())
    }

    /// Whether every copy of this has been overwritten by `newer`.
    pub(super) fn is_replaced_by(&self, newer: &Self) -> bool {
        !self.locations.contains(Self::EXPORTS) && self.locations.is_subset(&newer.locations)
    }
}
