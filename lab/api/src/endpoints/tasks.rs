//! The endpoints for a task's status and log.

use std::sync::Arc;

use serde_json::{Value, json};

use super::JsonObject;
use crate::PveRelease;
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult};
use crate::files::user::split_token;
use crate::locks::lock_mutex;
use crate::params::count;
use crate::tasks::WorkerTask;

pub fn endpoints() -> Vec<ApiEndpoint> {
    let endpoints = [
        ApiEndpoint::new("GET /nodes/{node}/tasks/{upid}/status", status),
        ApiEndpoint::new("GET /nodes/{node}/tasks/{upid}/log", log)
            .params([count("start"), count("limit")]),
    ];
    endpoints.map(|endpoint| endpoint.rule(AccessRule::LoggedIn).protected()).into()
}

/// Parses a UPID into the fields of a task's status.
fn decode(upid: &str) -> Option<Value> {
    let ["UPID", node, pid, pstart, start, kind, id, caller, ""] =
        upid.split(':').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let number = |text: &str| u64::from_str_radix(text, 16).ok().filter(|_| text.len() >= 8);
    let (user, token) =
        split_token(caller).map_or((caller, None), |(user, name)| (user, Some(name)));
    let fields = json!({
        "upid": upid, "node": node, "type": kind, "id": id, "user": user,
        "pid": number(pid)?, "pstart": number(pstart)?, "starttime": number(start)?,
    });
    Some(fields.with("tokenid", token))
}

/// Finds the task of a request. Only the node that ran a task knows it.
fn find(call: &HandlerCall) -> PveResult<(Value, Option<Arc<WorkerTask>>)> {
    let upid = call.text("upid");
    let fields =
        decode(upid).ok_or_else(|| PveError::parameter("upid", "unable to parse worker upid"))?;
    let task =
        lock_mutex(&call.cluster.tasks).get(upid).filter(|_| fields["node"] == call.node).cloned();
    Ok((fields, task))
}

/// A user also sees the tasks of their tokens.
fn require_access(call: &HandlerCall, fields: &Value) -> PveResult<()> {
    if fields["user"] == call.user || call.text("upid").ends_with(&format!(":{}:", call.user)) {
        return Ok(());
    }
    call.require(&format!("/nodes/{}", call.text("node")), &["Sys.Audit"])
}

fn status(call: &HandlerCall) -> PveResult<Value> {
    let (fields, task) = find(call)?;
    let task = task.ok_or_else(|| PveError::parameter("upid", "no such task"))?;
    require_access(call, &fields)?;
    Ok(fields.with_all(match task.exit_status.get() {
        Some(exit_status) => json!({"status": "stopped", "exitstatus": exit_status}),
        None => json!({"status": "running"}),
    }))
}

fn log(call: &HandlerCall) -> PveResult<Value> {
    let (fields, task) = find(call)?;
    require_access(call, &fields)?;
    let lines = task.as_ref().map(|task| task.lines()).unwrap_or_default();
    call.total.get_or_init(|| lines.len().max(1));
    if task.is_none() {
        // Proxmox reports this with status 200. Release 8 returns the line without a list around
        // it.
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
