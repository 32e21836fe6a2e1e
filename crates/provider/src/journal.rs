//! Guests that are being created, noted in the project's `.terraform` folder.
//!
//! Terraform stores a guest only once the provider has returned it. If the run is killed before
//! then, the note lets the next one finish that guest. A note is locked while its run lives.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pvelink_cluster::vm::{Identity, Progress, Proof, VmPath};
use pvelink_tfplugin::Value;
use sha2::{Digest, Sha256};

/// After this long, somebody may have put the guest to use.
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// Every record has this length, so that one write replaces it.
const RECORD: usize = 256;
const SECRETS: [&str; 3] = ["cipassword", "password", "ssh_private_key"];

pub struct Journal {
    folder: PathBuf,
    /// Workspaces share the folder, and may well share a configuration.
    workspace: String,
}

pub struct Note {
    file: Arc<File>,
    path: PathBuf,
}

impl Journal {
    /// Terraform starts a provider in the root module's folder.
    pub fn of_project() -> Self {
        let given = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
        let data = given("TF_DATA_DIR");
        Self::at(Path::new(data.as_deref().unwrap_or(".terraform")), given("TF_WORKSPACE"))
    }

    fn at(data: &Path, workspace: Option<String>) -> Self {
        let workspace = workspace.or_else(|| fs::read_to_string(data.join("environment")).ok());
        let workspace = workspace.as_deref().map_or("default", str::trim).to_owned();
        Self { folder: data.join("pvelink-unfinished"), workspace }
    }

    /// The note that a killed run left for the very same `config`, or else a blank one. `None` if
    /// the folder cannot be written, which is no reason not to create the guest.
    pub fn open(&self, config: &Value) -> Option<Note> {
        let mut hash = Sha256::new_with_prefix(&self.workspace);
        digest(config, &mut hash);
        let prefix = format!("{:x}", hash.finalize());
        let is_for_it = |note: &Note| {
            note.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix))
        };
        // Those with a guest go first, before a namesake takes that for a stray.
        self.abandoned().filter(is_for_it).max_by_key(|note| note.read().is_some()).or_else(|| {
            fs::create_dir_all(&self.folder).ok()?;
            let file = tempfile::Builder::new().prefix(&prefix).tempfile_in(&self.folder).ok()?;
            Note::lock(file.into_temp_path().keep().ok()?)
        })
    }

    /// Drops any note of a guest that a state has, so that no other resource takes it.
    pub fn forget(&self, stored: &VmPath) {
        let is_of_it = |note: &Note| note.read().is_some_and(|it| it.path.vmid == stored.vmid);
        self.abandoned().filter(is_of_it).for_each(Note::close);
    }

    fn abandoned(&self) -> impl Iterator<Item = Note> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        files.filter_map(|file| {
            let age = file.metadata().and_then(|it| it.modified()).ok()?.elapsed();
            let note = Note::lock(file.path())?;
            if age.is_ok_and(|age| age > LIFETIME) {
                note.close();
                return None;
            }
            Some(note)
        })
    }
}

impl Note {
    fn lock(path: PathBuf) -> Option<Self> {
        let file = File::options().read(true).write(true).open(&path).ok()?;
        file.try_lock().ok()?;
        Some(Self { file: Arc::new(file), path })
    }

    pub fn read(&self) -> Option<Identity> {
        let mut record = [0; RECORD];
        self.file.read_exact_at(&mut record, 0).ok()?;
        let mut words = str::from_utf8(&record).ok()?.trim_end().splitn(3, ' ');
        let path = VmPath { node: words.next()?.parse().ok()?, vmid: words.next()?.parse().ok()? };
        let proof = words.next()?.to_owned();
        let proof = if Proof::is_mark(&proof) { Proof::Mark(proof) } else { Proof::Uuid(proof) };
        Some(Identity { path, proof })
    }

    pub fn write(&self, identity: &Identity) {
        write(&self.file, identity);
    }

    /// A [`Progress`] that notes each attempt here before it is sent.
    pub fn progress(&self) -> Progress {
        let file = Arc::clone(&self.file);
        let on_attempt = Box::new(move |identity: &Identity| write(&file, identity));
        Progress { on_attempt: Some(on_attempt), ..Progress::default() }
    }

    /// For when the guest goes into the state, or does not exist.
    pub fn close(self) {
        // Another provider block's process may have it open already, and lock it next.
        let _ = self.file.set_len(0);
        let _ = fs::remove_file(&self.path);
    }
}

/// Closing would not be enough while a child that is being started still shares the file.
impl Drop for Note {
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

fn write(file: &File, Identity { path, proof }: &Identity) {
    if let Proof::Mark(proof) | Proof::Uuid(proof) = proof {
        let record = format!("{} {} {proof}", path.node, path.vmid);
        let _ = file.write_all_at(format!("{record:RECORD$}").as_bytes(), 0);
    }
}

/// Secrets stay out of it: the state may be kept in a safer place than this folder.
fn digest(value: &Value, hash: &mut Sha256) {
    hash.update("(");
    match value {
        Value::List(items) => items.iter().for_each(|item| digest(item, hash)),
        Value::Map(entries) => {
            for (name, value) in entries.iter().filter(|(name, _)| !SECRETS.contains(&&***name)) {
                hash.update(name);
                digest(value, hash);
            }
        }
        scalar => hash.update(format!("{scalar:?}")),
    }
    hash.update(")");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn identity() -> Identity {
        let path = VmPath { node: "pve".parse().unwrap(), vmid: 100.try_into().unwrap() };
        Identity { path, proof: Proof::Uuid("1-2".into()) }
    }

    #[test]
    fn a_note_stays_in_its_workspace_but_any_workspace_drops_it() {
        let data = tempfile::tempdir().unwrap();
        let journal = |name: Option<&str>| Journal::at(data.path(), name.map(str::to_owned));
        let found = |name| journal(name).open(&Value::Null).unwrap().read();
        journal(None).open(&Value::Null).unwrap().write(&identity());
        fs::write(data.path().join("environment"), "blue").unwrap();
        assert_eq!([None, Some("red"), Some("default")].map(found), [None, None, Some(identity())]);

        journal(None).forget(&identity().path);
        assert_eq!(found(Some("default")), None);
    }

    #[test]
    fn a_note_that_is_closed_is_blank_to_whoever_has_it_open() {
        let data = tempfile::tempdir().unwrap();
        let note = Journal::at(data.path(), None).open(&Value::Null).unwrap();
        note.write(&identity());
        let file = Arc::new(File::open(&note.path).unwrap());
        let other = Note { file, path: note.path.clone() };
        assert_eq!(other.read(), Some(identity()));
        note.close();
        assert_eq!(other.read(), None);
    }

    #[test]
    fn a_note_goes_only_to_the_same_configuration_and_only_once_its_run_has_ended() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::at(folder.path(), None);
        let open = |memory: u32| journal.open(&json!({"memory": memory}).into()).unwrap();
        let (identity, living) = (identity(), open(1));
        living.write(&identity);
        assert_eq!(open(1).read(), None);
        open(1).close();
        drop(living);
        assert_eq!([open(2).read(), open(1).read()], [None, Some(identity.clone())]);

        journal.forget(&identity.path);
        assert_eq!(open(1).read(), None);

        let old = open(3);
        old.write(&identity);
        old.file.set_modified(std::time::SystemTime::now() - 2 * LIFETIME).unwrap();
        drop(old);
        assert_eq!(open(3).read(), None);
    }
}
