//! Telling the guest that was asked about from one that takes its vmid later.

use pvelink_connect::NodeClient;
use pvelink_model::text::excerpt;
use pvelink_model::{Guest, GuestDetails, GuestReport, Problem, ProblemCode};

/// The guest that had a vmid when the search began.
pub(super) struct ExpectedGuest {
    guest: Guest,
    /// Absent until its config has been read. A clone's is blank while it is being made.
    details: Option<GuestDetails>,
    /// The guest that has the vmid now, if that is another.
    successor: Option<Guest>,
}

/// A VM's SMBIOS UUID, or the first MAC of a guest that has no UUID, such as a container.
fn unique_id(details: &GuestDetails) -> Option<String> {
    let uuid = details.uuid.as_deref().map(str::to_lowercase);
    uuid.or_else(|| Some(details.mac?.to_string()))
}

impl ExpectedGuest {
    pub fn new(guest: Guest, details: Option<GuestDetails>) -> Self {
        Self { guest, details: details.filter(|it| unique_id(it).is_some()), successor: None }
    }

    /// Records whether `report` is about another guest. Until the guest's UUID or MAC is known, its
    /// name decides.
    pub fn check(&mut self, report: &GuestReport) {
        let shown = report.details.as_deref().filter(|it| unique_id(it).is_some());
        let is_another = match (&self.details, shown) {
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
        };
        if is_another {
            self.successor = Some(report.guest.clone());
        } else if self.details.is_none() {
            self.details = shown.cloned();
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
    use serde_json::json;

    use super::*;

    /// A report with a name, a UUID and the last byte of a MAC. An empty text is none.
    fn report((name, uuid, mac): (&str, &str, u8)) -> GuestReport {
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let mac = (mac > 0).then_some(pvelink_model::Mac([2, 0, 0, 0, 0, mac]));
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
    fn a_container_does_not_pass_for_a_vm_with_the_same_mac_and_name() {
        let mut report = report(("web", "", 1));
        let mut identity =
            ExpectedGuest::new(report.guest.clone(), report.details.as_deref().cloned());
        report.guest.kind = pvelink_model::GuestKind::Lxc;
        identity.check(&report);
        assert!(identity.is_replaced());
    }
}
