//! Moving a project between Telmate's provider and ours.
//!
//! [`Migration::check`] finds out what is to do, and tries it on a shadow of the project. The steps
//! come in an order in which a run that is cut short can be run again: the tool opens a state only
//! while the provider in the lock file is installed, so that file changes last.

mod backup;
mod direction;
mod error;
mod lock;
mod modules;
mod text;
mod tool;
mod trial;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use pvelink_connect::Environment;

use crate::install::{self, Installation};
pub use direction::Direction;
use direction::is_address_of;
pub use error::Error;
use error::at;
use lock::LockFile;
use modules::Edit;
use tool::{State, Tool};

/// `path` as it is reached from `folder`. Both are absolute.
fn relative(folder: &Path, path: &Path) -> PathBuf {
    let mut ways = folder
        .ancestors()
        .zip(0..)
        .filter_map(|(above, steps)| Some((steps, path.strip_prefix(above).ok()?)));
    ways.next().map_or(path.to_owned(), |(steps, rest)| Path::new(&"../".repeat(steps)).join(rest))
}

pub struct Request {
    pub folder: PathBuf,
    /// If absent, the one that wrote the lock file.
    pub tool: Option<PathBuf>,
    pub direction: Direction,
    /// This program, to be installed as the provider.
    pub program: PathBuf,
    pub environment: Environment,
    pub is_dry_run: bool,
}

pub enum Step {
    BackUp(PathBuf),
    Install(PathBuf),
    Replace {
        workspace: Option<String>,
        from: String,
        to: String,
    },
    /// Relative to the project, and which of the edits it is.
    Edit(PathBuf, usize),
    Init,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BackUp(folder) => {
                write!(f, "back up the state and the files in {}", folder.display())
            }
            Self::Install(root) => write!(f, "install pvelink/proxmox in {}", root.display()),
            Self::Replace { workspace: Some(name), from, .. } => {
                write!(f, "replace {from} in the state of workspace {name}")
            }
            Self::Replace { from, .. } => write!(f, "replace {from} in the state"),
            Self::Edit(path, _) => write!(f, "edit {}", path.display()),
            Self::Init => f.write_str("run init"),
        }
    }
}

pub struct Migration {
    /// Empty if the project has moved already.
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    direction: Direction,
    tool: Tool,
    installation: Option<Installation>,
    states: Vec<State>,
    edits: Vec<Edit>,
}

impl Migration {
    /// Changes nothing, except that it runs the `init` that an earlier run did not get to.
    pub fn check(request: Request) -> Result<Self, Error> {
        let Request { folder, tool, direction, program, environment, is_dry_run } = request;
        let folder = folder.canonicalize().map_err(at(&folder))?;
        let lock = LockFile::read(&folder)?;
        let data = folder.join(environment.get("TF_DATA_DIR").unwrap_or(".terraform"));
        let (old, new) =
            (lock.entries(direction.from())?.pop(), lock.entries(direction.to())?.pop());
        let entry = old.as_ref().or(new.as_ref()).ok_or(Error::Unused(direction.from()))?;
        let version = entry.version.clone();
        if !install::versions().any(|it| it == version)
            || version.starts_with('0') && direction == Direction::Back
        {
            return Err(Error::Version { provider: direction.to(), version });
        }
        let tool = tool.unwrap_or_else(|| lock.writer().into());
        // A path is the caller's, and the tool runs in the project.
        let tool = if tool.components().count() > 1 {
            std::path::absolute(&tool).map_err(at(&tool))?
        } else {
            tool
        };
        let address = direction.successor(&entry.address);
        let is_below = |root: PathBuf| root.join(&address).join(&version).is_dir();
        let (is_vendored, is_cached) =
            (is_below(folder.join("terraform.d/plugins")), is_below(data.join("providers")));

        let mut migration = Self {
            steps: Vec::new(),
            warnings: Vec::new(),
            direction,
            tool: Tool { program: tool, folder },
            installation: None,
            states: Vec::new(),
            edits: Vec::new(),
        };
        if direction == Direction::Over && !is_vendored {
            migration.add_installation(Installation::for_user(&program, &environment)?)?;
        }
        if old.is_none() && !is_cached {
            migration.steps.push(Step::Init);
            if is_dry_run {
                return Ok(migration);
            }
            std::mem::take(&mut migration.steps)
                .iter()
                .try_for_each(|step| migration.take(step))?;
        }
        migration.add_states()?;
        let pin = entry.needs_pin() && direction == Direction::Over;
        migration.add_edits(&data, pin.then_some(&version))?;
        if migration.edits.is_empty() && migration.states.is_empty() {
            return Ok(migration);
        }
        migration.edits.iter().try_for_each(Edit::check)?;
        // Telmate's provider is not downloaded for a trial.
        if direction == Direction::Over || is_cached {
            trial::run(&migration.tool, &data, &program, &migration.edits, direction)?;
        }
        migration.steps.insert(0, Step::BackUp(backup::next()));
        migration.steps.push(Step::Init);
        Ok(migration)
    }

