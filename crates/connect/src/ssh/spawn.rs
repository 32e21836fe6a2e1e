//! Starting OpenSSH's programs without passing secrets on to them.

use std::process::Stdio;

use tokio::process::Command;

/// A program on pipes, with none of our secrets in its environment.
pub fn piped_command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    for secret in ["PVELINK_SSH_KEY", "PM_API_TOKEN_SECRET", "PM_PASS", "PM_OTP", "VAULT_TOKEN"] {
        command.env_remove(secret);
    }
    for secret in ["OAUTH_TOKEN", "TOKEN", "PASSWORD"] {
        command.env_remove(format!("CONTROLLER_{secret}")).env_remove(format!("TOWER_{secret}"));
    }
    command.env_remove("PVELINK_AWX_JUMP_KEY");
    command
}

/// Makes every prompt fail at once. Unlike `BatchMode`, this reaches the `ssh` of a jump host.
pub(super) fn without_prompts(command: &mut Command) -> &mut Command {
    command.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force")
}
