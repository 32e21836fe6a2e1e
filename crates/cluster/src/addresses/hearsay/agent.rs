//! One question to one agent, for a caller that has the VM's config already.

use pvelink_api::Client;
use pvelink_model::{Guest, GuestConfig, GuestReport, GuestStatus, Question};

use super::Informant;

/// What the agent of a running VM says, for one API call. The report's NICs have both families.
pub async fn ask_agent(
    api: Client,
    guest: Guest,
    config: &GuestConfig,
    question: Question,
) -> GuestReport {
    let mut report = GuestReport::new(guest, config, GuestStatus::Running, question.nic);
    if report.problem.is_none() {
        let informant = Informant::new(api, question);
        report.problem = match informant.interfaces(&report.guest).await {
            Ok((source, held)) => informant.judge(&mut report, source, &held).await.err(),
            Err((why, _)) => {
                Some(informant.no_address(&report, pvelink_model::ProblemCode::NotAsked, why))
            }
        };
    }
    report
}
