//! Grants, and the permissions that follow from them.

use serde_json::{Value, json};

use super::roles;
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result, die};
use crate::files::user::{Grant, UserConfig, split_token};
use crate::params::{Format, boolean, list, matches, text};
use crate::permissions::{Held, normalize};

const PATHS: [&str; 7] = [
    r"/|/access(/(groups|realm)(/[\w.-]+)?)?",
    r"/(nodes|storage)(/[\w.-]+)?",
    r"/pool(/[\w.-]+){0,3}",
    r"/mapping(/[\w.-]+){0,2}",
    r"/vms(/[1-9][0-9]{2,})?",
    r"/sdn(/(controllers|dns|ipams)(/[\w-]+)?)?",
    r"/sdn/zones(/[\w.-]+(/[\w.-]+(/[1-9][0-9]{0,3})?)?)?",
];

pub fn endpoints() -> Vec<Endpoint> {
    let may_change = |call: &Call| {
        normalize(call.text("path")).map_or(Ok(()), |path| require_say_over(call, &path))
    };
    vec![
        Endpoint::new("GET /access/acl", |call| Ok(index(call))).rule(Rule::Anyone),
        Endpoint::new("PUT /access/acl", update).rule(Rule::Custom(may_change)).params([
            text("path").required(),
            list("roles", Format::Role).required(),
            list("users", Format::User),
            list("groups", Format::Group),
            list("tokens", Format::Token),
            boolean("propagate"),
            boolean("delete"),
        ]),
        Endpoint::new("GET /access/permissions", permissions).rule(Rule::Anyone).params([
            text("path"),
            text("userid").pattern(r"[^\s:/]+@[A-Za-z][\w.-]+(![A-Za-z][\w.-]+)?"),
        ]),
    ]
}

/// Whoever may create an object may also share it.
pub fn require_say_over(call: &Call, path: &str) -> Result<()> {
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

fn index(call: &Call) -> Value {
    let is_auditor = call.may("/access", &["Sys.Audit"]);
    let entry = |(Grant { path, holder, role }, propagate): (&Grant, &bool)| {
        let (kind, id) = match holder.strip_prefix('@') {
            Some(group) => ("group", group),
            None => (split_token(holder).map_or("user", |_| "token"), holder.as_str()),
        };
        let propagate = u8::from(*propagate);
        json!({"path": path, "type": kind, "ugid": id, "roleid": role, "propagate": propagate})
    };
    let grants = call.users.acl.iter();
    grants
        .filter(|(it, _)| is_auditor || require_say_over(call, &it.path).is_ok())
        .map(entry)
        .collect()
}

fn update(call: &Call) -> Result<Value> {
    let kinds = ["users", "groups", "tokens"];
    if kinds.iter().all(|kind| call.text(kind).is_empty()) {
        let why = "either 'users', 'groups' or 'tokens' is required.";
        return Err(Failure::parameters(kinds.map(|kind| (kind.into(), why.into())).into()));
    }
    let (given, deletes) = (call.text("path"), call.is_set("delete"));
    let path = normalize(given).filter(|path| deletes || matches(&PATHS.join("|"), path));
    let path =
        path.ok_or_else(|| Failure::parameter("path", format!("invalid ACL path '{given}'")))?;
    let propagate = call.flag("propagate").unwrap_or(true);
    call.change_users("ACL update failed", |config| {
        for role in call.list("roles") {
            refuse_escalation(call, config, role, &path, propagate)?;
            for holder in holders(call, config)? {
                let grant = Grant { path: path.clone(), holder, role: role.into() };
                config.acl.remove(&grant);
                config.acl.extend((!deletes).then_some((grant, propagate)));
            }
        }
        Ok(())
    })
}

/// Without `Permissions.Modify`, one can pass on only what one holds.
fn refuse_escalation(
    call: &Call,
    config: &UserConfig,
    role: &str,
    path: &str,
    propagate: bool,
) -> Result<()> {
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
    Err(Failure::parameter("role", format!("Cannot {verb} role '{role}' {why}")))
}

fn holders(call: &Call, config: &UserConfig) -> Result<Vec<String>> {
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

fn permissions(call: &Call) -> Result<Value> {
    let holder = call.get("userid").unwrap_or(&call.user);
    if holder != call.user && split_token(holder).is_none_or(|(owner, _)| owner != call.user) {
        call.require("/access", &["Sys.Audit"])?;
    }
    let show =
        |held: Held| held.into_iter().map(|(name, it)| (name, u8::from(it))).collect::<Value>();
    if let Some(path) = call.get("path").filter(|path| !path.is_empty()) {
        return Ok(json!({path: show(call.users.privileges(holder, path))}));
    }
    let fixed = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];
    let mut paths: Vec<_> =
        fixed.into_iter().chain(call.users.acl_paths()).map(String::from).collect();
    for pool in call.users.pools.values() {
        paths.extend(pool.vms.iter().map(|vmid| format!("/vms/{vmid}")));
        paths.extend(pool.storage.iter().map(|id| format!("/storage/{id}")));
    }
    let held = paths.iter().map(|path| (path, call.users.privileges(holder, path)));
    Ok(held.filter(|(_, held)| !held.is_empty()).map(|(path, held)| (path, show(held))).collect())
}
