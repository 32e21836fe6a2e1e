//! The endpoints for users and groups.

use serde_json::{Value, json};

use super::{JsonObject, login, tokens};
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult, die};
use crate::files::join;
use crate::files::user::{ConfigGroup, ConfigUser, DETAILS, UserConfig};
use crate::locks::lock_mutex;
use crate::params::{ParamFormat, boolean, count, list, standard, text, userid_error};

const MODIFY: &[&str] = &["User.Modify"];
const READ: &[&str] = &["User.Modify", "Sys.Audit"];

pub fn endpoints() -> Vec<ApiEndpoint> {
    let fields = [
        text("comment").length(0, 2048),
        text("email").format(ParamFormat::Email).length(0, 254),
        boolean("enable"),
        count("expire"),
        text("firstname").length(0, 1024),
        list("groups", ParamFormat::Group),
        text("keys").pattern("[0-9a-zA-Z!=]*"),
        text("lastname").length(0, 1024),
    ];
    vec![
        ApiEndpoint::new("GET /access/users", |call| Ok(index(call)))
            .rule(AccessRule::LoggedIn)
            .protected()
            .params([boolean("enabled"), boolean("full")]),
        ApiEndpoint::new("POST /access/users", create)
            .rule(AccessRule::Custom(|call| {
                require_realm_access(call).and_then(|()| require_group_assignment(call))
            }))
            .params(fields.clone())
            .params([standard("userid").required(), text("password").length(8, 64)]),
        ApiEndpoint::new("GET /access/users/{userid}", read)
            .rule(AccessRule::Custom(|call| require_user_management(call, READ))),
        ApiEndpoint::new("PUT /access/users/{userid}", update)
            .rule(AccessRule::Custom(|call| {
                call.users.user(verified_id(call)?)?;
                require_group_assignment(call).and_then(|()| require_user_management(call, MODIFY))
            }))
            .params(fields)
            .params([boolean("append").requires("groups")]),
        ApiEndpoint::new("DELETE /access/users/{userid}", delete)
            .rule(AccessRule::Custom(require_user_removal)),
        ApiEndpoint::new("POST /access/groups", create_group)
            .rule(AccessRule::AnyPrivilege("/access/groups", &["Group.Allocate"]))
            .params([standard("groupid").required(), text("comment")]),
    ]
}

pub fn realm_of(user: &str) -> &str {
    user.rsplit('@').next().unwrap_or_default()
}

/// The `userid` parameter, for permission checks. These run before parameters are verified, so an
/// invalid id gives a 500.
pub fn verified_id(call: &HandlerCall) -> PveResult<&str> {
    let id = call.text("userid");
    userid_error(id).map_or(Ok(id), |why| Err(PveError::new(500, why)))
}

pub fn require_self(call: &HandlerCall) -> PveResult<()> {
    if verified_id(call)? == call.user { Ok(()) } else { Err(PveError::denied_without_detail()) }
}

fn require_realm_access(call: &HandlerCall) -> PveResult<()> {
    call.require(
        &format!("/access/realm/{}", realm_of(verified_id(call)?)),
        &["Realm.AllocateUser"],
    )
}

fn require_group_assignment(call: &HandlerCall) -> PveResult<()> {
    if call.has_any_privilege("/access/groups", MODIFY) || call.list("groups").next().is_none() {
        return call.require("/access/groups", MODIFY);
    }
    call.list("groups")
        .try_for_each(|group| call.require(&format!("/access/groups/{group}"), MODIFY))
}

fn may_manage_user(call: &HandlerCall, user: &str, privileges: &[&str]) -> bool {
    let mut groups = call.users.groups_of(user);
    call.has_any_privilege("/access/groups", privileges)
        || groups
            .any(|group| call.has_any_privilege(&format!("/access/groups/{group}"), privileges))
}

