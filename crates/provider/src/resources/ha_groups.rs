//! The data source `proxmox_ha_groups`.

use pvelink_model::text::{excerpt, listed};
use pvelink_tfplugin::{Attribute, Block, Call, DataSource, Diagnostic, Mode, Type, Value};

use crate::{Context, wording};

pub struct HaGroups(pub Context);

impl DataSource for HaGroups {
    fn schema(&self) -> Block {
        use Type::{Bool, String};
        let found = |kind, description| Attribute::new(kind, Mode::Computed, description);
        Block::new("One HA group. On Proxmox 9, the node affinity rule of that name, or the one that the group became on the upgrade. It takes Sys.Audit on `/`.")
            .attribute("group_name", Attribute::new(String, Mode::Required, "The group, or the rule."))
            .attribute("id", Attribute::new(String, Mode::OptionalComputed, "The group's name."))
            .attribute("nodes", found(Type::list(String), "Sorted, each as `NODE` or `NODE:PRIORITY`."))
            .attribute("type", found(String, "Always `group`."))
            .attribute("restricted", found(Bool, "Whether its guests may run only on these nodes. A rule calls it `strict`."))
            .attribute("nofailback", found(Bool, "Whether its guests stay where they are when a preferred node returns. For a rule, whether all of them have `failback` off."))
            .attribute("comment", found(String, "Its comment."))
    }

    async fn read(&self, mut config: Value, _: &Call) -> Result<Value, Diagnostic> {
        let groups = self.0.api()?.ha_groups().await.map_err(wording::error)?;
        let name = config["group_name"].as_str().unwrap_or_default();
        let names = [Some(name), name.strip_prefix("ha-group-")];
        let Some(group) = groups.iter().find(|group| names.contains(&Some(&group.name))) else {
            let others = match listed(groups.iter().take(10).map(|group| excerpt(&group.name))) {
                others if others.is_empty() => others,
                others => format!(", or use one of: {others}"),
            };
            let name = excerpt(name);
            let message =
                format!("there is no HA group or node affinity rule {name}\nfix: make it{others}");
            return Err(Diagnostic::error(message).at("group_name"));
        };
        config.set("id", group.name.as_str());
        config.set("nodes", group.nodes.iter().map(String::as_str).collect::<Value>());
        config.set("type", "group");
        config.set("restricted", group.restricted);
        config.set("nofailback", group.nofailback);
        config.set("comment", group.comment.as_str());
        Ok(config)
    }
}
