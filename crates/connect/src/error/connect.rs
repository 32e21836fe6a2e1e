//! Why a node could not be reached, or did not do as asked.

use pvelink_model::NodeName;
use pvelink_model::advice::{Advice, Hint};

/// `place` is the destination that the user gave. `stderr` is what `ssh` or the shell printed, as
/// indented lines that each start with a line end.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot run {program}: {cause}")]
    NoProgram { program: String, cause: String },
    #[error("ssh rejects its configuration for {place}{stderr}")]
    SshConfig { place: String, stderr: String },
    #[error("the supplied SSH key cannot be used{stderr}")]
    BadKey { stderr: String },
    #[error("{place} refused the login{stderr}")]
    LoginRefused { place: String, stderr: String, hint: Hint },
    #[error("the host key of {place}, or of a jump host before it, is unknown{stderr}")]
    UnknownHostKey { place: String, stderr: String, ssh: String },
    #[error(
        "the host key of {place} is not the expected one, so this may be another machine{stderr}"
    )]
    WrongHostKey { place: String, stderr: String, hint: Hint },
    #[error("cannot reach {place}{stderr}")]
    Unreachable { place: String, stderr: String },
    #[error("{place} hung up before the login{stderr}")]
    HungUp { place: String, stderr: String },
    #[error("{place} is not a Proxmox node: it has no /etc/pve")]
    NotProxmox { place: String },
    #[error("{place} has a {cpu} processor, and the node program is built for x86_64")]
    ForeignCpu { place: String, cpu: String },
    #[error("the login on {place} is not root, and {why}{stderr}")]
    Sudo { place: String, why: &'static str, stderr: String },
    #[error("the node program did not start on {place}{stderr}")]
    NotStarted { place: String, stderr: String },
    #[error(
        "the node program on {node} is from pvelink {version}, and does not understand this one"
    )]
    Outdated { node: NodeName, version: String },
    #[error("the connection to {node} was lost{stderr}")]
    Lost { node: NodeName, stderr: String },
    #[error("{node} gave no answer in {seconds} s")]
    TimedOut { node: NodeName, seconds: u64 },
    #[error(transparent)]
    Api(#[from] pvelink_api::ApiError),
    #[error("the node's shell took no command{stderr}")]
    NoShell { stderr: String },
    #[error("{node}: {message}")]
    Failed { node: NodeName, message: String, hint: Hint },
}

impl Advice for ConnectError {
    fn hint(&self) -> Hint {
        match self {
            Self::NoProgram { .. } => "install OpenSSH's client, 8.5 or later (Debian: apt install openssh-client)".into(),
            Self::SshConfig { .. } => "correct the file that it names".into(),
            Self::BadKey { .. } => "give a whole private key that has no passphrase, as text or base64".into(),
            Self::LoginRefused { hint, .. }
            | Self::WrongHostKey { hint, .. }
            | Self::Failed { hint, .. } => hint.clone(),
            Self::UnknownHostKey { ssh, .. } => Hint::from(format!("run `{ssh}` once and compare the fingerprint"))
                .or("set PVELINK_SSH_HOST_KEY to the node's /etc/ssh/ssh_host_ed25519_key.pub"),
            Self::Unreachable { .. } => "check the address and port, and that the node is up".into(),
            Self::HungUp { .. } => "wait a minute: sshd turns logins away when many are under way (MaxStartups), and after failed ones (PerSourcePenalties)".into(),
            Self::NotProxmox { .. } => "log in to the hypervisor, not to a guest or a jump host".into(),
            Self::ForeignCpu { .. } => "build pvelink with PVELINK_NODE_PROGRAM set to a static build for that processor".into(),
            Self::Sudo { .. } => "log in as root, or let this user run sudo with no password".into(),
            Self::NotStarted { .. } => "check that the login gives a shell and that /var/lib has room; for a restricted key, run `pvelink setup` again".into(),
            Self::Outdated { .. } => "run `pvelink setup` again".into(),
            Self::Lost { .. } => "check that the node is up, and try again".into(),
            Self::TimedOut { .. } => "check its load, and `systemctl status pve-cluster` there".into(),
            Self::Api(error) => error.hint(),
            Self::NoShell { .. } => "open Shell in the web interface, and see that it gives root a prompt".into(),
        }
    }
}

impl ConnectError {
    pub fn no_program(program: &str, cause: &impl ToString) -> Self {
        Self::NoProgram { program: program.to_owned(), cause: cause.to_string() }
    }
}