pub fn require_user_management(call: &HandlerCall, privileges: &[&str]) -> PveResult<()> {
    let user = verified_id(call)?;
    call.users.user(user)?;
    if may_manage_user(call, user, privileges) {
        Ok(())
    } else {
        Err(PveError::denied_without_detail())
    }
}

pub fn require_user_removal(call: &HandlerCall) -> PveResult<()> {
    require_realm_access(call).and_then(|()| require_user_management(call, MODIFY))
}

fn show(user: &ConfigUser) -> Value {
    json!(user.details).with_all(json!({"enable": u8::from(user.enable), "expire": user.expire}))
}

fn index(call: &HandlerCall) -> Value {
    let is_listed = |(id, user): &(&String, &ConfigUser)| {
        (**id == call.user || may_manage_user(call, id, READ))
            && call.flag("enabled").is_none_or(|wanted| wanted == user.enable)
    };
    let entry = |(id, user): (&String, &ConfigUser)| {
        let realm =
            login::REALMS.iter().map(|(realm, _)| *realm).find(|realm| *realm == realm_of(id));
        let entry = show(user).with("userid", Some(id.as_str())).with("realm-type", realm);
        if !call.is_set("full") {
            return entry;
        }
        let tokens = (!user.tokens.is_empty()).then(|| tokens::show_all(user));
        entry.with_all(json!({"groups": join(call.users.groups_of(id)), "tokens": tokens}))
    };
    call.users.users.iter().filter(is_listed).map(entry).collect()
}

fn read(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("userid");
    let (user, groups) = (call.users.user(id)?, call.users.groups_of(id).collect::<Vec<_>>());
    let tokens = user.tokens.iter().map(|(name, token)| (name, tokens::show(token)));
    let tokens = (!user.tokens.is_empty()).then(|| tokens.collect::<Value>());
    Ok(show(user).with_all(json!({"groups": groups, "tokens": tokens})))
}

fn apply(call: &HandlerCall, config: &mut UserConfig) -> PveResult<()> {
    let id = call.text("userid");
    let user = config.user_mut(id)?;
    user.enable = call.flag("enable").unwrap_or(user.enable);
    user.expire = call.number("expire").unwrap_or(user.expire);
    user.details.extend(DETAILS.into_iter().filter_map(|key| Some((key, call.get(key)?.into()))));
    if call.get("groups").is_some() && !call.is_set("append") {
        leave_groups(config, id);
    }
    for name in call.list("groups") {
        let Some(group) = config.groups.get_mut(name) else { die!("no such group '{name}'") };
        group.users.insert(id.into());
    }
    Ok(())
}

fn leave_groups(config: &mut UserConfig, user: &str) {
    for group in config.groups.values_mut() {
        group.users.remove(user);
    }
}

fn create(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("userid");
    call.change_users("create user failed", |config| {
        if config
            .users
            .insert(id.into(), ConfigUser { enable: true, ..ConfigUser::default() })
            .is_some()
        {
            die!("user '{id}' already exists");
        }
        if call.get("password").is_some() {
            login::set_password(call, id)?;
        }
        apply(call, config)
    })
}

fn update(call: &HandlerCall) -> PveResult<Value> {
    call.change_users("update user failed", |config| apply(call, config))
}

/// Deletes a user. For root this succeeds even if the user is missing, because only the permission
/// check notices that.
fn delete(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("userid");
    call.change_users("delete user failed", |config| {
        config.users.remove(id);
        config.acl.retain(|grant, _| grant.subject != id);
        leave_groups(config, id);
        let mut secrets = lock_mutex(&call.cluster.secrets);
        secrets.totp.remove(id);
        secrets.passwords.retain(|user, _| user != id || realm_of(id) == "pam");
        Ok(())
    })
}

fn create_group(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("groupid");
    call.change_users("create group failed", |config| {
        let group = ConfigGroup { comment: call.text("comment").into(), ..ConfigGroup::default() };
        if config.groups.insert(id.into(), group).is_some() {
            die!("group '{id}' already exists");
        }
        Ok(())
    })
}
