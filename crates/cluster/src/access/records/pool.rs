//! A pool, without its members.

use pvelink_api::{ApiCall, Client, Credentials, PoolEntry};
use pvelink_model::PoolName;

use super::{AccessRecord, RecordError, find};

/// Proxmox accepts a nested pool only if its name is a parameter, and not part of the path.
const POOLS: &str = "/pools";

#[derive(PartialEq)]
pub struct PoolRecord {
    pub name: PoolName,
    pub comment: String,
}

impl AccessRecord for PoolRecord {
    type Id = PoolName;

    fn id(&self) -> &PoolName {
        &self.name
    }

    async fn read(api: &Client, name: &PoolName) -> Result<Option<Self>, RecordError> {
        let found: Option<[PoolEntry; 1]> =
            find(api, ApiCall::get(POOLS).with("poolid", name)).await?;
        Ok(found.map(|[pool]| Self { name: name.clone(), comment: pool.comment }))
    }

    fn creation(&self) -> ApiCall {
        self.with_fields(ApiCall::post(POOLS))
    }

    fn changes(&self, _: &Self, _: &Credentials) -> Result<Vec<ApiCall>, RecordError> {
        Ok(vec![self.with_fields(ApiCall::put(POOLS)).idempotent()])
    }

    fn deletion(name: &PoolName) -> ApiCall {
        ApiCall::delete(POOLS).with("poolid", name)
    }
}

impl PoolRecord {
    fn with_fields(&self, call: ApiCall) -> ApiCall {
        call.with("poolid", &self.name).with("comment", &self.comment)
    }
}
