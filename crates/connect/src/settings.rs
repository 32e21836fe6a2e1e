//! Which cluster to reach and how, from flags and the environment.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use pvelink_model::{Invalid, Question, Subnet};

use crate::ssh::{Ssh, Target};
use crate::{Error, Nodes, Program};

/// What the caller was told directly. It beats the environment.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub ssh: Option<Target>,
    pub ssh_config: Option<PathBuf>,
    pub subnets: Vec<Subnet>,
    /// Whether a person is there to answer a prompt.
    pub interactive: bool,
}

#[derive(Debug)]
pub struct Settings {
    /// Absent on a node that is to ask itself.
    ssh: Option<Ssh>,
    interactive: bool,
    pub subnets: Vec<Subnet>,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{0}: {1}")]
    Variable(&'static str, Invalid),
    #[error("more than {} ranges\nfix: give fewer, wider ones", Question::MAX_SUBNETS)]
    TooManySubnets,
    #[error(
        "no node to ask: this machine is not a Proxmox node\nfix: name one with --ssh root@NODE, or set PVELINK_SSH"
    )]
    NoNode,
}

impl Settings {
    pub fn resolve(flags: Flags) -> Result<Self, SettingsError> {
        let target = flags.ssh.map_or_else(|| parsed("PVELINK_SSH"), |target| Ok(Some(target)))?;
        let ssh = match target {
            Some(target) => Some(Ssh {
                config: flags
                    .ssh_config
                    .or_else(|| variable("PVELINK_SSH_CONFIG").map(PathBuf::from)),
                key: parsed("PVELINK_SSH_KEY")?,
                host_keys: list("PVELINK_SSH_HOST_KEY", &['\n'])?,
                ..Ssh::new(target)
            }),
            None if Path::new("/etc/pve").is_dir() => None,
            None => return Err(SettingsError::NoNode),
        };
        let mut subnets = flags.subnets;
        if subnets.is_empty() {
            subnets = list("PVELINK_SUBNETS", &[',', ' ', '\n'])?;
        }
        if subnets.len() > Question::MAX_SUBNETS {
            return Err(SettingsError::TooManySubnets);
        }
        Ok(Self { ssh, interactive: flags.interactive, subnets })
    }

    /// Logs in to the first node.
    pub async fn nodes(&self, program: Program) -> Result<Nodes, Error> {
        Nodes::open(self.ssh.clone(), program, self.interactive).await
    }
}

/// A variable's value. CI systems set the ones that they lack to nothing, so that means unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

fn parsed<T: FromStr<Err = Invalid>>(name: &'static str) -> Result<Option<T>, SettingsError> {
    let value = variable(name).map(|value| value.parse()).transpose();
    value.map_err(|invalid| SettingsError::Variable(name, invalid))
}

fn list<T: FromStr<Err = Invalid>>(
    name: &'static str,
    by: &[char],
) -> Result<Vec<T>, SettingsError> {
    let value = variable(name).unwrap_or_default();
    let items =
        value.split(by).map(str::trim).filter(|item| !item.is_empty() && !item.starts_with('#'));
    items
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map_err(|invalid| SettingsError::Variable(name, invalid))
}
