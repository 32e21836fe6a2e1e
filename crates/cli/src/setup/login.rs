//! The administrator's one login, over SSH or through the web interface's shell.

use pvelink_cluster::access::{AccessError, AdminSession};
use pvelink_connect::ssh::SshLogin;
use pvelink_connect::{Environment, Flags, SettingKey};
use pvelink_model::advice::Message;

use super::web_shell::{self, Place};
use super::{Setup, Terminal};
use crate::error::{CommandError, Result};
use crate::progress::Progress;
use crate::{NODE_PROGRAM, connection};

/// How the administrator gets to a node.
pub enum Way {
    /// `None` on the node itself.
    Ssh(Option<SshLogin>),
    WebShell(Place),
}

impl Setup {
    pub(super) async fn way_in(&self, flags: &mut Flags, environment: &Environment) -> Result<Way> {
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
            let place = Place::find(flags, &variables).await?;
            flags.api = Some(place.url.clone());
            return Ok(Way::WebShell(place));
        }
        if flags.insecure || flags.fingerprint.is_some() {
            return Err(CommandError::usage_with_hint(
                "setup pins the certificates that it reads on the nodes",
                "leave out --insecure and --fingerprint",
            ));
        }
        if has_no_login {
            return Err(CommandError::usage_with_hint(
                "no node to log in to",
                "name one, as in `pvelink setup root@pve`",
            ));
        }
        Ok(Way::Ssh(ssh))
    }

    pub(super) async fn log_in(
        &self,
        way: Way,
        flags: &Flags,
        environment: &Environment,
    ) -> Result<AdminSession<'static>> {
        let (program, dry_run) = (NODE_PROGRAM, self.dry_run);
        let report = if dry_run { &Terminal::Script } else { &Terminal::Secrets };
        let _progress = Progress::still("logging in");
        let opened = match way {
            Way::Ssh(ssh) => {
                AdminSession::log_in(ssh, program, flags.interactive, dry_run, report).await
            }
            Way::WebShell(place) => {
                let api = place.log_in(flags, &environment.values()).await?;
                AdminSession::log_in_by_web_shell(&api, place.ssh, program, dry_run, report).await
            }
        };
        opened.map_err(|error| match error {
            AccessError::Connect(pvelink_connect::ConnectError::LoginRefused { .. }) => {
                let Message { text, hint } = error.into();
                CommandError::new(
                    text,
                    hint.or("add --web-shell, to start from the password of root@pam"),
                )
            }
            _ => error.into(),
        })
    }
}
