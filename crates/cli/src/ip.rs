//! `pvelink ip`, and the ways to print addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use pvelink_ansible::names::host_names;
use pvelink_model::Vmid;
use pvelink_model::text::listed;

use crate::connection::Connection;
use crate::formats::{self, json};
use crate::search::{Found, Search};
use crate::{Outcome, terminal};

/// Show guests' addresses, and why a guest has none
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pvelink ip --ssh root@pve
  pvelink ip 200-208 --wait --format map
  talosctl apply-config --insecure -f cp.yaml \\
    -n $(pvelink ip talos-cp-1 -q --wait-port 50000)")]
pub struct Ip {
    #[command(flatten)]
    search: Search,
    /// Print bare addresses, one a line
    #[arg(short, long, conflicts_with = "format")]
    quiet: bool,
    /// How to print them
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

impl Ip {
    pub async fn run(self, connection: Connection) -> anyhow::Result<Outcome> {
        let found = self.search.run(connection, terminal::is_interactive()).await?;
        terminal::print(&if self.quiet { Format::Bare } else { self.format }.render(&found))?;
        if found.reports.is_empty() && terminal::is_interactive() {
            terminal::note(&"No guest was found. Templates are left out.");
        }
        Ok(found.explain())
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Table,
    /// Every guest, NIC and address
    Json,
    /// JSON, from vmid to address
    Map,
    /// Lines for /etc/hosts
    Hosts,
    #[value(skip)]
    Bare,
}

impl Format {
    pub fn render(self, found: &Found) -> String {
        let answers =
            found.reports.iter().filter_map(|report| Some((report, report.address(found.ipv6)?)));
        match self {
            Self::Table => table(found),
            Self::Json => json(&BTreeMap::from([("guests", &found.reports)])),
            Self::Map => json(
                &answers
                    .map(|(report, ip)| (report.guest.vmid, ip))
                    .collect::<BTreeMap<Vmid, IpAddr>>(),
            ),
            Self::Hosts => {
                let names = host_names(found.reports.iter().map(|report| &report.guest), &[]);
                lines(answers.map(|(report, ip)| {
                    format!("{ip}\t{}", names[&report.guest.vmid].to_lowercase())
                }))
            }
            Self::Bare => lines(answers.map(|(_, ip)| ip.to_string())),
        }
    }
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| line + "\n").collect()
}

fn table(found: &Found) -> String {
    let family = if found.ipv6 { "IPV6" } else { "IPV4" };
    let rows = found.reports.iter().map(|report| {
        let answer = report.address(found.ipv6);
        let primary = report.chosen_nic().and_then(|nic| nic.primary(found.ipv6)?.primary);
        let why = match (&report.problem, answer) {
            (Some(_), Some(_)) => "unverified".to_owned(),
            (Some(problem), None) => problem.code.to_string(),
            (None, _) => listed(primary),
        };
        let addresses = report
            .nics
            .iter()
            .flat_map(|nic| nic.addresses.iter().map(move |address| (nic.id, address)));
        let others = addresses
            .filter(|(nic, address)| (Some(*nic), Some(address.ip)) != (report.nic, answer))
            .map(|(nic, address)| {
                let nic = if Some(nic) == report.nic { String::new() } else { format!("{nic}=") };
                format!(
                    "{nic}{}{}",
                    address.ip,
                    if address.verified { "" } else { " (unverified)" }
                )
            });
        [
            report.guest.vmid.to_string(),
            report.guest.name.as_deref().unwrap_or("-").to_owned(),
            report.guest.node.to_string(),
            answer.map_or_else(|| "-".to_owned(), |ip| ip.to_string()),
            why,
            listed(others),
        ]
    });
    formats::table(["VMID", "NAME", "NODE", family, "WHY", "OTHER ADDRESSES"], rows)
}
