//! Collects each node's addresses, host key and certificate over the administrator's login.

use std::net::ToSocketAddrs;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use itertools::Itertools;
use pvelink_api::http::HttpServer;
use pvelink_api::{ApiUrl, Ca, Certificate, TlsTrust};
use pvelink_connect::ssh::{SshLogin, SshRoute, SshTarget};
use pvelink_connect::{ConnectError, Environment, NodeClient, NodeContact};
use pvelink_model::advice::Hint;
use pvelink_model::protocol::{AdminRequest, ClusterMember, TrustAnchors};
use pvelink_model::{HostKey, NodeName};
use tokio::time::timeout;

use super::{AccessError, pvesh};

/// If a node does not present its certificate in this time, only its fingerprint is pinned.
const CERTIFICATE_CHECK: Duration = Duration::from_secs(5);

/// Every member of the cluster. The first is the one that the administrator logged in to.
pub(super) struct ClusterNodes {
    pub members: Vec<(ClusterMember, Result<NodeClient, ConnectError>)>,
    pub ca: Ca,
}

/// Works out a node's [`NodeContact`] from the administrator's login and from what an earlier run
/// saved.
pub(super) struct ContactResolver<'a> {
    pub ssh: Option<&'a SshLogin>,
    pub route: Option<SshRoute>,
    pub api: Option<&'a ApiUrl>,
    pub earlier: &'a [NodeContact],
}

impl ClusterNodes {
    pub async fn connect(first: &NodeClient) -> Result<Self, AccessError> {
        let (mut members, trust) =
            tokio::try_join!(first.members(), first.admin::<TrustAnchors>(AdminRequest::Trust))?;
        members.sort_by_key(|member| (member.name != *first.name(), member.name.clone()));
        // Relay through the first node, so that a password is asked for only once and only one
        // address has to be reachable.
        let reached = members.into_iter().map(|member| async move {
            let node = if member.name == *first.name() {
                Ok(first.clone())
            } else if member.online {
                first.relay_to(&member.name).await
            } else {
                let (node, message) = (member.name.clone(), "it is offline".to_owned());
                Err(ConnectError::Failed { node, message, hint: Hint::NONE })
            };
            (member, node)
        });
        let ca =
            trust.ca.parse().map_err(|_| AccessError::Unreadable("the cluster's CA".to_owned()))?;
        Ok(Self { members: join_all(reached).await, ca })
    }

    pub fn reachable(&self) -> impl Iterator<Item = &NodeClient> {
        self.members.iter().filter_map(|(_, node)| node.as_ref().ok())
    }

    pub fn reachable_names(&self) -> Vec<NodeName> {
        self.reachable().map(|node| node.name().clone()).collect()
    }

    /// Root's `authorized_keys` of each reachable node.
    pub async fn key_files(&self) -> Result<Vec<String>, ConnectError> {
        try_join_all(self.reachable().map(|node| node.admin(AdminRequest::ReadKeys))).await
    }

    /// The contact of the first node, without its certificate.
    pub async fn first_contact(&self, ssh: Option<&SshLogin>) -> Result<NodeContact, AccessError> {
        let resolver = ContactResolver::new(ssh).await?;
        let Some((member, Ok(node))) = self.members.first() else {
            return Err(AccessError::Unreadable("the list of members".to_owned()));
        };
        resolver.basic_contact(member, true, &node.admin(AdminRequest::Trust).await?)
    }

    /// Keeps the order of the earlier run, so that logging in to another node changes nothing.
    pub async fn contacts(
        &self,
        resolver: &ContactResolver<'_>,
    ) -> Result<Vec<NodeContact>, AccessError> {
        let members = self.members.iter().enumerate();
        let contacts = members.map(|(index, (member, node))| {
            resolver.contact(member, node.as_ref().ok(), index == 0)
        });
        let mut contacts: Vec<_> =
            join_all(contacts).await.into_iter().flatten_ok().try_collect()?;
        let position = |contact: &NodeContact| {
            resolver.earlier.iter().position(|earlier| earlier.name == contact.name)
        };
        contacts.sort_by_key(|contact| position(contact).unwrap_or(usize::MAX));
        Ok(contacts)
    }
}

impl<'a> ContactResolver<'a> {
    pub async fn new(ssh: Option<&'a SshLogin>) -> Result<Self, ConnectError> {
        let route = match ssh {
            Some(ssh) => Some(ssh.route().await?),
            None => None,
        };
        Ok(Self { ssh, route, api: None, earlier: &[] })
    }

