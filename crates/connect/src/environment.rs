//! The environment variables, and the provider arguments that take their place.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use pvelink_api::ProxyConfig;
use pvelink_model::advice::Message;
use pvelink_model::text::without_bom;

use crate::values::ArgumentNames;
use crate::{SettingKey, SettingSource, SettingValues, SettingsError, SettingsResult};

/// The environment's variables, read once so that nothing else needs to.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    arguments: ArgumentNames,
}

impl Environment {
    pub fn current() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
    }

    /// An empty variable counts as unset, because CI systems set a missing secret to "".
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(without_bom(self.variables.get(name)?).trim()).filter(|value| !value.is_empty())
    }

    /// Lets a provider argument take the place of a variable. Errors then name the argument.
    pub fn set_from_argument(&mut self, variable: &'static str, name: &'static str, value: String) {
        self.variables.insert(variable.to_owned(), value);
        self.arguments.insert(variable, name);
    }

    /// `$variable/pvelink` for an XDG variable, or `$HOME/usual/pvelink` if that is unset.
    pub fn folder(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        let chosen = self.get(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        Some(chosen.or_else(|| Some(Path::new(self.get("HOME")?).join(usual)))?.join("pvelink"))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.keys().map(String::as_str)
    }

    /// The route to the Proxmox API: `PM_PROXY` and `PM_HTTP_HEADERS`. They describe this machine's
    /// network and not the cluster, so a profile or Vault cannot hold them.
    pub fn proxy_config(&self) -> SettingsResult<ProxyConfig> {
        let headers = self.parse("PM_HTTP_HEADERS")?.unwrap_or_default();
        Ok(ProxyConfig { proxy: self.parse("PM_PROXY")?, headers })
    }

    fn parse<T: FromStr<Err: Into<Message>>>(&self, variable: &str) -> SettingsResult<Option<T>> {
        self.get(variable).map(str::parse).transpose().map_err(|why: T::Err| {
            let label = self.arguments.get(variable).copied().unwrap_or(variable).to_owned();
            SettingsError::Value { label, why: why.into() }
        })
    }

    pub fn values(&self) -> SettingValues {
        let pair = |field: &SettingKey| Some((field.key, self.variables.get(field.variable)?));
        let pairs = SettingKey::ALL.iter().filter_map(pair);
        SettingValues::new(SettingSource::Environment, pairs).given_as(self.arguments.clone())
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let variables = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self { variables: variables.collect(), arguments: ArgumentNames::new() }
    }
}
