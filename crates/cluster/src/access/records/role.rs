//! A role and its privileges.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use pvelink_api::{ApiCall, Client, Credentials};
use pvelink_model::checked_name;
use serde::de::IgnoredAny;

use super::{AccessRecord, RecordError, find};

checked_name!(RoleName, "-._", "a role's name (a letter or digit, then those, '-', '.' or '_')");
checked_name!(Privilege, ".", "one privilege, such as VM.Audit");

#[derive(PartialEq)]
pub struct RoleRecord {
    pub name: RoleName,
    pub privileges: BTreeSet<Privilege>,
}

impl AccessRecord for RoleRecord {
    type Id = RoleName;

    fn id(&self) -> &RoleName {
        &self.name
    }

    async fn read(api: &Client, name: &RoleName) -> Result<Option<Self>, RecordError> {
        let found: Option<BTreeMap<_, IgnoredAny>> = find(api, ApiCall::get(path(name))).await?;
        Ok(found.map(|held| Self { name: name.clone(), privileges: held.into_keys().collect() }))
    }

    fn creation(&self) -> ApiCall {
        self.with_fields(ApiCall::post("/access/roles").with("roleid", &self.name))
    }

    fn changes(&self, _: &Self, _: &Credentials) -> Result<Vec<ApiCall>, RecordError> {
        Ok(vec![self.with_fields(ApiCall::put(path(&self.name))).idempotent()])
    }

    fn deletion(name: &RoleName) -> ApiCall {
        ApiCall::delete(path(name))
    }
}

impl RoleRecord {
    fn with_fields(&self, call: ApiCall) -> ApiCall {
        call.with("privs", self.privileges.iter().join(","))
    }
}

fn path(name: &RoleName) -> String {
    format!("/access/roles/{name}")
}
