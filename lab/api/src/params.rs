//! Declares parameters, and verifies them with Proxmox's error messages.

use std::collections::BTreeMap;

use regex_lite::Regex;

use crate::PveRelease;
use crate::error::{PveError, PveResult};
use crate::files::split_list;
use crate::files::user::split_token;
use crate::privileges;

/// A request's parameters. A key sent more than once has its values joined by NUL.
pub type Params = BTreeMap<String, String>;

/// A placeholder for a JSON object, which is not valid for any parameter.
pub const OBJECT: &str = "\0HASH";

pub const UNKNOWN: &str =
    "property is not defined in schema and the schema does not allow additional properties";

/// The pattern of a realm, and of a token's name.
pub const REALM: &str = r"[A-Za-z][A-Za-z0-9._-]+";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParamType {
    Text,
    Boolean,
    Integer,
}

#[derive(Clone, Copy)]
pub enum ParamFormat {
    ConfigId,
    Content,
    Email,
    Group,
    Node,
    Pool,
    Privilege,
    Realm,
    Role,
    Storage,
    Token,
    User,
    Vmid,
}

#[derive(Clone)]
pub struct Param {
    pub name: &'static str,
    pub kind: ParamType,
    pub is_required: bool,
    pub is_list: bool,
    format: Option<ParamFormat>,
    pattern: Option<&'static str>,
    lengths: (usize, usize),
    choices: &'static [&'static str],
    requires: Option<&'static str>,
}

pub fn text(name: &'static str) -> Param {
    Param {
        name,
        kind: ParamType::Text,
        is_required: false,
        is_list: false,
        format: None,
        pattern: None,
        lengths: (0, usize::MAX),
        choices: &[],
        requires: None,
    }
}

pub fn boolean(name: &'static str) -> Param {
    Param { kind: ParamType::Boolean, ..text(name) }
}

/// An integer from zero up.
pub fn count(name: &'static str) -> Param {
    Param { kind: ParamType::Integer, ..text(name) }
}

pub fn list(name: &'static str, format: ParamFormat) -> Param {
    Param { is_list: true, ..text(name).format(format) }
}

/// A parameter that means the same wherever it appears, as those in paths do.
pub fn standard(name: &'static str) -> Param {
    match name {
        "node" => text(name).format(ParamFormat::Node),
        "poolid" => text(name).format(ParamFormat::Pool),
        "roleid" => text(name).format(ParamFormat::Role),
        "groupid" => text(name).format(ParamFormat::Group),
        "storage" => text(name).format(ParamFormat::Storage),
        "tokenid" => text(name).pattern(REALM),
        "userid" => text(name).format(ParamFormat::User).length(0, 64),
        "vmid" => count(name).format(ParamFormat::Vmid),
        _ => text(name),
    }
}

impl Param {
    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn format(self, format: ParamFormat) -> Self {
        Self { format: Some(format), ..self }
    }

    pub fn pattern(self, pattern: &'static str) -> Self {
        Self { pattern: Some(pattern), ..self }
    }

    pub fn length(self, min: usize, max: usize) -> Self {
        Self { lengths: (min, max), ..self }
    }

    pub fn one_of(self, choices: &'static [&'static str]) -> Self {
        Self { choices, ..self }
    }

    pub fn requires(self, other: &'static str) -> Self {
        Self { requires: Some(other), ..self }
    }

    pub fn type_name(&self) -> &'static str {
        match self.kind {
            ParamType::Text => "string",
            ParamType::Boolean => "boolean",
            ParamType::Integer => "integer",
        }
    }

    /// The first thing wrong with a value, in the order of Proxmox's checks.
    fn validation_error(&self, value: &str, release: PveRelease) -> Option<String> {
        let has_type = match self.kind {
            ParamType::Text => true,
            ParamType::Boolean => value == "0" || value == "1",
            ParamType::Integer => matches(r"[+-]?\d+", value),
        };
        let items: Vec<_> = if self.is_list { split_list(value).collect() } else { vec![value] };
        let malformed = self
            .format
            .and_then(|it| items.iter().find_map(|item| it.validation_error(item, release)));
        let ((min, max), length) = (self.lengths, value.chars().count());
        Some(if value == OBJECT {
            format!("type check ('{}') failed - got HASH", self.type_name())
        } else if value.contains('\0') && !self.is_list {
            format!("type check ('{}') failed - got ARRAY", self.type_name())
        } else if !has_type {
            format!("type check ('{}') failed - got '{value}'", self.type_name())
        } else if let Some(why) = malformed {
            format!("invalid format - {why}\n")
        } else if self.pattern.is_some_and(|pattern| !matches(pattern, value)) {
            "value does not match the regex pattern".into()
        } else if length > max {
            format!("value may only be {max} characters long")
        } else if length < min {
            format!("value must be at least {min} characters long")
        } else if self.kind == ParamType::Integer && value.starts_with('-') {
            "value must have a minimum value of 0".into()
        } else if !self.choices.is_empty() && !self.choices.contains(&value) {
            format!(
                "value '{value}' does not have a value in the enumeration '{}'",
                self.choices.join(", ")
            )
        } else {
            return None;
        })
    }
}

