//! Guests' host keys, remembered by identity: one file for each, so that no writer needs a lock.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use pvelink_connect::{Environment, private_temp_file, read_text};
use pvelink_model::HostKey;
use pvelink_model::text::excerpt;
use serde::{Deserialize, Serialize};

use crate::Identity;

/// A visit as old as this belongs to an ssh that never got to see a key.
const ABANDONED: Duration = Duration::from_secs(3600);

/// Which guest one run of ssh is about to meet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visit {
    pub identity: Identity,
    /// The guest, for messages.
    pub label: String,
    pub accept_new_key: bool,
    /// The command that would accept one.
    pub fix: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Known,
    /// The guest had no key yet, and this is now its own.
    First,
    Replaced,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no folder for host keys: HOME is not set\nfix: set HOME or XDG_STATE_HOME")]
    NoHome,
    #[error("cannot use {}: {cause}\nfix: mend that, or set XDG_STATE_HOME to another folder", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "pvelink did not look up {0} for this connection, so it cannot check the host key\nfix: let no -J, ProxyJump or ProxyCommand come before pvelink's; give jump hosts to `pvelink ssh-config --jump`"
    )]
    NoVisit(String),
    #[error("{} holds something other than host keys\nfix: mend it, or run: {fix}", path.display())]
    Damaged { path: PathBuf, fix: String },
    #[error(
        "the host key of {label} has changed, though it is the same guest\nThe usual cause is a changed cloud-init setting (name, user, keys, network), after which cloud-init makes new host keys.\nOtherwise another machine may be answering for it. The key is now {fingerprint}.\nfix: if you expected this, accept the new key: {fix}"
    )]
    Changed { label: String, fingerprint: String, fix: String },
}

impl pvelink_model::advice::Advice for Error {}

pub struct HostKeys {
    folder: PathBuf,
}

impl HostKeys {
    pub fn locate(environment: &Environment) -> Result<Self, Error> {
        let folder = environment.folder("XDG_STATE_HOME", ".local/state");
        Ok(Self { folder: folder.ok_or(Error::NoHome)? })
    }

    /// Leaves word for the key check of the ssh that has this process id and destination.
    pub fn announce(&self, ssh: u32, destination: &str, visit: &Visit) -> Result<(), Error> {
        for old in fs::read_dir(self.folder.join("visits")).into_iter().flatten().flatten() {
            let age = old.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > ABANDONED) {
                let _ = fs::remove_file(old.path());
            }
        }
        let path = self.visit_file(ssh, destination);
        let text = serde_json::to_string(visit).expect("it has only text and a switch");
        let written = private_temp_file(&path, &text).and_then(|draft| Ok(draft.persist(&path)?));
        written.map(drop).map_err(|cause| Error::Io { path, cause })
    }

    pub fn visit(&self, ssh: u32, destination: &str) -> Result<Visit, Error> {
        let text = fs::read_to_string(self.visit_file(ssh, destination)).unwrap_or_default();
        serde_json::from_str(&text).map_err(|_| Error::NoVisit(excerpt(destination)))
    }

    /// Process ids come round again, so a visit serves once.
    pub fn end_visit(&self, ssh: u32, destination: &str) {
        let _ = fs::remove_file(self.visit_file(ssh, destination));
    }

    /// Empty for a guest that has not been met.
    pub fn known(&self, visit: &Visit) -> Result<Vec<HostKey>, Error> {
        let path = self.key_file(&visit.identity);
        let text = match read_text(&path) {
            Ok(text) => text,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(cause) => return Err(Error::Io { path, cause }),
        };
        let lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
        match lines.map(str::parse).collect::<Result<Vec<_>, _>>() {
            Ok(keys) if !keys.is_empty() => Ok(keys),
            _ if visit.accept_new_key => Ok(Vec::new()),
            _ => Err(Error::Damaged { path, fix: visit.fix.clone() }),
        }
    }

    pub fn check(&self, visit: &Visit, key: &HostKey, fingerprint: &str) -> Result<Verdict, Error> {
        let known = self.known(visit)?;
        if known.contains(key) {
            return Ok(Verdict::Known);
        }
        if !known.is_empty() && !visit.accept_new_key {
            let Visit { label, fix, .. } = visit.clone();
            return Err(Error::Changed { label, fingerprint: excerpt(fingerprint), fix });
        }
        let path = self.key_file(&visit.identity);
        let saved =
            private_temp_file(&path, &format!("{} {key}\n", visit.identity)).and_then(|draft| {
                draft.as_file().sync_all()?;
                let replaces = visit.accept_new_key;
                Ok(if replaces { draft.persist(&path) } else { draft.persist_noclobber(&path) }?)
            });
        match saved {
            Ok(_) if known.is_empty() => Ok(Verdict::First),
            Ok(_) => Ok(Verdict::Replaced),
            // Another first connection was quicker.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists && path.is_file() => {
                self.check(visit, key, fingerprint)
            }
            Err(cause) => Err(Error::Io { path, cause }),
        }
    }

    fn key_file(&self, identity: &Identity) -> PathBuf {
        self.folder.join("known_hosts").join(identity.as_str())
    }

    fn visit_file(&self, ssh: u32, destination: &str) -> PathBuf {
        self.folder.join("visits").join(format!("{ssh}-{}", destination.replace('/', "_")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visit(accept_new_key: bool) -> Visit {
        let identity = "pvelink-200-a".parse().unwrap();
        Visit { identity, label: "200".to_owned(), accept_new_key, fix: String::new() }
    }

    fn check(keys: &HostKeys, accept_new_key: bool, key: &str) -> Result<Verdict, Error> {
        keys.check(&visit(accept_new_key), &format!("ssh-ed25519 AAAA{key}").parse().unwrap(), "")
    }

    #[test]
    fn of_first_connections_that_see_different_keys_one_wins() {
        let folder = tempfile::tempdir().unwrap();
        let keys = &HostKeys { folder: folder.path().into() };
        let verdicts = std::thread::scope(|scope| {
            let started = ["a", "b", "c", "d"].map(|key| scope.spawn(|| check(keys, false, key)));
            started.map(|thread| thread.join().unwrap())
        });
        assert_eq!(verdicts.iter().flatten().collect::<Vec<_>>(), [&Verdict::First]);
        assert_eq!(
            verdicts.iter().filter(|it| matches!(it, Err(Error::Changed { .. }))).count(),
            3
        );
    }

    #[test]
    fn a_file_written_by_hand_counts_and_a_damaged_one_admits_nobody() {
        let folder = tempfile::tempdir().unwrap();
        let keys = HostKeys { folder: folder.path().into() };
        assert_eq!(check(&keys, false, "a").unwrap(), Verdict::First);
        let write = |text| fs::write(keys.key_file(&visit(false).identity), text).unwrap();
        write("\u{feff}# mine\r\nssh-rsa AAAAx\r\n\r\n ssh-ed25519 AAAAb root@web\r\n");
        assert_eq!(check(&keys, false, "b").unwrap(), Verdict::Known);
        for damaged in ["", "ssh-ed"] {
            write(damaged);
            assert!(matches!(check(&keys, false, "b"), Err(Error::Damaged { .. })));
        }
        assert_eq!(check(&keys, true, "b").unwrap(), Verdict::First);
    }
}
