//! Faults that a test has ordered for requests to come.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::params::matches;
use crate::requests::{Request, SSH};
use crate::slots::locked;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// Close the connection before the request runs
    Drop,
    /// Run the request, then close the connection
    LoseReply,
    /// Answer 500 and run nothing
    Error,
    /// Answer 595 and run nothing
    Unreachable,
    /// Answer 596, and still run the request
    Timeout,
    /// Let the request or its task wait in vain for its lock
    LockTimeout,
    /// Let a task wait in vain for the lock on a storage
    StorageLock,
    /// Expire every ticket issued so far
    ExpiredTicket,
    /// Leave `message` out of an error's body, as releases before 8.4 do
    OldErrors,
    /// Occupy a worker for --seconds before running the request
    Delay,
    /// Keep the request waiting until `clear`, then run it
    Hold,
    /// Make the request's task take --seconds longer
    SlowTask,
    /// Answer 200, and fail the task before it does anything
    FailedTask,
    /// End the task with `WARNINGS: 1`
    TaskWarning,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Via {
    Api,
    Cli,
    Ssh,
}

impl Via {
    fn of(request: &Request) -> Self {
        match request.via {
            "api" => Self::Api,
            SSH => Self::Ssh,
            _ => Self::Cli,
        }
    }
}

#[derive(Debug, Args)]
pub struct Order {
    kind: Kind,
    /// Only requests with this HTTP method (`pvesh create` is POST)
    #[arg(long)]
    method: Option<String>,
    /// Only these paths below /api2/json; `*` matches anything
    #[arg(long, default_value = "*")]
    path: String,
    /// Only requests that arrive at this node
    #[arg(long)]
    node: Option<String>,
    /// Only requests over HTTP, those of pvesh, pveum and pvesm, or the steps of `pvelink-lab ssh`
    #[arg(long)]
    via: Option<Via>,
    /// Spare every request until this many writes have come, matching or not
    #[arg(long, default_value_t = 0)]
    after: u32,
    /// Spare this many matching requests first
    #[arg(long, default_value_t = 0)]
    skip: u32,
    /// How many requests to hit
    #[arg(long, default_value_t = 1)]
    times: u32,
    /// Hit every matching request until `clear`
    #[arg(long, conflicts_with = "times")]
    always: bool,
    #[arg(long, default_value = "2", value_parser = seconds)]
    seconds: Duration,
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Order {
    fn covers(&self, request: &Request) -> bool {
        let pattern = self.path.split('*').map(regex_lite::escape).collect::<Vec<_>>().join(".*");
        self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&request.method))
            && self.node.as_ref().is_none_or(|node| *node == request.node)
            && self.via.is_none_or(|via| via == Via::of(request))
            && matches(&pattern, &request.path)
    }
}

#[derive(Default)]
pub struct Faults {
    orders: Mutex<Vec<Order>>,
    cleared: Condvar,
}

impl Faults {
    pub fn order(&self, order: Order) {
        locked(&self.orders).push(order);
    }

    pub fn clear(&self) {
        locked(&self.orders).clear();
        self.cleared.notify_all();
    }

    /// Returns at once, unless `fault` holds its request.
    pub fn await_release(&self, fault: Option<Fault>) {
        if fault.is_some_and(|fault| fault.kind == Kind::Hold) {
            let is_held = |orders: &mut Vec<Order>| orders.iter().any(|it| it.kind == Kind::Hold);
            drop(self.cleared.wait_while(locked(&self.orders), is_held));
        }
    }

    /// The oldest order that is due gets the request.
    pub fn take(&self, request: &mut Request) -> Option<Fault> {
        let is_write =
            request.via != SSH && request.method != "GET" && !request.path.ends_with("/ticket");
        for order in locked(&self.orders).iter_mut() {
            if order.after > 0 {
                order.after -= u32::from(is_write);
                continue;
            } else if order.times == 0 || !order.covers(request) {
                continue;
            } else if order.skip > 0 {
                order.skip -= 1;
                continue;
            }
            order.times -= u32::from(!order.always);
            request.fault = true;
            return Some(Fault { kind: order.kind, duration: order.seconds });
        }
        None
    }
}
