//! The resource `proxmox_user`.

use pvelink_cluster::access::records::{GroupName, UserRecord};
use pvelink_tfplugin::Mode::{Optional, Required};
use pvelink_tfplugin::{Block, Diagnostic, Type, Value};

use super::{comment, date, expiration, expire, free_text, user, words};
use crate::resources::access::field::{Field, Fields, as_a, is_on, parsed, shown, text};
use crate::resources::access::record::Kind;

impl Kind for UserRecord {
    const RESOURCE: &str = "proxmox_user";
    const NOUN: &str = "user";
    const ID_EXAMPLE: &str = "terraform@pve";

    fn fields() -> Vec<Field> {
        let password = "Only for the realms `pve` and `pam`. A token can set it at creation, but not change it. \
            It cannot be read back, and stays when this is removed.";
        let groups = "All the groups that it is in. They must exist.";
        vec![
            Field::text("user_id", Required, "`name@realm`.").spelt(user).key(),
            Field::text("password", Optional, password).sensitive(),
            Field::switch("enabled", true, "Whether it and its tokens may log in."),
            Field::new("groups", Type::set(Type::String), Optional, groups)
                .spelt(as_a::<GroupName>),
            Field::text("email", Optional, "Its mail address."),
            Field::text("first_name", Optional, "Any text.").spelt(free_text),
            Field::text("last_name", Optional, "Any text.").spelt(free_text),
            comment(),
            expiration(),
        ]
    }

    fn schema(fields: &Fields) -> Block {
        fields.block("A user. Destroying it also removes all of its tokens and ACLs.")
    }

    fn parse(value: &Value) -> Result<Self, Diagnostic> {
        Ok(Self {
            id: parsed(value, "user_id")?,
            comment: text(value, "comment"),
            email: text(value, "email"),
            first_name: text(value, "first_name"),
            last_name: text(value, "last_name"),
            enabled: is_on(value, "enabled"),
            expire: expire(value)?,
            groups: words(value, "groups").map(str::to_owned).collect(),
            password: value["password"].as_str().map(str::to_owned),
        })
    }

    fn show(&self) -> Value {
        let groups: Value = self.groups.iter().map(String::as_str).collect();
        Value::object([
            ("user_id", self.id.to_string().into()),
            ("comment", shown(&self.comment)),
            ("email", shown(&self.email)),
            ("first_name", shown(&self.first_name)),
            ("last_name", shown(&self.last_name)),
            ("enabled", self.enabled.into()),
            ("expiration_date", shown(&date(self.expire))),
            ("groups", (!self.groups.is_empty()).then_some(groups).into()),
        ])
    }
}
