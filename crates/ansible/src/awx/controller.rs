//! The variables that AWX's own tools read.

use std::path::Path;

use pvelink_api::{Origin, Proxy, TlsTrust, basic_auth};
use pvelink_connect::{Environment, parse_bool, read_ca};
use secrecy::SecretString;

use super::AwxError;

/// Where AWX is, and the login to it.
pub struct Controller {
    pub(super) origin: Origin,
    /// What a reverse proxy puts before `/api`.
    pub(super) prefix: String,
    pub(super) trust: TlsTrust,
    pub(super) proxy: Option<Proxy>,
    pub(super) authorization: SecretString,
    /// The variables that the login came from.
    pub(super) login: &'static str,
}

impl Controller {
    pub fn from_environment(environment: &Environment) -> Result<Self, AwxError> {
        let get = |name: &str| {
            let named = |family| environment.get(&format!("{family}_{name}"));
            named("CONTROLLER").or_else(|| named("TOWER"))
        };
        let bad = |variable, why: &dyn ToString| AwxError::Variable(variable, why.to_string());
        let host = get("HOST").ok_or(AwxError::NoHost)?;
        let (origin, path) =
            Origin::split(host, 443).map_err(|why| bad("CONTROLLER_HOST", &why))?;
        let roots = ["/api/controller/v2", "/api/v2", "/api"];
        let prefix = roots.iter().find_map(|root| path.strip_suffix(root)).unwrap_or(&path);

        let tokens =
            ["CONTROLLER_OAUTH_TOKEN", "CONTROLLER_TOKEN", "TOWER_OAUTH_TOKEN", "TOWER_TOKEN"];
        let token = tokens.iter().find_map(|name| environment.get(name));
        let (authorization, login) = match (token, get("USERNAME").zip(get("PASSWORD"))) {
            (Some(token), _) => (format!("Bearer {token}"), "CONTROLLER_OAUTH_TOKEN"),
            (None, Some((user, password))) => (
                basic_auth(format!("{user}:{password}")),
                "CONTROLLER_USERNAME and CONTROLLER_PASSWORD",
            ),
            (None, None) => return Err(AwxError::NoLogin),
        };
        let verify = get("VERIFY_SSL").map(parse_bool).transpose();
        let verify = verify.map_err(|why| bad("CONTROLLER_VERIFY_SSL", &why))?;
        let trust = match environment.get("PVELINK_AWX_CA") {
            _ if verify == Some(false) => TlsTrust::Insecure,
            Some(file) => {
                let ca = read_ca(Path::new(file)).map_err(|why| bad("PVELINK_AWX_CA", &why))?;
                TlsTrust::Ca { ca, name: None }
            }
            None => TlsTrust::System { name: None },
        };
        // A loopback address, such as that of `kubectl port-forward`, means nothing to a proxy.
        let read =
            |name: &str| environment.get(name).filter(|_| !origin.is_loopback()).map(Into::into);
        let proxy = Proxy::from_variables(&origin, read).map_err(|(name, why)| bad(name, &why))?;
        let (prefix, authorization) = (prefix.to_owned(), authorization.into());
        Ok(Self { origin, prefix, trust, proxy, authorization, login })
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn controller(variables: &[(&str, &str)]) -> Result<Controller, AwxError> {
        Controller::from_environment(&variables.iter().copied().collect())
    }

    #[test]
    fn the_host_may_be_bare_or_a_pasted_address() {
        for (host, origin, prefix) in [
            ("awx.example.com\r\n", "https://awx.example.com:443", ""),
            ("http://awx:30080/#/home", "http://awx:30080", ""),
            ("https://awx/api/v2/", "https://awx:443", ""),
            ("https://aap/api/controller/v2/", "https://aap:443", ""),
            ("https://example.com/awx/", "https://example.com:443", "/awx"),
        ] {
            let found = controller(&[("TOWER_HOST", host), ("CONTROLLER_TOKEN", "t")]).unwrap();
            assert_eq!(
                (found.origin.to_string().as_str(), found.prefix.as_str()),
                (origin, prefix)
            );
        }
    }

    /// AWX's own credential for itself sets all three, some to nothing.
    #[test]
    fn an_empty_token_leaves_the_password_to_be_used() {
        let found = controller(&[
            ("CONTROLLER_HOST", "awx"),
            ("CONTROLLER_OAUTH_TOKEN", ""),
            ("CONTROLLER_USERNAME", "admin"),
            ("CONTROLLER_PASSWORD", "secret"),
        ]);
        assert_eq!(found.unwrap().login, "CONTROLLER_USERNAME and CONTROLLER_PASSWORD");
    }

    #[test]
    fn the_variables_count_in_the_order_and_the_spellings_of_awxs_own_command() {
        let found = controller(&[
            ("CONTROLLER_HOST", "awx"),
            ("TOWER_OAUTH_TOKEN", "old"),
            ("CONTROLLER_TOKEN", "new"),
            ("CONTROLLER_VERIFY_SSL", "off"),
        ]);
        let Controller { authorization, trust, .. } = found.unwrap();
        assert_eq!(authorization.expose_secret(), "Bearer new");
        assert!(matches!(trust, TlsTrust::Insecure));
    }
}
