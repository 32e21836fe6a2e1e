//! The endpoints for roles.

use serde_json::{Value, json};

use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult, die};
use crate::files::join;
use crate::files::user::NameSet;
use crate::params::{ParamFormat, boolean, list, standard};
use crate::privileges::is_built_in;

pub fn endpoints() -> Vec<ApiEndpoint> {
    let (change, privileges) = (
        AccessRule::AnyPrivilege("/access", &["Sys.Modify"]),
        list("privs", ParamFormat::Privilege),
    );
    vec![
        ApiEndpoint::new("GET /access/roles", |call| Ok(index(call))).rule(AccessRule::LoggedIn),
        ApiEndpoint::new("POST /access/roles", create)
            .rule(change)
            .params([standard("roleid").required(), privileges.clone()]),
        ApiEndpoint::new("GET /access/roles/{roleid}", read).rule(AccessRule::LoggedIn),
        ApiEndpoint::new("PUT /access/roles/{roleid}", update)
            .rule(change)
            .params([privileges, boolean("append").requires("privs")]),
        ApiEndpoint::new("DELETE /access/roles/{roleid}", delete).rule(change),
    ]
}

pub fn missing(role: &str) -> PveError {
    PveError::new(500, format!("role '{role}' does not exist"))
}

fn index(call: &HandlerCall) -> Value {
    let entry = |(id, role): (&String, &NameSet)| {
        let special = u8::from(is_built_in(id));
        json!({"roleid": id, "privs": join(role), "special": special})
    };
    call.users.roles.iter().map(entry).collect()
}

fn read(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("roleid");
    Ok(call.users.roles.get(id).ok_or_else(|| missing(id))?.iter().map(|name| (name, 1)).collect())
}

fn create(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("roleid");
    if id.to_uppercase().starts_with("PVE") {
        let why = "cannot use role ID starting with the (case-insensitive) 'PVE' namespace";
        return Err(PveError::parameter("roleid", why));
    }
    call.change_users("create role failed", |config| {
        if config.roles.insert(id.into(), call.list("privs").map(String::from).collect()).is_some()
        {
            die!("role '{id}' already exists");
        }
        Ok(())
    })
}

fn update(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("roleid");
    if is_built_in(id) {
        die!("auto-generated role '{id}' cannot be modified");
    }
    call.change_users("update role failed", |config| {
        let role = config.roles.get_mut(id).ok_or_else(|| missing(id))?;
        if !call.is_set("append") {
            role.clear();
        }
        role.extend(call.list("privs").map(String::from));
        Ok(())
    })
}

fn delete(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("roleid");
    if is_built_in(id) {
        die!("auto-generated role '{id}' cannot be deleted");
    }
    call.change_users("delete role failed", |config| {
        config.roles.remove(id).map(drop).ok_or_else(|| missing(id))
    })
}
