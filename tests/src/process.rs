//! Runs programs for a test, and shows their full output when an assertion on them fails.

use std::fmt;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// Ways to run a [`Command`] in a test.
pub trait Run {
    /// Starts the command in the background, with `input` on stdin.
    fn begin_with(&mut self, input: &str) -> Running;

    fn begin(&mut self) -> Running {
        self.begin_with("")
    }

    fn outcome(&mut self) -> RunOutcome {
        self.begin().outcome()
    }

    #[track_caller]
    fn exits(&mut self, status: i32) -> RunOutcome {
        self.outcome().exits(status)
    }

    #[track_caller]
    fn succeeds(&mut self) -> RunOutcome {
        self.exits(0)
    }
}

impl Run for Command {
    fn begin_with(&mut self, input: &str) -> Running {
        // The command's `Debug` output is not used, because it would show secrets in the
        // environment.
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let command = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child =
            self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run `{command}`: {error}"));
        let (mut stdin, input) = (child.stdin.take().expect("stdin is piped"), input.to_owned());
        // A write error is ignored, because a program may exit without reading its input.
        std::thread::spawn(move || stdin.write_all(input.as_bytes()));
        Running { command, child }
    }
}

/// A program running in the background. If the test never waits for it, it ends with the lab.
pub struct Running {
    command: String,
    child: Child,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().expect("the child is ours").is_some()
    }

    /// Waits until the program closes stderr, and returns what it printed there.
    pub fn stderr(&mut self) -> String {
        let text = self.child.stderr.take().map(std::io::read_to_string);
        text.and_then(Result::ok).unwrap_or_default()
    }

    /// Sends the signal `name`, such as `INT`. If the program leads a process group, the whole
    /// group gets the signal, as it would from a terminal.
    pub fn signal(&self, name: &str) {
        let id = self.id();
        // The status is ignored, because the program may have exited already.
        let kill = format!("kill -{name} -{id} || kill -{name} {id}");
        Command::new("sh").args(["-c", &kill]).outcome();
    }

    pub fn kill(mut self) -> RunOutcome {
        self.child.kill().expect("the child is ours");
        self.outcome()
    }

    pub fn outcome(self) -> RunOutcome {
        let output = self.child.wait_with_output().expect("the child is ours");
        RunOutcome {
            command: self.command,
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

/// The exit status and output of a program that has ended.
pub struct RunOutcome {
    command: String,
    /// `None` if a signal killed the program.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl RunOutcome {
    #[track_caller]
    #[expect(clippy::return_self_not_must_use, reason = "the check is often all that is wanted")]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == Some(status), "expected status {status} from {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let parsed = serde_json::from_str(&self.stdout);
        parsed.unwrap_or_else(|error| panic!("{error} in the output of {self}"))
    }

    /// The entry for one guest in the output of `pvelink ip --format json`.
    #[track_caller]
    pub fn guest(&self, vmid: u32) -> Value {
        let report = self.json();
        let mut guests = report["guests"].as_array().into_iter().flatten();
        let guest = guests.find(|guest| guest["vmid"] == vmid);
        guest.unwrap_or_else(|| panic!("no guest {vmid} in the output of {self}")).clone()
    }
}

impl fmt::Display for RunOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "`{command}`\nstatus: {status:?}\nstdout:\n{stdout}\nstderr:\n{stderr}")
    }
}
