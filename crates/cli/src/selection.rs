//! `ip`'s selectors for the commands that make an inventory. Ansible and AWX pass no arguments, so
//! each can come from the environment too.

use pvelink_ansible::Inventory;
use pvelink_cluster::addresses::{DEFAULT_WAIT, parse_wait};

use crate::connection::ConnectionArgs;
use crate::error::{CommandError, CommandResult};
use crate::search::{AddressRules, AddressScope, GuestListing, SearchArgs, SearchResult};
use crate::variables::{flag_or, list, read, switch, variable};

pub const VARIABLES: &str = "Where a selector is not given, its variable counts: PVELINK_GUESTS, \
    PVELINK_TAG, PVELINK_POOL, PVELINK_NIC, PVELINK_WAIT, PVELINK_WAIT_PORT, PVELINK_IPV6, \
    PVELINK_STRICT, PVELINK_UNVERIFIED, PVELINK_KNOWN.";

#[derive(clap::Args)]
pub struct SelectionArgs {
    #[command(flatten)]
    search: SearchArgs,
}

impl SelectionArgs {
    pub async fn inventory(
        self,
        connection: ConnectionArgs,
        interactive: bool,
    ) -> CommandResult<(Inventory, SearchResult, GuestListing)> {
        self.search.warn_if_time_read_as_vmid();
        let search = self.with_environment()?;
        let listing = GuestListing::open(connection, interactive, None).await?;
        let mut found = search.run_on(&listing, AddressScope::Primary).await?;
        listing.sources.describe(&mut found.reports).await?;
        Ok((Inventory::new(&listing.guests(), &found.reports, found.ipv6), found, listing))
    }

    /// Which guests it chooses, in words that are the same whenever the selectors are.
    pub fn describe(&self) -> CommandResult<String> {
        let SearchArgs { guests, tag, pool, .. } = &self.search;
        let (guests, tags) =
            (list("PVELINK_GUESTS", guests.clone())?, list("PVELINK_TAG", tag.clone())?);
        let pool = flag_or(pool.clone(), || variable("PVELINK_POOL"))?;
        let guests = guests.iter().map(|guest| guest.as_str().to_owned());
        let mut words: Vec<_> = guests.chain(tags.iter().map(|tag| format!("tag={tag}"))).collect();
        words.extend(pool.map(|pool| format!("pool={pool}")));
        words.sort();
        Ok(words.join(" "))
    }

    fn with_environment(self) -> CommandResult<SearchArgs> {
        let SearchArgs { guests, tag, pool, rules } = self.search;
        let AddressRules {
            nic,
            wait,
            wait_port,
            ipv6,
            strict,
            unverified,
            known,
            no_conflict_check,
        } = rules;
        let narrowing = [
            ("PVELINK_GUESTS", guests.is_empty()),
            ("PVELINK_TAG", tag.is_empty()),
            ("PVELINK_POOL", pool.is_none()),
        ];
        // A list that came out empty must not turn a playbook loose on every guest.
        for (name, _) in narrowing.iter().filter(|(_, counts)| *counts) {
            if std::env::var_os(name).is_some() && list::<String>(name, Vec::new())?.is_empty() {
                return Err(CommandError::usage_with_hint(
                    format!("{name} is empty"),
                    "unset it to take every guest",
                ));
            }
        }
        let (strict, unverified) = match (strict, unverified) {
            (false, false) => (switch("PVELINK_STRICT")?, switch("PVELINK_UNVERIFIED")?),
            given => given,
        };
        if strict && unverified {
            let message = "PVELINK_STRICT and PVELINK_UNVERIFIED are both on";
            return Err(CommandError::usage_with_hint(message, "unset one"));
        }
        let time = |text: &str| match pvelink_connect::parse_bool(text) {
            Ok(on) if text.parse::<u64>().is_err() => {
                on.then(|| parse_wait(DEFAULT_WAIT)).transpose()
            }
            _ => parse_wait(text).map(Some),
        };
        let port = || Ok(variable::<std::num::NonZeroU16>("PVELINK_WAIT_PORT")?.map(u16::from));
        let rules = AddressRules {
            nic: flag_or(nic, || variable("PVELINK_NIC"))?,
            wait: flag_or(wait, || Ok(read("PVELINK_WAIT", time)?.flatten()))?,
            wait_port: flag_or(wait_port, port)?,
            ipv6: ipv6 || switch("PVELINK_IPV6")?,
            strict,
            unverified,
            known: list("PVELINK_KNOWN", known)?,
            no_conflict_check,
        };
        Ok(SearchArgs {
            guests: list("PVELINK_GUESTS", guests)?,
            tag: list("PVELINK_TAG", tag)?,
            pool: flag_or(pool, || variable("PVELINK_POOL"))?,
            rules,
        })
    }
}
