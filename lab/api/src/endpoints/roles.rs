//! Roles.

use serde_json::{Value, json};

use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result, die};
use crate::files::join;
use crate::files::user::Names;
use crate::params::{Format, boolean, list, standard};
use crate::privileges::is_built_in;

pub fn endpoints() -> Vec<Endpoint> {
    let (change, privileges) =
        (Rule::Holds("/access", &["Sys.Modify"]), list("privs", Format::Privilege));
    vec![
        Endpoint::new("GET /access/roles", |call| Ok(index(call))).rule(Rule::Anyone),
        Endpoint::new("POST /access/roles", create)
            .rule(change)
            .params([standard("roleid").required(), privileges.clone()]),
        Endpoint::new("GET /access/roles/{roleid}", read).rule(Rule::Anyone),
        Endpoint::new("PUT /access/roles/{roleid}", update)
            .rule(change)
            .params([privileges, boolean("append").requires("privs")]),
        Endpoint::new("DELETE /access/roles/{roleid}", delete).rule(change),
    ]
}

pub fn missing(role: &str) -> Failure {
    Failure::new(500, format!("role '{role}' does not exist"))
}

fn index(call: &Call) -> Value {
    let entry = |(id, role): (&String, &Names)| {
        let special = u8::from(is_built_in(id));
        json!({"roleid": id, "privs": join(role), "special": special})
    };
    call.users.roles.iter().map(entry).collect()
}

fn read(call: &Call) -> Result<Value> {
    let id = call.text("roleid");
    Ok(call.users.roles.get(id).ok_or_else(|| missing(id))?.iter().map(|name| (name, 1)).collect())
}

fn create(call: &Call) -> Result<Value> {
    let id = call.text("roleid");
    if id.to_uppercase().starts_with("PVE") {
        let why = "cannot use role ID starting with the (case-insensitive) 'PVE' namespace";
        return Err(Failure::parameter("roleid", why));
    }
    call.change_users("create role failed", |config| {
        if config.roles.insert(id.into(), call.list("privs").map(String::from).collect()).is_some()
        {
            die!("role '{id}' already exists");
        }
        Ok(())
    })
}

fn update(call: &Call) -> Result<Value> {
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

fn delete(call: &Call) -> Result<Value> {
    let id = call.text("roleid");
    if is_built_in(id) {
        die!("auto-generated role '{id}' cannot be deleted");
    }
    call.change_users("delete role failed", |config| {
        config.roles.remove(id).map(drop).ok_or_else(|| missing(id))
    })
}