/// Whether all of `text` matches.
pub fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(&format!("^(?:{pattern})$")).expect("patterns are constants").is_match(text)
}

impl ParamFormat {
    pub fn validation_error(self, value: &str, release: PveRelease) -> Option<String> {
        let unless_matches = |pattern, why: String| (!matches(pattern, value)).then_some(why);
        let invalid_value = |pattern, what| {
            unless_matches(pattern, format!("value does not look like a valid {what}"))
        };
        let name = |pattern, what| {
            unless_matches(pattern, format!("{what} name '{value}' contains invalid characters"))
        };
        match self {
            Self::ConfigId => unless_matches(
                r"(?i)[a-z][a-z0-9_-]+",
                format!("invalid configuration ID '{value}'"),
            ),
            Self::Content => unless_matches(
                "images|rootdir|vztmpl|iso|backup|snippets|import|none",
                format!("invalid content type '{value}'"),
            ),
            Self::Email => invalid_value(
                r"|[\w+~-]+(\.[\w+~-]+)*@[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)*",
                "email address",
            ),
            Self::Group => name(r"[\w.-]+", "group"),
            Self::Node => invalid_value("[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?", "node name"),
            Self::Pool if value.split('/').count() > 3 => {
                Some(format!("pool name '{value}' nested too deeply (max levels = 3)"))
            }
            Self::Pool => name(r"[\w.-]+(/[\w.-]+)*", "pool"),
            Self::Privilege if privileges::all(release).contains(value) => None,
            Self::Privilege => Some(format!("invalid privilege '{value}'")),
            Self::Realm => invalid_value(REALM, "realm"),
            Self::Role => name(r"[\w.-]+", "role"),
            Self::Storage if value.len() < 2 => {
                Some(format!("storage ID '{value}' cannot be shorter than 2 characters"))
            }
            Self::Storage => unless_matches(
                r"(?i)[a-z][\w.-]*[a-z0-9]",
                format!("storage ID '{value}' contains illegal characters"),
            ),
            Self::Token => {
                let is_good = |(user, name)| userid_error(user).is_none() && matches(REALM, name);
                let why = format!("value '{value}' does not look like a valid token ID");
                (!split_token(value).is_some_and(is_good)).then_some(why)
            }
            Self::User => userid_error(value),
            Self::Vmid => invalid_value("[1-9][0-9]{2,8}", "VM ID"),
        }
    }
}

pub fn userid_error(id: &str) -> Option<String> {
    match id.chars().count() {
        ..3 => Some(format!("user name '{id}' is too short")),
        length @ 65.. => Some(format!("user name '{id}' is too long ({length} > 64)")),
        _ if matches(&format!(r"[^\s:/]+@{REALM}"), id) => None,
        _ => Some(format!("value '{id}' does not look like a valid user name")),
    }
}

/// Verifies a request's parameters. Like Proxmox, it reports all invalid ones at once.
pub fn verify(declared: &[Param], given: &Params, release: PveRelease) -> PveResult<()> {
    let mut errors = BTreeMap::new();
    for name in given.keys().filter(|name| !declared.iter().any(|param| param.name == *name)) {
        errors.insert(name.clone(), UNKNOWN.into());
    }
    for param in declared {
        let Some(value) = given.get(param.name) else {
            if param.is_required {
                errors
                    .insert(param.name.into(), "property is missing and it is not optional".into());
            }
            continue;
        };
        errors.extend(param.validation_error(value, release).map(|why| (param.name.into(), why)));
        if let Some(other) = param.requires.filter(|other| !given.contains_key(*other)) {
            let why = match release {
                PveRelease::Eight => {
                    format!("missing property - '{}' requires this property", param.name)
                }
                PveRelease::Nine => format!("missing property required by '{}'", param.name),
            };
            errors.insert(other.into(), why);
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(PveError::parameters(errors)) }
}
