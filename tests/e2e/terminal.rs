//! Drives a command on a real terminal, as a person would, through util-linux's `script`.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use pvelink_tests::{TIMEOUT, program};

/// A shell command that unsets `NO_COLOR`, and every variable that starts with one of `starts`.
pub fn unset(starts: &[&str]) -> String {
    let names = std::env::vars().map(|(name, _)| name);
    let names = names.filter(|name| starts.iter().any(|start| name.starts_with(start)));
    names.fold("unset NO_COLOR".to_owned(), |command, name| command + " " + &name)
}

/// A symlink to the device of the most recently opened terminal.
const DEVICE: &str = "/run/lab/terminal";

pub struct TestTerminal {
    script: Child,
    output: Receiver<Vec<u8>>,
    screen: Vec<u8>,
    seen: usize,
}

impl TestTerminal {
    /// Runs a shell line that has a controlling terminal, and `pvelink` on its `PATH`.
    pub fn run(line: &str) -> Self {
        let folder = program("pvelink").with_file_name("");
        let line = format!(
            "ln -sf $(tty) {DEVICE}; stty cols 200; PATH='{}':$PATH; {line}",
            folder.display()
        );
        let mut script = Command::new("script");
        script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
        script.env("SHELL", "/bin/sh").env("TERM", "xterm").env_remove("CI").env_remove("DISPLAY");
        let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut stdout, (sender, output)) = (script.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = stdout.read(&mut buffer) {
                let _ = sender.send(buffer[..length].to_vec());
            }
        });
        Self { script, output, screen: Vec::new(), seen: 0 }
    }

    /// Waits until `words` have been shown, since the last answer.
    #[track_caller]
    pub fn shows(&mut self, words: &str) {
        // A spinner keeps printing, so the timeout of each read is not enough.
        let end = std::time::Instant::now() + TIMEOUT;
        while !String::from_utf8_lossy(&self.screen[self.seen..]).contains(words) {
            let has_time = std::time::Instant::now() < end;
            assert!(has_time && self.read(), "it never showed `{words}`:\n{}", self.text());
        }
    }

    /// Waits for `prompt`, and types a line.
    #[track_caller]
    pub fn answer(&mut self, prompt: &str, line: &str) {
        self.shows(prompt);
        self.seen = self.screen.len();
        // A program may print its prompt first, and then turn off the echo and drop what is typed.
        if prompt.contains("password") {
            pvelink_tests::wait_until("the echo is off", || !Self::echoes());
        }
        writeln!(self.script.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Waits until the shell line exits with `status`, and returns everything that it showed.
    #[track_caller]
    pub fn ends(mut self, status: i32) -> String {
        while self.read() {}
        assert_eq!(self.script.wait().unwrap().code(), Some(status), "{}", self.text());
        self.text()
    }

    #[track_caller]
    fn read(&mut self) -> bool {
        let more = self.output.recv_timeout(TIMEOUT);
        assert!(more != Err(RecvTimeoutError::Timeout), "it hangs at:\n{}", self.text());
        more.map(|bytes| self.screen.extend(bytes)).is_ok()
    }

    fn echoes() -> bool {
        let settings = Command::new("stty").args(["-a", "-F", DEVICE]).output().unwrap().stdout;
        !String::from_utf8_lossy(&settings).contains(" -echo ")
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.screen).replace("\r\n", "\n")
    }
}
