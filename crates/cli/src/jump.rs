//! The `--jump` of the commands that lead `ssh` to a guest.

use pvelink_ssh::JumpChain;

use crate::error::CommandResult;
use crate::variables::flag_or_variable;

#[derive(clap::Args)]
pub struct JumpArgs {
    /// An SSH host to pass on the way, a chain of them with commas, or none [env: PVELINK_JUMP]
    #[arg(short = 'J', long, value_name = "[USER@]HOST[:PORT]")]
    jump: Option<JumpChain>,
}

impl JumpArgs {
    /// `--jump none` overrides `PVELINK_JUMP`.
    pub fn get(self) -> CommandResult<Option<JumpChain>> {
        let jump = flag_or_variable(self.jump, "PVELINK_JUMP")?;
        Ok(jump.filter(|jump| !jump.to_string().eq_ignore_ascii_case("none")))
    }
}
