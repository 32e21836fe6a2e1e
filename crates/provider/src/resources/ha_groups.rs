//! The data source `proxmox_ha_groups`.

use std::sync::LazyLock;

use pvelink_model::text::{excerpt, listed};

use crate::context::ProviderContext;
use crate::schema::prelude::*;

names! { TABLE => COMMENT, GROUP_NAME, ID, NODES, NOFAILBACK, RESTRICTED, TYPE }

static TABLE: LazyLock<BlockSpec> = LazyLock::new(|| {
    block("", "One HA group. On Proxmox 9, the node affinity rule of that name, or the one that the group became on the upgrade. It takes Sys.Audit on `/`.").attributes([
        attribute("group_name", Text, "The group, or the rule.").required(),
        attribute("id", Text, "The group's name.").or_computed(),
        attribute("nodes", Codec::text_list(), "Sorted, each as `NODE` or `NODE:PRIORITY`.").computed(),
        attribute("type", Text, "Always `group`.").computed(),
        attribute("restricted", Flag, "Whether its guests may run only on these nodes. A rule calls it `strict`.").computed(),
        attribute("nofailback", Flag, "Whether its guests stay where they are when a preferred node returns. For a rule, whether all of them have `failback` off.").computed(),
        attribute("comment", Text, "Its comment.").computed(),
    ])
});

pub struct HaGroupsSource(pub ProviderContext);

impl DataSourceType for HaGroupsSource {
    fn table(&self) -> Table {
        &TABLE
    }

    async fn read(&self, mut config: Value, _: &Operation) -> Result<Value> {
        let groups = self.0.api()?.ha_groups().await?;
        let name = config.text(GROUP_NAME);
        let names = [Some(name), name.strip_prefix("ha-group-")];
        let Some(group) = groups.iter().find(|group| names.contains(&Some(&group.name))) else {
            let text = format!("there is no HA group or node affinity rule {}", excerpt(name));
            let error = Issue::error(text).fix("make it").at(GROUP_NAME);
            let others = listed(groups.iter().take(10).map(|group| excerpt(&group.name)));
            let choice = (!others.is_empty()).then(|| format!("use one of: {others}"));
            return Err(choice.into_iter().fold(error, Issue::fix));
        };
        config.set(ID, group.name.as_str());
        config.set(NODES, group.nodes.iter().map(String::as_str).collect::<Value>());
        config.set(TYPE, "group");
        config.set(RESTRICTED, group.restricted);
        config.set(NOFAILBACK, group.nofailback);
        config.set(COMMENT, group.comment.as_str());
        Ok(config)
    }
}
