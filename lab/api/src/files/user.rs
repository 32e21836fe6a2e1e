//! Reads and writes `user.cfg`, which holds users, tokens, groups, pools, roles and ACLs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::io;

use super::{PveFolder, decode_text, encode_text, join, split_list};
use crate::PveRelease;
use crate::error::{PveResult, die};
use crate::privileges;

pub const ROOT: &str = "root@pam";

/// The free-text fields of a user, in the file's order.
pub const DETAILS: [&str; 5] = ["firstname", "lastname", "email", "comment", "keys"];

pub type NameSet = BTreeSet<String>;

#[derive(Clone, Default)]
pub struct UserConfig {
    pub users: BTreeMap<String, ConfigUser>,
    pub groups: BTreeMap<String, ConfigGroup>,
    pub pools: BTreeMap<String, ConfigPool>,
    /// Each role's privileges, including those of the built-in roles.
    pub roles: BTreeMap<String, NameSet>,
    /// Whether each grant propagates.
    pub acl: BTreeMap<AclGrant, bool>,
    /// Warnings about entries that were skipped. The tools print them even when they succeed.
    pub warnings: Vec<String>,
}

#[derive(Clone, Default)]
pub struct ConfigUser {
    pub enable: bool,
    pub expire: u64,
    pub details: BTreeMap<&'static str, String>,
    pub tokens: BTreeMap<String, ConfigToken>,
}

#[derive(Clone)]
pub struct ConfigToken {
    pub expire: u64,
    pub privsep: bool,
    pub comment: String,
}

#[derive(Clone, Default)]
pub struct ConfigGroup {
    pub users: NameSet,
    pub comment: String,
}

#[derive(Clone, Default)]
pub struct ConfigPool {
    pub comment: String,
    pub vms: NameSet,
    pub storage: NameSet,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AclGrant {
    pub path: String,
    /// A user, a token, or `@group`.
    pub subject: String,
    pub role: String,
}

/// The user and the name of `user@realm!name`. A user's own name may hold `!` too.
pub fn split_token(id: &str) -> Option<(&str, &str)> {
    id.rsplit_once('!').filter(|(user, name)| user.contains('@') && !name.contains('@'))
}

impl UserConfig {
    pub fn read(folder: &PveFolder, release: PveRelease) -> io::Result<Self> {
        let mut config = Self { roles: privileges::built_in_roles(release), ..Self::default() };
        for line in folder.read("user.cfg")?.unwrap_or_default().lines() {
            config.read_line(line.trim(), release);
        }
        let root = || ConfigUser { enable: true, ..ConfigUser::default() };
        config.users.entry(ROOT.into()).or_insert_with(root);
        Ok(config)
    }

    fn read_line(&mut self, line: &str, release: PveRelease) {
        // Perl's `split` drops empty fields at the end, which decides whether `email` is shown.
        let fields: Vec<_> = line.trim_end_matches(':').split(':').map(str::trim).collect();
        let field = |index: usize| fields.get(index).copied().unwrap_or_default();
        let names = |index| split_list(field(index)).map(String::from).collect::<NameSet>();
        let text = |index| decode_text(field(index));
        let number = |index| field(index).parse::<u64>().unwrap_or_default();
        let id = field(1).to_owned();
        match field(0) {
            "user" => {
                let details = DETAILS.into_iter().zip(fields.iter().skip(4));
                let details = details.filter(|(key, value)| *key == "email" || !value.is_empty());
                let details = details.map(|(key, value)| (key, decode_text(value))).collect();
                let (enable, expire, tokens) = (number(2) != 0, number(3), BTreeMap::new());
                self.users.insert(id, ConfigUser { enable, expire, details, tokens });
            }
            "token" => {
                let (user, name) = split_token(&id).unwrap_or_default();
                if let Some(user) = self.users.get_mut(user) {
                    let token = ConfigToken {
                        expire: number(2),
                        privsep: number(3) != 0,
                        comment: text(4),
                    };
                    user.tokens.insert(name.into(), token);
                }
            }
            "group" => {
                self.groups.insert(id, ConfigGroup { users: names(2), comment: text(3) });
            }
            "pool" => {
                self.pools
                    .insert(id, ConfigPool { comment: text(2), vms: names(3), storage: names(4) });
            }
            "role" => drop(self.roles.insert(id, &names(2) & &privileges::all(release))),
            "acl" => self.read_grants(field(2), &names(3), names(4), number(1) != 0),
            _ => {}
        }
    }

