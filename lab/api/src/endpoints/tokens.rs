//! The endpoints for API tokens.

use serde_json::{Value, json};

use super::{JsonObject, users};
use crate::PveRelease;
use crate::auth::uuid;
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult};
use crate::files::user::{ConfigToken, ConfigUser};
use crate::params::{ParamFormat, boolean, count, list, text};

pub fn endpoints(release: PveRelease) -> Vec<ApiEndpoint> {
    let fields = [text("comment"), count("expire"), boolean("privsep")];
    let since_nine = [boolean("regenerate"), list("delete", ParamFormat::ConfigId)];
    let endpoints = [
        ApiEndpoint::new("GET /access/users/{userid}/token", index),
        ApiEndpoint::new("GET /access/users/{userid}/token/{tokenid}", read),
        ApiEndpoint::new("POST /access/users/{userid}/token/{tokenid}", create)
            .params(fields.clone()),
        ApiEndpoint::new("PUT /access/users/{userid}/token/{tokenid}", update)
            .params(fields)
            .params(since_nine.into_iter().filter(|_| release == PveRelease::Nine)),
        ApiEndpoint::new("DELETE /access/users/{userid}/token/{tokenid}", delete),
    ];
    endpoints.map(|endpoint| endpoint.rule(AccessRule::Custom(require_token_access))).into()
}

fn require_token_access(call: &HandlerCall) -> PveResult<()> {
    users::verified_id(call)?;
    let allowed = users::require_self(call)
        .or_else(|_| users::require_user_management(call, &["User.Modify"]));
    allowed.map_err(|_| PveError::denied_without_detail())
}

pub fn show(token: &ConfigToken) -> Value {
    json!({"expire": token.expire, "privsep": u8::from(token.privsep)}).with_comment(&token.comment)
}

pub fn show_all(user: &ConfigUser) -> Value {
    let tokens = user.tokens.iter();
    tokens.map(|(name, token)| show(token).with("tokenid", Some(name.as_str()))).collect()
}

/// The user, the token's name, and its full id.
fn names(call: &HandlerCall) -> (&str, &str, String) {
    let (user, name) = (call.text("userid"), call.text("tokenid"));
    (user, name, format!("{user}!{name}"))
}

fn updated_token(call: &HandlerCall, old: &ConfigToken) -> ConfigToken {
    let is_applied =
        |comment: &&str| call.cluster.release == PveRelease::Nine || !comment.is_empty();
    ConfigToken {
        expire: call.number("expire").unwrap_or(old.expire),
        privsep: call.flag("privsep").unwrap_or(old.privsep),
        comment: call.get("comment").filter(is_applied).unwrap_or(&old.comment).into(),
    }
}

/// Adds `privsep` and `expire` to a reply. Like Proxmox, it echoes them as strings.
fn echo_params(call: &HandlerCall, reply: Value) -> Value {
    reply.with("privsep", call.get("privsep")).with("expire", call.get("expire"))
}

fn index(call: &HandlerCall) -> PveResult<Value> {
    call.users.user(call.text("userid")).map(show_all)
}

fn read(call: &HandlerCall) -> PveResult<Value> {
    let (user, name, _) = names(call);
    call.users.token(user, name).map(show)
}

fn create(call: &HandlerCall) -> PveResult<Value> {
    let ((user, name, id), secret) = (names(call), uuid());
    if call.users.user(user)?.tokens.contains_key(name) {
        return Err(PveError::parameter("tokenid", "Token already exists."));
    }
    let token =
        updated_token(call, &ConfigToken { expire: 0, privsep: true, comment: String::new() });
    let info = echo_params(call, json!({"privsep": 1}).with_comment(&token.comment));
    call.change_users("generating token failed", |config| {
        if config.user_mut(user)?.tokens.insert(name.into(), token).is_some() {
            return Err(PveError::new(500, "Token already exists."));
        }
        Ok(call.cluster.store_token(&id, Some(&secret))?)
    })?;
    Ok(json!({"full-tokenid": id, "value": secret, "info": info}))
}

fn update(call: &HandlerCall) -> PveResult<Value> {
    let (user, name, id) = names(call);
    let mut token = updated_token(call, call.users.token(user, name)?);
    let secret = call.is_set("regenerate").then(uuid);
    call.change_users("updating token info failed", |config| {
        for key in call.list("delete") {
            if key != "comment" {
                return Err(PveError::parameter("delete", format!("unknown option '{key}'")));
            }
            token.comment.clear();
        }
        config.user_mut(user)?.tokens.insert(name.into(), token.clone());
        Ok(secret.iter().try_for_each(|secret| call.cluster.store_token(&id, Some(secret)))?)
    })?;
    let reply = echo_params(call, show(&token)).with("full-tokenid", secret.as_ref().map(|_| id));
    Ok(reply.with("value", secret))
}

/// Deletes a token. Its ACL entries stay in `user.cfg` until that file is next written.
fn delete(call: &HandlerCall) -> PveResult<Value> {
    let (user, name, id) = names(call);
    call.users.token(user, name)?;
    call.change_users("deleting token failed", |config| {
        config.user_mut(user)?.tokens.remove(name);
        Ok(call.cluster.store_token(&id, None)?)
    })
}
