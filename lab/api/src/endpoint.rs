//! Declares an endpoint with its parameters and access rule, and finds it for a request.

use std::sync::Arc;

use serde_json::Value;

use crate::call::HandlerCall;
use crate::cluster::{PveRelease, StandInCluster};
use crate::error::{PveError, PveResult};
use crate::files::user::ROOT;
use crate::params::{Param, Params, standard, verify};
use crate::permissions::normalize;

pub type HandlerFn = fn(&HandlerCall) -> PveResult<Value>;

/// Who may call an endpoint. `root@pam` always may, but its tokens must satisfy the rule.
#[derive(Clone, Copy)]
pub enum AccessRule {
    Root,
    /// Needs no login.
    World,
    /// Any login. The handler filters what it shows.
    LoggedIn,
    /// Any one of the privileges, on a path in which `{name}` stands for a parameter.
    AnyPrivilege(&'static str, &'static [&'static str]),
    Custom(fn(&HandlerCall) -> PveResult<()>),
}

pub struct ApiEndpoint {
    pub method: &'static str,
    pub path: &'static str,
    pub rule: AccessRule,
    pub handler: HandlerFn,
    pub params: Vec<Param>,
    pub verify: fn(&[Param], &Params, PveRelease) -> PveResult<()>,
    /// Runs in pvedaemon, on one of its three workers.
    pub is_protected: bool,
    pub allows_tokens: bool,
}

impl ApiEndpoint {
    /// Declares an endpoint from a `line` such as `GET /pools/{poolid}`. Placeholders become
    /// required parameters, and every write runs in pvedaemon.
    pub fn new(line: &'static str, handler: HandlerFn) -> Self {
        let (method, path) = line.split_once(' ').unwrap_or_default();
        let params = path.split('/').filter_map(placeholder).map(|name| standard(name).required());
        Self {
            method,
            path,
            rule: AccessRule::Root,
            handler,
            params: params.collect(),
            verify,
            is_protected: method != "GET",
            allows_tokens: true,
        }
    }

    pub fn rule(self, rule: AccessRule) -> Self {
        Self { rule, ..self }
    }

    pub fn params(mut self, params: impl IntoIterator<Item = Param>) -> Self {
        self.params.extend(params);
        self
    }

    pub fn protected(self) -> Self {
        Self { is_protected: true, ..self }
    }

    pub fn without_tokens(self) -> Self {
        Self { allows_tokens: false, ..self }
    }

    /// Extracts the parameters from `path`. `None` if the path does not match this endpoint.
    fn capture(&self, path: &str) -> Option<Params> {
        let mut given = path.split('/').filter(|part| !part.is_empty());
        let mut params = Params::new();
        for expected in self.path.split('/').skip(1) {
            let part = given.next().filter(|part| !part.contains(char::is_whitespace))?;
            match placeholder(expected) {
                // A volume's name may have slashes in it.
                Some("volume") => {
                    let parts: Vec<_> = [part].into_iter().chain(given.by_ref()).collect();
                    params.insert("volume".into(), parts.join("/"));
                }
                Some(name) => drop(params.insert(name.into(), part.into())),
                None if expected == part => {}
                None => return None,
            }
        }
        given.next().is_none().then_some(params)
    }
}

fn placeholder(part: &str) -> Option<&str> {
    part.strip_prefix('{')?.strip_suffix('}')
}

impl AccessRule {
    /// Checks the caller's access. As in Proxmox, this runs before the parameters are verified, so
    /// some invalid parameters give a 403 or a 500.
    pub fn check(self, call: &HandlerCall) -> PveResult<()> {
        match self {
            _ if call.user == ROOT => Ok(()),
            Self::World | Self::LoggedIn => Ok(()),
            Self::Root => Err(PveError::denied("user != root@pam")),
            Self::AnyPrivilege(path, privileges) => {
                let fill = |part| placeholder(part).map_or(part, |name| call.text(name));
                let path = path.split('/').map(fill).collect::<Vec<_>>().join("/");
                call.require(&normalize(&path).unwrap_or_default(), privileges)
            }
            Self::Custom(check) => check(call),
        }
    }
}

impl StandInCluster {
    pub(crate) fn route(&self, method: &str, path: &str) -> Option<(Arc<ApiEndpoint>, Params)> {
        let mut candidates = self.endpoints.iter().filter(|endpoint| endpoint.method == method);
        candidates.find_map(|endpoint| Some((endpoint.clone(), endpoint.capture(path)?)))
    }
}
