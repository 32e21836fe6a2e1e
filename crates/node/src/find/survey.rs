//! From the node's configs and devices to what `probe` needs to know.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use pvelink_model::advice::{Message, SettingHint};
use pvelink_model::protocol::Greeting;
use pvelink_model::{
    GuestConfig, GuestKind, GuestReport, GuestStatus, Mac, Problem, ProblemCode, Question, Vmid,
};
use pvelink_probe::{BridgeFdb, Link, Subject, Wire, World};

use super::seen::Seen;
use crate::pve::{self, Entry};
use crate::sys::{self, Links, Netlink};

const MAX_CACHED: usize = 8;

/// The node at one moment.
#[derive(Default)]
pub struct Survey {
    pub links: Links,
    guests: BTreeMap<Vmid, Local>,
    wires: Arc<BTreeMap<Link, Wire>>,
    owners: BTreeMap<Link, Vmid>,
}

struct Local {
    entry: Entry,
    taps: Vec<Link>,
    /// Whether the login may ask about it. Nobody may ask about a template.
    is_visible: bool,
}

impl Survey {
    pub fn take(netlink: &mut Netlink, login: &Greeting, seen: &Seen) -> Result<Self, Message> {
        let mut survey = Self { links: Links::read(netlink)?, ..Self::default() };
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
        let mut cached = BTreeMap::<Mac, Vec<IpAddr>>::new();
        for (mac, ip) in sys::arp_cache() {
            cached.entry(mac).or_default().push(ip);
        }
        let entries = pve::guests(Some(&login.node), &is_wanted)?;
        let wires = Arc::make_mut(&mut self.wires);
        self.guests.retain(|vmid, _| !is_wanted(*vmid));
        self.owners.retain(|_, vmid| !is_wanted(*vmid));
        wires.retain(|tap, _| self.owners.contains_key(tap));
        for entry in entries {
            let (vmid, mut taps) = (entry.guest.vmid, Vec::new());
            let prefix = if entry.guest.kind == GuestKind::Qemu { "tap" } else { "veth" };
            let nics = entry.config.iter().flat_map(|config| &config.nics);
            for nic in nics.filter(|nic| nic.is_connected()) {
                let tap = self.links.get(&format!("{prefix}{vmid}i{}", nic.id.0));
                let Some((tap, segment)) = tap.zip(nic.segment.clone()) else { continue };
                let arp_cache = cached.get(&nic.mac).into_iter().flatten();
                let wire = Wire {
                    id: nic.id,
                    mac: nic.mac,
                    segment,
                    tap: tap.link,
                    tap_mac: tap.mac,
                    configured: nic.configured.iter().map(ipnet::IpNet::addr).collect(),
                    last_found: seen.of(nic.mac),
                    arp_cache: arp_cache.copied().take(MAX_CACHED).collect(),
                };
                wires.insert(tap.link, wire);
                self.owners.insert(tap.link, vmid);
                taps.push(tap.link);
            }
            let is_in_scope = login.scope.as_ref().is_none_or(|scope| scope.covers(&entry.guest));
            let is_visible = is_in_scope && !entry.guest.template;
            self.guests.insert(vmid, Local { entry, taps, is_visible });
        }
        Ok(())
    }

    pub fn wire(&self, tap: Link) -> Option<&Wire> {
        self.wires.get(&tap)
    }

    pub fn world(&self) -> World {
        World { topology: self.links.topology.clone(), wires: self.wires.clone() }
    }

    /// Each guest as a subject, or its report if there is no point in asking it. Guests that are not
    /// here, or are out of scope, are left out.
    pub fn subjects(
        &self,
        vmids: &BTreeSet<Vmid>,
        question: &Question,
    ) -> impl Iterator<Item = Result<Subject, Box<GuestReport>>> {
        let asked = vmids.iter().filter_map(|vmid| self.guests.get(vmid));
        asked.filter(|local| local.is_visible).map(|local| self.subject(local, question))
    }

    fn subject(&self, local: &Local, question: &Question) -> Result<Subject, Box<GuestReport>> {
        let guest = local.entry.guest.clone();
        let config: &GuestConfig = local.entry.config.as_ref().map_err(|error| {
            GuestReport::failed(
                guest.clone(),
                Problem::new(ProblemCode::BadConfig, error).fix("correct that file"),
            )
        })?;
        let has_tap = |id: u32| {
            ["tap", "veth"]
                .iter()
                .any(|prefix| self.links.get(&format!("{prefix}{}i{id}", guest.vmid)).is_some())
        };
        let is_running =
            config.nics.iter().any(|nic| has_tap(nic.id.0)) || pve::has_process(&guest);
        let status = if is_running { GuestStatus::Running } else { GuestStatus::Stopped };
        let wires = local.taps.iter().filter_map(|tap| self.wires.get(tap));
        let wires: Vec<_> = wires.map(|wire| (wire.clone(), BridgeFdb::default())).collect();
        let mut report = GuestReport::new(guest, config, status, question.nic);
        if let (None, Some(id)) = (&report.problem, report.nic)
            && !wires.iter().any(|(wire, _)| wire.id == id)
        {
            report.problem = Some(
                Problem::new(ProblemCode::Silent, format!("{id} has no tap on the node yet"))
                    .fix(SettingHint::Wait),
            );
        }
        if report.problem.is_some() {
            return Err(report.into());
        }
        Ok(Subject {
            report,
            windows: config.windows,
            is_migrating: config.is_migrating,
            is_neighbour: false,
            wires,
        })
    }

    /// The guest on `tap`, to be asked there only for the range of its segment.
    pub fn neighbour(&self, tap: Link, asked: &BTreeSet<Vmid>) -> Option<Subject> {
        let vmid = self.owners.get(&tap).filter(|vmid| !asked.contains(vmid))?;
        let local = self.guests.get(vmid).filter(|local| local.is_visible)?;
        let question = Question { nic: Some(self.wires.get(&tap)?.id), ..Question::default() };
        let mut subject = self.subject(local, &question).ok()?;
        subject.wires.retain(|(wire, _)| wire.tap == tap);
        Some(Subject { is_neighbour: true, ..subject })
    }
}