    /// Reads one ACL line. Entries for a deleted role or token stay in the file, and are skipped
    /// here.
    fn read_grants(&mut self, path: &str, subjects: &NameSet, roles: NameSet, propagate: bool) {
        for role in roles {
            if !self.roles.contains_key(&role) {
                self.warnings.push(format!("user config - ignore invalid acl role '{role}'"));
                continue;
            }
            for subject in subjects {
                if split_token(subject).is_some_and(|(user, name)| self.token(user, name).is_err())
                {
                    self.warnings
                        .push(format!("user config - ignore invalid acl token '{subject}'"));
                } else {
                    let grant = AclGrant {
                        path: path.into(),
                        subject: subject.clone(),
                        role: role.clone(),
                    };
                    self.acl.insert(grant, propagate);
                }
            }
        }
    }

    pub fn user(&self, id: &str) -> PveResult<&ConfigUser> {
        let Some(user) = self.users.get(id) else { die!("no such user ('{id}')") };
        Ok(user)
    }

    pub fn user_mut(&mut self, id: &str) -> PveResult<&mut ConfigUser> {
        self.user(id)?;
        Ok(self.users.entry(id.into()).or_default())
    }

    pub fn token(&self, user: &str, name: &str) -> PveResult<&ConfigToken> {
        let Some(token) = self.user(user)?.tokens.get(name) else {
            die!("no such token '{name}' for user '{user}'");
        };
        Ok(token)
    }

    pub fn pool_of(&self, vmid: &str) -> Option<&str> {
        self.pools.iter().find(|(_, pool)| pool.vms.contains(vmid)).map(|(id, _)| id.as_str())
    }

    pub fn groups_of<'a>(&'a self, user: &'a str) -> impl Iterator<Item = &'a String> {
        self.groups.iter().filter(move |(_, group)| group.users.contains(user)).map(|(id, _)| id)
    }

    /// Writes the ACL, with one line for all subjects that have the same roles on a path.
    fn write_acl(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut roles = BTreeMap::<_, Vec<_>>::new();
        for (grant, propagate) in self.acl.iter().filter(|(grant, _)| grant.subject != ROOT) {
            roles.entry((&grant.path, *propagate, &grant.subject)).or_default().push(&grant.role);
        }
        let mut subjects = BTreeMap::<_, Vec<_>>::new();
        for ((path, propagate, subject), roles) in roles {
            subjects.entry((path, u8::from(propagate), join(roles))).or_default().push(subject);
        }
        subjects.into_iter().try_for_each(|((path, propagate, roles), subjects)| {
            writeln!(f, "acl:{propagate}:{path}:{}:{roles}:", join(subjects))
        })
    }
}

impl Display for UserConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, user) in &self.users {
            let details = DETAILS.map(|key| user.details.get(key).map(|text| encode_text(text)));
            let details = details.map(Option::unwrap_or_default).join(":");
            writeln!(f, "user:{id}:{}:{}:{details}:", u8::from(user.enable), user.expire)?;
            for (name, ConfigToken { expire, privsep, comment }) in &user.tokens {
                let (privsep, comment) = (u8::from(*privsep), encode_text(comment));
                writeln!(f, "token:{id}!{name}:{expire}:{privsep}:{comment}:")?;
            }
        }
        writeln!(f)?;
        for (id, ConfigGroup { users, comment }) in &self.groups {
            writeln!(f, "group:{id}:{}:{}:", join(users), encode_text(comment))?;
        }
        writeln!(f)?;
        for (id, ConfigPool { comment, vms, storage }) in &self.pools {
            writeln!(f, "pool:{id}:{}:{}:{}:", encode_text(comment), join(vms), join(storage))?;
        }
        writeln!(f)?;
        for (id, role) in self.roles.iter().filter(|(id, _)| !privileges::is_built_in(id)) {
            writeln!(f, "role:{id}:{}:", join(role))?;
        }
        writeln!(f)?;
        self.write_acl(f)
    }
}
