//! The attributes that several kinds of record have.

use std::time::{Duration, UNIX_EPOCH};

use pvelink_api::UserId;
use pvelink_cluster::access::records::as_stored;

use crate::schema::prelude::*;

/// The last second of the year 9999, after which RFC 3339 has no dates.
const LAST_SECOND: u64 = 253_402_300_799;

/// A required part of the record's id.
pub fn id_part(name: &'static str, description: &str) -> AttributeSpec {
    attribute(name, Text, description).required().with(Replaces)
}

pub fn switch(name: &'static str, default: bool, description: &str) -> AttributeSpec {
    attribute(name, Flag, description).or_computed().default(default)
}

pub fn free_text(name: &'static str) -> AttributeSpec {
    attribute(name, Text, "Any text.").canonical(|text| Ok(as_stored(text).to_owned()))
}

pub fn expiration() -> AttributeSpec {
    attribute("expiration_date", Text, "In UTC, such as `2030-01-31T00:00:00Z`. Default: never.")
        .canonical(|text| {
            Ok(format_date(parse_date(text)?).as_str().unwrap_or_default().to_owned())
        })
}

/// In seconds since 1970.
pub fn parse_date(date: &str) -> Result<u64, &'static str> {
    let since =
        humantime::parse_rfc3339(date).ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    // To Proxmox, 0 means never.
    let seconds = since.map(|since| since.as_secs()).filter(|seconds| *seconds > 0);
    seconds.ok_or("it is not a time in UTC after 1970, such as 2030-01-31T00:00:00Z")
}

/// Null for never.
pub fn format_date(seconds: u64) -> Value {
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(LAST_SECOND));
    (seconds > 0).then(|| humantime::format_rfc3339_seconds(time).to_string()).into()
}

pub fn user_id(text: &str) -> Result<String> {
    let id = text.parse::<UserId>().map(|id| id.to_string());
    id.map_err(|why| Issue::error(format!("it {why}")).fix("give one such as terraform@pve"))
}
