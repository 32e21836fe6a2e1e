//! Guests' problems, gathered so that a cause which several share is said once.

use pvelink_model::text::{listed, printable};
use pvelink_model::{Guest, GuestReport, Problem, ProblemCode};

/// A problem, and the guests that have it.
pub struct SharedProblem<'a> {
    pub problem: Problem,
    pub guests: Vec<&'a Guest>,
}

impl SharedProblem<'_> {
    /// Such as "200 (web), 201".
    pub fn labels(&self) -> String {
        listed(self.guests.iter().map(|guest| match &guest.name {
            Some(name) => format!("{} ({})", guest.vmid, printable(name)),
            None => guest.vmid.to_string(),
        }))
    }
}

/// The problems of `reports`, in the order of each one's first guest.
pub fn group_problems<'a>(
    reports: impl IntoIterator<Item = &'a GuestReport>,
) -> Vec<SharedProblem<'a>> {
    let mut causes: Vec<(Problem, SharedProblem)> = Vec::new();
    for report in reports {
        let Some(problem) = report.problem.clone() else { continue };
        let general = without_vmid(report, &problem);
        match causes.iter_mut().find(|(other, _)| *other == general) {
            Some((_, cause)) => {
                cause.problem = general;
                cause.guests.push(&report.guest);
            }
            None => causes.push((general, SharedProblem { problem, guests: vec![&report.guest] })),
        }
    }
    causes.into_iter().map(|(_, cause)| cause).collect()
}

/// The problem without the advice that fits only this guest.
fn without_vmid(report: &GuestReport, problem: &Problem) -> Problem {
    match problem.code {
        ProblemCode::Stopped => Problem::stopped(report.guest.kind, "VMID"),
        _ => problem.clone(),
    }
}
