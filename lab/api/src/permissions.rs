//! Computes the privileges of a user or token on a path from the ACLs.

use std::collections::BTreeMap;

use crate::files::user::{ROOT, UserConfig, split_token};

/// Roles or privileges, and whether each propagates.
pub type PrivilegeMap = BTreeMap<String, bool>;

/// `/`, `/vms` and `/vms/100` for `/vms/100`.
pub fn path_and_parents(path: &str) -> impl Iterator<Item = &str> {
    let parents = path.match_indices('/').map(|(index, _)| &path[..index.max(1)]);
    parents.chain((path != "/").then_some(path))
}

pub fn normalize(path: &str) -> Option<String> {
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c));
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    (is_plain && !path.is_empty()).then(|| format!("/{}", parts.join("/")))
}

impl UserConfig {
    pub fn privileges(&self, subject: &str, path: &str) -> PrivilegeMap {
        if subject == ROOT {
            return self.roles["Administrator"].iter().map(|name| (name.clone(), true)).collect();
        }
        let Some((user, name)) = split_token(subject) else { return self.granted(subject, path) };
        let Ok(token) = self.token(user, name) else { return PrivilegeMap::new() };
        let of_user = self.privileges(user, path);
        if !token.privsep {
            return of_user;
        }
        let shared = |(name, propagates): (String, bool)| {
            let both = *of_user.get(&name)? && propagates;
            Some((name, both))
        };
        self.granted(subject, path).into_iter().filter_map(shared).collect()
    }

    /// The privileges from the subject's roles on the path, and on any pool that contains it.
    fn granted(&self, subject: &str, path: &str) -> PrivilegeMap {
        let mut roles = self.roles_on(subject, path);
        for (id, pool) in &self.pools {
            let is_member = path.strip_prefix("/vms/").is_some_and(|id| pool.vms.contains(id))
                || path.strip_prefix("/storage/").is_some_and(|id| pool.storage.contains(id));
            if is_member {
                for role in self.roles_on(subject, &format!("/pool/{id}")).into_keys() {
                    roles.entry(role).or_insert(false);
                }
            }
        }
        let mut held = PrivilegeMap::new();
        if !roles.contains_key("NoAccess") {
            for (role, propagates) in roles {
                for privilege in &self.roles[&role] {
                    *held.entry(privilege.clone()).or_default() |= propagates;
                }
            }
        }
        held
    }

    /// The subject's roles on a path. The deepest path with an ACL entry decides, and there the
    /// subject's own entries override those of its groups.
    fn roles_on(&self, subject: &str, path: &str) -> PrivilegeMap {
        let groups = self.groups_of(subject).map(|group| format!("@{group}")).collect();
        let candidates: [Vec<String>; 2] = [groups, vec![subject.to_owned()]];
        let at = |level: &str, subjects: &[String]| -> PrivilegeMap {
            let grants = self.acl.iter().filter(|(grant, propagates)| {
                grant.path == level
                    && subjects.contains(&grant.subject)
                    && (**propagates || level == path)
            });
            grants.map(|(grant, propagates)| (grant.role.clone(), *propagates)).collect()
        };
        let found =
            path_and_parents(path).flat_map(|level| candidates.each_ref().map(|it| at(level, it)));
        found.filter(|roles| !roles.is_empty()).last().unwrap_or_default()
    }

    /// Every path that has a grant on it or below it.
    pub fn acl_paths(&self) -> impl Iterator<Item = &str> {
        self.acl.keys().flat_map(|grant| path_and_parents(&grant.path))
    }
}
