//! The ways to print addresses.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::IpAddr;

use comfy_table::{Table, presets};
use pvelink_ansible::names::host_names;
use pvelink_model::Vmid;
use pvelink_model::text::{drives_terminal, listed, printable};
use serde::Serialize;

use crate::ip::Found;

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

/// JSON that is safe on a terminal too: `serde_json` escapes only the ASCII controls.
pub fn json(value: &impl Serialize) -> String {
    let mut safe = String::new();
    for c in serde_json::to_string_pretty(value).expect("keys are text or numbers").chars() {
        if c != '\n' && drives_terminal(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe + "\n"
}

fn table(found: &Found) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header([
        "VMID",
        "NAME",
        "NODE",
        if found.ipv6 { "IPV6" } else { "IPV4" },
        "WHY",
        "OTHER ADDRESSES",
    ]);
    for report in &found.reports {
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
        table.add_row([
            report.guest.vmid.to_string(),
            printable(report.guest.name.as_deref().unwrap_or("-")),
            report.guest.node.to_string(),
            answer.map_or_else(|| "-".to_owned(), |ip| ip.to_string()),
            why,
            listed(others),
        ]);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}