    fn add_installation(&mut self, installation: Installation) -> Result<(), Error> {
        if let Some(warning) = installation.warnings.first() {
            return Err(Error::Hidden(warning.clone()));
        }
        self.steps
            .extend(installation.paths().next().map(|_| Step::Install(installation.root.clone())));
        self.installation = Some(installation);
        Ok(())
    }

    fn add_states(&mut self) -> Result<(), Error> {
        let (direction, mut unserved) = (self.direction, Vec::new());
        let states = self.tool.states()?;
        if states.len() > 1 {
            self.warnings.push(
                "only the selected workspace is planned\nfix: plan each of the others before you apply it".into(),
            );
        }
        for state in states {
            let moving: Vec<_> = state
                .resources
                .iter()
                .filter(|it| is_address_of(&it.provider, direction.from()))
                .collect();
            let place = state
                .workspace
                .iter()
                .map(|name| format!(", in workspace {name}"))
                .collect::<Vec<_>>()
                .concat();
            if let Some(it) = moving.iter().find(|it| it.has_fraction)
                && direction == Direction::Back
            {
                return Err(Error::Fraction(format!("{}{place}", it.address)));
            }
            let kinds: BTreeSet<_> = moving.iter().map(|it| it.kind.as_str()).collect();
            let refused: Vec<_> =
                kinds.into_iter().filter(|kind| !direction.serves(kind)).collect();
            unserved.extend(
                moving
                    .iter()
                    .filter(|it| refused.contains(&it.kind.as_str()))
                    .map(|it| format!("{}{place}", it.address)),
            );
            let addresses: BTreeSet<_> = moving.iter().map(|it| it.provider.clone()).collect();
            self.steps.extend(addresses.iter().map(|from| Step::Replace {
                workspace: state.workspace.clone(),
                from: from.clone(),
                to: direction.successor(from),
            }));
            self.states.extend((!addresses.is_empty()).then_some(state));
        }
        if unserved.is_empty() {
            Ok(())
        } else {
            Err(Error::Unserved { provider: direction.to(), resources: unserved })
        }
    }

    fn add_edits(&mut self, data: &Path, pin: Option<&str>) -> Result<(), Error> {
        let project = self.tool.folder.clone();
        self.edits = modules::edits(&modules::modules(&project, data)?, self.direction, pin)?;
        for edit in &mut self.edits {
            // A file that nobody has touched since goes back to the very bytes that it had.
            let mut history = backup::history(&project, &edit.path).into_iter();
            if let Some((earlier, _)) = history
                .find(|(_, after)| *after == edit.before && self.direction == Direction::Back)
            {
                edit.after = earlier;
            }
            if !edit.path.starts_with(&project) {
                self.warnings.push(format!(
                    "{} is outside the project\nfix: if other projects use it, move them too",
                    relative(&project, &edit.path).display()
                ));
            }
        }
        let lock = LockFile::read(&project)?.edit(self.direction, !self.edits.is_empty())?;
        self.edits.extend(lock);
        let edits = self.edits.iter().enumerate();
        self.steps
            .extend(edits.map(|(index, edit)| Step::Edit(relative(&project, &edit.path), index)));
        Ok(())
    }

    pub fn take(&self, step: &Step) -> Result<(), Error> {
        let (tool, project) = (&self.tool, &self.tool.folder);
        match step {
            Step::BackUp(folder) => {
                backup::write(project, folder, &self.states, &self.edits).map_err(at(folder))
            }
            Step::Install(_) => Ok(self.installation.iter().try_for_each(Installation::apply)?),
            Step::Replace { workspace, from, to } => {
                let arguments =
                    ["state", "replace-provider", "-no-color", "-auto-approve", from, to];
                tool.run(&mut tool.command_in(workspace.as_deref(), &arguments)).map(drop)
            }
            Step::Edit(path, index) => self.edits[*index].write().map_err(at(path)),
            Step::Init => tool.run(&mut tool.init()).map(drop),
        }
    }

    /// Lets the tool print the plan of the selected workspace. Says whether that has changes.
    pub fn show_plan(
        &self,
        arguments: &[OsString],
        may_ask: bool,
        run: fn(&mut Command) -> std::io::Result<ExitStatus>,
    ) -> Result<bool, Error> {
        let mut plan = self.tool.command(&["plan", "-detailed-exitcode"]);
        plan.args((!may_ask).then_some("-input=false")).args(arguments);
        match run(&mut plan).map_err(self.tool.no_tool())?.code() {
            Some(0) => Ok(false),
            Some(2) => Ok(true),
            _ => Err(Error::Plan),
        }
    }
}
