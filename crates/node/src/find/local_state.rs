//! The node's guests and devices, read into the form that `probe` needs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use pvelink_model::advice::{Message, SettingHint};
use pvelink_model::protocol::Greeting;
use pvelink_model::{
    GuestConfig, GuestKind, GuestReport, GuestStatus, Mac, Problem, ProblemCode, Question, Vmid,
};
use pvelink_probe::{BridgeFdb, IfIndex, NodeSnapshot, ProbeTarget, Wire};

use super::last_found::LastFound;
use crate::pve::{self, GuestFile};
use crate::sys::{self, Links, Netlink};

const MAX_CACHED: usize = 8;

/// The node at one moment.
#[derive(Default)]
pub struct LocalState {
    pub links: Links,
    guests: BTreeMap<Vmid, LocalGuest>,
    wires: Arc<BTreeMap<IfIndex, Wire>>,
    owners: BTreeMap<IfIndex, Vmid>,
}

struct LocalGuest {
    entry: GuestFile,
    taps: Vec<IfIndex>,
    /// Whether the login may ask about it. Nobody may ask about a template.
    is_visible: bool,
}

impl LocalState {
    pub fn load(
        netlink: &mut Netlink,
        login: &Greeting,
        last_found: &LastFound,
    ) -> Result<Self, Message> {
        let mut state = Self { links: Links::read(netlink)?, ..Self::default() };
        state.reload_guests(login, last_found, |_| true)?;
        Ok(state)
    }

    /// Reads the wanted guests again.
    pub fn reload_guests(
        &mut self,
        login: &Greeting,
        last_found: &LastFound,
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
                    last_found: last_found.of(nic.mac),
                    arp_cache: arp_cache.copied().take(MAX_CACHED).collect(),
                };
                wires.insert(tap.link, wire);
                self.owners.insert(tap.link, vmid);
                taps.push(tap.link);
            }
            let is_in_scope = login.scope.as_ref().is_none_or(|scope| scope.covers(&entry.guest));
            let is_visible = is_in_scope && !entry.guest.template;
            self.guests.insert(vmid, LocalGuest { entry, taps, is_visible });
        }
        Ok(())
    }

    pub fn wire(&self, tap: IfIndex) -> Option<&Wire> {
        self.wires.get(&tap)
    }

    pub fn snapshot(&self) -> NodeSnapshot {
        NodeSnapshot { topology: self.links.topology.clone(), wires: self.wires.clone() }
    }

    /// Each guest as a target to probe, or its report if probing it is pointless. Guests that are
    /// on another node, or are out of scope, are left out.
    pub fn targets(
        &self,
        vmids: &BTreeSet<Vmid>,
        question: &Question,
    ) -> impl Iterator<Item = Result<ProbeTarget, Box<GuestReport>>> {
        let asked = vmids.iter().filter_map(|vmid| self.guests.get(vmid));
        asked.filter(|local| local.is_visible).map(|local| self.target(local, question))
    }

    fn target(
        &self,
        local: &LocalGuest,
        question: &Question,
    ) -> Result<ProbeTarget, Box<GuestReport>> {
        let guest = local.entry.guest.clone();
        let config: &GuestConfig = local.entry.config.as_ref().map_err(|error| {
            let problem = Problem::new(ProblemCode::BadConfig, error).fix("correct that file");
            GuestReport::failed(guest.clone(), problem)
        })?;
        let has_tap = |id: u32| {
            let exists = |prefix| self.links.get(&format!("{prefix}{}i{id}", guest.vmid)).is_some();
            exists("tap") || exists("veth")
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
            let message = format!("{id} has no tap on the node yet");
            report.problem =
                Some(Problem::new(ProblemCode::Silent, message).fix(SettingHint::Wait));
        }
        if report.problem.is_some() {
            return Err(report.into());
        }
        let GuestConfig { windows, is_migrating, .. } = *config;
        Ok(ProbeTarget { report, windows, is_migrating, is_neighbour: false, wires })
    }

    /// The guest on `tap`, as a target that is probed only to learn its segment's subnet.
    pub fn neighbour(&self, tap: IfIndex, asked: &BTreeSet<Vmid>) -> Option<ProbeTarget> {
        let vmid = self.owners.get(&tap).filter(|vmid| !asked.contains(vmid))?;
        let local = self.guests.get(vmid).filter(|local| local.is_visible)?;
        let question = Question { nic: Some(self.wires.get(&tap)?.id), ..Question::default() };
        let mut target = self.target(local, &question).ok()?;
        target.wires.retain(|(wire, _)| wire.tap == tap);
        Some(ProbeTarget { is_neighbour: true, ..target })
    }
}
