//! Keeps the guest as the last refresh saw it, for the apply that follows.
//!
//! It goes into the private state of the refresh. That of the plan would not do: Terraform plans
//! again just before it applies, and gives the apply only the result of that second plan.

use pvelink_cluster::guest::GuestAtPlan;
use serde_json::{Map, Value};

const KEY: &str = "pvelink_guest_at_plan";

pub fn read(private: &[u8]) -> Option<GuestAtPlan> {
    serde_json::from_value(parse(private).remove(KEY)?).ok()
}

/// `private`, with `guest` in place of the one that it had.
pub fn replace(private: &[u8], guest: Option<GuestAtPlan>) -> Vec<u8> {
    let mut object = parse(private);
    object.remove(KEY);
    object.extend(guest.map(|guest| (KEY.to_owned(), serde_json::json!(guest))));
    if object.is_empty() { Vec::new() } else { Value::Object(object).to_string().into_bytes() }
}

fn parse(private: &[u8]) -> Map<String, Value> {
    serde_json::from_slice(private).unwrap_or_default()
}
