//! Reads HA groups, and the rules that replace them in release 9. Tests write these files directly.

use serde_json::Value;

use crate::call::HandlerCall;
use crate::cluster::PveRelease;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveResult, die};
use crate::files::sections::SectionFile;
use crate::params::text;

pub fn endpoints(release: PveRelease) -> Vec<ApiEndpoint> {
    let rules = ApiEndpoint::new("GET /cluster/ha/rules", rules)
        .params([text("type").one_of(&["node-affinity", "resource-affinity"])]);
    let all = [
        Some(ApiEndpoint::new("GET /cluster/ha/groups", groups)),
        (release == PveRelease::Nine).then_some(rules),
    ];
    all.into_iter()
        .flatten()
        .map(|it| it.rule(AccessRule::AnyPrivilege("/", &["Sys.Audit"])))
        .collect()
}

fn groups(call: &HandlerCall) -> PveResult<Value> {
    let groups = SectionFile::read(&call.cluster.folder, "ha/groups.cfg")?;
    if call.cluster.release == PveRelease::Nine && groups.sections.is_empty() {
        die!("cannot index groups: ha groups have been migrated to rules");
    }
    Ok(groups.sections.iter().map(|group| groups.show(group, "group")).collect())
}

fn rules(call: &HandlerCall) -> PveResult<Value> {
    let rules = SectionFile::read(&call.cluster.folder, "ha/rules.cfg")?;
    let listed = rules.sections.iter().filter(|rule| call.filter_matches("type", &rule.kind));
    Ok(listed.map(|rule| rules.show(rule, "rule")).collect())
}
