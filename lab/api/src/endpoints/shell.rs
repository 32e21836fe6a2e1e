//! The node's shell: granting a terminal. `wire::terminal` then carries its bytes.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::PveRelease;
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result, die};
use crate::files::user::split_token;
use crate::params::{count, text};
use crate::slots::locked;

const CLIENT_WAIT: Duration = Duration::from_secs(10);

/// By port.
pub type Proxies = BTreeMap<u16, Proxy>;

/// A termproxy that waits for its client.
pub struct Proxy {
    pub node: String,
    pub user: String,
    pub ticket: String,
    /// A message tells its task that the client has come, and its end that the client has gone.
    pub task: Sender<()>,
}

pub fn endpoints() -> Vec<Endpoint> {
    let rule = Rule::Holds("/nodes/{node}", &["Sys.Console"]);
    vec![
        Endpoint::new("POST /nodes/{node}/termproxy", start).rule(rule),
        Endpoint::new("GET /nodes/{node}/vncwebsocket", admit)
            .rule(rule)
            .params([count("port").required(), text("vncticket").length(0, 512).required()]),
    ]
}

/// The node counts as it was spelt, so a ticket for `localhost` is none for its name.
fn binding(call: &Call, port: u16) -> String {
    format!("{}:/nodes/{}:{port}", call.user, call.text("node"))
}

fn start(call: &Call) -> Result<Value> {
    let user = call.user.clone();
    if call.cluster.release == PveRelease::Eight && split_token(&user).is_some() {
        die!("value '{user}' does not look like a valid user name");
    }
    let mut proxies = locked(&call.cluster.proxies);
    let Some(port) = (5900..6000).find(|port| !proxies.contains_key(port)) else {
        die!("unable to find free port (5900-6000)");
    };
    let ticket = locked(&call.cluster.secrets).vnc_ticket(&binding(call, port));
    let (task, events) = channel();
    let node = call.node.clone();
    proxies.insert(port, Proxy { node, user: user.clone(), ticket: ticket.clone(), task });
    let upid = call.start_task("vncshell", "", move |task| {
        if events.recv_timeout(CLIENT_WAIT).is_err() {
            locked(&task.cluster.proxies).remove(&port);
            die!("failed waiting for client: timed out");
        }
        let _ = events.recv();
        Ok(())
    });
    Ok(json!({"user": user, "ticket": ticket, "port": port.to_string(), "upid": upid}))
}

fn admit(call: &Call) -> Result<Value> {
    let port = call.number("port").unwrap_or_default();
    if !locked(&call.cluster.secrets).is_vnc_ticket(call.text("vncticket"), &binding(call, port)) {
        return Err(Failure::new(401, "permission denied - invalid PVEVNC ticket"));
    }
    Ok(json!({"port": port.to_string()}))
}
