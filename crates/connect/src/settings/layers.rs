//! Which source each setting comes from.
//!
//! Flags and the environment combine freely. What is stored is different: its token goes only to
//! a stored URL, and its key only to a stored login.

use std::path::Path;

use pvelink_api::http::HttpServer;
use pvelink_api::{ApiUrl, Client, ProxyConfig, TlsTrust};
use pvelink_model::Question;
use pvelink_model::advice::{Advice, Message};

use super::{Flags, Settings};
use crate::contact::same_login;
use crate::ssh::{SshLogin, SshTarget};
use crate::{
    NodeContact, SettingKey, SettingSource, SettingValues, SettingsError, SettingsResult, read_ca,
    service_account,
};

/// One source of settings, with the API URL, the SSH login and the nodes that it names.
#[derive(Default)]
struct Layer {
    values: SettingValues,
    url: Option<ApiUrl>,
    target: Option<SshTarget>,
    nodes: Vec<NodeContact>,
}

impl Layer {
    fn new(values: SettingValues) -> SettingsResult<Self> {
        let nodes = values.nodes()?;
        let url = values.get(SettingKey::URL)?.or_else(|| Some(nodes.first()?.api.clone()));
        let target = values.get(SettingKey::SSH)?.or_else(|| Some(nodes.first()?.ssh.clone()));
        Ok(Self { values, url, target, nodes })
    }

    fn has_url(&self, url: &ApiUrl) -> bool {
        self.url.as_ref() == Some(url) || self.nodes.iter().any(|node| node.api == *url)
    }

    fn has_login(&self, target: &SshTarget) -> bool {
        self.target.as_ref().is_some_and(|own| same_login(own, target))
            || self.nodes.iter().any(|node| node.is_at(target))
    }
}

pub(super) struct Layers<'a> {
    flags: &'a Flags,
    environment: Layer,
    stored: Layer,
    is_named: bool,
}

impl<'a> Layers<'a> {
    pub fn new(flags: &'a Flags, environment: SettingValues) -> SettingsResult<Self> {
        let environment = Layer::new(environment)?;
        Ok(Self { flags, environment, stored: Layer::default(), is_named: false })
    }

    pub fn add_named(&mut self, values: SettingValues) -> SettingsResult<()> {
        (self.stored, self.is_named) = (Layer::new(values)?, true);
        Ok(())
    }

    /// Adds the default profile, unless the user points elsewhere: one cluster's API beside
    /// another's nodes would mix their guests.
    pub fn add_default(&mut self, values: SettingValues) -> SettingsResult<bool> {
        let layer = Layer::new(values)?;
        let fits = self.given_url().is_none_or(|url| layer.has_url(url))
            && self.given_target().is_none_or(|target| layer.has_login(target));
        self.stored = if fits {
            layer
        } else {
            Layer { values: SettingValues::empty(layer.values.source), ..Layer::default() }
        };
        Ok(fits)
    }

    pub fn has_destination(&self) -> bool {
        self.given_url().is_some() || self.given_target().is_some()
    }

    fn given_url(&self) -> Option<&ApiUrl> {
        self.flags.api.as_ref().or(self.environment.url.as_ref())
    }

    fn given_target(&self) -> Option<&SshTarget> {
        self.flags.ssh.as_ref().or(self.environment.target.as_ref())
    }

    pub fn settings(self, proxy_config: &ProxyConfig) -> SettingsResult<Settings> {
        let in_use = self.is_named || self.stored.url.is_some() || self.stored.target.is_some();
        let listing =
            if self.environment.nodes.is_empty() { &self.stored } else { &self.environment };
        let mut settings = Settings {
            logins: self.logins()?,
            contacts: listing.nodes.clone(),
            stored: in_use.then(|| self.stored.values.source.clone()),
            subnets: self.flags.subnets.clone(),
            interactive: self.flags.interactive,
            ..Settings::default()
        };
        for layer in [&self.environment, &self.stored] {
            if settings.subnets.is_empty() {
                settings.subnets = layer.values.list(SettingKey::SUBNETS, &[',', ' ', '\n'])?;
            }
        }
        if settings.subnets.len() > Question::MAX_SUBNETS {
            return Err(SettingsError::TooManySubnets);
        }
        if let Some(url) = self.given_url().or(self.stored.url.as_ref()) {
            self.add_api(url, proxy_config, &mut settings)?;
        }
        for SettingKey { variable, .. } in self.overruling_variables() {
            let source = &self.stored.values.source;
            let text = format!("{variable} leads elsewhere than {source}, and wins");
            settings.warnings.push(Message::new(text, format!("unset {variable}")));
        }
        Ok(settings)
    }

    /// The variables that lead away from the stored cluster. They get a warning and flags do not,
    /// because a variable may have been exported long ago and forgotten.
    fn overruling_variables(&self) -> impl Iterator<Item = SettingKey> {
        let Self { flags, environment, stored, .. } = self;
        let url = environment.url.as_ref().filter(|_| flags.api.is_none() && stored.url.is_some());
        let target = environment.target.as_ref();
        let target = target.filter(|_| flags.ssh.is_none() && stored.target.is_some());
        let url = url.filter(|url| !stored.has_url(url)).map(|_| SettingKey::URL);
        url.into_iter().chain(target.filter(|it| !stored.has_login(it)).map(|_| SettingKey::SSH))
    }

    /// The environment, and the stored settings if they are for the chosen URL or login.
    fn sources(&self, stored_fits: bool) -> impl Iterator<Item = &Layer> {
        [&self.environment].into_iter().chain(stored_fits.then_some(&self.stored))
    }

