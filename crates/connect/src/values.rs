//! Settings as text. The environment, a profile and a Vault secret all hold the same ones.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvelink_api::{BadId, Ca, Credentials, Token};
use pvelink_model::text::{excerpt, without_bom};
use secrecy::{ExposeSecret, SecretString};

use crate::{Contact, SettingsError};

/// The most that any settings file may hold.
const MAX_FILE: u64 = 1 << 20;

/// A setting's key in a profile or in Vault, and its environment variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub key: &'static str,
    pub variable: &'static str,
}

macro_rules! fields {
    ($($name:ident $key:literal $variable:literal,)+) => {
        impl Field {
            $(pub const $name: Self = Self { key: $key, variable: $variable };)+
            pub const ALL: &[Self] = &[$(Self::$name),+];
        }
    };
}

fields! {
    URL "url" "PM_API_URL",
    TOKEN_ID "token_id" "PM_API_TOKEN_ID",
    TOKEN_SECRET "token_secret" "PM_API_TOKEN_SECRET",
    USER "user" "PM_USER",
    PASSWORD "password" "PM_PASS",
    OTP "otp" "PM_OTP",
    CA "ca" "PVELINK_CA",
    FINGERPRINT "fingerprint" "PVELINK_FINGERPRINT",
    INSECURE "insecure" "PM_TLS_INSECURE",
    SSH "ssh" "PVELINK_SSH",
    SSH_CONFIG "ssh_config" "PVELINK_SSH_CONFIG",
    SSH_KEY "ssh_key" "PVELINK_SSH_KEY",
    SSH_HOST_KEY "ssh_host_key" "PVELINK_SSH_HOST_KEY",
    NODES "nodes" "PVELINK_NODES",
    SUBNETS "subnets" "PVELINK_SUBNETS",
}

/// The environment's variables, read once so that nothing else needs to.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, String>, Arguments);

/// By variable, the provider argument that was given in its place.
type Arguments = BTreeMap<&'static str, &'static str>;

impl Environment {
    pub fn current() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
    }

    /// CI systems set the variables that they lack to nothing, so that means unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| without_bom(value).trim()).filter(|value| !value.is_empty())
    }

    /// Lets a provider argument take the place of a variable. Errors then name the argument.
    pub fn set_from_argument(&mut self, variable: &'static str, name: &'static str, value: String) {
        self.0.insert(variable.to_owned(), value);
        self.1.insert(variable, name);
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn values(&self) -> Values {
        let pairs =
            Field::ALL.iter().filter_map(|field| Some((field.key, self.0.get(field.variable)?)));
        Values { arguments: self.1.clone(), ..Values::new(Source::Environment, pairs) }
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(
            pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            Arguments::new(),
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Environment,
    Profile(String),
    Vault(String),
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment => f.write_str("the environment"),
            Self::Profile(name) => write!(f, "the profile '{}'", excerpt(name)),
            Self::Vault(path) => write!(f, "Vault's {}", excerpt(path)),
        }
    }
}

/// What one source holds.
#[derive(Clone, Debug, Default)]
pub struct Values {
    pub source: Source,
    by_key: BTreeMap<String, SecretString>,
    arguments: Arguments,
}

impl Values {
    pub fn new(
        source: Source,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        let pairs = pairs
            .into_iter()
            .map(|(key, value)| (key.as_ref().to_ascii_lowercase(), value.as_ref().into()));
        Self { by_key: pairs.collect(), ..Self::empty(source) }
    }

    pub fn empty(source: Source) -> Self {
        Self { source, ..Self::default() }
    }

    pub fn text(&self, field: Field) -> Option<&str> {
        let text = without_bom(self.by_key.get(field.key)?.expose_secret());
        // A password may end in a space, but not in the line end of the file that it came from.
        let text = if field == Field::PASSWORD {
            text.trim_end_matches(['\r', '\n'])
        } else {
            text.trim()
        };
        (!text.is_empty()).then_some(text)
    }

    /// Whether writing `pairs` here would change nothing.
    pub fn has_all(&self, pairs: &[(Field, String)]) -> bool {
        pairs.iter().all(|(field, value)| self.text(*field).unwrap_or_default() == value.trim())
    }

    pub(crate) fn unknown_keys(&self) -> impl Iterator<Item = &String> {
        self.by_key.keys().filter(|key| Field::ALL.iter().all(|field| field.key != *key))
    }

    /// How the user knows this setting.
    pub fn label(&self, field: Field) -> String {
        match &self.source {
            Source::Environment => {
                (*self.arguments.get(field.variable).unwrap_or(&field.variable)).to_owned()
            }
            source => format!("`{}` in {source}", field.key),
        }
    }

    pub fn get<T: FromStr<Err: Display>>(&self, field: Field) -> Result<Option<T>, SettingsError> {
        self.text(field).map(str::parse).transpose().map_err(|why| self.bad(field, why))
    }

    pub(crate) fn list<T: FromStr<Err: Display>>(
        &self,
        field: Field,
        by: &[char],
    ) -> Result<Vec<T>, SettingsError> {
        let items = self.text(field).unwrap_or_default().split(by).map(str::trim);
        let items = items.filter(|item| !item.is_empty() && !item.starts_with('#'));
        items.map(str::parse).collect::<Result<_, _>>().map_err(|why| self.bad(field, why))
    }

    pub fn nodes(&self) -> Result<Vec<Contact>, SettingsError> {
        self.list(Field::NODES, &['\n', ';'])
    }

    pub(crate) fn insecure(&self) -> Result<Option<bool>, SettingsError> {
        let text = self.text(Field::INSECURE);
        text.map(switch).transpose().map_err(|why| self.bad(Field::INSECURE, why))
    }

