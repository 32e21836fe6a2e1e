//! The endpoints that open a node's web shell. `http::terminal` then relays its traffic.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::PveRelease;
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult, die};
use crate::files::user::split_token;
use crate::locks::lock_mutex;
use crate::params::{count, text};

const CLIENT_WAIT: Duration = Duration::from_secs(10);

/// The waiting termproxies, by port.
pub type TermProxies = BTreeMap<u16, TermProxy>;

/// A termproxy that waits for its client.
pub struct TermProxy {
    pub node: String,
    pub user: String,
    pub ticket: String,
    /// Sending tells the task that the client has connected. Dropping the sender tells it that the
    /// client has left.
    pub task: Sender<()>,
}

pub fn endpoints() -> Vec<ApiEndpoint> {
    let rule = AccessRule::AnyPrivilege("/nodes/{node}", &["Sys.Console"]);
    vec![
        ApiEndpoint::new("POST /nodes/{node}/termproxy", start).rule(rule),
        ApiEndpoint::new("GET /nodes/{node}/vncwebsocket", check_vnc_ticket)
            .rule(rule)
            .params([count("port").required(), text("vncticket").length(0, 512).required()]),
    ]
}

/// What a terminal's ticket is valid for. It holds the node as the request spelt it, so a ticket
/// for `localhost` does not work with the node's name.
fn ticket_scope(call: &HandlerCall, port: u16) -> String {
    format!("{}:/nodes/{}:{port}", call.user, call.text("node"))
}

fn start(call: &HandlerCall) -> PveResult<Value> {
    let user = call.user.clone();
    if call.cluster.release == PveRelease::Eight && split_token(&user).is_some() {
        die!("value '{user}' does not look like a valid user name");
    }
    let mut proxies = lock_mutex(&call.cluster.proxies);
    let Some(port) = (5900..6000).find(|port| !proxies.contains_key(port)) else {
        die!("unable to find free port (5900-6000)");
    };
    let ticket = lock_mutex(&call.cluster.secrets).vnc_ticket(&ticket_scope(call, port));
    let (task, events) = channel();
    let node = call.node.clone();
    proxies.insert(port, TermProxy { node, user: user.clone(), ticket: ticket.clone(), task });
    let upid = call.start_task("vncshell", "", move |task| {
        if events.recv_timeout(CLIENT_WAIT).is_err() {
            lock_mutex(&task.cluster.proxies).remove(&port);
            die!("failed waiting for client: timed out");
        }
        let _ = events.recv();
        Ok(())
    });
    Ok(json!({"user": user, "ticket": ticket, "port": port.to_string(), "upid": upid}))
}

fn check_vnc_ticket(call: &HandlerCall) -> PveResult<Value> {
    let port = call.number("port").unwrap_or_default();
    if !lock_mutex(&call.cluster.secrets)
        .is_vnc_ticket(call.text("vncticket"), &ticket_scope(call, port))
    {
        return Err(PveError::new(401, "permission denied - invalid PVEVNC ticket"));
    }
    Ok(json!({"port": port.to_string()}))
}
