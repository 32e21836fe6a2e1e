//! Parses options as Perl's `Getopt::Long` does for Proxmox's tools.

use std::fmt::Write;

use crate::error::PveError;
use crate::params::{Param, ParamType, Params};

/// An invalid command line: the warnings of `Getopt::Long`, and the tool's error.
pub struct UsageError {
    pub warnings: String,
    pub failure: PveError,
}

fn usage_error(warnings: String, message: &str) -> UsageError {
    UsageError { warnings, failure: PveError::new(400, message) }
}

/// `positional` names the parameters that may be given without an option's name, in order.
pub fn parse(
    declared: &[Param],
    positional: &[&str],
    words: &[&str],
) -> Result<Params, UsageError> {
    let (mut params, mut bare, mut warnings) = (Params::new(), Vec::new(), String::new());
    let mut words = words.iter().copied().peekable();
    while let Some(word) = words.next() {
        if word == "--" {
            bare.extend(words.by_ref());
        } else if let Some(option) = option_in(word) {
            let (name, attached) =
                option.split_once('=').map_or((option, None), |(name, it)| (name, Some(it)));
            let found = find(declared, &name.to_lowercase()).and_then(|param| {
                let value = match param.kind {
                    ParamType::Boolean => attached
                        .or_else(|| words.next_if(|it| option_in(it).is_none()))
                        .or(Some("")),
                    _ => attached
                        .map_or_else(|| words.next(), |it| Some(it).filter(|it| !it.is_empty())),
                };
                Ok((param, value.ok_or(format!("Option {} requires an argument", param.name))?))
            });
            match found {
                Ok((param, value)) => store(&mut params, param, value),
                Err(warning) => drop(writeln!(warnings, "{warning}")),
            }
        } else {
            bare.push(word);
        }
    }
    if !warnings.is_empty() {
        return Err(usage_error(warnings, "unable to parse option"));
    }
    let is_required =
        |name: &&str| declared.iter().any(|param| param.name == *name && param.is_required);
    if bare.len() > positional.len() {
        return Err(usage_error(warnings, "too many arguments"));
    } else if positional[bare.len()..].iter().any(is_required) {
        return Err(usage_error(warnings, "not enough arguments"));
    }
    params.extend(positional.iter().zip(bare).map(|(name, value)| ((*name).into(), value.into())));
    for param in declared.iter().filter(|param| param.kind == ParamType::Boolean) {
        if let Some(value) = params.get_mut(param.name) {
            *value = match value.to_lowercase().as_str() {
                "" | "1" | "on" | "yes" | "true" => "1".into(),
                "0" | "off" | "no" | "false" => "0".into(),
                _ => return Err(usage_error(warnings, "unable to parse boolean option")),
            };
        }
    }
    Ok(params)
}

/// The option in `word`, after one dash or two.
fn option_in(word: &str) -> Option<&str> {
    word.strip_prefix("--").or_else(|| word.strip_prefix('-')).filter(|_| word != "-")
}

/// Finds an option by its name, or by a unique prefix.
fn find<'a>(declared: &'a [Param], name: &str) -> Result<&'a Param, String> {
    let mut found: Vec<_> = declared.iter().filter(|param| param.name.starts_with(name)).collect();
    found.sort_by_key(|param| param.name);
    match found[..] {
        [] => Err(format!("Unknown option: {name}")),
        [first, ..] if first.name == name || found.len() == 1 => Ok(first),
        _ => {
            let names: Vec<_> = found.iter().map(|param| param.name).collect();
            Err(format!("Option {name} is ambiguous ({})", names.join(", ")))
        }
    }
}

/// Stores an option's value. A repeated list option appends, and any other keeps its last value.
fn store(params: &mut Params, param: &Param, value: &str) {
    let earlier = params.get(param.name).filter(|_| param.is_list);
    let value = earlier.map_or_else(|| value.into(), |earlier| format!("{earlier},{value}"));
    params.insert(param.name.into(), value);
}
