//! Runs commands on the node, or in the network namespace of another machine.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};

/// The stderr of the commands that [`NetNamespace::start`] has started.
pub const BACKGROUND_LOG: &str = "/run/background.log";

pub struct NetNamespace {
    /// The name for `ip netns`. `None` for the node, which is this process's own namespace.
    namespace: Option<String>,
}

pub const NODE: NetNamespace = NetNamespace { namespace: None };

impl NetNamespace {
    pub fn named(name: &str) -> Self {
        Self { namespace: Some(name.to_owned()) }
    }

    pub fn create(name: &str, ipv6: bool) -> Result<Self> {
        NODE.run(&format!("ip netns add {name}"))?;
        let host = Self::named(name);
        host.sysctl("ipv6/conf/default/disable_ipv6", u8::from(!ipv6))?;
        Ok(host)
    }

    /// Runs a command whose words are separated by blanks, and returns its output.
    pub fn run(&self, line: &str) -> Result<String> {
        self.run_with_stdin(line, "")
    }

    /// Like [`Self::run`], with `input` on stdin.
    pub fn run_with_stdin(&self, line: &str, input: &str) -> Result<String> {
        let mut command = command(line);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = self.enter(|| Ok(command.spawn()?));
        let mut child = child.with_context(|| format!("cannot start `{line}`"))?;
        child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
        let output = child.wait_with_output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{line}` failed: {stderr}{input}");
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Runs one `ip` command for each line.
    pub fn ip(&self, lines: &str) -> Result<()> {
        self.run_with_stdin("ip -batch -", lines).map(drop)
    }

    /// Starts a command that runs until the case ends.
    pub fn start(&self, line: &str) -> Result<()> {
        let mut command = command(line);
        let log = File::options().create(true).append(true).open(BACKGROUND_LOG)?;
        command.stdout(Stdio::null()).stderr(log);
        self.enter(|| command.spawn().map(drop).with_context(|| format!("cannot start `{line}`")))
    }

    /// Writes a setting below `/proc/sys/net`.
    pub fn sysctl(&self, setting: &str, value: u8) -> Result<()> {
        let path = format!("/proc/sys/net/{setting}");
        self.enter(|| std::fs::write(&path, value.to_string()).context(path))
    }

    /// Whether `ip` answers a ping within a few tries.
    pub fn reaches(&self, ip: &str) -> bool {
        (0..10).any(|_| self.run(&format!("ping -c 1 -W 1 {ip}")).is_ok())
    }

    /// Runs `work` on a thread in this namespace. Its sockets and child processes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let Some(name) = &self.namespace else { return work() };
        let namespace = File::open(format!("/run/netns/{name}"))?;
        let enter_and_work = || {
            setns(namespace, CloneFlags::CLONE_NEWNET)?;
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join().expect("it does not panic"))
    }
}

fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

pub fn node_has_link(name: &str) -> bool {
    Path::new("/sys/class/net").join(name).exists()
}

pub fn wait_for(what: &str, mut has_happened: impl FnMut() -> bool) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(100);
    while !has_happened() {
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(250));
    }
    Ok(())
}
