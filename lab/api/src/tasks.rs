//! Work that goes on after its request has been answered.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::call::Call;
use crate::cluster::{StandInCluster, now};
use crate::failure::{Result, die};
use crate::faults::{Fault, Kind};
use crate::slots::{Slot, locked};

pub struct Task {
    pub cluster: Arc<StandInCluster>,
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
        id: impl std::fmt::Display,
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

    pub fn suffers(&self, kind: Kind) -> bool {
        self.fault.is_some_and(|fault| fault.kind == kind)
    }

    /// Takes a guest's lock file. An ordered fault strikes here, so a slow task holds the lock.
    pub fn lock(&self, file: &str) -> Result<Slot<'_>> {
        let lock = self.acquire(file, Duration::from_secs(10))?;
        self.suffer().map(|()| lock)
    }

    pub fn acquire(&self, file: &str, patience: Duration) -> Result<Slot<'_>> {
        self.wait_for(file, patience, |patience| self.cluster.slots.take(file, 1, patience))
    }

    pub fn share(&self, file: &str, patience: Duration) -> Result<[Slot<'_>; 2]> {
        self.wait_for(file, patience, |patience| self.cluster.slots.share(file, patience))
    }

    fn wait_for<T>(
        &self,
        file: &str,
        patience: Duration,
        take: impl Fn(Duration) -> Option<T>,
    ) -> Result<T> {
        let is_jammed = self.suffers(Kind::LockTimeout);
        let lock = take(Duration::ZERO).filter(|_| !is_jammed).or_else(|| {
            self.log("trying to acquire lock...");
            if is_jammed {
                thread::sleep(self.cluster.wait(patience.as_secs()));
                return None;
            }
            take(patience).inspect(|_| self.log(" OK"))
        });
        let Some(lock) = lock else { die!("can't lock file '{file}' - got timeout") };
        Ok(lock)
    }

    /// Lets an ordered fault slow the task, fail it or add a warning.
    pub fn suffer(&self) -> Result<()> {
        match self.fault {
            Some(Fault { kind: Kind::SlowTask, duration }) => thread::sleep(duration),
            Some(Fault { kind: Kind::FailedTask, .. }) => die!("received interrupt"),
            Some(Fault { kind: Kind::TaskWarning, .. }) => self.log("WARN: a test asked for this"),
            _ => {}
        }
        Ok(())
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
