//! Every kind of fault at every step of a command. Running it again must end in the right state.
//!
//! A clean run shows the steps. The suite tries each kind at one of them, and `cargo xtask faults`
//! at all.

mod provider;
mod setup;
mod template;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use pvelink_tests::{Outcome, Run, program, wait_until};
use serde_json::Value;

/// The stand-ins' faults, then signals, which arrive while the step's request is on its way.
const KINDS: [&str; 8] =
    ["drop", "lose-reply", "error", "timeout", "lock-timeout", "expired-ticket", "INT", "KILL"];

/// The first request of its method and path after so many writes.
#[derive(Clone, Debug, PartialEq)]
struct Step {
    writes: usize,
    method: String,
    path: String,
}

/// The stand-in that a command talks to, as `pvelink-lab` calls it.
#[derive(Clone, Copy)]
struct Server(&'static str);

const PROXMOX: Server = Server("api");

impl Server {
    fn switch(self, line: &str) -> String {
        Command::new(program("pvelink-lab")).arg(self.0).args(line.split(' ')).succeeds().stdout
    }

    fn requests(self, skipped: usize) -> Vec<Value> {
        let log = self.switch("log");
        log.lines().skip(skipped).map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn count(self) -> usize {
        self.switch("log").lines().count()
    }

    /// Runs `command` with no fault.
    fn steps(self, mut command: Command) -> Vec<Step> {
        let (earlier, mut writes, mut steps) = (self.count(), 0, Vec::new());
        command.succeeds();
        for request in self.requests(earlier) {
            let [method, path] = ["method", "path"].map(|it| request[it].as_str().unwrap());
            // Ids differ from run to run.
            let is_id = |part: &&str| part.contains(|c: char| c.is_ascii_digit()) && *part != "v2";
            let parts = path.split('/').map(|part| if is_id(&part) { "*" } else { part });
            let path = parts.collect::<Vec<_>>().join("/");
            let step = Step { writes, method: method.into(), path };
            writes += usize::from(method != "GET" && !step.path.ends_with("/ticket"));
            if !steps.contains(&step) {
                steps.push(step);
            }
        }
        steps
    }

    /// Runs the command with the fault and then, if that has failed, with none. Says whether the
    /// fault was met: a request that is made only at times may not come.
    fn suffer(self, kind: &str, step: &Step, command: impl Fn() -> Command) -> bool {
        println!("{kind} at {step:?}");
        let is_signal = kind.chars().all(|c| c.is_ascii_uppercase());
        let (fault, earlier) = (if is_signal { "hold" } else { kind }, self.count());
        let Step { writes, method, path } = step;
        self.switch(&format!("fault {fault} --after {writes} --method {method} --path {path}"));
        let mut running = command().process_group(0).begin();
        let hit = || self.requests(earlier).into_iter().find(|it| it["fault"] == true);
        if is_signal {
            wait_until("the step is reached", || hit().is_some() || running.has_ended());
            let kill = format!("kill -{kind} -{}", running.id());
            Command::new("sh").args(["-c", &kill]).outcome();
            // One that tidies up may need the answer.
            let signalled = Instant::now();
            wait_until("it has taken the signal", || {
                running.has_ended() || signalled.elapsed() > Duration::from_millis(500)
            });
            self.switch("clear");
            wait_until("the request has run", || hit().is_none_or(|it| !it["status"].is_null()));
        }
        let first: Outcome = running.outcome();
        self.switch("clear");
        assert!(!first.stderr.contains("panicked"), "{first}");
        let was_hit = hit().is_some();
        let again = command().outcome();
        assert!(again.status == Some(0), "after {first}\nthe next run failed: {again}");
        was_hit
    }
}

/// The faults to try. `kinds` leaves out those that the command cannot meet.
fn cases<'a>(steps: &'a [Step], kinds: &[&'static str]) -> Vec<(&'static str, &'a Step)> {
    if std::env::var_os("PVELINK_TEST_EVERY_FAULT").is_some() {
        return kinds.iter().flat_map(|kind| steps.iter().map(|step| (*kind, step))).collect();
    }
    let writes = steps.iter().filter(|it| it.method != "GET" && !it.path.ends_with("/ticket"));
    kinds.iter().rev().copied().zip(writes.cycle()).collect()
}

/// `cargo xtask faults` shows these lines.
fn report(command: &str, steps: &[Step], hits: &[bool]) {
    let met = hits.iter().filter(|hit| **hit).count();
    println!("faults: {command}: {} steps, {met} faults met and recovered from", steps.len());
    assert!(met * 10 >= hits.len() * 9, "only {met} of {} faults were met", hits.len());
}

/// Only a password login has a ticket that can expire.
fn log_in_for(kind: &str, command: &mut Command) {
    if kind == "expired-ticket" {
        for name in
            ["PM_API_URL", "PVELINK_CA", "PVELINK_SSH", "PVELINK_SSH_KEY", "PVELINK_SSH_HOST_KEY"]
        {
            command.env(name, std::env::var(name).unwrap());
        }
        let password = std::env::var("LAB_ROOT_PASSWORD").unwrap();
        command.envs([("PM_USER", "root@pam"), ("PM_PASS", &password)]);
    }
}
