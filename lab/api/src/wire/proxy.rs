//! From a request to its reply, with the checks in Proxmox's order.

use std::io::BufRead;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::reply::Reply;
use super::request::{BODY_LIMIT, HttpRequest};
use super::upload;
use crate::call::Call;
use crate::cluster::{PveRelease, StandInCluster};
use crate::endpoint::Rule;
use crate::failure::{Failure, Result};
use crate::faults::{Fault, Kind};
use crate::files::user::UserConfig;
use crate::requests::Request;
use crate::slots::locked;

const WORKERS: usize = 3;

/// `None` when a fault takes the connection instead.
pub fn answer(
    cluster: &Arc<StandInCluster>,
    node: &str,
    http: &HttpRequest,
    stream: &mut dyn BufRead,
) -> Option<Reply> {
    if !["GET", "POST", "PUT", "DELETE"].contains(&http.method.as_str()) {
        return Some(Reply::empty(501, &format!("method '{}' not available", http.method)));
    }
    if http.header("transfer-encoding").is_some() {
        return Some(Reply::plain(501, "chunked transfer encoding not supported"));
    }
    let Some(path) = http.path().strip_prefix("/api2/json").map(String::from) else {
        return Some(Reply::plain(501, "no such uri"));
    };
    let (node, method, params) =
        (node.into(), http.method.clone(), http.params().unwrap_or_default());
    let mut request = Request { via: "api", node, method, path, params, ..Request::default() };
    let fault = cluster.faults.take(&mut request);
    let kind = fault.map(|fault| fault.kind);
    if kind == Some(Kind::ExpiredTicket) {
        locked(&cluster.secrets).expire_tickets();
    }
    let caller = authenticate(cluster, http, &request);
    request.user = caller.clone().ok().flatten();
    let is_upload = caller.is_ok() && upload::storage_of(&request).is_some();
    let received = is_upload.then(|| upload::receive(cluster, http, &mut request, stream));
    let (refusal, _file) = match received {
        Some(Ok(file)) => (None, Some(file)),
        Some(Err(refusal)) => (Some(refusal), None),
        None => (refuse_body(cluster, http), None),
    };
    let entry = cluster.requests.add(&request);
    cluster.faults.await_release(fault);
    let reply = match (kind, caller) {
        (Some(Kind::Drop), _) => return None,
        (_, Err(reason)) => Reply::empty(401, reason),
        _ => refusal.unwrap_or_else(|| {
            let reply = dispatch(cluster, request, http.token().is_some(), fault);
            reply.unwrap_or_else(|failure| Reply::failure(&failure, kind != Some(Kind::OldErrors)))
        }),
    };
    if kind == Some(Kind::LoseReply) {
        return None;
    }
    if reply.status == 401 {
        thread::sleep(cluster.wait(3));
    }
    cluster.requests.amend(entry, |request| request.status = Some(reply.status));
    Some(reply)
}

/// The caller, if the endpoint needs one, or the reason phrase of the 401.
fn authenticate(
    cluster: &StandInCluster,
    http: &HttpRequest,
    request: &Request,
) -> std::result::Result<Option<String>, &'static str> {
    const FAILED: &str = "Authentication failed!";
    let route = cluster.route(&request.method, &request.path);
    if route.is_some_and(|(it, _)| matches!(it.rule, Rule::World) && it.path == request.path) {
        return Ok(None);
    }
    let users = UserConfig::read(&cluster.folder, cluster.release).map_err(|_| FAILED)?;
    let Some(ticket) = http.ticket() else {
        let token = http.token().ok_or("No ticket")?;
        return cluster.check_token(&users, &token).map(Some).ok_or(FAILED);
    };
    let user = cluster.check_ticket(&users, &ticket).ok_or(FAILED)?;
    let csrf = http.header("csrfpreventiontoken").unwrap_or_default();
    if request.method != "GET" && !locked(&cluster.secrets).is_csrf_token(csrf, &user) {
        return Err("Permission denied - invalid csrf token");
    }
    Ok(Some(user))
}

fn refuse_body(cluster: &StandInCluster, http: &HttpRequest) -> Option<Reply> {
    let is_known =
        |kind: &&str| ["application/x-www-form-urlencoded", "application/json"].contains(kind);
    let strange_type = http.content_type().filter(|kind| !is_known(kind) && http.length > 0);
    Some(if http.length > 0 && !["POST", "PUT"].contains(&http.method.as_str()) {
        Reply::plain(501, &format!("Unexpected content for method '{}'", http.method))
    } else if http.length > BODY_LIMIT {
        Reply::plain(501, "for data too large")
    } else if let Some(kind) = strange_type {
        Reply::plain(506, &format!("upload 'Content-Type '{kind}' not implemented"))
    } else if http.params().is_none() {
        // The words vary with the mistake. These are for a body that ends early.
        let line = if cluster.release == PveRelease::Eight { 917 } else { 934 };
        let text = format!(
            "'\"' expected, at character offset {} (before \"(end of string)\") \
             at /usr/share/perl5/PVE/APIServer/AnyEvent.pm line {line}.\n",
            http.length
        );
        Reply::plain(500, &text)
    } else {
        return None;
    })
}

fn dispatch(
    cluster: &Arc<StandInCluster>,
    request: Request,
    has_token: bool,
    fault: Option<Fault>,
) -> Result<Reply> {
    let Request { node, user, method, path, params: given, .. } = request;
    let Some((endpoint, mut params)) = cluster.route(&method, &path) else {
        let message = format!("Method '{method} {path}' not implemented");
        return Err(Failure { message, ..Failure::new(501, "") });
    };
    for (name, value) in given {
        if params.insert(name.clone(), value.clone()).is_some_and(|in_path| in_path != value) {
            let why = "duplicate parameter (already defined in URI) with conflicting values!";
            return Err(Failure::parameter(&name, why));
        }
    }
    if has_token && !endpoint.allows_tokens {
        let why = format!("URI '{path}' not available with API token, need proper ticket.\n");
        return Err(Failure::denied(why));
    }
    let call = Call::new(cluster, endpoint, &node, &user.unwrap_or_default(), params, fault)?;
    call.endpoint.rule.check(&call)?;
    cluster.node(&call.node)?;
    if call.suffers(Kind::Unreachable) || !cluster.host.is_up(&call.node) {
        thread::sleep(cluster.wait(3));
        return Ok(Reply::empty(595, "No route to host"));
    }
    if call.suffers(Kind::Timeout) {
        work(&call).ok();
        return Ok(timed_out());
    }
    if !call.endpoint.is_protected && call.node == node {
        return work(&call);
    }
    // Passed on to pvedaemon or to another node, which goes on when the proxy gives up.
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work(&call)).is_ok());
    receiver.recv_timeout(cluster.patience).unwrap_or_else(|_| Ok(timed_out()))
}

fn timed_out() -> Reply {
    Reply::empty(596, "Connection timed out")
}

fn work(call: &Call) -> Result<Reply> {
    let daemon = if call.endpoint.is_protected { "pvedaemon" } else { "pveproxy" };
    let workers = format!("{daemon} on {}", call.node);
    let _worker = call.cluster.slots.take(&workers, WORKERS, Duration::from_secs(3600));
    let mut body = json!({"data": call.run()?});
    if let Some(total) = call.total.get() {
        body["total"] = json!(total);
    }
    Ok(Reply::json(200, "OK", &body))
}