    /// A path, the PEM text, or base64 of it for places that hold one line only.
    pub fn ca(&self) -> Result<Option<Ca>, SettingsError> {
        let Some(text) = self.text(Field::CA) else { return Ok(None) };
        let decoded =
            STANDARD.decode(text.split_whitespace().collect::<String>()).unwrap_or_default();
        let ca = match [text, &String::from_utf8_lossy(&decoded)]
            .iter()
            .find(|text| text.contains("-----BEGIN"))
        {
            Some(pem) => pem.replace("\\n", "\n").parse::<Ca>().map_err(|why| why.to_string()),
            None => read_ca(Path::new(text)),
        };
        ca.map(Some).map_err(|why| self.bad(Field::CA, why))
    }

    /// Given both a token and a password, the token wins.
    pub fn credentials(&self) -> Result<Option<Credentials>, SettingsError> {
        if let Some((id, secret)) = self.pair(Field::TOKEN_ID, Field::TOKEN_SECRET)? {
            let id = id.parse().map_err(|why| self.bad_id(Field::TOKEN_ID, id, why))?;
            if !secret.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
                let why = "it holds more than the secret\nfix: give the 36 characters that Proxmox showed as `value`, with no quotes and no id";
                return Err(self.bad(Field::TOKEN_SECRET, why));
            }
            return Ok(Some(Credentials::Token(Token { id, secret: secret.into() })));
        }
        let Some((user, password)) = self.pair(Field::USER, Field::PASSWORD)? else {
            return Ok(None);
        };
        if user.parse::<pvelink_api::TokenId>().is_ok() {
            return Err(self
                .bad(Field::USER, format!("it names a token\nfix: {}", self.token_instead(user))));
        }
        let user = user.parse().map_err(|why| self.bad_id(Field::USER, user, why))?;
        Ok(Some(Credentials::Password {
            user,
            password: password.into(),
            otp: self.text(Field::OTP).map(Into::into),
        }))
    }

    /// How to turn a password login that really holds a token's secret into a token login.
    pub fn token_instead(&self, id: &str) -> String {
        match self.source {
            _ if self.arguments.contains_key(Field::PASSWORD.variable) => format!(
                "set pm_api_token_id to {}, and rename pm_password to pm_api_token_secret",
                quoted(id)
            ),
            Source::Environment => format!(
                "export PM_API_TOKEN_ID={} PM_API_TOKEN_SECRET=\"$PM_PASS\"; unset PM_USER PM_PASS",
                quoted(id)
            ),
            _ => format!(
                "in {}, set `token_id` to {}, and rename `password` to `token_secret`",
                self.source,
                quoted(id)
            ),
        }
    }

    fn pair(&self, name: Field, secret: Field) -> Result<Option<(&str, &str)>, SettingsError> {
        let lacks =
            |field| format!("it is set, but {0} is not\nfix: set {0} too", self.label(field));
        match (self.text(name), self.text(secret)) {
            (Some(id), None)
                if name == Field::TOKEN_ID
                    && self.text(Field::PASSWORD).is_some_and(looks_like_secret) =>
            {
                let why = format!(
                    "it holds a token's secret, which is no password\nfix: {}",
                    self.token_instead(id)
                );
                Err(self.bad(Field::PASSWORD, why))
            }
            // Telmate's users often keep the name here and the secret in a Terraform variable.
            (_, None) => Ok(None),
            (None, Some(_)) => Err(self.bad(secret, lacks(name))),
            (Some(name), Some(secret)) => Ok(Some((name, secret))),
        }
    }

    fn bad_id(&self, field: Field, text: &str, why: BadId) -> SettingsError {
        if why != BadId::NoRealm || text.contains('=') || looks_like_secret(text) {
            let example =
                if field == Field::USER { "terraform@pve" } else { "terraform@pve!tf-token" };
            return self.bad(
                field,
                format!(
                    "it {}\nfix: give one such as '{example}', in single quotes",
                    if field == Field::USER { BadId::User } else { BadId::Token }
                ),
            );
        }
        let (user, token) = text.split_at(text.find('!').unwrap_or(text.len()));
        let mended = quoted(&format!(
            "{}@{}{}",
            excerpt(user),
            if user == "root" { "pam" } else { "pve" },
            excerpt(token)
        ));
        let fix = match self.source {
            Source::Environment if !self.arguments.contains_key(field.variable) => {
                format!("export {}={mended}", field.variable)
            }
            _ => format!("set it to {mended}"),
        };
        let detail = "Users made in Proxmox end in @pve, and the node's Linux users in @pam.";
        self.bad(field, format!("the user has no realm\n{detail}\nfix: {fix}"))
    }

    fn bad(&self, field: Field, why: impl Display) -> SettingsError {
        SettingsError::Value { label: self.label(field), why: why.to_string() }
    }
}

/// Whether `text` is a UUID, as the secret of a token is.
pub fn looks_like_secret(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

/// `text` as one word of a shell command. `!` is quoted too, for interactive shells.
pub fn quoted(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./@,:+".contains(c))
    {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" | "yes" => Ok(true),
        "0" | "f" | "false" | "no" => Ok(false),
        _ => Err("it is neither true nor false"),
    }
}

pub fn read_ca(path: &Path) -> Result<Ca, String> {
    let about = |why: &dyn Display| format!("{}: {why}", excerpt(&path.to_string_lossy()));
    read_text(path).map_err(|why| about(&why))?.parse().map_err(|why| about(&why))
}

/// A text file of at most 1 MiB, with plain line ends and no byte order mark.
pub fn read_text(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(std::io::Error::other("it is larger than 1 MiB"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| std::io::Error::other("it is not UTF-8 text"))?;
    Ok(without_bom(&text).replace("\r\n", "\n").replace('\r', "\n"))
}
