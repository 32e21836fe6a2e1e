//! The endpoints for ACLs and effective permissions.

use serde_json::{Value, json};

use super::roles;
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult, die};
use crate::files::user::{AclGrant, UserConfig, split_token};
use crate::params::{ParamFormat, boolean, list, matches, text};
use crate::permissions::{PrivilegeMap, normalize};

const PATHS: [&str; 7] = [
    r"/|/access(/(groups|realm)(/[\w.-]+)?)?",
    r"/(nodes|storage)(/[\w.-]+)?",
    r"/pool(/[\w.-]+){0,3}",
    r"/mapping(/[\w.-]+){0,2}",
    r"/vms(/[1-9][0-9]{2,})?",
    r"/sdn(/(controllers|dns|ipams)(/[\w-]+)?)?",
    r"/sdn/zones(/[\w.-]+(/[\w.-]+(/[1-9][0-9]{0,3})?)?)?",
];

pub fn endpoints() -> Vec<ApiEndpoint> {
    let may_change = |call: &HandlerCall| {
        normalize(call.text("path")).map_or(Ok(()), |path| require_acl_change(call, &path))
    };
    vec![
        ApiEndpoint::new("GET /access/acl", |call| Ok(index(call))).rule(AccessRule::LoggedIn),
        ApiEndpoint::new("PUT /access/acl", update).rule(AccessRule::Custom(may_change)).params([
            text("path").required(),
            list("roles", ParamFormat::Role).required(),
            list("users", ParamFormat::User),
            list("groups", ParamFormat::Group),
            list("tokens", ParamFormat::Token),
            boolean("propagate"),
            boolean("delete"),
        ]),
        ApiEndpoint::new("GET /access/permissions", permissions).rule(AccessRule::LoggedIn).params(
            [text("path"), text("userid").pattern(r"[^\s:/]+@[A-Za-z][\w.-]+(![A-Za-z][\w.-]+)?")],
        ),
    ]
}

/// Checks that the caller may change the ACL on `path`. The privilege to allocate an object is
/// enough for that object's ACL.
pub fn require_acl_change(call: &HandlerCall, path: &str) -> PveResult<()> {
    let owners = [
        ("/storage/", "Datastore.Allocate"),
        ("/vms/", "VM.Allocate"),
        ("/pool/", "Pool.Allocate"),
    ];
    let mut privileges = vec!["Permissions.Modify"];
    privileges
        .extend(owners.iter().filter(|(prefix, _)| path.starts_with(prefix)).map(|owner| owner.1));
    call.require(path, &privileges)
}

fn index(call: &HandlerCall) -> Value {
    let is_auditor = call.has_any_privilege("/access", &["Sys.Audit"]);
    let entry = |(AclGrant { path, subject, role }, propagate): (&AclGrant, &bool)| {
        let (kind, id) = match subject.strip_prefix('@') {
            Some(group) => ("group", group),
            None => (split_token(subject).map_or("user", |_| "token"), subject.as_str()),
        };
        let propagate = u8::from(*propagate);
        json!({"path": path, "type": kind, "ugid": id, "roleid": role, "propagate": propagate})
    };
    let grants = call.users.acl.iter();
    grants
        .filter(|(it, _)| is_auditor || require_acl_change(call, &it.path).is_ok())
        .map(entry)
        .collect()
}

fn update(call: &HandlerCall) -> PveResult<Value> {
    let kinds = ["users", "groups", "tokens"];
    if kinds.iter().all(|kind| call.text(kind).is_empty()) {
        let why = "either 'users', 'groups' or 'tokens' is required.";
        return Err(PveError::parameters(kinds.map(|kind| (kind.into(), why.into())).into()));
    }
    let (given, deletes) = (call.text("path"), call.is_set("delete"));
    let path = normalize(given).filter(|path| deletes || matches(&PATHS.join("|"), path));
    let path =
        path.ok_or_else(|| PveError::parameter("path", format!("invalid ACL path '{given}'")))?;
    let propagate = call.flag("propagate").unwrap_or(true);
    call.change_users("ACL update failed", |config| {
        for role in call.list("roles") {
            check_no_escalation(call, config, role, &path, propagate)?;
            for subject in groups(call, config)? {
                let grant = AclGrant { path: path.clone(), subject, role: role.into() };
                config.acl.remove(&grant);
                config.acl.extend((!deletes).then_some((grant, propagate)));
            }
        }
        Ok(())
    })
}

/// Checks that a caller without `Permissions.Modify` grants only privileges that they hold.
fn check_no_escalation(
    call: &HandlerCall,
    config: &UserConfig,
    role: &str,
    path: &str,
    propagate: bool,
) -> PveResult<()> {
    let needed = config.roles.get(role).ok_or_else(|| roles::missing(role))?;
    let (held, deletes) = (call.users.privileges(&call.user, path), call.is_set("delete"));
    let why = if held.contains_key("Permissions.Modify") {
        return Ok(());
    } else if needed.iter().any(|name| !held.contains_key(name)) {
        "- requires 'Permissions.Modify' or superset of privileges."
    } else if propagate && !deletes && needed.iter().any(|name| !held[name]) {
        "with propagation - requires 'Permissions.Modify' or propagated superset of privileges."
    } else if role == "NoAccess" {
        "- requires 'Permissions.Modify'"
    } else {
        return Ok(());
    };
    let verb = if deletes { "remove" } else { "add" };
    Err(PveError::parameter("role", format!("Cannot {verb} role '{role}' {why}")))
}

fn groups(call: &HandlerCall, config: &UserConfig) -> PveResult<Vec<String>> {
    if let Some(group) = call.list("groups").find(|group| !config.groups.contains_key(*group)) {
        die!("group '{group}' does not exist");
    }
    if let Some(user) = call.list("users").find(|user| !config.users.contains_key(*user)) {
        die!("user '{user}' does not exist");
    }
    for (user, name) in call.list("tokens").filter_map(split_token) {
        config.token(user, name)?;
    }
    let groups = call.list("groups").map(|group| format!("@{group}"));
    Ok(call.list("users").chain(call.list("tokens")).map(String::from).chain(groups).collect())
}

fn permissions(call: &HandlerCall) -> PveResult<Value> {
    let subject = call.get("userid").unwrap_or(&call.user);
    if subject != call.user && split_token(subject).is_none_or(|(owner, _)| owner != call.user) {
        call.require("/access", &["Sys.Audit"])?;
    }
    let show = |held: PrivilegeMap| {
        held.into_iter().map(|(name, it)| (name, u8::from(it))).collect::<Value>()
    };
    if let Some(path) = call.get("path").filter(|path| !path.is_empty()) {
        return Ok(json!({path: show(call.users.privileges(subject, path))}));
    }
    let fixed = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];
    let mut paths: Vec<_> =
        fixed.into_iter().chain(call.users.acl_paths()).map(String::from).collect();
    for pool in call.users.pools.values() {
        paths.extend(pool.vms.iter().map(|vmid| format!("/vms/{vmid}")));
        paths.extend(pool.storage.iter().map(|id| format!("/storage/{id}")));
    }
    let held = paths.iter().map(|path| (path, call.users.privileges(subject, path)));
    Ok(held.filter(|(_, held)| !held.is_empty()).map(|(path, held)| (path, show(held))).collect())
}
