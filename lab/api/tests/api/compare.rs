//! Compares two replies, ignoring their order and the values that differ on every run.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Value, json};

/// Checksums, uploads' names, UUIDs, the stamp of a VM's creation, and MACs other than the chosen
/// ones, whose fifth byte is 3.
static RANDOM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[0-9a-f]{64}|(<upload-dir>|/var/tmp)/pveupload-\w+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|creation-qemu=.*|BC:24:11:(0[2-9A-F]:..|[^0].:..|..:[^0].|..:0[^3]):..").unwrap()
});

/// The keys whose values vary: secrets, times, load, machine sizes and certificate details.
const VARYING: &str = "CSRFPreventionToken ticket value digest upid pid pstart starttime uptime \
    cpu mem \
    netin netout rx-bytes rx-packets tx-bytes tx-packets avail used used_fraction ssl_fingerprint \
    fingerprint issuer pem notafter notbefore public-key-bits public-key-type ctime snaptime";

/// Sorts lists, and reduces the values of [`VARYING`] keys and of `varying_keys` to their type.
pub fn canonical(value: &Value, varying_keys: &[&str]) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<_> =
                items.iter().map(|item| canonical(item, varying_keys)).collect();
            items.sort_by_key(Value::to_string);
            items.into()
        }
        Value::Object(fields) => {
            let field = |key: &str, field: &Value| {
                let is_setting =
                    key == "value" && value.get("key").is_some_and(|it| it != "digest");
                let varies = !is_setting
                    && VARYING.split(' ').chain(varying_keys.iter().copied()).any(|it| it == key)
                    || value["type"] == "node" && ["maxmem", "disk", "maxdisk"].contains(&key)
                    || key == "total" && fields.contains_key("storage")
                    || key == "subject" && value["filename"] == "pve-root-ca.pem";
                match field {
                    Value::String(_) if varies => json!("<string>"),
                    Value::Number(_) if varies => json!("<number>"),
                    Value::String(list) if key == "content" => {
                        canonical(&list.split(',').collect(), varying_keys)
                    }
                    other => canonical(other, varying_keys),
                }
            };
            fields.iter().map(|(key, value)| (key, field(key, value))).collect()
        }
        // Three numbers in the middle differ from run to run.
        Value::String(text) if text.starts_with("UPID:") => {
            let parts = text.split(':').enumerate().filter(|(index, _)| !(2..5).contains(index));
            parts.map(|(_, part)| part).collect::<Vec<_>>().join(":").into()
        }
        Value::String(text) => RANDOM.replace_all(text, "<random>").into(),
        other => other.clone(),
    }
}

/// The smallest part in which two values differ.
pub fn difference(recorded: &Value, ours: &Value) -> Option<String> {
    let within = match (recorded, ours) {
        _ if recorded == ours => return None,
        (Value::Object(a), Value::Object(b)) => a
            .keys()
            .chain(b.keys())
            .find_map(|key| Some(format!("{key}: {}", difference(&recorded[key], &ours[key])?))),
        (Value::Array(a), Value::Array(b)) => {
            let only = |a: &[Value], b: &[Value]| {
                a.iter().filter(|it| !b.contains(it)).cloned().collect::<Value>()
            };
            Some(format!("only recorded {}\n    only ours {}", only(a, b), only(b, a)))
        }
        _ => None,
    };
    within.or_else(|| Some(format!("recorded {recorded}, ours {ours}")))
}
