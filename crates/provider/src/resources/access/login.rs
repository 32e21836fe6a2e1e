//! Logging in to a node as an administrator, which installing a node key needs.

use pvelink_cluster::access::{AccessError, AdminSession};
use pvelink_connect::ssh::SshLogin;

use crate::context::ProviderContext;
use crate::schema::{Diag, Operation};

/// Uses the provider's SSH login if that is an administrator's, and otherwise the node's web shell.
pub async fn administrator<'a>(
    context: &ProviderContext,
    call: &'a Operation<'_>,
) -> Result<AdminSession<'a>, Diag> {
    let (settings, program) = (context.settings()?, context.program());
    let ssh = settings.logins.first().cloned();
    let mut ssh_error = None;
    if settings.has_node() {
        match AdminSession::log_in(ssh.clone(), program, false, false, call).await {
            Ok(session) => return Ok(session),
            Err(error) => ssh_error = Some(error),
        }
    }
    match (context.api().ok().filter(|api| api.credentials().is_root()), ssh_error) {
        (Some(api), _) => {
            let at_api = || format!("root@{}", settings.servers[0].origin.host()).parse();
            let ssh = ssh.map_or_else(|| at_api().map(SshLogin::new), Ok)?;
            Ok(AdminSession::log_in_by_web_shell(&api, ssh, program, false, call).await?)
        }
        (None, None | Some(AccessError::Restricted(_))) => {
            Err(Diag::error("a node key needs root on a node, which no token and no restricted key gives")
                .fix("give the provider an administrator's `ssh`, or pm_user = \"root@pam\" with pm_password and no token"))
        }
        (None, Some(error)) => Err(error.into()),
    }
}
