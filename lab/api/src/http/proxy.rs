//! Handles an HTTP request, with the checks in the same order as Proxmox.

use std::io::BufRead;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::reply::OutgoingResponse;
use super::request::{BODY_LIMIT, IncomingRequest};
use super::upload;
use crate::call::HandlerCall;
use crate::cluster::{PveRelease, StandInCluster};
use crate::endpoint::AccessRule;
use crate::error::{PveError, PveResult};
use crate::faults::{InjectedFault, InjectedFaultKind};
use crate::files::user::UserConfig;
use crate::locks::lock_mutex;
use crate::request_log::LoggedRequest;

const WORKERS: usize = 3;

/// The reply to a request. `None` if a fault closes the connection instead.
pub fn answer(
    cluster: &Arc<StandInCluster>,
    node: &str,
    http: &IncomingRequest,
    stream: &mut dyn BufRead,
) -> Option<OutgoingResponse> {
    if !["GET", "POST", "PUT", "DELETE"].contains(&http.method.as_str()) {
        return Some(OutgoingResponse::empty(
            501,
            &format!("method '{}' not available", http.method),
        ));
    }
    if http.header("transfer-encoding").is_some() {
        return Some(OutgoingResponse::plain(501, "chunked transfer encoding not supported"));
    }
    let Some(path) = http.path().strip_prefix("/api2/json").map(String::from) else {
        return Some(OutgoingResponse::plain(501, "no such uri"));
    };
    let (node, method, params) =
        (node.into(), http.method.clone(), http.params().unwrap_or_default());
    let mut request =
        LoggedRequest { via: "api", node, method, path, params, ..LoggedRequest::default() };
    let fault = cluster.faults.take(&mut request);
    let kind = fault.map(|fault| fault.kind);
    if kind == Some(InjectedFaultKind::ExpiredTicket) {
        lock_mutex(&cluster.secrets).expire_tickets();
    }
    let caller = authenticate(cluster, http, &request);
    request.user = caller.clone().ok().flatten();
    let is_upload = caller.is_ok() && upload::storage_of(&request).is_some();
    let received = is_upload.then(|| upload::receive(cluster, http, &mut request, stream));
    let (refusal, _file) = match received {
        Some(Ok(file)) => (None, Some(file)),
        Some(Err(refusal)) => (Some(refusal), None),
        None => (check_body(cluster, http), None),
    };
    let entry = cluster.requests.add(&request);
    cluster.faults.wait_while_held(fault);
    let reply = match (kind, caller) {
        (Some(InjectedFaultKind::Drop), _) => return None,
        (_, Err(reason)) => OutgoingResponse::empty(401, reason),
        _ => refusal.unwrap_or_else(|| {
            let reply = dispatch(cluster, request, http.token().is_some(), fault);
            reply.unwrap_or_else(|failure| {
                OutgoingResponse::failure(&failure, kind != Some(InjectedFaultKind::OldErrors))
            })
        }),
    };
    if kind == Some(InjectedFaultKind::LoseReply) {
        return None;
    }
    if reply.status == 401 {
        thread::sleep(cluster.scaled_wait(3));
    }
    cluster.requests.update_entry(entry, |request| request.status = Some(reply.status));
    Some(reply)
}

/// Returns the caller, or `None` if the endpoint needs no login. An error is the reason phrase of
/// the 401.
fn authenticate(
    cluster: &StandInCluster,
    http: &IncomingRequest,
    request: &LoggedRequest,
) -> std::result::Result<Option<String>, &'static str> {
    const FAILED: &str = "Authentication failed!";
    let route = cluster.route(&request.method, &request.path);
    if route.is_some_and(|(it, _)| matches!(it.rule, AccessRule::World) && it.path == request.path)
    {
        return Ok(None);
    }
    let users = UserConfig::read(&cluster.folder, cluster.release).map_err(|_| FAILED)?;
    let Some(ticket) = http.ticket() else {
        let token = http.token().ok_or("No ticket")?;
        return cluster.check_token(&users, &token).map(Some).ok_or(FAILED);
    };
    let user = cluster.check_ticket(&users, &ticket).ok_or(FAILED)?;
    let csrf = http.header("csrfpreventiontoken").unwrap_or_default();
    if request.method != "GET" && !lock_mutex(&cluster.secrets).is_csrf_token(csrf, &user) {
        return Err("Permission denied - invalid csrf token");
    }
    Ok(Some(user))
}

