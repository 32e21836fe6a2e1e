//! From the node's configs and devices to what `probe` needs to know.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;

use pvelink_model::protocol::Greeting;
use pvelink_model::{
    Code, GuestConfig, GuestKind, GuestReport, Mac, Problem, Question, Segment, Status, Vmid,
};
use pvelink_probe::{Link, Network, Subject, Wire};

use super::seen::Seen;
use crate::pve::{self, Entry};
use crate::sys::{self, Learnt, Links, Members};

/// How many guests are asked unbidden, on a segment whose range nobody has named.
const NEIGHBOURS: usize = 8;
const MAX_HINTS: usize = 8;

/// The node at one moment.
#[derive(Default)]
pub struct Survey {
    pub links: Links,
    guests: BTreeMap<Vmid, Local>,
}

struct Local {
    entry: Entry,
    wires: Vec<Wire>,
    in_scope: bool,
}

/// What a search has to do.
#[derive(Default)]
pub struct Work {
    pub subjects: Vec<Subject>,
    pub networks: BTreeMap<Segment, Network>,
    /// For guests that there is no point in asking.
    pub reports: Vec<GuestReport>,
}

impl Survey {
    pub fn take(login: &Greeting, seen: &Seen) -> io::Result<Self> {
        let mut survey = Self { links: Links::read()?, guests: BTreeMap::new() };
        survey.read(login, seen, |_| true)?;
        Ok(survey)
    }

    /// Brings some guests up to date.
    pub fn read(
        &mut self,
        login: &Greeting,
        seen: &Seen,
        is_wanted: impl Fn(Vmid) -> bool,
    ) -> io::Result<()> {
        let links = &self.links;
        let mut cached = BTreeMap::<Mac, Vec<IpAddr>>::new();
        for (mac, ip) in sys::neighbours() {
            cached.entry(mac).or_default().push(ip);
        }
        let mut learnt = Learnt::default();
        let local = |entry: Entry| {
            let prefix = if entry.guest.kind == GuestKind::Qemu { "tap" } else { "veth" };
            let nics = entry
                .config
                .iter()
                .flat_map(|config| &config.nics)
                .filter(|nic| nic.is_connected());
            let wires = nics.filter_map(|nic| {
                // The cache has other machines' addresses under a router's MAC, so it is asked
                // about, but teaches nothing about the segment's range.
                let hints =
                    seen.of(nic.mac).iter().chain(cached.get(&nic.mac).into_iter().flatten());
                let tap = links.get(&format!("{prefix}{}i{}", entry.guest.vmid, nic.id.0))?;
                let macs = learnt.on(&tap.name).unwrap_or_default();
                Some(Wire {
                    other_mac: macs.iter().min().copied().filter(|_| !macs.contains(&nic.mac)),
                    id: nic.id,
                    mac: nic.mac,
                    segment: nic.segment.clone()?,
                    tap: tap.port,
                    configured: nic.configured.iter().map(ipnet::IpNet::addr).collect(),
                    hints: hints.copied().take(MAX_HINTS).collect(),
                })
            });
            let in_scope = login.scope.as_ref().is_none_or(|scope| scope.covers(&entry.guest));
            (entry.guest.vmid, Local { wires: wires.collect(), in_scope, entry })
        };
        let entries = pve::guests(Some(&login.node), &is_wanted)?;
        self.guests.retain(|vmid, _| !is_wanted(*vmid));
        self.guests.extend(entries.into_iter().map(local));
        Ok(())
    }

    /// Guests that are not here, or are out of scope, are left out.
    pub fn work(&self, vmids: &BTreeSet<Vmid>, question: &Question, seen: &Seen) -> Work {
        let mut work = Work::default();
        let visible =
            self.guests.values().filter(|local| local.in_scope && !local.entry.guest.template);
        let (asked, others): (Vec<&Local>, Vec<&Local>) =
            visible.partition(|local| vmids.contains(&local.entry.guest.vmid));
        for local in asked {
            match self.subject(local, question) {
                Ok(subject) => work.subjects.push(subject),
                Err(report) => work.reports.push(*report),
            }
        }
        let segments: BTreeSet<Segment> =
            work.subjects.iter().flat_map(|s| &s.wires).map(|wire| wire.segment.clone()).collect();
        let mut neighbours = BTreeMap::new();
        let all_wires = || self.guests.values().flat_map(|local| &local.wires);
        let by_tap: BTreeMap<Link, &Wire> = all_wires().map(|wire| (wire.tap.link, wire)).collect();
        for segment in segments {
            let Members { uplinks, mut taps, is_vlan_aware } = self.links.members(&segment);
            // The bridge also has guests whose config is broken, or names it in another way.
            taps.retain(|tap| {
                by_tap.get(&tap.link).is_none_or(|wire| wire.segment != segment && !is_vlan_aware)
            });
            let nics = work.subjects.iter_mut().flat_map(|subject| &mut subject.report.nics);
            nics.filter(|nic| nic.segment().as_ref() == Some(&segment))
                .for_each(|nic| nic.host_only = uplinks.is_empty());

            let wires = all_wires().filter(|wire| wire.segment == segment);
            let network = Network {
                node: self.links.addresses_on(&segment),
                hints: wires
                    .clone()
                    .flat_map(|wire| seen.of(wire.mac).iter().chain(&wire.configured))
                    .copied()
                    .collect(),
                ports: wires.map(|wire| wire.tap).chain(taps).chain(uplinks).collect(),
            };
            let given = question.subnets.iter().filter_map(|subnet| subnet.range_on(&segment));
            if !given
                .chain(network.node.iter().map(|node| node.net))
                .any(|net| net.addr().is_ipv4())
            {
                let near = others.iter().filter_map(|local| self.neighbour(local, &segment));
                neighbours.extend(
                    near.take(NEIGHBOURS).map(|subject| (subject.report.guest.vmid, subject)),
                );
            }
            work.networks.insert(segment, network);
        }
        work.subjects.extend(neighbours.into_values());
        work
    }

    fn subject(&self, local: &Local, question: &Question) -> Result<Subject, Box<GuestReport>> {
        let guest = local.entry.guest.clone();
        let config: &GuestConfig = local.entry.config.as_ref().map_err(|error| {
            GuestReport::failed(
                guest.clone(),
                Problem::new(Code::BadConfig, format!("{error}; mend that file")),
            )
        })?;
        let has_tap = |id: u32| {
            ["tap", "veth"]
                .iter()
                .any(|prefix| self.links.get(&format!("{prefix}{}i{id}", guest.vmid)).is_some())
        };
        let is_running =
            config.nics.iter().any(|nic| has_tap(nic.id.0)) || pve::has_process(&guest);
        let status = if is_running { Status::Running } else { Status::Stopped };
        let mut report = GuestReport::new(guest, config, status, question.nic);
        if let (None, Some(id)) = (&report.problem, report.nic)
            && !local.wires.iter().any(|wire| wire.id == id)
        {
            report.problem = Some(Problem::new(
                Code::Silent,
                format!("{id} has no tap on the node yet; use --wait"),
            ));
        }
        if report.problem.is_some() {
            return Err(report.into());
        }
        Ok(Subject {
            report,
            windows: config.windows,
            is_neighbour: false,
            wires: local.wires.clone(),
        })
    }

    fn neighbour(&self, local: &Local, segment: &Segment) -> Option<Subject> {
        let wire = local.wires.iter().find(|wire| &wire.segment == segment)?;
        let subject =
            self.subject(local, &Question { nic: Some(wire.id), ..Question::default() }).ok()?;
        Some(Subject { is_neighbour: true, wires: vec![wire.clone()], ..subject })
    }
}
