//! The block `timeouts`, which Telmate's resources have from Terraform's older SDK.

use std::time::Duration;

use pvelink_tfplugin::{Call, Diagnostic, Nesting, Path, Value};

use crate::resources::guest::checks::expect;
use crate::resources::guest::field::{Codec, field};
use crate::resources::guest::group::{Group, group};

pub const NAMES: [&str; 5] = ["create", "read", "update", "delete", "default"];
const DEFAULT: Duration = Duration::from_secs(20 * 60);

pub fn block() -> Group {
    group("timeouts", "How long each operation may take. If unset, `default`, or else 20 minutes.")
        .repeated(Nesting::Single, 0)
        .fields(NAMES.map(|name| field(name, Codec::Text, "Such as `90s` or `1h`.")))
}

pub fn validate(config: &Value, call: &Call) {
    for (name, limit) in config["timeouts"].entries() {
        let Some(text) = limit.as_str().filter(|text| !text.trim().is_empty()) else { continue };
        let is_valid = humantime::parse_duration(text).is_ok();
        let verdict = expect(is_valid, text, "a duration, such as 90s or 1h30m");
        call.check(
            verdict
                .map_err(|why| Diagnostic::error(why).at(Path::from("timeouts").attribute(name))),
        );
    }
}

/// Runs `work` until it ends, its entry in the block of `value` runs out, or Ctrl-C.
pub async fn within<T>(
    value: &Value,
    operation: &str,
    call: &Call,
    work: impl Future<Output = Result<T, Diagnostic>>,
) -> Result<T, Diagnostic> {
    let given = |name: &str| humantime::parse_duration(value["timeouts"][name].as_str()?).ok();
    let limit = given(operation).or_else(|| given("default")).unwrap_or(DEFAULT);
    call.stop.or(tokio::time::timeout(limit, Box::pin(work))).await?.unwrap_or_else(|_| {
        Err(Diagnostic::error(format!(
            "the {operation} timed out after {}\nA task that Proxmox has started goes on.\n\
             fix: allow more in the timeouts block",
            humantime::format_duration(limit)
        )))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_written_as_in_go_and_a_mistake_is_named_at_its_entry() {
        let limits =
            serde_json::json!({"create": "1.5h", "read": "1h30m", "update": "", "delete": "soon"});
        let call = Call::default();
        validate(&Value::object([("timeouts", limits.into())]), &call);
        let found: Vec<_> =
            call.diagnostics().iter().map(|it| format!("{}: {}", it.path, it.summary)).collect();
        assert_eq!(found, ["timeouts.delete: 'soon' is not a duration, such as 90s or 1h30m"]);
    }
}
