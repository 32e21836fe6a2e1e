//! The resource `proxmox_acl`.

use std::sync::LazyLock;

use pvelink_api::TokenId;
use pvelink_cluster::access::records::{
    AclId, AclPath, AclRecord, AclSubject, GroupName, RoleName,
};

use super::attributes::{id_part, switch, user_id};
use crate::resources::access::record::{RecordKind, record_table};
use crate::schema::prelude::*;

names! { TABLE => GROUP_ID, PATH, PROPAGATE, ROLE_ID, TOKEN_ID, USER_ID }

const SUBJECTS: [AttributeName; 3] = [USER_ID, TOKEN_ID, GROUP_ID];

static TABLE: LazyLock<BlockSpec> = LazyLock::new(|| {
    let subject = |name, description| attribute(name, Text, description).with(Replaces);
    let description = "One role, given to one user, token or group on one path. Other ACLs on that path are left alone.";
    record_table::<AclRecord>(description).attributes([
        id_part("path", "Such as `/` or `/pool/ci`.").canonical(canonical_as::<AclPath>),
        id_part("role_id", "The role to give.").canonical(canonical_as::<RoleName>),
        subject("user_id", "The user to give it to.").canonical(one_user),
        subject("token_id", "The token, as `name@realm!token`.").canonical(one_token),
        subject("group_id", "The group.").canonical(canonical_as::<GroupName>),
        switch("propagate", true, "Whether it also holds below the path."),
    ])
});

impl RecordKind for AclRecord {
    const RESOURCE: &str = "proxmox_acl";
    const NOUN: &str = "ACL";
    const ID_EXAMPLE: &str = "/vms?terraform@pve?Provisioner";

    fn table() -> Table {
        &TABLE
    }

    fn validate(config: &Value) -> Result<()> {
        let given = SUBJECTS.iter().filter(|name| !config.text(**name).is_empty()).count();
        if given == 1 || given == 0 && SUBJECTS.iter().any(|name| config[*name].is_unknown()) {
            return Ok(());
        }
        Err(Issue::error("an ACL is for exactly one user, token or group")
            .fix("set one of `user_id`, `token_id` and `group_id`; a token with privilege separation needs two ACLs"))
    }

    fn from_value(value: &Value) -> Result<Self> {
        Self::validate(value)?;
        let subject = SUBJECTS.into_iter().find(|name| !value[*name].is_null());
        let id = AclId {
            path: value.required(PATH, str::parse)?,
            subject: value.required(subject.unwrap_or(USER_ID), str::parse)?,
            role: value.required(ROLE_ID, str::parse)?,
        };
        Ok(Self { id, propagate: value.is_true(PROPAGATE) })
    }

    fn to_value(&self) -> Value {
        let subject = match self.id.subject {
            AclSubject::User(_) => USER_ID,
            AclSubject::Token(_) => TOKEN_ID,
            AclSubject::Group(_) => GROUP_ID,
        };
        Value::object([
            (PATH, self.id.path.to_string().into()),
            (subject, self.id.subject.to_string().into()),
            (ROLE_ID, self.id.role.as_str().into()),
            (PROPAGATE, self.propagate.into()),
        ])
    }
}

fn one_user(text: &str) -> Result<String> {
    user_id(text).and_then(|_| canonical_as::<AclSubject>(text))
}

fn one_token(text: &str) -> Result<String> {
    let fix = "give a proxmox_user_token's `id`, such as terraform@pve!ci";
    text.parse::<TokenId>().map_err(|why| Issue::error(format!("it {why}")).fix(fix))?;
    canonical_as::<AclSubject>(text)
}
