//! The resource `proxmox_acl`.

use pvelink_api::TokenId;
use pvelink_cluster::access::records::{
    AclId, AclPath, AclRecord, AclSubject, GroupName, RoleName,
};
use pvelink_tfplugin::Mode::{Optional, Required};
use pvelink_tfplugin::{Block, Diagnostic, Value};

use super::user;
use crate::resources::access::field::{Field, Fields, as_a, is_on, parsed, text};
use crate::resources::access::record::Kind;

const SUBJECTS: [&str; 3] = ["user_id", "token_id", "group_id"];

impl Kind for AclRecord {
    const RESOURCE: &str = "proxmox_acl";
    const NOUN: &str = "ACL";
    const ID_EXAMPLE: &str = "/vms?terraform@pve?Provisioner";

    fn fields() -> Vec<Field> {
        vec![
            Field::text("path", Required, "Such as `/` or `/pool/ci`.")
                .spelt(as_a::<AclPath>)
                .key(),
            Field::text("role_id", Required, "The role to give.").spelt(as_a::<RoleName>).key(),
            Field::text("user_id", Optional, "The user to give it to.").spelt(one_user).key(),
            Field::text("token_id", Optional, "The token, as `name@realm!token`.")
                .spelt(one_token)
                .key(),
            Field::text("group_id", Optional, "The group.").spelt(as_a::<GroupName>).key(),
            Field::switch("propagate", true, "Whether it also holds below the path."),
        ]
    }

    fn schema(fields: &Fields) -> Block {
        fields.block("One role, given to one user, token or group on one path. Other ACLs on that path are left alone.")
    }

    fn validate(config: &Value) -> Result<(), Diagnostic> {
        let given = SUBJECTS.iter().filter(|name| !text(config, name).is_empty()).count();
        if given == 1 || given == 0 && SUBJECTS.iter().any(|name| config[*name].is_unknown()) {
            return Ok(());
        }
        Err(Diagnostic::error(
            "an ACL is for exactly one user, token or group\n\
             fix: set one of `user_id`, `token_id` and `group_id`; a token with privilege separation needs two ACLs",
        ))
    }

    fn parse(value: &Value) -> Result<Self, Diagnostic> {
        Self::validate(value)?;
        let subject = SUBJECTS.into_iter().find(|name| !value[*name].is_null());
        let id = AclId {
            path: parsed(value, "path")?,
            subject: parsed(value, subject.unwrap_or_default())?,
            role: parsed(value, "role_id")?,
        };
        Ok(Self { id, propagate: is_on(value, "propagate") })
    }

    fn show(&self) -> Value {
        let subject = match self.id.subject {
            AclSubject::User(_) => "user_id",
            AclSubject::Token(_) => "token_id",
            AclSubject::Group(_) => "group_id",
        };
        Value::object([
            ("path", self.id.path.to_string().into()),
            (subject, self.id.subject.to_string().into()),
            ("role_id", self.id.role.as_str().into()),
            ("propagate", self.propagate.into()),
        ])
    }
}

fn one_user(text: &str) -> Result<String, String> {
    user(text).and_then(|_| as_a::<AclSubject>(text))
}

fn one_token(text: &str) -> Result<String, String> {
    let fix = "fix: give a proxmox_user_token's `id`, such as terraform@pve!ci";
    as_a::<TokenId>(text).map_err(|why| format!("it {why}\n{fix}"))?;
    as_a::<AclSubject>(text)
}
