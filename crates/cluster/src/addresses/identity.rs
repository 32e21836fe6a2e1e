//! Telling the guest that was asked about from one that takes its vmid later, or that has
//! the same vmid in another cluster.

use pvelink_connect::NodeClient;
use pvelink_model::property::Properties;
use pvelink_model::text::excerpt;
use pvelink_model::{Guest, GuestConfig, GuestDetails, GuestReport, Mac, Problem, ProblemCode};

use super::answer::problem_code;
use crate::guest::{GuestPath, GuestState};

/// The guest that a search is about.
pub(super) struct ExpectedGuest {
    pub guest: Guest,
    /// Absent until its config has been read. A clone's is blank while it is being made.
    pub details: Option<GuestDetails>,
    /// The MACs of all its NICs, if the caller has read its config. Every report names a NIC, so
    /// these can be checked without reading the details from the node.
    macs: Option<Vec<Mac>>,
    /// The guest that has the vmid now, if that is another.
    successor: Option<Guest>,
}

/// A VM's SMBIOS UUID, or the first MAC of a guest that has no UUID, such as a container.
fn unique_id(details: &GuestDetails) -> Option<String> {
    let uuid = details.uuid.as_deref().map(str::to_lowercase);
    uuid.or_else(|| Some(details.mac?.to_string()))
}

fn identifying_details(report: &GuestReport) -> Option<&GuestDetails> {
    report.details.as_deref().filter(|details| unique_id(details).is_some())
}

impl ExpectedGuest {
    pub fn new(guest: Guest, details: Option<GuestDetails>) -> Self {
        let details = details.filter(|it| unique_id(it).is_some());
        Self { guest, details, macs: None, successor: None }
    }

    /// The guest that the API has reported as `state`.
    pub fn from_state(state: &GuestState) -> Self {
        let (GuestPath { node, vmid }, kind) = (state.path.clone(), state.kind);
        let guest =
            Guest { vmid, name: None, kind, node, tags: Vec::new(), pool: None, template: false };
        // A node reads the config without the changes that are pending.
        let keys = state.keys_in_effect();
        let details = GuestConfig::from_keys(kind, &keys).ok().map(|config| config.details);
        let mac_of = |nic| Properties::parse(nic).values().find_map(|value| value.parse().ok());
        let macs = state.nics().filter_map(|(_, nic)| mac_of(nic)).collect();
        Self { macs: Some(macs), ..Self::new(guest, details) }
    }

    /// Whether `report` can be about this guest.
    pub fn matches(&self, report: &GuestReport) -> bool {
        let has_other_nic = |macs: &Vec<Mac>| match report.chosen_nic() {
            Some(nic) => !macs.contains(&nic.mac),
            None => problem_code(report) == Some(ProblemCode::NoNic) && !macs.is_empty(),
        };
        !(problem_code(report) == Some(ProblemCode::Replaced)
            || self.macs.as_ref().is_some_and(has_other_nic)
            || self.has_other_details(report))
    }

    /// Compares the UUID or the first MAC. Until one of them is known, the guest's name decides.
    fn has_other_details(&self, report: &GuestReport) -> bool {
        let shown = identifying_details(report);
        match (&self.details, shown) {
            // A container has no UUID, and a VM may have had its own edited away. A MAC alone is
            // not enough, since a config can give the same one to the next guest.
            (Some(own), Some(shown)) if shown.uuid.is_none() => {
                let Guest { kind, name, .. } = &report.guest;
                let names = name.as_ref().zip(self.guest.name.as_ref());
                own.mac != shown.mac
                    || *kind != self.guest.kind
                    || names.is_some_and(|(shown, own)| shown != own)
            }
            (Some(own), Some(shown)) => unique_id(own) != unique_id(shown),
            (Some(_), None) => false,
            (None, _) => {
                let is_readable = shown.is_some() || !report.nics.is_empty();
                is_readable && self.guest.name.is_some() && self.guest.name != report.guest.name
            }
        }
    }

    /// Records whether `report` is about another guest, and learns the details if they are unknown.
    pub fn check(&mut self, report: &GuestReport) {
        if !self.matches(report) {
            self.successor = Some(report.guest.clone());
        } else if self.details.is_none() {
            self.details = identifying_details(report).cloned();
        }
    }

    pub fn is_replaced(&self) -> bool {
        self.successor.is_some()
    }

    /// The report to give once another guest has taken the vmid.
    pub fn replaced_report(&self) -> Option<GuestReport> {
        let name = self.successor.as_ref()?.name.as_deref();
        let name = name.map(|name| format!(" ({})", excerpt(name))).unwrap_or_default();
        let message = format!("another guest{name} has taken its vmid");
        let problem =
            Problem::new(ProblemCode::Replaced, message).fix("if you mean that one, ask again");
        let report = GuestReport::failed(self.guest.clone(), problem);
        Some(GuestReport { details: self.details.clone().map(Box::new), ..report })
    }
}

