//! One `Find` call, from its start to its last report.

use std::collections::{BTreeMap, BTreeSet};

use pvelink_model::{Guest, GuestReport, Problem, Question, Vmid};
use pvelink_probe::Probe;

use super::seen::Seen;
use super::survey::Survey;

pub struct Search {
    pub probe: Probe,
    pub vmids: BTreeSet<Vmid>,
    question: Question,
    /// The guests that were here at the last survey.
    present: BTreeMap<Vmid, Guest>,
    is_new: bool,
    unsent: Vec<GuestReport>,
    /// Each guest's last report, so that a watch sends only changes.
    sent: BTreeMap<Vmid, GuestReport>,
}

impl Search {
    pub fn new(vmids: Vec<Vmid>, question: Question) -> Self {
        Self {
            probe: Probe::new(question.clone(), fastrand::u64(..)),
            vmids: vmids.into_iter().collect(),
            question,
            present: BTreeMap::new(),
            is_new: true,
            unsent: Vec::new(),
            sent: BTreeMap::new(),
        }
    }

    /// A single pass keeps the view of the node that it began with.
    pub fn follows_changes(&self) -> bool {
        self.question.watch || self.is_new
    }

    /// Whether it has yet to see a survey.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn update(&mut self, survey: &Survey, seen: &Seen) {
        let work = survey.work(&self.vmids, &self.question, seen);
        let asked = work
            .subjects
            .iter()
            .filter(|subject| !subject.is_neighbour)
            .map(|subject| &subject.report);
        let present = asked
            .chain(&work.reports)
            .map(|report| (report.guest.vmid, report.guest.clone()))
            .collect();
        for (vmid, guest) in std::mem::replace(&mut self.present, present) {
            if !self.present.contains_key(&vmid) {
                self.unsent.push(GuestReport::failed(guest, Problem::moved()));
            }
        }
        self.unsent.extend(work.reports);
        self.probe.set_world(work.subjects, work.networks);
        self.is_new = false;
    }

    /// The reports that are news.
    pub fn take_reports(&mut self) -> Vec<GuestReport> {
        let mut reports = std::mem::take(&mut self.unsent);
        reports.extend(std::iter::from_fn(|| self.probe.poll_report()));
        reports.retain(|report| {
            self.sent.insert(report.guest.vmid, report.clone()).as_ref() != Some(report)
        });
        reports
    }

    pub fn is_done(&self) -> bool {
        !self.question.watch && self.sent.len() == self.present.len()
    }
}
