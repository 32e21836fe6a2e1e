//! The administrator's one login, over SSH or through the web interface's shell.

use pvelink_cluster::access::{AccessError, AdminSession, SetupReporter};
use pvelink_cluster::files::ProgressSink;
use pvelink_connect::ssh::SshLogin;
use pvelink_connect::{Environment, Flags, SettingKey};
use pvelink_model::advice::Message;

use super::arguments::SetupArgs;
use super::web_shell::{self, WebShellTarget};
use crate::{CommandError, CommandResult, NODE_PROGRAM, ProgressGuard, connection, terminal};

/// How the administrator gets to a node.
pub enum LoginMethod {
    /// `None` on the node itself.
    Ssh(Option<SshLogin>),
    WebShell(WebShellTarget),
}

impl SetupArgs {
    pub(super) async fn login_method(
        &self,
        flags: &mut Flags,
        environment: &Environment,
    ) -> CommandResult<LoginMethod> {
        let variables = environment.values();
        let ssh = connection::administrator(flags)?;
        let has_no_login = ssh.is_none() && !connection::is_node();
        let has_password = web_shell::root_password(&variables).is_some()
            && (flags.api.is_some() || variables.text(SettingKey::URL).is_some());
        if self.web_shell || has_no_login && has_password {
            if flags.insecure {
                return Err(CommandError::usage_with_hint(
                    "root's password goes only to a certificate that is trusted",
                    "leave out --insecure, and confirm the certificate or give --fingerprint",
                ));
            }
            let target = WebShellTarget::find(flags, &variables).await?;
            flags.api = Some(target.url.clone());
            return Ok(LoginMethod::WebShell(target));
        }
        if flags.insecure || flags.fingerprint.is_some() {
            return Err(CommandError::usage_with_hint(
                "setup pins the certificates that it reads on the nodes",
                "leave out --insecure and --fingerprint",
            ));
        }
        if has_no_login {
            return Err(connection::no_node("name one, as in `pvelink setup root@pve`"));
        }
        Ok(LoginMethod::Ssh(ssh))
    }

    pub(super) async fn log_in(
        &self,
        method: LoginMethod,
        flags: &Flags,
        environment: &Environment,
    ) -> CommandResult<AdminSession<'static>> {
        let (program, dry_run) = (NODE_PROGRAM, self.dry_run);
        let report =
            if dry_run { &TerminalSetupReporter::Script } else { &TerminalSetupReporter::Secrets };
        let _progress = ProgressGuard::without_spinner("logging in");
        let opened = match method {
            LoginMethod::Ssh(ssh) => {
                AdminSession::log_in(ssh, program, flags.interactive, dry_run, report).await
            }
            LoginMethod::WebShell(target) => {
                let api = target.log_in(flags, &environment.values()).await?;
                AdminSession::log_in_by_web_shell(&api, target.ssh, program, dry_run, report).await
            }
        };
        opened.map_err(|error| match error {
            AccessError::Connect(pvelink_connect::ConnectError::LoginRefused { .. }) => {
                let Message { text, hint } = error.into();
                let web_shell = "add --web-shell, to start from the password of root@pam";
                CommandError::new(text, hint.or(web_shell))
            }
            _ => error.into(),
        })
    }
}

/// What goes to stdout: the commands of a dry run, or exported secrets.
enum TerminalSetupReporter {
    Script,
    Secrets,
}

impl ProgressSink for TerminalSetupReporter {
    fn step(&self, text: &str, _: Option<u64>) {
        terminal::note(&text);
    }

    fn warning(&self, message: Message) {
        terminal::warn(message);
    }
}

impl SetupReporter for TerminalSetupReporter {
    fn output(&self, text: &str) -> std::io::Result<()> {
        match self {
            Self::Script => terminal::print(text),
            Self::Secrets => terminal::print_secret(text),
        }
    }
}
