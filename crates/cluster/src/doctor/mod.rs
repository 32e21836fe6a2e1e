//! Explaining what is wrong with the user's access. It changes nothing that it finds.
//!
//! Start at [`run_checks`].

mod api;
mod nodes;
mod privileges;
mod storage;
mod terraform;

use std::path::Path;

use pvelink_api::LoginId;
use pvelink_connect::{Environment, Flags, NodeProgram, SettingSource, Settings};
use pvelink_model::text::quoted;

use crate::access::AccountName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckStatus {
    Pass,
    /// Worth knowing, but what is set up works.
    Note,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckResult {
    pub topic: &'static str,
    pub status: CheckStatus,
    /// A line, then details, then `fix:` lines unless it passed.
    pub text: String,
}

impl CheckStatus {
    fn on(self, topic: &'static str, text: impl Into<String>) -> CheckResult {
        CheckResult { topic, status: self, text: text.into() }
    }
}

/// Runs every check that the ones before it allow. `project` is the Terraform folder.
pub async fn run_checks(flags: Flags, program: NodeProgram, project: &Path) -> Vec<CheckResult> {
    let environment = Environment::current();
    let mut findings = match Settings::resolve(flags).await {
        Ok(settings) => cluster(&settings, program).await,
        Err(error) => vec![CheckStatus::Fail.on("settings", error.to_string())],
    };
    findings.extend(terraform::misspelt_variables(
        &environment,
        &terraform::declared_variables(project),
    ));
    findings.push(terraform::installed(&environment));
    findings
}

async fn cluster(settings: &Settings, program: NodeProgram) -> Vec<CheckResult> {
    let source = settings
        .stored
        .as_ref()
        .map_or("flags and the environment".to_owned(), ToString::to_string);
    let is_mixed = settings.stored.is_some()
        && settings.api().is_some()
        && settings.credentials.source == SettingSource::Environment;
    let but = if is_mixed { ", but with the API credentials in the environment" } else { "" };
    let mut findings = vec![CheckStatus::Pass.on("settings", format!("from {source}{but}"))];
    findings
        .extend(settings.warnings.iter().map(|warning| CheckStatus::Note.on("settings", warning)));

    let setup = setup_command(settings);
    let (reach, (over_ssh, node)) =
        tokio::join!(api::reach(settings, &setup), nodes::examine(settings, program, &setup));
    let is_reachable = reach
        .iter()
        .any(|finding| finding.topic == "certificate" && finding.status != CheckStatus::Fail);
    findings.extend(reach);
    if let Some(client) = settings.api().filter(|_| is_reachable) {
        findings.extend(api::examine(&client, settings, node.as_ref(), &setup).await);
    }
    findings.extend(over_ssh);
    findings
}

/// The `setup` that would bring these very settings up to date.
fn setup_command(settings: &Settings) -> String {
    let by_api = settings.servers.first().map(|server| format!("root@{}", server.origin.host()));
    let login = settings.logins.first().map(|ssh| ssh.target.to_string()).or(by_api);
    let account = match settings.api().map(|client| client.credentials().login()) {
        Some(LoginId::Token(token)) => AccountName::of_token(&token),
        _ => None,
    };
    let setup = format!(
        "pvelink setup{}",
        login.map(|login| format!(" {}", quoted(&login))).unwrap_or_default()
    );
    match (account, &settings.credentials.source) {
        (None, _) => setup,
        (Some(_), SettingSource::Profile(name)) => format!("{setup} --profile {}", quoted(name)),
        (Some(_), SettingSource::Vault(path)) => format!("{setup} --vault {}", quoted(path)),
        (Some(account), SettingSource::Environment) => format!("{setup} --name {account} --export"),
    }
}

/// An error's text with a fix that knows the settings.
fn with_fix(error: &impl ToString, fix: &str) -> String {
    format!("{}\nfix: {fix}", crate::access::without_fix(&error.to_string()))
}
