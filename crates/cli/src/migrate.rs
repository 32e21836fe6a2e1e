//! `pvelink provider migrate`.

use std::ffi::OsString;
use std::path::PathBuf;

use pvelink_connect::Environment;
use pvelink_model::advice::Message;
use pvelink_model::text::quoted;
use pvelink_provider::telmate::migrate::{Migration, MigrationDirection, MigrationRequest};

use crate::{CommandResult, ExitOutcome, NODE_PROGRAM, ProgressGuard, progress, terminal};

/// Move a project from telmate/proxmox to pvelink/proxmox, and show its plan. Nothing is applied
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pvelink provider migrate --dry-run\n  \
                  pvelink provider migrate infra -- -var-file=prod.tfvars\n  pvelink provider migrate --back")]
pub struct MigrateArgs {
    /// The folder in which you run terraform or tofu
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The program to run. By default, the one that wrote the lock file
    #[arg(long, value_name = "terraform|tofu|PATH")]
    tool: Option<PathBuf>,
    /// Go back to telmate/proxmox
    #[arg(long)]
    back: bool,
    /// Check the project and list the steps, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Arguments for the plan
    #[arg(last = true, value_name = "PLAN_ARGUMENTS")]
    plan: Vec<OsString>,
}

impl MigrateArgs {
    pub fn run(self) -> CommandResult<ExitOutcome> {
        let direction =
            if self.back { MigrationDirection::ToTelmate } else { MigrationDirection::FromTelmate };
        let request = MigrationRequest {
            folder: self.folder.clone(),
            tool: self.tool.clone(),
            direction,
            program: std::env::current_exe()?,
            plugin: pvelink_provider::plugin(NODE_PROGRAM),
            environment: Environment::current(),
            is_dry_run: self.dry_run,
        };
        let progress = ProgressGuard::start("checking the project");
        let migration = Migration::check(request)?;
        migration.warnings.iter().cloned().for_each(terminal::warn);
        let print_line =
            |line: &str| terminal::print(&format!("{}\n", terminal::indent_details(line)));
        if migration.steps.is_empty() {
            print_line(&format!("the project already uses {}", direction.to()))?;
        }
        if self.dry_run {
            migration.steps.iter().try_for_each(|step| print_line(&step.to_string()))?;
            return Ok(ExitOutcome::Done);
        }
        progress::step("moving the project", None);
        for step in &migration.steps {
            print_line(&step.to_string())?;
            migration.take(step).map_err(|error| {
                let Message { text, hint } = error.into();
                let text = text + "\nThe move is unfinished, and no guest was touched.";
                if hint.is_empty() {
                    Message::new(text, "correct that, and run this again")
                } else {
                    Message::new(text + " It can be run again.", hint)
                }
            })?;
        }
        drop(progress);
        // Neither tool heeds NO_COLOR, or sees that it writes to a pipe.
        let no_colour = (!terminal::allows_colour()).then(|| "-no-color".into());
        let arguments: Vec<_> = no_colour.into_iter().chain(self.plan.clone()).collect();
        let interactive = terminal::is_interactive();
        let plan = migration.show_plan(&arguments, interactive, terminal::run_to_completion);
        if !self.back {
            print_line(&format!("the way back: {}", self.undo_command()))?;
        }
        if plan? {
            let text = "the plan is not empty, and nothing was applied";
            terminal::warn(Message::new(text, "read it before you apply"));
        }
        Ok(ExitOutcome::Done)
    }

    fn undo_command(&self) -> String {
        let word = |path: &PathBuf| format!(" {}", quoted(&path.to_string_lossy()));
        let tool = self.tool.iter().map(|tool| format!(" --tool{}", word(tool)));
        let folder = (self.folder.as_os_str() != ".").then(|| word(&self.folder));
        format!("pvelink provider migrate --back{}", tool.chain(folder).collect::<String>())
    }
}