/// Gives each report the details that its vmid has now. A node is asked by vmid, so only a config
/// that is read after the report shows which guest answered.
pub(super) async fn attach_current_details(
    node: &NodeClient,
    reports: &mut [GuestReport],
) -> Result<(), pvelink_connect::ConnectError> {
    let all = node.details(reports.iter().map(|report| report.guest.vmid).collect()).await?;
    for report in reports {
        let details = all.iter().find(|(vmid, _)| *vmid == report.guest.vmid);
        attach_details(report, details.map(|(_, details)| details.clone()));
    }
    Ok(())
}

/// Puts `details` in the report. If they have neither a UUID nor a MAC, the addresses cannot be
/// tied to a guest, and the report becomes a `moved` problem.
pub(super) fn attach_details(report: &mut GuestReport, details: Option<GuestDetails>) {
    if !report.nics.is_empty() && details.as_ref().and_then(unique_id).is_none() {
        *report = GuestReport::failed(report.guest.clone(), Problem::moved());
    }
    report.details = details.map(Box::new);
}

#[cfg(test)]
mod tests {
    use pvelink_model::GuestKind;
    use serde_json::json;

    use super::*;

    /// A report with a name, a UUID and the last byte of a MAC. An empty text is none.
    fn report((name, uuid, mac): (&str, &str, u8)) -> GuestReport {
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let mac = (mac > 0).then_some(Mac([2, 0, 0, 0, 0, mac]));
        let details = GuestDetails { uuid: text(uuid), mac, ..GuestDetails::default() };
        let report = json!({"vmid": 200, "name": text(name), "type": "qemu", "node": "pve", "tags": [], "status": "stopped", "nics": []});
        GuestReport { details: Some(details.into()), ..serde_json::from_value(report).unwrap() }
    }

    #[test]
    fn a_guest_is_known_by_its_uuid_or_else_by_its_mac_and_name() {
        let blank = ("", "", 0);
        for (history, is_replaced) in [
            (&[("web", "a", 1), ("renamed", "A", 2)][..], false),
            (&[("web", "a", 1), ("web", "b", 1)], true),
            (&[("web", "a", 1), blank, ("web", "a", 1)], false),
            (&[("web", "a", 1), ("web", "", 1)], false),
            (&[("web", "a", 1), ("web", "", 2)], true),
            (&[("web", "a", 1), ("other", "", 1)], true),
            (&[("web", "", 1), ("web", "b", 1)], true),
            (&[("ct", "", 1), ("other", "", 1)], true),
            (&[("ct", "", 1), ("ct", "", 1)], false),
            (&[("", "", 1), ("ct", "", 1)], false),
            (&[("", "a", 1), ("web", "", 1)], false),
            (&[blank, ("clone", "", 1), ("clone", "", 1)], false),
            (&[("ct", "", 1), ("ct", "", 2)], true),
            (&[("ct", "", 0), ("ct", "", 1)], false),
            (&[("ct", "", 0), ("other", "", 1)], true),
            (&[blank, ("clone", "a", 1)], false),
            (&[blank, ("clone", "a", 1), ("clone", "b", 1)], true),
        ] {
            let first = report(history[0]);
            let mut identity = ExpectedGuest::new(first.guest, first.details.map(|it| *it));
            for state in history {
                identity.check(&report(*state));
            }
            assert_eq!(identity.is_replaced(), is_replaced, "{history:?}");
        }
    }

    #[test]
    fn a_report_on_another_clusters_guest_of_the_same_vmid_does_not_match() {
        let path = GuestPath { node: "pve".parse().unwrap(), vmid: 200.try_into().unwrap() };
        let keys = [("net0", "virtio=02:00:00:00:00:01"), ("smbios1", "uuid=a")];
        let keys = keys.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let config = pvelink_api::ConfigWithPending { keys, ..Default::default() };
        let expected =
            ExpectedGuest::from_state(&GuestState::stopped(GuestKind::Qemu, path, config));
        let matches = |(mac, uuid): (&str, Option<&str>)| {
            let nic = json!({"id": "net0", "mac": mac, "addresses": []});
            let details = uuid.and_then(|uuid| report(("web", uuid, 1)).details);
            let report = json!({"vmid": 200, "type": "qemu", "node": "pve", "tags": [], "status": "running", "nic": "net0", "nics": [nic]});
            expected.matches(&GuestReport { details, ..serde_json::from_value(report).unwrap() })
        };
        let (own, other) = ("02:00:00:00:00:01", "02:00:00:00:00:02");
        let reports = [(own, None), (other, None), (own, Some("A")), (own, Some("b"))];
        assert_eq!(reports.map(matches), [true, false, true, false]);
    }

    #[test]
    fn a_container_does_not_pass_for_a_vm_with_the_same_mac_and_name() {
        let mut report = report(("web", "", 1));
        let mut identity =
            ExpectedGuest::new(report.guest.clone(), report.details.as_deref().cloned());
        report.guest.kind = GuestKind::Lxc;
        identity.check(&report);
        assert!(identity.is_replaced());
    }
}
