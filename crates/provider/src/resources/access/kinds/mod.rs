//! The arguments of roles, users, tokens, ACLs and pools. Here are those that several have.

mod acl;
mod pool;
mod role;
mod token;
mod user;

use std::time::{Duration, UNIX_EPOCH};

use pvelink_api::UserId;
use pvelink_cluster::access::records::as_stored;
use pvelink_tfplugin::Mode::Optional;
use pvelink_tfplugin::{Diagnostic, Value};

use super::field::{Field, as_a, blame};

/// The last second of the year 9999, after which RFC 3339 has no dates.
const END_OF_TIME: u64 = 253_402_300_799;

fn comment() -> Field {
    Field::text("comment", Optional, "Any text.").spelt(free_text)
}

fn expiration() -> Field {
    Field::text(
        "expiration_date",
        Optional,
        "In UTC, such as `2030-01-31T00:00:00Z`. Default: never.",
    )
    .spelt(|text| seconds(text).map(date))
}

fn expire(value: &Value) -> Result<u64, Diagnostic> {
    let given = value["expiration_date"].as_str();
    given.map_or(Ok(0), seconds).map_err(|why| blame("expiration_date", why))
}

fn seconds(date: &str) -> Result<u64, String> {
    let since =
        humantime::parse_rfc3339(date).ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    // To Proxmox, the first second of 1970 would be never.
    let seconds = since.map(|since| since.as_secs()).filter(|seconds| *seconds > 0);
    seconds.ok_or_else(|| "it is not a time in UTC after 1970, such as 2030-01-31T00:00:00Z".into())
}

/// Empty for never.
fn date(seconds: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(END_OF_TIME));
    if seconds == 0 { String::new() } else { humantime::format_rfc3339_seconds(time).to_string() }
}

fn words<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    value[name].items().iter().filter_map(Value::as_str)
}

#[expect(clippy::unnecessary_wraps, reason = "it is a Spelling")]
fn free_text(text: &str) -> Result<String, String> {
    Ok(as_stored(text).to_owned())
}

fn user(text: &str) -> Result<String, String> {
    as_a::<UserId>(text).map_err(|why| format!("it {why}\nfix: give one such as terraform@pve"))
}

#[cfg(test)]
mod tests;