fn check_body(cluster: &StandInCluster, http: &IncomingRequest) -> Option<OutgoingResponse> {
    let is_known =
        |kind: &&str| ["application/x-www-form-urlencoded", "application/json"].contains(kind);
    let unknown_type = http.content_type().filter(|kind| !is_known(kind) && http.length > 0);
    Some(if http.length > 0 && !["POST", "PUT"].contains(&http.method.as_str()) {
        OutgoingResponse::plain(501, &format!("Unexpected content for method '{}'", http.method))
    } else if http.length > BODY_LIMIT {
        OutgoingResponse::plain(501, "for data too large")
    } else if let Some(kind) = unknown_type {
        OutgoingResponse::plain(506, &format!("upload 'Content-Type '{kind}' not implemented"))
    } else if http.params().is_none() {
        // Proxmox's message depends on the syntax error. This is the one for a truncated body.
        let line = if cluster.release == PveRelease::Eight { 917 } else { 934 };
        let text = format!(
            "'\"' expected, at character offset {} (before \"(end of string)\") \
             at /usr/share/perl5/PVE/APIServer/AnyEvent.pm line {line}.\n",
            http.length
        );
        OutgoingResponse::plain(500, &text)
    } else {
        return None;
    })
}

fn dispatch(
    cluster: &Arc<StandInCluster>,
    request: LoggedRequest,
    has_token: bool,
    fault: Option<InjectedFault>,
) -> PveResult<OutgoingResponse> {
    let LoggedRequest { node, user, method, path, params: given, .. } = request;
    let Some((endpoint, mut params)) = cluster.route(&method, &path) else {
        let message = format!("Method '{method} {path}' not implemented");
        return Err(PveError { message, ..PveError::new(501, "") });
    };
    for (name, value) in given {
        if params.insert(name.clone(), value.clone()).is_some_and(|in_path| in_path != value) {
            let why = "duplicate parameter (already defined in URI) with conflicting values!";
            return Err(PveError::parameter(&name, why));
        }
    }
    if has_token && !endpoint.allows_tokens {
        let why = format!("URI '{path}' not available with API token, need proper ticket.\n");
        return Err(PveError::denied(why));
    }
    let call =
        HandlerCall::new(cluster, endpoint, &node, &user.unwrap_or_default(), params, fault)?;
    call.endpoint.rule.check(&call)?;
    cluster.node(&call.node)?;
    if call.has_fault(InjectedFaultKind::Unreachable) || !cluster.backend.is_up(&call.node) {
        thread::sleep(cluster.scaled_wait(3));
        return Ok(OutgoingResponse::empty(595, "No route to host"));
    }
    if call.has_fault(InjectedFaultKind::Timeout) {
        run_on_worker(&call).ok();
        return Ok(timed_out());
    }
    if !call.endpoint.is_protected && call.node == node {
        return run_on_worker(&call);
    }
    // The request is forwarded to pvedaemon or another node, and keeps running if the proxy times
    // out.
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(run_on_worker(&call)).is_ok());
    receiver.recv_timeout(cluster.timeout).unwrap_or_else(|_| Ok(timed_out()))
}

fn timed_out() -> OutgoingResponse {
    OutgoingResponse::empty(596, "Connection timed out")
}

fn run_on_worker(call: &HandlerCall) -> PveResult<OutgoingResponse> {
    let daemon = if call.endpoint.is_protected { "pvedaemon" } else { "pveproxy" };
    let workers = format!("{daemon} on {}", call.node);
    let _worker = call.cluster.locks.take(&workers, WORKERS, Duration::from_secs(3600));
    let mut body = json!({"data": call.run()?});
    if let Some(total) = call.total.get() {
        body["total"] = json!(total);
    }
    Ok(OutgoingResponse::json(200, "OK", &body))
}
