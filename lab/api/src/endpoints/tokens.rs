//! API tokens.

use serde_json::{Value, json};

use super::{Object, users};
use crate::PveRelease;
use crate::auth::uuid;
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result};
use crate::files::user::{Token, User};
use crate::params::{Format, boolean, count, list, text};

pub fn endpoints(release: PveRelease) -> Vec<Endpoint> {
    let fields = [text("comment"), count("expire"), boolean("privsep")];
    let since_nine = [boolean("regenerate"), list("delete", Format::ConfigId)];
    let endpoints = [
        Endpoint::new("GET /access/users/{userid}/token", index),
        Endpoint::new("GET /access/users/{userid}/token/{tokenid}", read),
        Endpoint::new("POST /access/users/{userid}/token/{tokenid}", create).params(fields.clone()),
        Endpoint::new("PUT /access/users/{userid}/token/{tokenid}", update)
            .params(fields)
            .params(since_nine.into_iter().filter(|_| release == PveRelease::Nine)),
        Endpoint::new("DELETE /access/users/{userid}/token/{tokenid}", delete),
    ];
    endpoints.map(|endpoint| endpoint.rule(Rule::Custom(may_manage))).into()
}

fn may_manage(call: &Call) -> Result<()> {
    users::verified_id(call)?;
    let allowed = users::is_self(call).or_else(|_| users::oversees(call, &["User.Modify"]));
    allowed.map_err(|_| Failure::denied_silently())
}

pub fn show(token: &Token) -> Value {
    json!({"expire": token.expire, "privsep": u8::from(token.privsep)}).with_comment(&token.comment)
}

pub fn show_all(user: &User) -> Value {
    let tokens = user.tokens.iter();
    tokens.map(|(name, token)| show(token).with("tokenid", Some(name.as_str()))).collect()
}

/// The user, the token's name, and its full id.
fn names(call: &Call) -> (&str, &str, String) {
    let (user, name) = (call.text("userid"), call.text("tokenid"));
    (user, name, format!("{user}!{name}"))
}

fn changed(call: &Call, old: &Token) -> Token {
    let is_heeded =
        |comment: &&str| call.cluster.release == PveRelease::Nine || !comment.is_empty();
    Token {
        expire: call.number("expire").unwrap_or(old.expire),
        privsep: call.flag("privsep").unwrap_or(old.privsep),
        comment: call.get("comment").filter(is_heeded).unwrap_or(&old.comment).into(),
    }
}

/// Numbers that the caller sent come back as the strings they arrived as.
fn echo(call: &Call, reply: Value) -> Value {
    reply.with("privsep", call.get("privsep")).with("expire", call.get("expire"))
}

fn index(call: &Call) -> Result<Value> {
    call.users.user(call.text("userid")).map(show_all)
}

fn read(call: &Call) -> Result<Value> {
    let (user, name, _) = names(call);
    call.users.token(user, name).map(show)
}

fn create(call: &Call) -> Result<Value> {
    let ((user, name, id), secret) = (names(call), uuid());
    if call.users.user(user)?.tokens.contains_key(name) {
        return Err(Failure::parameter("tokenid", "Token already exists."));
    }
    let token = changed(call, &Token { expire: 0, privsep: true, comment: String::new() });
    let info = echo(call, json!({"privsep": 1}).with_comment(&token.comment));
    call.change_users("generating token failed", |config| {
        if config.user_mut(user)?.tokens.insert(name.into(), token).is_some() {
            return Err(Failure::new(500, "Token already exists."));
        }
        Ok(call.cluster.store_token(&id, Some(&secret))?)
    })?;
    Ok(json!({"full-tokenid": id, "value": secret, "info": info}))
}

fn update(call: &Call) -> Result<Value> {
    let (user, name, id) = names(call);
    let mut token = changed(call, call.users.token(user, name)?);
    let secret = call.is_set("regenerate").then(uuid);
    call.change_users("updating token info failed", |config| {
        for key in call.list("delete") {
            if key != "comment" {
                return Err(Failure::parameter("delete", format!("unknown option '{key}'")));
            }
            token.comment.clear();
        }
        config.user_mut(user)?.tokens.insert(name.into(), token.clone());
        Ok(secret.iter().try_for_each(|secret| call.cluster.store_token(&id, Some(secret)))?)
    })?;
    let reply = echo(call, show(&token)).with("full-tokenid", secret.as_ref().map(|_| id));
    Ok(reply.with("value", secret))
}

/// The token's grants stay in the file until it is next written.
fn delete(call: &Call) -> Result<Value> {
    let (user, name, id) = names(call);
    call.users.token(user, name)?;
    call.change_users("deleting token failed", |config| {
        config.user_mut(user)?.tokens.remove(name);
        Ok(call.cluster.store_token(&id, None)?)
    })
}
