//! A task's status and log.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Object;
use crate::PveRelease;
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result};
use crate::files::user::split_token;
use crate::params::count;
use crate::slots::locked;
use crate::tasks::Task;

pub fn endpoints() -> Vec<Endpoint> {
    let endpoints = [
        Endpoint::new("GET /nodes/{node}/tasks/{upid}/status", status),
        Endpoint::new("GET /nodes/{node}/tasks/{upid}/log", log)
            .params([count("start"), count("limit")]),
    ];
    endpoints.map(|endpoint| endpoint.rule(Rule::Anyone).protected()).into()
}

/// What the UPID itself says.
fn decode(upid: &str) -> Option<Value> {
    let ["UPID", node, pid, born, start, kind, id, caller, ""] =
        upid.split(':').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let number = |text: &str| u64::from_str_radix(text, 16).ok().filter(|_| text.len() >= 8);
    let (user, token) =
        split_token(caller).map_or((caller, None), |(user, name)| (user, Some(name)));
    let fields = json!({
        "upid": upid, "node": node, "type": kind, "id": id, "user": user,
        "pid": number(pid)?, "pstart": number(born)?, "starttime": number(start)?,
    });
    Some(fields.with("tokenid", token))
}

/// Only the node that ran a task knows it.
fn find(call: &Call) -> Result<(Value, Option<Arc<Task>>)> {
    let upid = call.text("upid");
    let fields =
        decode(upid).ok_or_else(|| Failure::parameter("upid", "unable to parse worker upid"))?;
    let task =
        locked(&call.cluster.tasks).get(upid).filter(|_| fields["node"] == call.node).cloned();
    Ok((fields, task))
}

/// A user also sees the tasks of their tokens.
fn require_access(call: &Call, fields: &Value) -> Result<()> {
    if fields["user"] == call.user || call.text("upid").ends_with(&format!(":{}:", call.user)) {
        return Ok(());
    }
    call.require(&format!("/nodes/{}", call.text("node")), &["Sys.Audit"])
}

fn status(call: &Call) -> Result<Value> {
    let (fields, task) = find(call)?;
    let task = task.ok_or_else(|| Failure::parameter("upid", "no such task"))?;
    require_access(call, &fields)?;
    Ok(fields.with_all(match task.exit_status.get() {
        Some(exit_status) => json!({"status": "stopped", "exitstatus": exit_status}),
        None => json!({"status": "running"}),
    }))
}

fn log(call: &Call) -> Result<Value> {
    let (fields, task) = find(call)?;
    require_access(call, &fields)?;
    let lines = task.as_ref().map(|task| task.lines()).unwrap_or_default();
    call.total.get_or_init(|| lines.len().max(1));
    if task.is_none() {
        // A success, and on 8 not even a list.
        let line = json!({"n": 1, "t": "unable to open file - No such file or directory"});
        return Ok(if call.cluster.release == PveRelease::Eight { line } else { json!([line]) });
    } else if lines.is_empty() {
        return Ok(json!([{"n": 1, "t": "no content"}]));
    }
    let limit = Some(call.number("limit").unwrap_or(50)).filter(|limit| *limit > 0);
    let page = lines
        .iter()
        .zip(1..)
        .skip(call.number("start").unwrap_or(0))
        .take(limit.unwrap_or(usize::MAX));
    Ok(page.map(|(text, number)| json!({"n": number, "t": text})).collect())
}
