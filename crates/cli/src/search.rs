//! Looking for guests' addresses, which `ip`, `external`, `inventory`, `ssh` and `awx sync` share.

use std::collections::BTreeSet;
use std::time::Duration;

use pvelink_cluster::addresses::{self, DEFAULT_WAIT, Request, Sources, parse_wait};
use pvelink_connect::Settings;
use pvelink_model::text::{listed, printable};
use pvelink_model::{
    Code, Guest, GuestReport, Invalid, Known, NicId, NodeName, Pattern, PoolName, Question,
    Selector, Status, Vmid,
};

use crate::connection::Connection;
use crate::progress;
use crate::{NODE_PROGRAM, Outcome, Usage, terminal};

/// Which guests, and what counts as an address.
#[derive(clap::Args)]
pub struct Search {
    /// A vmid, a range (200-208), a name or a glob ('web-*'); by default, every guest
    #[arg(value_name = "GUEST", value_delimiter = ',', value_parser = guest)]
    pub guests: Vec<Pattern>,
    /// Only guests with this tag; if repeated, with all of them
    #[arg(long, value_delimiter = ',')]
    pub tag: Vec<String>,
    /// Only guests in this pool
    #[arg(long)]
    pub pool: Option<PoolName>,
    #[command(flatten)]
    pub rules: Rules,
}

/// `setup` takes a login as its argument, so people try that here too.
fn guest(text: &str) -> Result<Pattern, String> {
    if text.contains('@') {
        return Err("this looks like a login, not a guest\nfix: put --ssh before it".to_owned());
    }
    text.parse().map_err(|why: Invalid| why.to_string())
}

/// What counts as an address.
#[derive(clap::Args)]
pub struct Rules {
    /// The NIC whose address is wanted; by default, the lowest that is connected
    #[arg(long, value_name = "netN")]
    pub nic: Option<NicId>,
    /// Keep asking until every guest has an address, for 2m unless a time is given
    #[arg(long, value_name = "TIME", require_equals = true, num_args = 0..=1, default_missing_value = DEFAULT_WAIT, value_parser = parse_wait)]
    pub wait: Option<Duration>,
    /// Also wait until this TCP port accepts connections
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub wait_port: Option<u16>,
    /// Answer with IPv6 addresses
    #[arg(short = '6', long)]
    pub ipv6: bool,
    /// Accept only an address that a lease, the config or --known names, never a possible VIP
    #[arg(long)]
    pub strict: bool,
    /// Fall back on an address that is configured but was not confirmed
    #[arg(long, conflicts_with = "strict")]
    pub unverified: bool,
    /// The address that you have known a guest by; it stays the primary while it answers
    #[arg(long, value_name = "VMID=ADDRESS", value_delimiter = ',')]
    pub known: Vec<Known>,
}

/// What a search found.
pub struct Found {
    pub reports: Vec<GuestReport>,
    pub ipv6: bool,
    /// Whether the guests were named or waited for, so that each must have an address.
    required: bool,
    waited: Option<Duration>,
}

/// A cluster that has answered, and its guests.
pub struct Listing {
    pub settings: Settings,
    pub sources: Sources,
    listed: Vec<(Guest, Status)>,
}

impl Listing {
    /// Lists all guests, or at least those of `vmids`.
    pub async fn open(
        connection: Connection,
        interactive: bool,
        vmids: Option<Vec<Vmid>>,
    ) -> anyhow::Result<Self> {
        let settings = connection.settings(interactive).await?;
        let sources = Sources::open(&settings, NODE_PROGRAM).await?;
        Ok(Self { listed: sources.list(vmids).await?, settings, sources })
    }

    pub fn guests(&self) -> Vec<Guest> {
        self.listed.iter().map(|(guest, _)| guest.clone()).collect()
    }
}

impl Rules {
    /// The command line's words for these rules.
    pub fn options(&self) -> Vec<String> {
        let Self { nic, wait, wait_port, ipv6, strict, unverified, known } = self;
        let switches = [(ipv6, "--ipv6"), (strict, "--strict"), (unverified, "--unverified")];
        let mut words: Vec<String> =
            switches.iter().filter(|(on, _)| **on).map(|(_, flag)| (*flag).to_owned()).collect();
        words.extend(nic.map(|nic| format!("--nic={nic}")));
        words.extend(wait.map(|time| format!("--wait={}", humantime::format_duration(time))));
        words.extend(wait_port.map(|port| format!("--wait-port={port}")));
        words.extend(known.iter().map(|Known { vmid, ip }| format!("--known={vmid}={ip}")));
        words
    }
}

