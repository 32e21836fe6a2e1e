//! Work that goes on after its request has been answered.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use serde_json::Value;

use crate::call::Call;
use crate::cluster::{Cluster, now};
use crate::failure::{Result, die};
use crate::faults::{Fault, Kind};
use crate::slots::{Slot, locked};

pub struct Task {
    pub cluster: Arc<Cluster>,
    fault: Option<Fault>,
    lines: Mutex<Vec<String>>,
    /// `OK`, `WARNINGS: n` or an error's text.
    pub exit_status: OnceLock<String>,
}

impl Call {
    /// Starts a task and returns its UPID, whatever becomes of it.
    pub fn start_task(
        &self,
        kind: &str,
        id: u32,
        work: impl FnOnce(&Task) -> Result<()> + Send + 'static,
    ) -> Value {
        static NEXT_PID: AtomicU32 = AtomicU32::new(1000);
        let pid = NEXT_PID.fetch_add(1, Ordering::Relaxed);
        let (node, user, born) = (&self.node, &self.user, pid.wrapping_mul(100));
        let upid = format!("UPID:{node}:{pid:08X}:{born:08X}:{:08X}:{kind}:{id}:{user}:", now());
        let task = Arc::new(Task {
            cluster: self.cluster.clone(),
            fault: self.fault,
            lines: Mutex::default(),
            exit_status: OnceLock::new(),
        });
        locked(&self.cluster.tasks).insert(upid.clone(), task.clone());
        thread::spawn(move || task.finish(work(&task)));
        upid.into()
    }
}

impl Task {
    pub fn log(&self, line: impl Into<String>) {
        locked(&self.lines).push(line.into());
    }

    pub fn lines(&self) -> Vec<String> {
        locked(&self.lines).clone()
    }

    /// Takes a guest's lock file. An ordered fault strikes here, so a slow task holds the lock.
    pub fn lock(&self, file: &str) -> Result<Slot<'_>> {
        let is_jammed = self.fault.is_some_and(|fault| fault.kind == Kind::LockTimeout);
        let at_once = self.cluster.slots.take(file, 1, std::time::Duration::ZERO);
        let lock = at_once.filter(|_| !is_jammed).or_else(|| {
            self.log("trying to acquire lock...");
            self.cluster.lock(file, is_jammed).inspect(|_| self.log(" OK"))
        });
        let Some(lock) = lock else { die!("can't lock file '{file}' - got timeout") };
        match self.fault {
            Some(Fault { kind: Kind::SlowTask, duration }) => thread::sleep(duration),
            Some(Fault { kind: Kind::FailedTask, .. }) => die!("received interrupt"),
            Some(Fault { kind: Kind::TaskWarning, .. }) => self.log("WARN: a test asked for this"),
            _ => {}
        }
        Ok(lock)
    }

    fn finish(&self, result: Result<()>) {
        let warnings = self.lines().iter().filter(|line| line.starts_with("WARN: ")).count();
        let (prefix, status) = match result {
            Err(failure) => ("ERROR: ", failure.to_string().trim_end().replace('\n', " ")),
            Ok(()) if warnings > 0 => ("", format!("WARNINGS: {warnings}")),
            Ok(()) => ("", "OK".into()),
        };
        self.log(format!("TASK {prefix}{status}"));
        self.exit_status.get_or_init(|| status);
    }
}
