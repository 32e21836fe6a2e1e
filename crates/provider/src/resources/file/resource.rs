//! Planning, writing and deleting a file on a storage.

use pvelink_cluster::files::{FilePath, Files, IsoOutcome, LocalFile, undeleted_warning};
use pvelink_tfplugin::{Change, Path, Plan, State, Value};

use super::table::{
    FILENAME, FileKind, ID, PVE_NODE, SHA256, SIZE, STORAGE, URL, WAS_THERE, seed, size, source,
};
use crate::context::ProviderContext;
use crate::resources::interface::ResourceType;
use crate::resources::keyed_mutex::KeyedMutex;
use crate::schema::timeouts::{CREATE, DELETE, READ, within};
use crate::schema::{Attributes, Diag, Operation, Table};

/// What this apply has done to a file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum FileStatus {
    #[default]
    Untouched,
    /// Its resource is destroyed, but the token may not delete it. A replacement overwrites it.
    Left,
    /// With `create_before_destroy`, the old resource must not delete the new one's file.
    Written,
}

pub struct FileResource {
    kind: FileKind,
    context: ProviderContext,
    statuses: KeyedMutex<FilePath, FileStatus>,
}

impl ResourceType for FileResource {
    fn table(&self) -> Table {
        self.kind.table()
    }

    fn validate(&self, config: &Value, call: &Operation) {
        call.check_known(config, self.kind.path(config));
    }

    async fn import(&self, id: &str, _: &Operation<'_>) -> Result<State, Diag> {
        if self.kind == FileKind::CloudInitDisk {
            return Err(Diag::error("a cloud-init disk cannot be imported")
                .fix("apply it, which writes the file anew"));
        }
        let parts =
            id.split_once('/').and_then(|(node, rest)| Some((node, rest.split_once(":iso/")?)));
        let (node, (storage, name)) = parts.ok_or_else(|| {
            Diag::error("that is no ISO's id").fix("write it as pve/local:iso/debian.iso")
        })?;
        let mut value = Value::object([
            (PVE_NODE, node.into()),
            (STORAGE, storage.into()),
            (FILENAME, name.into()),
        ]);
        value.set(ID, self.kind.path(&value)?.to_string());
        Ok(value.into())
    }

    async fn read(&self, stored: &Value, call: &Operation<'_>) -> Result<Value, Diag> {
        let (file, mut value) = (self.kind.path(stored)?, stored.clone());
        match within(stored, READ, call, async { Ok(self.files()?.size(&file).await?) }).await? {
            Some(bytes) => value.set(SIZE, size(bytes)),
            None => value = Value::Null,
        }
        Ok(value)
    }

    async fn plan(
        &self,
        Change { prior, config, .. }: Change,
        _: &Operation<'_>,
    ) -> Result<Plan, Diag> {
        let mut plan = self.table().plan(&config, &prior);
        // Checked only for a new file, so that one that Telmate's provider accepted is not refused.
        match self.kind {
            FileKind::Iso if prior.is_null() && !config[URL].is_unknown() => drop(source(&config)?),
            FileKind::CloudInitDisk if prior.is_null() => drop(seed(&config)?),
            // An import cannot know where the ISO came from, so being told that replaces nothing.
            FileKind::Iso if prior[URL].is_null() => {
                plan.replace
                    .retain(|path| [PVE_NODE, STORAGE, FILENAME].map(Path::from).contains(path));
            }
            _ => {}
        }
        Ok(plan)
    }

    async fn apply(&self, Change { prior, planned, .. }: Change, call: &Operation<'_>) -> State {
        let value = if planned.is_null() {
            let deleted = within(&prior, DELETE, call, self.destroy(&prior, call)).await;
            call.check(deleted).map_or(prior, |()| Value::Null)
        } else if prior.is_null() {
            match call.check(within(&planned, CREATE, call, self.create(&planned, call)).await) {
                Some(value) => value,
                None => self.state_after_failure(planned).await.unwrap_or_default(),
            }
        } else {
            planned
        };
        value.into()
    }
}

impl FileResource {
    pub fn new(kind: FileKind, context: ProviderContext) -> Self {
        Self { kind, context, statuses: KeyedMutex::new() }
    }

    fn files(&self) -> Result<Files, Diag> {
        Ok(Files::new(self.context.api()?, self.context.task_timeout()?))
    }

    async fn create(&self, planned: &Value, call: &Operation<'_>) -> Result<Value, Diag> {
        let (file, files) = (self.kind.path(planned)?, self.files()?);
        let mut status = self.statuses.lock(file.clone()).await;
        let _slot = self.context.parallel_slot().await;
        let mut value = planned.clone();
        value.set(ID, file.to_string());
        if self.kind == FileKind::Iso {
            let (url, checksum) = source(planned)?;
            let checksum = match checksum {
                Some(source) => Some(source.resolve(&url.file_name()).await?),
                None => None,
            };
            let overwrite = *status == FileStatus::Left;
            let outcome = files.put_iso(&url, checksum.as_ref(), &file, overwrite, call).await?;
            // Not in the private state, which Terraform withholds when it replaces a tainted resource.
            value.set(WAS_THERE, outcome == IsoOutcome::AlreadyThere);
        } else {
            if *status == FileStatus::Written {
                return Err(Diag::error(format!("two cloud-init disks are both {file}"))
                    .fix("give each its own `name`"));
            }
            let local = LocalFile::from_bytes(&file.name, &seed(planned)?, call).await?;
            files.check_destination(&file).await?;
            if *status == FileStatus::Untouched && files.size(&file).await?.is_some() {
                call.warn(format!(
                    "{file} existed, and is overwritten\nAn earlier apply left it, or another project uses the same name."
                ));
            }
            files.upload(&local, &file, call).await?;
            value.set(SHA256, local.sha256.hex);
            value.set(SIZE, size(local.size));
        }
        *status = FileStatus::Written;
        Ok(value)
    }

    /// An old ISO that could not be deleted stays in the state, tainted. Otherwise the next apply
    /// would take the file for somebody else's, and refuse to overwrite it.
    async fn state_after_failure(&self, mut value: Value) -> Option<Value> {
        let file = self.kind.path(&value).ok()?;
        value.set(ID, file.to_string());
        let is_left =
            self.kind == FileKind::Iso && *self.statuses.lock(file).await == FileStatus::Left;
        is_left.then_some(value)
    }

    async fn destroy(&self, prior: &Value, call: &Operation<'_>) -> Result<(), Diag> {
        let file = self.kind.path(prior)?;
        let mut status = self.statuses.lock(file.clone()).await;
        let _slot = self.context.parallel_slot().await;
        if *status == FileStatus::Written {
            return Ok(());
        }
        if prior.is_true(WAS_THERE) {
            let text = format!("{file} stays on {}\nIt was there before this resource.", file.node);
            call.report(Diag::warning(text).fix(format!("on that node run: pvesm free {file}")));
        } else if !self.files()?.delete(&file).await? {
            call.warn(undeleted_warning(&file));
            *status = FileStatus::Left;
        }
        Ok(())
    }
}
