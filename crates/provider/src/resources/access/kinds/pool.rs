//! The resource `proxmox_pool`.

use pvelink_cluster::access::records::PoolRecord;
use pvelink_model::PoolName;
use pvelink_tfplugin::Mode::{Optional, OptionalComputed, Required};
use pvelink_tfplugin::{Attribute, Block, Change, Diagnostic, Nested, Nesting, Type, Value};

use super::free_text;
use crate::resources::access::field::{Field, Fields, as_a, parsed, shown, text};
use crate::resources::access::record::Kind;

impl Kind for PoolRecord {
    const RESOURCE: &str = "proxmox_pool";
    const NOUN: &str = "pool";
    const ID_PREFIX: &str = "pools/";
    const ID_EXAMPLE: &str = "pools/ci";

    fn fields() -> Vec<Field> {
        vec![
            Field::text("poolid", Required, "Its name; `parent/child` for a nested pool.")
                .spelt(as_a::<PoolName>)
                .key(),
            Field::text("comment", OptionalComputed, "Default: `Managed by Terraform.`")
                .spelt(free_text)
                .or("Managed by Terraform."),
        ]
    }

    fn schema(fields: &Fields) -> Block {
        let ignored = Attribute::new(Type::String, Optional, "No effect.");
        let timeouts = crate::timeouts::NAMES.into_iter().fold(
            Block::new("Accepted for Telmate's configurations. A pool takes no task to wait for."),
            |block, name| block.attribute(name, ignored.clone()),
        );
        fields
            .block("A pool. A VM joins it through its own `pool`. Only an empty pool is destroyed.")
            .block("timeouts", Nested::new(Nesting::Single, timeouts))
    }

    fn parse(value: &Value) -> Result<Self, Diagnostic> {
        Ok(Self { name: parsed(value, "poolid")?, comment: text(value, "comment") })
    }

    fn show(&self) -> Value {
        Value::object([("poolid", self.name.as_str().into()), ("comment", shown(&self.comment))])
    }

    /// Telmate 2.9 had no default comment, and its pools are not to change by moving here.
    fn amend_plan(planned: &mut Value, Change { prior, config, .. }: &Change) {
        if !prior.is_null() && config["comment"].is_null() && text(prior, "comment").is_empty() {
            planned.set("comment", prior["comment"].clone());
        }
    }
}
