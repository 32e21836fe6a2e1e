//! Two logins beside the provider's own: an administrator's, and that of a node key.

use pvelink_cluster::access::{AccessError, AdminSession, SetupReporter};
use pvelink_cluster::addresses::Sources;
use pvelink_connect::ssh::{SshKey, SshLogin, SshTarget};
use pvelink_model::HostKey;
use pvelink_tfplugin::{Attribute, Block, Call, Diagnostic, Mode, Type, Value};

use super::field::{blame, parsed, text};
use crate::{Context, wording};

/// Passes an administrator's words on to Terraform.
pub struct Teller<'a>(pub &'a Call);

impl SetupReporter for Teller<'_> {
    fn progress(&self, text: &str) {
        tracing::info!("{text}");
    }

    fn warning(&self, message: pvelink_model::advice::Message) {
        self.0.report(wording::warning(message));
    }

    /// Only a dry run and exports have any.
    fn output(&self, _: &str) -> std::io::Result<()> {
        Ok(())
    }
}

/// By the provider's SSH login if that is an administrator's, and else by the node's own shell.
pub async fn administrator<'a>(
    context: &Context,
    teller: &'a Teller<'a>,
) -> Result<AdminSession<'a>, Diagnostic> {
    let (settings, program) = (context.settings()?, context.program());
    let ssh = settings.logins.first().cloned();
    let mut obstacle = None;
    if settings.has_node() {
        match AdminSession::log_in(ssh.clone(), program, false, false, teller).await {
            Ok(administrator) => return Ok(administrator),
            Err(error) => obstacle = Some(error),
        }
    }
    match (context.api().ok().filter(|api| api.credentials().is_root()), obstacle) {
        (Some(api), _) => {
            let at_api = || format!("root@{}", settings.servers[0].origin.host()).parse();
            let ssh = ssh.map_or_else(|| at_api().map(SshLogin::new), Ok)?;
            let opened = AdminSession::log_in_by_web_shell(&api, ssh, program, false, teller).await;
            opened.map_err(wording::error)
        }
        (None, None | Some(AccessError::Restricted(_))) => Err(Diagnostic::error(
            "a node key needs root on a node, which no token and no restricted key gives\n\
             fix: give the provider an administrator's `ssh`, or pm_user = \"root@pam\" with pm_password and no token",
        )),
        (None, Some(error)) => Err(wording::error(error)),
    }
}

/// A login to `target` with nothing of the provider's but its SSH config.
pub fn with_key(
    context: &Context,
    target: SshTarget,
    host_key: Option<HostKey>,
    key: Option<SshKey>,
) -> Result<SshLogin, Diagnostic> {
    let mut ssh = SshLogin::new(target);
    ssh.config = context.settings()?.logins.first().and_then(|own| own.config.clone());
    (ssh.key, ssh.host_keys) = (key, Vec::from_iter(host_key));
    Ok(ssh)
}

/// Adds the arguments that [`sources`] reads.
pub fn with_login(block: Block) -> Block {
    let optional = |description| Attribute::new(Type::String, Mode::Optional, description);
    let ssh = optional("A login in place of the provider's, such as a `proxmox_node_key`'s `ssh`.");
    let key = optional("The key for that login: a `proxmox_node_key`'s `private_key`.");
    let host_key = optional("That node's host key: a `proxmox_node_key`'s `host_key`.");
    block
        .attribute("ssh", ssh)
        .attribute("ssh_key", Attribute { sensitive: true, ..key })
        .attribute("ssh_host_key", host_key)
}

/// Whom to ask for addresses: the login in `config`, or else the provider's.
pub async fn sources(context: &Context, config: &Value) -> Result<Sources, Diagnostic> {
    let is_set = |name: &str| !text(config, name).is_empty();
    if !is_set("ssh") {
        return match ["ssh_key", "ssh_host_key"].into_iter().find(|name| is_set(name)) {
            Some(name) => Err(blame(name, "it is set, but `ssh` is not\nfix: set `ssh` too")),
            None => context.sources().await,
        };
    }
    let host_key = is_set("ssh_host_key").then(|| parsed(config, "ssh_host_key")).transpose()?;
    let key = is_set("ssh_key").then(|| parsed(config, "ssh_key")).transpose()?;
    let ssh = with_key(context, parsed(config, "ssh")?, host_key, key)?;
    let arguments = ["ssh", "ssh_key", "ssh_host_key"].map(|name| text(config, name));
    let nodes = context.nodes_behind(ssh, arguments).await.map_err(wording::error)?;
    Ok(Sources::Probe(nodes, context.api().ok()))
}
