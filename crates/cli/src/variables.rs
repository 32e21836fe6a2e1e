//! Environment variables that stand in for flags.

use std::fmt::Display;
use std::str::FromStr;

use pvelink_connect::Environment;

use crate::error::{CommandError, CommandResult};

/// The flag's value, or else the variable's.
pub fn flag_or<T>(
    given: Option<T>,
    variable: impl FnOnce() -> CommandResult<Option<T>>,
) -> CommandResult<Option<T>> {
    if given.is_some() { Ok(given) } else { variable() }
}

/// `None` if it is unset or empty.
pub fn variable<T: FromStr<Err: Display>>(name: &str) -> CommandResult<Option<T>> {
    read(name, str::parse)
}

pub fn switch(name: &str) -> CommandResult<bool> {
    Ok(read(name, pvelink_connect::parse_bool)?.unwrap_or_default())
}

pub fn list<T: FromStr<Err: Display>>(name: &str, given: Vec<T>) -> CommandResult<Vec<T>> {
    if !given.is_empty() {
        return Ok(given);
    }
    let items = |text: &str| {
        let items = text.split(|c: char| c == ',' || c.is_whitespace());
        items.filter(|item| !item.is_empty()).map(str::parse).collect::<Result<Vec<T>, _>>()
    };
    Ok(read(name, items)?.unwrap_or_default())
}

pub fn read<T, E: Display>(
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> CommandResult<Option<T>> {
    let value = Environment::current().get(name).map(parse);
    value.transpose().map_err(|why| CommandError::usage(format!("{name}: {why}")))
}
