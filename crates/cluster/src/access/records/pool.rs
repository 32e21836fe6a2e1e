//! A pool, without its members.

use pvelink_api::access::PoolDetails;
use pvelink_api::{ApiCall, Client, Credentials};
use pvelink_model::PoolName;

use super::{Error, Record, find};

/// Only with the name as a parameter, not in the path, does Proxmox take a nested pool.
const POOLS: &str = "/pools";

#[derive(PartialEq)]
pub struct Pool {
    pub name: PoolName,
    pub comment: String,
}

impl Record for Pool {
    type Id = PoolName;

    fn id(&self) -> &PoolName {
        &self.name
    }

    async fn read(api: &Client, name: &PoolName) -> Result<Option<Self>, Error> {
        let found: Option<[PoolDetails; 1]> =
            find(api, ApiCall::get(POOLS).with("poolid", name)).await?;
        Ok(found.map(|[pool]| Self { name: name.clone(), comment: pool.comment }))
    }

    fn creation(&self) -> ApiCall {
        self.fill(ApiCall::post(POOLS))
    }

    fn changes(&self, _: &Self, _: &Credentials) -> Result<Vec<ApiCall>, Error> {
        Ok(vec![self.fill(ApiCall::put(POOLS)).idempotent()])
    }

    fn deletion(name: &PoolName) -> ApiCall {
        ApiCall::delete(POOLS).with("poolid", name)
    }
}

impl Pool {
    fn fill(&self, call: ApiCall) -> ApiCall {
        call.with("poolid", &self.name).with("comment", &self.comment)
    }
}
