//! Where a login really goes, so that it can be repeated with no SSH config.

use super::Ssh;
use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The name or address behind an alias.
    pub host: String,
    pub port: u16,
    pub user: String,
    /// Whether it passes a jump host or a proxy, which only the config describes.
    pub proxied: bool,
}

impl Ssh {
    pub async fn route(&self) -> Result<Route, Error> {
        let config = self.effective_config().await?;
        Ok(Route {
            host: config.get("hostname").map_or(self.target.host(), String::as_str).to_owned(),
            port: config.get("port").and_then(|port| port.parse().ok()).unwrap_or(22),
            user: config.get("user").cloned().unwrap_or_default(),
            proxied: config.contains_key("proxyjump") || config.contains_key("proxycommand"),
        })
    }
}
