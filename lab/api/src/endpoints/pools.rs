//! The endpoints for pools of guests and storages.

use serde_json::{Value, json};

use super::{JsonObject, acl, resources, storage};
use crate::PveRelease;
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult, die};
use crate::files::guest::GuestLocation;
use crate::files::user::{ConfigPool, NameSet, UserConfig};
use crate::params::{ParamFormat, boolean, list, standard, text};

pub fn endpoints() -> Vec<ApiEndpoint> {
    let change = |line, handler| {
        ApiEndpoint::new(line, handler)
            .rule(AccessRule::AnyPrivilege("/pool/{poolid}", &["Pool.Allocate"]))
    };
    let (id, kind) = (standard("poolid"), text("type").one_of(&["qemu", "lxc", "storage"]));
    let changes = [
        boolean("allow-move"),
        text("comment"),
        boolean("delete"),
        list("storage", ParamFormat::Storage),
        list("vms", ParamFormat::Vmid),
    ];
    vec![
        ApiEndpoint::new("GET /pools", index)
            .rule(AccessRule::LoggedIn)
            .params([id.clone(), kind.clone().requires("poolid")]),
        ApiEndpoint::new("GET /pools/{poolid}", read)
            .rule(AccessRule::AnyPrivilege("/pool/{poolid}", &["Pool.Audit"]))
            .params([kind]),
        change("POST /pools", create).params([id.clone().required(), text("comment")]),
        change("PUT /pools", update).params([id.clone().required()]).params(changes.clone()),
        change("PUT /pools/{poolid}", update).params(changes),
        change("DELETE /pools", delete).params([id.required()]),
        change("DELETE /pools/{poolid}", delete),
    ]
}

fn missing(id: &str) -> PveError {
    PveError::new(500, format!("pool '{id}' does not exist"))
}

pub fn may_see(call: &HandlerCall, id: &str) -> bool {
    call.has_any_privilege(&format!("/pool/{id}"), &["Pool.Audit"])
}

/// With `poolid`, Proxmox checks `Pool.Audit` and then ignores the outcome.
fn index(call: &HandlerCall) -> PveResult<Value> {
    if call.get("poolid").is_some() {
        return Ok(json!([read(call)?]));
    }
    let pools = call.users.pools.iter().filter(|(id, _)| may_see(call, id));
    Ok(pools.map(|(id, pool)| json!({"poolid": id}).with_comment(&pool.comment)).collect())
}

fn read(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("poolid");
    let pool = call.users.pools.get(id).ok_or_else(|| missing(id))?;
    let mut members = Vec::new();
    for guest in GuestLocation::all(&call.cluster.folder)? {
        if pool.vms.contains(&guest.vmid.to_string())
            && call.filter_matches("type", guest.kind.name())
        {
            members.push(resources::guest_entry(call, &guest));
        }
    }
    for section in storage::config(call)?.sections {
        if pool.storage.contains(&section.id) && call.filter_matches("type", "storage") {
            members.push(resources::storage_entry(&section, &call.node));
        }
    }
    Ok(json!({"poolid": id, "members": members}).with_comment(&pool.comment))
}

fn create(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("poolid");
    call.change_users("create pool failed", |config| {
        let pool = ConfigPool { comment: call.text("comment").into(), ..ConfigPool::default() };
        if config.pools.insert(id.into(), pool).is_some() {
            die!("pool '{id}' already exists");
        }
        let (parent, leaf) = id.rsplit_once('/').unwrap_or((id, id));
        if !config.pools.contains_key(parent) {
            die!("parent '{parent}' of pool '{id}' does not exist");
        }
        if call.cluster.release == PveRelease::Nine && !leaf.starts_with(char::is_alphabetic) {
            die!("pool name must start with a letter");
        }
        Ok(())
    })
}

fn update(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("poolid");
    call.change_users("update pools failed", |config| {
        let mut pool = config.pools.remove(id).ok_or_else(|| missing(id))?;
        pool.comment = call.get("comment").unwrap_or(&pool.comment).into();
        for vmid in call.list("vms") {
            acl::require_acl_change(call, &format!("/vms/{vmid}"))?;
            change_membership(call, &mut pool.vms, vmid, &format!("VM {vmid}"))?;
            leave_other_pool(call, config, vmid)?;
        }
        for storage in call.list("storage") {
            acl::require_acl_change(call, &format!("/storage/{storage}"))?;
            change_membership(call, &mut pool.storage, storage, &format!("Storage '{storage}'"))?;
        }
        config.pools.insert(id.into(), pool);
        Ok(())
    })
}

fn change_membership(
    call: &HandlerCall,
    members: &mut NameSet,
    id: &str,
    label: &str,
) -> PveResult<()> {
    if call.is_set("delete") {
        if !members.remove(id) {
            die!("{label} is not a pool member");
        }
    } else if !members.insert(id.into()) {
        die!("{label} is already a pool member");
    }
    Ok(())
}

fn leave_other_pool(call: &HandlerCall, config: &mut UserConfig, vmid: &str) -> PveResult<()> {
    for (id, pool) in &mut config.pools {
        if pool.vms.remove(vmid) {
            if !call.is_set("allow-move") {
                die!("VM {vmid} belongs already to pool '{id}' and 'allow-move' is not set");
            }
            call.require(&format!("/pool/{id}"), &["Pool.Allocate"])?;
        }
    }
    Ok(())
}

fn delete(call: &HandlerCall) -> PveResult<Value> {
    let id = call.text("poolid");
    let (guests, storages) = (GuestLocation::all(&call.cluster.folder)?, storage::config(call)?);
    call.change_users("delete pool failed", |config| {
        let pool = config.pools.remove(id).ok_or_else(|| missing(id))?;
        let pools = config.pools.keys().filter(|other| other.starts_with(&format!("{id}/")));
        let vms =
            pool.vms.iter().filter(|vmid| guests.iter().any(|it| it.vmid.to_string() == **vmid));
        let storage = pool.storage.iter().filter(|id| storages.find(id).is_some());
        let mut contents = (pools.map(|id| format!("pool '{id}'")))
            .chain(vms.map(|vmid| format!("VM {vmid}")))
            .chain(storage.map(|id| format!("storage '{id}'")));
        if let Some(content) = contents.next() {
            die!("pool '{id}' is not empty (contains {content})");
        }
        config
            .acl
            .retain(|grant, _| !format!("{}/", grant.path).starts_with(&format!("/pool/{id}/")));
        Ok(())
    })
}