    fn add_api(
        &self,
        url: &ApiUrl,
        proxy_config: &ProxyConfig,
        settings: &mut Settings,
    ) -> SettingsResult<()> {
        let sources: Vec<_> = self.sources(self.stored.has_url(url)).collect();
        let found = first(&sources, |values| {
            Ok(values.credentials()?.map(|found| (found, values.clone())))
        })?;
        let Some((credentials, values)) = found else {
            let source = &self.stored.values.source;
            let withheld = (sources.len() == 1 && *source != SettingSource::Environment)
                .then(|| source.clone());
            let error = SettingsError::NoCredentials { url: url.clone(), withheld };
            if settings.logins.is_empty() && !Path::new("/etc/pve").is_dir() {
                return Err(error);
            }
            settings.warnings.push(error.message());
            return Ok(());
        };

        let bad_ca =
            |why: String| SettingsError::Value { label: "the CA file".into(), why: why.into() };
        let ca = match &self.flags.ca {
            Some(file) => Some(read_ca(file).map_err(bad_ca)?),
            None => first(&sources, SettingValues::ca)?,
        };
        let fingerprint = first(&sources, |values| values.get(SettingKey::FINGERPRINT))?;
        let fingerprint = self.flags.fingerprint.or(fingerprint);
        let mut insecure =
            self.flags.insecure || first(&sources, SettingValues::insecure)? == Some(true);
        let is_pinned =
            values.text(SettingKey::CA).or(values.text(SettingKey::FINGERPRINT)).is_some();
        if insecure
            && is_pinned
            && values.source != SettingSource::Environment
            && values.insecure()? != Some(true)
        {
            // Many shells export PM_TLS_INSECURE for Telmate's provider.
            insecure = false;
            if self.flags.insecure {
                let source = &values.source;
                let why =
                    format!("the credentials of {source} go only to the cluster pinned there");
                settings.warnings.push(format!("the certificate is still verified: {why}").into());
            }
        }

        let trust = |node: Option<&NodeContact>, fingerprint: Option<_>| {
            let trust = match (insecure, fingerprint, node) {
                (true, ..) => vec![TlsTrust::Insecure],
                (_, Some(fingerprint), _) => vec![TlsTrust::Fingerprint(fingerprint)],
                (_, _, Some(node)) => node.trust(ca.as_ref()),
                _ => ca.iter().map(|ca| TlsTrust::Ca { ca: ca.clone(), name: None }).collect(),
            };
            if trust.is_empty() { vec![TlsTrust::System { name: None }] } else { trust }
        };
        let nodes = failover(&sources, &values.source, |layer| layer.has_url(url));
        let own = nodes.iter().find(|node| node.api == *url);
        let server = |url: &ApiUrl, trust| HttpServer {
            origin: url.origin().clone(),
            trust,
            proxy_config: proxy_config.clone(),
        };
        settings.servers.push(server(url, trust(own, fingerprint)));
        let others = nodes.iter().filter(|node| node.api != *url);
        settings.servers.extend(others.map(|node| server(&node.api, trust(Some(node), None))));
        let client = Client::new(settings.servers.clone(), credentials);
        settings.api = Some(client.with_grant_advice(service_account::how_to_grant));
        settings.credentials = values;
        Ok(())
    }

    pub fn logins(&self) -> SettingsResult<Vec<SshLogin>> {
        let Some(target) = self.given_target().or(self.stored.target.as_ref()) else {
            return Ok(Vec::new());
        };
        let sources: Vec<_> = self.sources(self.stored.has_login(target)).collect();
        let key = first(&sources, |values| {
            Ok(values.get(SettingKey::SSH_KEY)?.map(|key| (key, values.source.clone())))
        })?;
        let (key, owner) = key.unzip();
        let nodes = failover(&sources, &owner.unwrap_or_default(), |layer| layer.has_login(target));
        let own = nodes.iter().find(|node| node.is_at(target));

        let mut login = own.map_or_else(|| SshLogin::new(target.clone()), NodeContact::login);
        for layer in sources.iter().rev() {
            // A source's host key is that of its own `ssh`, not of the other nodes that it lists.
            let is_elsewhere = layer.target.as_ref().is_some_and(|own| !same_login(own, target));
            let host_keys = layer.values.list(SettingKey::SSH_HOST_KEY, &['\n'])?;
            if !(host_keys.is_empty() || own.is_some() && is_elsewhere) {
                login.host_keys = host_keys;
            }
        }
        let config = first(&sources, |values| values.get(SettingKey::SSH_CONFIG))?;
        login.config = self.flags.ssh_config.clone().or(config);
        login.key = key;

        let others = nodes.iter().filter(|node| Some(*node) != own).map(|node| {
            let SshLogin { target, host_keys, address, .. } = node.login();
            SshLogin { target, host_keys, address, ..login.clone() }
        });
        Ok([login.clone()].into_iter().chain(others).collect())
    }
}

/// A setting from the first source that has it.
fn first<T>(
    sources: &[&Layer],
    get: impl Fn(&SettingValues) -> SettingsResult<Option<T>>,
) -> SettingsResult<Option<T>> {
    sources.iter().find_map(|layer| get(&layer.values).transpose()).transpose()
}

/// The nodes to fail over to: the list that has the chosen node. Stored credentials may use only
/// the list that was stored with them.
fn failover<'a>(
    sources: &[&'a Layer],
    credentials: &SettingSource,
    has_chosen: impl Fn(&Layer) -> bool,
) -> &'a [NodeContact] {
    let mut lists = sources.iter().filter(|layer| {
        *credentials == SettingSource::Environment || layer.values.source == *credentials
    });
    let list = lists.find(|layer| has_chosen(layer) && !layer.nodes.is_empty());
    list.map_or(&[], |layer| &layer.nodes)
}
