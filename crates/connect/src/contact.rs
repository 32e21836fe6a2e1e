//! One entry of the `nodes` setting: a node's addresses, host key and certificate.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use pvelink_api::{ApiUrl, Ca, Fingerprint, TlsTrust};
use pvelink_model::property::Properties;
use pvelink_model::{HostKey, NodeName};

use crate::ssh::{SshLogin, SshTarget};

/// How to reach and recognise one node. It is written as a Proxmox property string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeContact {
    pub name: NodeName,
    pub api: ApiUrl,
    pub ssh: SshTarget,
    /// The node's address, if `ssh` is an alias that only describes the route through a jump host.
    pub address: Option<IpAddr>,
    pub host_key: HostKey,
    /// Pins the API's certificate, if the cluster's CA did not sign it.
    pub fingerprint: Option<Fingerprint>,
    /// A publicly signed certificate for this name is accepted too, so ACME can renew it.
    pub certificate_name: Option<String>,
}

impl NodeContact {
    pub(crate) fn trust(&self, ca: Option<&Ca>) -> Vec<TlsTrust> {
        let signed =
            |name: &str| ca.map(|ca| TlsTrust::Ca { ca: ca.clone(), name: Some(name.to_owned()) });
        let mut trust = Vec::from_iter(self.fingerprint.map(TlsTrust::Fingerprint));
        trust.extend(signed(self.name.as_str()));
        if let Some(name) = &self.certificate_name {
            trust.extend(signed(name));
            trust.push(TlsTrust::System { name: Some(name.clone()) });
        }
        trust
    }

    /// Whether `target` is this node's login, with or without its `root@`.
    pub(crate) fn is_at(&self, target: &SshTarget) -> bool {
        self.address.is_none() && same_login(&self.ssh, target)
    }

    pub(crate) fn login(&self) -> SshLogin {
        let host_keys = vec![self.host_key.clone()];
        SshLogin { address: self.address, host_keys, ..SshLogin::new(self.ssh.clone()) }
    }
}

pub(crate) fn same_login(stored: &SshTarget, given: &SshTarget) -> bool {
    stored == given || stored.to_string() == format!("root@{given}")
}

impl FromStr for NodeContact {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let from = Properties::parse(text);
        Ok(Self {
            name: need(&from, "name")?,
            api: need(&from, "api")?,
            ssh: need(&from, "ssh")?,
            address: get(&from, "address")?,
            host_key: need(&from, "host-key")?,
            fingerprint: get(&from, "fingerprint")?,
            certificate_name: get(&from, "certificate-name")?,
        })
    }
}

fn get<T: FromStr<Err: Display>>(from: &Properties, key: &str) -> Result<Option<T>, String> {
    from.get(key).map(str::parse).transpose().map_err(|why| format!("a node's `{key}`: {why}"))
}

fn need<T: FromStr<Err: Display>>(from: &Properties, key: &str) -> Result<T, String> {
    get(from, key)?.ok_or_else(|| format!("a node has no `{key}=`"))
}

impl Display for NodeContact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "name={},api={},ssh={}", self.name, self.api.origin(), self.ssh)?;
        self.address.iter().try_for_each(|address| write!(f, ",address={address}"))?;
        write!(f, ",host-key={}", self.host_key)?;
        self.fingerprint.iter().try_for_each(|hash| write!(f, ",fingerprint={hash}"))?;
        self.certificate_name.iter().try_for_each(|name| write!(f, ",certificate-name={name}"))
    }
}
