//! A pool, without its members.

use pvelink_api::access::PoolDetails;
use pvelink_api::{Call, Client, Credentials};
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
            find(api, Call::get(POOLS).with("poolid", name)).await?;
        Ok(found.map(|[pool]| Self { name: name.clone(), comment: pool.comment }))
    }

    fn creation(&self) -> Call {
        self.fill(Call::post(POOLS))
    }

    fn changes(&self, _: &Self, _: &Credentials) -> Result<Vec<Call>, Error> {
        Ok(vec![self.fill(Call::put(POOLS)).idempotent()])
    }

    fn deletion(name: &PoolName) -> Call {
        Call::delete(POOLS).with("poolid", name)
    }
}

impl Pool {
    fn fill(&self, call: Call) -> Call {
        call.with("poolid", &self.name).with("comment", &self.comment)
    }
}
