//! Why a sync stopped.

use pvelink_model::text::excerpt;

use super::refusal::fix_for;

/// `said` is what `ssh` printed, as indented lines that each start with a line end.
#[derive(Debug, thiserror::Error)]
pub enum AwxError {
    #[error("{0}: {1}")]
    Variable(&'static str, String),
    #[error(
        "there is no login to AWX\nfix: set CONTROLLER_OAUTH_TOKEN, or CONTROLLER_USERNAME and CONTROLLER_PASSWORD"
    )]
    NoLogin,
    #[error("cannot reach AWX\n{0}\nfix: check CONTROLLER_HOST")]
    Unreachable(String),
    #[error(
        "cannot trust AWX\n{0}\nfix: set PVELINK_AWX_CA to the file of its CA, or CONTROLLER_VERIFY_SSL=false to do without"
    )]
    Certificate(String),
    #[error(
        "{origin} does not answer as AWX does\n{request}: {why}\nfix: set CONTROLLER_HOST to the address of AWX's web interface, with https:// if it redirects there"
    )]
    Unexpected { origin: String, request: String, why: String },
    #[error(
        "AWX does not accept the login in {0}\nIt gives no reason: the secret may be wrong or expired, or that kind of login turned off.\nfix: make a token with the scope Write, and set CONTROLLER_OAUTH_TOKEN to it"
    )]
    NotAccepted(&'static str),
    #[error("AWX gave no answer to {request}\n{why}\nfix: run this again, which does what is left")]
    NoReply { request: String, why: String },
    #[error("AWX refused {request} with {status}: {reason}\nfix: {}", fix_for(request, *status, reason))]
    Refused { request: String, status: u16, reason: String },
    #[error("AWX has no {kind} '{}' that this login can see\nfix: {fix}", excerpt(name))]
    Missing { kind: &'static str, name: String, fix: String },
    /// Something that people made in AWX, and that sync will not change.
    #[error("{what}\nfix: {fix}")]
    Conflict { what: String, fix: &'static str },

    /// A mistake in the command.
    #[error("{0}")]
    Usage(String),
    #[error("cannot use the jump key in {place}: {why}\nfix: {fix}")]
    Key { place: String, why: String, fix: &'static str },
    #[error(
        "first hop: cannot reach the jump host {jump}{stderr}\nfix: check its address and port"
    )]
    JumpUnreachable { jump: String, stderr: String },
    #[error(
        "first hop: the jump host {jump} does not accept the jump key{stderr}\nfix: add this line to ~/.ssh/authorized_keys of that user, and run this again:\n  {line}"
    )]
    JumpRefused { jump: String, stderr: String, line: String },
    #[error(
        "first hop: the host key of the jump host {jump} is not the expected one, so this may be another machine\nIts key is {fingerprint_now}.\nfix: {fix}"
    )]
    JumpChanged { jump: String, fingerprint_now: String, fix: &'static str },
    #[error(
        "first hop: the jump host {jump} took no further connection, so {host} was not tried{stderr}\nfix: exempt this machine from its limit on connections, such as `ufw limit`: each host takes one"
    )]
    JumpRateLimited { jump: String, host: String, stderr: String },
    #[error("second hop: the jump host cannot reach {host}{stderr}\nfix: {fix}")]
    SecondHop { host: String, stderr: String, fix: &'static str },
    #[error(
        "second hop: a host key has changed, so this may be another machine{hosts}\nThe usual cause on a VM is a changed cloud-init setting, which makes new host keys.\nfix: {fix}"
    )]
    HostsChanged { hosts: String, fix: String },

    #[error(transparent)]
    Ssh(#[from] pvelink_connect::ConnectError),
    #[error("cannot {0}: {1}")]
    Io(&'static str, std::io::Error),
}

impl pvelink_model::advice::Advice for AwxError {}
