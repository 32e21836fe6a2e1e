//! One role, given to one user, token or group on one path.

use std::str::FromStr;

use pvelink_api::access;
use pvelink_api::{ApiCall, Client, Credentials, TokenId, UserId};
use pvelink_model::Invalid;

use super::{AccessRecord, GroupName, RecordError, RoleName};

/// Under each of these paths, the privilege to create an object also allows seeing its ACLs.
const ALLOCATE_PRIVILEGES: [(&str, &str); 3] =
    [("/storage/", "Datastore.Allocate"), ("/vms/", "VM.Allocate"), ("/pool/", "Pool.Allocate")];

#[derive(PartialEq)]
pub struct AclRecord {
    pub id: AclId,
    pub propagate: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{path}?{subject}?{role}")]
pub struct AclId {
    pub path: AclPath,
    pub subject: AclSubject,
    pub role: RoleName,
}

/// A path, normalised as Proxmox lists it.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub struct AclPath(String);

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum AclSubject {
    User(UserId),
    Token(TokenId),
    Group(GroupName),
}

impl AccessRecord for AclRecord {
    type Id = AclId;

    fn id(&self) -> &AclId {
        &self.id
    }

    async fn read(api: &Client, id: &AclId) -> Result<Option<Self>, RecordError> {
        let listed: Vec<access::AclEntry> = api.call(ApiCall::get("/access/acl")).await?;
        let (subject, role) = (id.subject.to_string(), id.role.as_str());
        let mut here = listed.iter().filter(|acl| acl.path == id.path.0).peekable();
        // Proxmox silently leaves out the ACLs that the login may not see. Taking one for gone
        // would leave it in force after a destroy.
        if here.peek().is_none() && !id.path.is_visible(api).await? {
            let login = api.credentials().login();
            return Err(RecordError::Hidden { path: id.path.clone(), login });
        }
        let found = here.find(|acl| acl.subject == subject && acl.role == role);
        Ok(found.map(|acl| Self { id: id.clone(), propagate: acl.propagate }))
    }

    fn creation(&self) -> ApiCall {
        self.id.call().flag("propagate", self.propagate)
    }

    fn changes(&self, _: &Self, _: &Credentials) -> Result<Vec<ApiCall>, RecordError> {
        Ok(vec![self.creation().idempotent()])
    }

    fn deletion(id: &AclId) -> ApiCall {
        id.call().flag("delete", true)
    }
}

impl AclId {
    fn call(&self) -> ApiCall {
        let call = ApiCall::put("/access/acl").with("path", &self.path).with("roles", &self.role);
        call.with(self.subject.parameter(), &self.subject)
    }
}

impl AclSubject {
    /// The parameter of `PUT /access/acl` that takes it.
    fn parameter(&self) -> &'static str {
        match self {
            Self::User(_) => "users",
            Self::Token(_) => "tokens",
            Self::Group(_) => "groups",
        }
    }
}

impl AclPath {
    async fn is_visible(&self, api: &Client) -> Result<bool, RecordError> {
        let owner = ALLOCATE_PRIVILEGES.iter().find(|(prefix, _)| self.0.starts_with(prefix));
        if let Some((_, privilege)) = owner
            && api.has_privilege(privilege, &self.0).await?
        {
            return Ok(true);
        }
        Ok(api.has_privilege("Permissions.Modify", &self.0).await?
            || api.has_privilege("Sys.Audit", "/access").await?)
    }
}

impl FromStr for AclPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !text.starts_with('/')
            || !text.chars().all(|c| c.is_ascii_alphanumeric() || "/-._".contains(c))
        {
            return Err(Invalid::new(text, "an ACL's path, such as /, /vms/100 or /pool/ci"));
        }
        let parts: Vec<_> = text.split('/').filter(|part| !part.is_empty()).collect();
        Ok(Self(format!("/{}", parts.join("/"))))
    }
}

impl FromStr for AclSubject {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let subject = (text.parse().map(Self::Token).ok())
            .or_else(|| text.parse().map(Self::User).ok())
            .or_else(|| text.parse().map(Self::Group).ok());
        // Proxmox would read `,` or `;` as a list, and grant the role to each part. The error hides
        // the text, which may be a secret.
        subject.filter(|_| !text.contains([',', ';'])).ok_or_else(|| {
            Invalid::new("(hidden)", "one user (name@realm), token (name@realm!token) or group")
        })
    }
}

impl FromStr for AclId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Of the three, only a user's name may hold a question mark.
        let parts =
            text.split_once('?').and_then(|(path, rest)| Some((path, rest.rsplit_once('?')?)));
        let (path, (subject, role)) = parts
            .ok_or_else(|| Invalid::new(text, "an ACL's id, such as /vms?ci@pve?PVEAuditor"))?;
        Ok(Self { path: path.parse()?, subject: subject.parse()?, role: role.parse()? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn an_id_names_a_user_a_token_or_a_group() {
        for (text, form) in [
            ("//vms/?who?@pve?Role", "path=/vms roles=Role users=who?@pve"),
            ("/?ci@pve!tf?Role", "path=/ roles=Role tokens=ci@pve!tf"),
            ("/pool/a/b?ops?Role", "path=/pool/a/b roles=Role groups=ops"),
        ] {
            let AclId { path, subject, role } = text.parse().unwrap();
            let list = subject.parameter();
            assert_eq!(format!("path={path} roles={role} {list}={subject}"), form);
        }
    }

    #[test]
    fn a_name_cannot_become_a_list() {
        for bad in ["/?a@pve,b@pve?Role", "/?a@pve;b@pve?Role", "/?a b?Role", "/?ops?Role,Other"] {
            assert!(bad.parse::<AclId>().is_err(), "{bad}");
        }
    }

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]
        #[test]
        fn what_parses_prints_as_itself(text in "/[a/.]{0,4}\\?[ab?!é,]{1,3}(@pve(!tf)?)?\\?[R?.]{1,2}") {
            if let Ok(id) = text.parse::<AclId>() {
                proptest::prop_assert_eq!(id.to_string().parse(), Ok(id));
            }
        }
    }
}