    async fn contact(
        &self,
        member: &ClusterMember,
        node: Option<&NodeClient>,
        is_first: bool,
    ) -> Result<Option<NodeContact>, AccessError> {
        let earlier = self.earlier.iter().find(|contact| contact.name == member.name);
        let Some(node) = node else {
            let from_cluster =
                || self.contact_with_key(member, false, preferred_host_key(&member.host_keys)?);
            return Ok(earlier.cloned().or_else(from_cluster));
        };
        let path = format!("/nodes/{}/certificates/info", member.name);
        let (trust, certificates) = tokio::try_join!(
            async { Ok(node.admin(AdminRequest::Trust).await?) },
            pvesh::get::<Vec<Certificate>>(node, &path, &[])
        )?;
        let mut contact = self.basic_contact(member, is_first, &trust)?;

        // The address that the cluster lists for a node may be unreachable for the user. So keep a
        // saved address, unless the user has now logged in to this node at a different one.
        if let Some(earlier) = earlier.filter(|earlier| !is_first || earlier.ssh == contact.ssh) {
            contact = NodeContact { host_key: contact.host_key, ..earlier.clone() };
        }
        let given = self.api.filter(|_| is_first);
        contact.api = given.cloned().unwrap_or(contact.api);

        let custom =
            certificates.iter().find(|certificate| certificate.filename == "pveproxy-ssl.pem");
        contact.fingerprint = custom.and_then(|certificate| certificate.fingerprint);
        let names = custom.into_iter().flat_map(|certificate| &certificate.names);
        let names = names.map(|name| name.replace('*', member.name.as_str()));
        let mut names = given.map(|url| url.origin().host().to_owned()).into_iter().chain(names);
        let is_dns = |name: &String| {
            name.parse::<NodeName>().is_ok() && name.parse::<std::net::IpAddr>().is_err()
        };
        if let Some(name) = names.find(is_dns)
            && Self::has_public_certificate(&contact.api, &name).await
        {
            contact.certificate_name = Some(name);
        }
        Ok(Some(contact))
    }

    fn basic_contact(
        &self,
        member: &ClusterMember,
        is_first: bool,
        trust: &TrustAnchors,
    ) -> Result<NodeContact, AccessError> {
        let contact = preferred_host_key(&trust.host_keys)
            .and_then(|host_key| self.contact_with_key(member, is_first, host_key));
        contact.ok_or_else(|| {
            AccessError::Unreadable(format!("the address and host key of {}", member.name))
        })
    }

    fn contact_with_key(
        &self,
        member: &ClusterMember,
        is_first: bool,
        host_key: HostKey,
    ) -> Option<NodeContact> {
        let route = self.route.as_ref().filter(|_| is_first);
        // A standalone node lists no address. When running on the node itself, resolve its name.
        let own = || {
            self.ssh.is_none().then(|| (member.name.as_str(), 0).to_socket_addrs().ok()?.next())?
        };
        let ip = member.ip.or_else(|| Some(own()?.ip()));
        let host = route.map(|route| route.host.clone()).or(ip.map(|ip| ip.to_string()));
        let host = host.unwrap_or_else(|| member.name.to_string());
        let (ssh, address) = match self.ssh.zip(self.route.as_ref()) {
            Some((ssh, route)) if route.proxied => (
                root_at(ssh.target.host(), route.port)?,
                if is_first { None } else { Some(member.ip?) },
            ),
            _ => (root_at(&host, route.map_or(22, |route| route.port))?, None),
        };
        let (name, api) = (member.name.clone(), ApiUrl::of_host(&host).ok()?);
        let (fingerprint, certificate_name) = (None, None);
        Some(NodeContact { name, api, ssh, address, host_key, fingerprint, certificate_name })
    }

    /// Whether the system's root CAs already accept the node's certificate for `name`. Only then
    /// may they be trusted for it: a self-signed certificate can carry a name that belongs to
    /// somebody else.
    async fn has_public_certificate(url: &ApiUrl, name: &str) -> bool {
        let Ok(proxy_config) = Environment::current().proxy_config() else { return false };
        let trust = vec![TlsTrust::System { name: Some(name.to_owned()) }];
        let server = HttpServer { origin: url.origin().clone(), trust, proxy_config };
        matches!(timeout(CERTIFICATE_CHECK, server.check_connection()).await, Ok(Ok(())))
    }
}

fn root_at(host: &str, port: u16) -> Option<SshTarget> {
    let target = if port == 22 { format!("root@{host}") } else { format!("root@[{host}]:{port}") };
    target.parse().ok()
}

fn preferred_host_key(host_keys: &[HostKey]) -> Option<HostKey> {
    host_keys.iter().find_or_first(|key| key.to_string().starts_with("ssh-ed25519")).cloned()
}
