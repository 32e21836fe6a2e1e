//! The resource `proxmox_role`.

use pvelink_cluster::access::records::{Privilege, RoleName, RoleRecord};
use pvelink_tfplugin::Mode::Required;
use pvelink_tfplugin::{Block, Diagnostic, Type, Value};

use super::words;
use crate::resources::access::field::{Field, Fields, as_a, parsed};
use crate::resources::access::record::Kind;

impl Kind for RoleRecord {
    const RESOURCE: &str = "proxmox_role";
    const NOUN: &str = "role";
    const ID_EXAMPLE: &str = "Provisioner";

    fn fields() -> Vec<Field> {
        vec![
            Field::text("role_id", Required, "Its name, which must not start with `PVE`.")
                .spelt(own_role)
                .key(),
            Field::new("privileges", Type::set(Type::String), Required, "Such as `VM.Audit`.")
                .spelt(as_a::<Privilege>),
        ]
    }

    fn schema(fields: &Fields) -> Block {
        fields.block("A role. Destroying it also ends every ACL that gives it.")
    }

    fn parse(value: &Value) -> Result<Self, Diagnostic> {
        let privileges = words(value, "privileges").map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { name: parsed(value, "role_id")?, privileges })
    }

    fn show(&self) -> Value {
        Value::object([
            ("role_id", self.name.as_str().into()),
            ("privileges", self.privileges.iter().map(Privilege::as_str).collect()),
        ])
    }
}

fn own_role(text: &str) -> Result<String, String> {
    if text.to_ascii_lowercase().starts_with("pve") {
        return Err("Proxmox keeps names that start with PVE, in any case, for its own roles\nfix: choose another".into());
    }
    as_a::<RoleName>(text)
}
