//! Environment variables that stand in for flags.

use std::fmt::Display;
use std::str::FromStr;

use pvelink_connect::Environment;

use crate::{CommandError, CommandResult};

/// The flag's value, or else the variable's.
pub fn flag_or_variable<T: FromStr<Err: Display>>(
    given: Option<T>,
    name: &str,
) -> CommandResult<Option<T>> {
    if given.is_some() { Ok(given) } else { read(name, str::parse) }
}

pub fn switch(name: &str) -> CommandResult<bool> {
    Ok(read(name, pvelink_connect::parse_bool)?.unwrap_or_default())
}

/// The flag's values, or else the variable's, which commas or white space separate.
pub fn list<T: FromStr<Err: Display>>(given: Vec<T>, name: &str) -> CommandResult<Vec<T>> {
    if !given.is_empty() {
        return Ok(given);
    }
    let items = |text: &str| {
        let items = text.split(|c: char| c == ',' || c.is_whitespace());
        items.filter(|item| !item.is_empty()).map(str::parse).collect::<Result<Vec<T>, _>>()
    };
    Ok(read(name, items)?.unwrap_or_default())
}

/// `None` if the variable is unset or empty.
pub fn read<T, E: Display>(
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> CommandResult<Option<T>> {
    let value = Environment::current().get(name).map(parse);
    value.transpose().map_err(|why| CommandError::usage(format!("{name}: {why}")))
}
