//! Users and their groups.

use serde_json::{Value, json};

use super::{Object, login, tokens};
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result, die};
use crate::files::join;
use crate::files::user::{DETAILS, Group, User, UserConfig};
use crate::params::{Format, boolean, count, list, standard, text, user_objection};
use crate::slots::locked;

const MODIFY: &[&str] = &["User.Modify"];
const READ: &[&str] = &["User.Modify", "Sys.Audit"];

pub fn endpoints() -> Vec<Endpoint> {
    let fields = [
        text("comment").length(0, 2048),
        text("email").format(Format::Email).length(0, 254),
        boolean("enable"),
        count("expire"),
        text("firstname").length(0, 1024),
        list("groups", Format::Group),
        text("keys").pattern("[0-9a-zA-Z!=]*"),
        text("lastname").length(0, 1024),
    ];
    vec![
        Endpoint::new("GET /access/users", |call| Ok(index(call)))
            .rule(Rule::Anyone)
            .protected()
            .params([boolean("enabled"), boolean("full")]),
        Endpoint::new("POST /access/users", create)
            .rule(Rule::Custom(|call| may_use_realm(call).and_then(|()| may_assign_groups(call))))
            .params(fields.clone())
            .params([standard("userid").required(), text("password").length(8, 64)]),
        Endpoint::new("GET /access/users/{userid}", read)
            .rule(Rule::Custom(|call| oversees(call, READ))),
        Endpoint::new("PUT /access/users/{userid}", update)
            .rule(Rule::Custom(|call| {
                call.users.user(verified_id(call)?)?;
                may_assign_groups(call).and_then(|()| oversees(call, MODIFY))
            }))
            .params(fields)
            .params([boolean("append").requires("groups")]),
        Endpoint::new("DELETE /access/users/{userid}", delete).rule(Rule::Custom(may_remove)),
        Endpoint::new("POST /access/groups", create_group)
            .rule(Rule::Holds("/access/groups", &["Group.Allocate"]))
            .params([standard("groupid").required(), text("comment")]),
    ]
}

pub fn realm_of(user: &str) -> &str {
    user.rsplit('@').next().unwrap_or_default()
}

/// Permission checks meet the id before it has been verified.
pub fn verified_id(call: &Call) -> Result<&str> {
    let id = call.text("userid");
    user_objection(id).map_or(Ok(id), |why| Err(Failure::new(500, why)))
}

pub fn is_self(call: &Call) -> Result<()> {
    if verified_id(call)? == call.user { Ok(()) } else { Err(Failure::denied_silently()) }
}

fn may_use_realm(call: &Call) -> Result<()> {
    call.require(
        &format!("/access/realm/{}", realm_of(verified_id(call)?)),
        &["Realm.AllocateUser"],
    )
}

fn may_assign_groups(call: &Call) -> Result<()> {
    if call.may("/access/groups", MODIFY) || call.list("groups").next().is_none() {
        return call.require("/access/groups", MODIFY);
    }
    call.list("groups")
        .try_for_each(|group| call.require(&format!("/access/groups/{group}"), MODIFY))
}

fn has_say_over(call: &Call, user: &str, privileges: &[&str]) -> bool {
    let mut groups = call.users.groups_of(user);
    call.may("/access/groups", privileges)
        || groups.any(|group| call.may(&format!("/access/groups/{group}"), privileges))
}

pub fn oversees(call: &Call, privileges: &[&str]) -> Result<()> {
    let user = verified_id(call)?;
    call.users.user(user)?;
    if has_say_over(call, user, privileges) { Ok(()) } else { Err(Failure::denied_silently()) }
}

pub fn may_remove(call: &Call) -> Result<()> {
    may_use_realm(call).and_then(|()| oversees(call, MODIFY))
}

fn show(user: &User) -> Value {
    json!(user.details).with_all(json!({"enable": u8::from(user.enable), "expire": user.expire}))
}

fn index(call: &Call) -> Value {
    let is_listed = |(id, user): &(&String, &User)| {
        (**id == call.user || has_say_over(call, id, READ))
            && call.flag("enabled").is_none_or(|wanted| wanted == user.enable)
    };
    let entry = |(id, user): (&String, &User)| {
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

fn read(call: &Call) -> Result<Value> {
    let id = call.text("userid");
    let (user, groups) = (call.users.user(id)?, call.users.groups_of(id).collect::<Vec<_>>());
    let tokens = user.tokens.iter().map(|(name, token)| (name, tokens::show(token)));
    let tokens = (!user.tokens.is_empty()).then(|| tokens.collect::<Value>());
    Ok(show(user).with_all(json!({"groups": groups, "tokens": tokens})))
}

fn apply(call: &Call, config: &mut UserConfig) -> Result<()> {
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

fn create(call: &Call) -> Result<Value> {
    let id = call.text("userid");
    call.change_users("create user failed", |config| {
        if config.users.insert(id.into(), User { enable: true, ..User::default() }).is_some() {
            die!("user '{id}' already exists");
        }
        if call.get("password").is_some() {
            login::set_password(call, id)?;
        }
        apply(call, config)
    })
}

fn update(call: &Call) -> Result<Value> {
    call.change_users("update user failed", |config| apply(call, config))
}

/// Succeeds for a missing user too; only the permission check, which root skips, notices that.
fn delete(call: &Call) -> Result<Value> {
    let id = call.text("userid");
    call.change_users("delete user failed", |config| {
        config.users.remove(id);
        config.acl.retain(|grant, _| grant.holder != id);
        leave_groups(config, id);
        let mut secrets = locked(&call.cluster.secrets);
        secrets.totp.remove(id);
        secrets.passwords.retain(|user, _| user != id || realm_of(id) == "pam");
        Ok(())
    })
}

fn create_group(call: &Call) -> Result<Value> {
    let id = call.text("groupid");
    call.change_users("create group failed", |config| {
        let group = Group { comment: call.text("comment").into(), ..Group::default() };
        if config.groups.insert(id.into(), group).is_some() {
            die!("group '{id}' already exists");
        }
        Ok(())
    })
}
