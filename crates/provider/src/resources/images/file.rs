//! The life of a resource that is one file on a storage.

use pvelink_cluster::files::{
    FilePath, Files, IsoOutcome, LocalFile, ProgressSink, undeleted_warning,
};
use pvelink_tfplugin::{Block, Call, Change, Diagnostic, Plan, Resource, State, Value};

use super::file_kinds::{Kind, seed, size, source};
use super::{Reporter, Turns, check};
use crate::timeouts::{self, within};
use crate::{Context, wording};

/// What this apply has done to a file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum FileStatus {
    #[default]
    Untouched,
    /// Its resource is destroyed, but the token may not delete it. A replacement overwrites it.
    Left,
    /// With `create_before_destroy`, the old resource must not take the new one's file.
    Written,
}

pub struct File {
    kind: Kind,
    context: Context,
    statuses: Turns<FilePath, FileStatus>,
}

impl Resource for File {
    fn schema(&self) -> Block {
        self.kind.schema()
    }

    fn validate(&self, config: &Value, call: &Call) {
        check(config, self.kind.path(config), call);
        timeouts::validate(config, call);
    }

    async fn import(&self, id: &str, _: &Call) -> Result<State, Diagnostic> {
        if self.kind == Kind::CloudInitDisk {
            return Err(Diagnostic::error(
                "a cloud-init disk cannot be imported\nfix: apply it, which writes the file anew",
            ));
        }
        let parts =
            id.split_once('/').and_then(|(node, rest)| Some((node, rest.split_once(":iso/")?)));
        let (node, (storage, name)) = parts.ok_or_else(|| {
            Diagnostic::error("that is no ISO's id\nfix: write it as pve/local:iso/debian.iso")
        })?;
        let parts = [("pve_node", node), ("storage", storage), ("filename", name)];
        let mut value = Value::object(parts.map(|(name, text)| (name, text.into())));
        value.set("id", self.kind.path(&value)?.to_string());
        Ok(State { value, private: Vec::new() })
    }

    async fn read(&self, mut state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.context.is_known() {
            return Ok(state);
        }
        let file = self.kind.path(&state.value)?;
        let read = async { self.files()?.size(&file).await.map_err(wording::error) };
        match within(&state.value, "read", call, read).await? {
            Some(bytes) => state.value.set("size", size(bytes)),
            None => state.value = Value::Null,
        }
        Ok(state)
    }

    async fn plan(&self, change: Change, _: &Call) -> Result<Plan, Diagnostic> {
        let Change { prior, planned: mut value, config, private } = change;
        let (mut replace, schema) = (Vec::new(), self.schema());
        let is_imported = self.kind == Kind::Iso && prior["url"].is_null();
        let is_blank = |value: &Value| value.is_null() || value.as_str() == Some("");
        for (name, attribute) in &schema.attributes {
            let (was, wanted) = (&prior[name.as_str()], &config[name.as_str()]);
            if attribute.mode == pvelink_tfplugin::Mode::Computed {
                value.set(name, if prior.is_null() { Value::Unknown } else { was.clone() });
            } else if !prior.is_null() && is_blank(was) && is_blank(wanted) {
                value.set(name, was.clone());
            } else if !prior.is_null() && was != wanted && !(is_imported && was.is_null()) {
                replace.push(name.as_str().into());
            }
        }
        // Only now, so that a file that exists is not refused for what Telmate's provider took.
        if prior.is_null() {
            match self.kind {
                Kind::Iso if config["url"].is_unknown() => {}
                Kind::Iso => drop(source(&config)?),
                Kind::CloudInitDisk => drop(seed(&config)?),
            }
        }
        Ok(Plan { state: State { value, private }, replace })
    }

    async fn apply(&self, change: Change, call: &Call) -> State {
        let Change { prior, planned, private, .. } = change;
        let value = if planned.is_null() {
            let gone = within(&prior, "delete", call, self.destroy(&prior, call)).await;
            call.check(gone).map_or(prior, |()| Value::Null)
        } else if prior.is_null() {
            let made = within(&planned, "create", call, self.create(&planned, call)).await;
            match call.check(made) {
                Some(value) => value,
                None => self.failed(planned).await.unwrap_or_default(),
            }
        } else {
            planned
        };
        State { value, private }
    }
}

impl File {
    pub fn new(kind: Kind, context: &Context) -> Self {
        Self { kind, context: context.clone(), statuses: Turns::new() }
    }

    fn files(&self) -> Result<Files, Diagnostic> {
        Ok(Files::new(self.context.api()?, self.context.task_timeout()?))
    }

    async fn create(&self, planned: &Value, call: &Call) -> Result<Value, Diagnostic> {
        let (file, files, reporter) = (self.kind.path(planned)?, self.files()?, Reporter(call));
        let status = self.statuses.at(file.clone());
        let (mut status, _turn) = (status.lock().await, self.context.turn().await);
        let mut value = planned.clone();
        value.set("id", file.to_string());
        if self.kind == Kind::Iso {
            let (url, checksum) = source(planned)?;
            let checksum = match checksum {
                Some(expected) => Some(expected.resolve(&url.file_name()).await?),
                None => None,
            };
            let put = files.put_iso(
                &url,
                checksum.as_ref(),
                &file,
                *status == FileStatus::Left,
                &reporter,
            );
            // Not in the private state, which Terraform withholds when it replaces a tainted resource.
            value.set("was_there", put.await.map_err(wording::error)? == IsoOutcome::AlreadyThere);
        } else {
            if *status == FileStatus::Written {
                return Err(Diagnostic::error(format!(
                    "two cloud-init disks are both {file}\nfix: give each its own `name`"
                )));
            }
            let local = LocalFile::from_bytes(&file.name, &seed(planned)?, &reporter).await?;
            files.check_destination(&file).await?;
            if *status == FileStatus::Untouched && files.size(&file).await?.is_some() {
                reporter.warning(format!(
                    "{file} existed, and is overwritten\nAn earlier apply left it, or another project uses the same name."
                ).into());
            }
            files.upload(&local, &file, &reporter).await.map_err(wording::error)?;
            value.set("sha256", local.sha256.hex);
            value.set("size", size(local.size));
        }
        *status = FileStatus::Written;
        Ok(value)
    }

    /// The state after a failed create. An old ISO that is left stays in it, tainted: the next apply
    /// would else take the file for somebody else's, and refuse to overwrite it.
    async fn failed(&self, mut value: Value) -> Option<Value> {
        let file = self.kind.path(&value).ok()?;
        value.set("id", file.to_string());
        let status = self.statuses.at(file);
        let is_left = self.kind == Kind::Iso && *status.lock().await == FileStatus::Left;
        is_left.then_some(value)
    }

    async fn destroy(&self, prior: &Value, call: &Call) -> Result<(), Diagnostic> {
        let file = self.kind.path(prior)?;
        let status = self.statuses.at(file.clone());
        let (mut status, _turn) = (status.lock().await, self.context.turn().await);
        if *status == FileStatus::Written {
            return Ok(());
        }
        if prior["was_there"] == true.into() {
            call.report(Diagnostic::warning(format!(
                "{file} stays on {}\nIt was there before this resource.\nfix: on that node run: pvesm free {file}",
                file.node
            )));
        } else if !self.files()?.delete(&file).await.map_err(wording::error)? {
            call.report(wording::warning(undeleted_warning(&file)));
            *status = FileStatus::Left;
        }
        Ok(())
    }
}
