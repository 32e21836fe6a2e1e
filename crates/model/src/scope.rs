//! What a restricted SSH key may do.

use serde::{Deserialize, Serialize};

use crate::{Guest, Invalid, PoolName, checked_name};

/// Where `setup` installs the node program, for restricted keys.
pub const INSTALLED_PATH: &str = "/var/lib/pvelink/pvelink-node";

checked_name!(
    /// The service account of a key.
    Owner,
    "-._",
    "a service account's name (a letter or digit, then those, '-', '.' or '_')"
);

/// The limits of a restricted key. They reach the node program as the arguments of the key's
/// forced command, where the key's service account cannot change them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub owner: Owner,
    pub read_only: bool,
    /// The key sees only the guests in this pool and in the pools nested in it.
    pub pool: Option<PoolName>,
}

impl Scope {
    /// The forced command. It needs no quoting, in a shell or in `authorized_keys`.
    pub fn command(&self) -> String {
        let read_only = if self.read_only { " --read-only" } else { "" };
        let pool = self.pool.as_ref().map(|pool| format!(" --pool {pool}")).unwrap_or_default();
        format!("{INSTALLED_PATH} --owner {}{read_only}{pool}", self.owner)
    }

    /// Reads the arguments of [`Self::command`]. No arguments mean no limits.
    pub fn from_arguments(arguments: &[&str]) -> Result<Option<Self>, Invalid> {
        let (owner, read_only, rest) = match arguments {
            [] => return Ok(None),
            ["--owner", owner, "--read-only", rest @ ..] => (owner, true, rest),
            ["--owner", owner, rest @ ..] => (owner, false, rest),
            _ => return Err(Self::invalid(arguments)),
        };
        let pool = match rest {
            [] => None,
            ["--pool", pool] => Some(pool.parse()?),
            _ => return Err(Self::invalid(arguments)),
        };
        Ok(Some(Self { owner: owner.parse()?, read_only, pool }))
    }

    fn invalid(arguments: &[&str]) -> Invalid {
        Invalid::new(&arguments.join(" "), "a scope (--owner NAME [--read-only] [--pool POOL])")
    }

    pub fn covers(&self, guest: &Guest) -> bool {
        let covers = |pool: &PoolName| guest.pool.as_ref().is_some_and(|own| pool.covers(own));
        self.pool.as_ref().is_none_or(covers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_survives_its_command_line() {
        for (read_only, pool) in
            [(false, None), (true, None), (false, Some("a/b")), (true, Some("a"))]
        {
            let pool = pool.map(|pool| pool.parse().unwrap());
            let scope = Scope { owner: "ci".parse().unwrap(), read_only, pool };
            let command = scope.command();
            let arguments: Vec<&str> = command.split(' ').skip(1).collect();
            assert_eq!(Scope::from_arguments(&arguments), Ok(Some(scope)));
        }
    }

    #[test]
    fn an_unknown_argument_never_means_no_limits() {
        assert!(Scope::from_arguments(&["--pool", "lab"]).is_err());
        assert!(Scope::from_arguments(&["--owner", "ci", "--storage", "x"]).is_err());
    }
}
