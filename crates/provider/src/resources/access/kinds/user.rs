//! The resource `proxmox_user`.

use std::sync::LazyLock;

use pvelink_cluster::access::records::{GroupName, UserRecord};

use super::attributes::{expiration, format_date, free_text, id_part, parse_date, switch, user_id};
use crate::resources::access::record::{RecordKind, record_table};
use crate::schema::prelude::*;

names! { TABLE => COMMENT, EMAIL, ENABLED, EXPIRATION_DATE, FIRST_NAME, GROUPS, LAST_NAME, PASSWORD, USER_ID }

static TABLE: LazyLock<BlockSpec> = LazyLock::new(|| {
    let password = "Only for the realms `pve` and `pam`. A token can set it at creation, but not change it. \
        It cannot be read back, and stays when this is removed.";
    let groups = "All the groups that it is in. They must exist.";
    record_table::<UserRecord>("A user. Destroying it also removes all of its tokens and ACLs.")
        .attributes([
            id_part("user_id", "`name@realm`.").canonical(user_id),
            attribute("password", Text, password).with(Sensitive),
            switch("enabled", true, "Whether it and its tokens may log in."),
            attribute("groups", Codec::text_set(), groups).canonical(canonical_as::<GroupName>),
            attribute("email", Text, "Its mail address."),
            free_text("first_name"),
            free_text("last_name"),
            free_text("comment"),
            expiration(),
        ])
});

impl RecordKind for UserRecord {
    const RESOURCE: &str = "proxmox_user";
    const NOUN: &str = "user";
    const ID_EXAMPLE: &str = "terraform@pve";

    fn table() -> Table {
        &TABLE
    }

    fn from_value(value: &Value) -> Result<Self> {
        Ok(Self {
            id: value.required(USER_ID, str::parse)?,
            comment: value.text(COMMENT).into(),
            email: value.text(EMAIL).into(),
            first_name: value.text(FIRST_NAME).into(),
            last_name: value.text(LAST_NAME).into(),
            enabled: value.is_true(ENABLED),
            expire: value.optional(EXPIRATION_DATE, parse_date)?.unwrap_or(0),
            groups: value.texts(GROUPS).map(str::to_owned).collect(),
            password: value.get(PASSWORD),
        })
    }

    fn to_value(&self) -> Value {
        let groups: Value = self.groups.iter().map(String::as_str).collect();
        Value::object([
            (USER_ID, self.id.to_string().into()),
            (COMMENT, non_empty(&self.comment)),
            (EMAIL, non_empty(&self.email)),
            (FIRST_NAME, non_empty(&self.first_name)),
            (LAST_NAME, non_empty(&self.last_name)),
            (ENABLED, self.enabled.into()),
            (EXPIRATION_DATE, format_date(self.expire)),
            (GROUPS, (!self.groups.is_empty()).then_some(groups).into()),
        ])
    }
}