impl Search {
    pub fn selector(&self) -> Selector {
        Selector { patterns: self.guests.clone(), tags: self.tag.clone(), pool: self.pool.clone() }
    }

    pub async fn run(self, connection: Connection, interactive: bool) -> anyhow::Result<Found> {
        let listing = Listing::open(connection, interactive, self.selector().vmids()).await?;
        self.among(&listing).await
    }

    pub async fn among(self, listing: &Listing) -> anyhow::Result<Found> {
        let selector = self.selector();
        let Rules { nic, wait, wait_port: port, ipv6, strict, unverified, known } = self.rules;
        let wait = wait.or(port.and_then(|_| parse_wait(DEFAULT_WAIT).ok()));
        let required = !self.guests.is_empty() || wait.is_some();
        let subnets = listing.settings.subnets.clone();
        let question = Question { nic, subnets, known, ipv6, port, ..Question::default() };
        let request = Request { selector, question, wait, strict, unverified };

        let mut waiting = wait.map(|_| Waiting::default());
        let progress =
            |reports: &[GuestReport]| waiting.iter_mut().for_each(|waiting| waiting.show(reports));
        let search =
            addresses::find_among(&listing.sources, &request, listing.listed.clone(), progress);
        let found = match wait {
            Some(_) => progress::during("asking the guests", search).await,
            None => progress::if_slow("asking the guests", search).await,
        };
        match found {
            Ok(reports) => Ok(Found { reports, ipv6, required, waited: wait }),
            Err(addresses::Error::Select(error)) => {
                let stray = wait.and_then(|_| stray_time(self.guests.iter().map(Pattern::as_str)));
                Err(Usage(format!("{error}{}", stray.unwrap_or_default())).into())
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// In `--wait 30s`, the time is taken for a guest or a command.
pub fn stray_time<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<String> {
    let time = words.find(|word| word.parse::<Vmid>().is_err() && parse_wait(word).is_ok())?;
    Some(format!("\nfix: if it is a time, write --wait={time}"))
}

/// What is shown during a wait.
#[derive(Default)]
struct Waiting {
    lost_nodes: BTreeSet<NodeName>,
}

impl Waiting {
    fn show(&mut self, reports: &[GuestReport]) {
        let missing =
            reports.iter().filter_map(|report| Some((&report.guest, report.problem.as_ref()?)));
        progress::say(&format!(
            "waiting for {}",
            listed(missing.clone().take(12).map(|(guest, _)| guest.vmid))
        ));
        for (guest, problem) in missing.filter(|(_, problem)| problem.code == Code::NodeUnreachable)
        {
            if self.lost_nodes.insert(guest.node.clone()) {
                let warning =
                    format!("still trying to reach {}\n  {}", guest.node, problem.message);
                terminal::warn(&warning);
            }
        }
    }
}

impl Found {
    /// Says on stderr why each guest has no address.
    pub fn explain(&self) -> Outcome {
        for (mac, vmids) in addresses::shared_macs(&self.reports) {
            terminal::warn(&format!(
                "guests {} share the MAC {mac}, so their traffic gets mixed up; give each its own",
                listed(vmids)
            ));
        }
        let mut outcome = Outcome::Done;
        for report in &self.reports {
            let Some(problem) = &report.problem else { continue };
            let name = report
                .guest
                .name
                .as_deref()
                .map(|name| format!(" ({})", printable(name)))
                .unwrap_or_default();
            let (guest, why) = (
                format!("{}{name}", report.guest.vmid),
                format!("{}: {}", problem.code, problem.message),
            );
            let is_unverified = report.address(self.ipv6).is_some();
            if self.waited.is_some() || self.required && !is_unverified {
                let after = self
                    .waited
                    .map(|time| format!(" after {}", humantime::format_duration(time)))
                    .unwrap_or_default();
                terminal::error(&format!("{guest} has no address{after}\n  {why}"));
                outcome = Outcome::NoAddress;
            } else if is_unverified {
                terminal::warn(&format!("the address of {guest} is unverified\n  {why}"));
            } else if problem.code != Code::Stopped {
                terminal::warn(&format!("{guest} has no address\n  {why}"));
            }
        }
        outcome
    }
}
