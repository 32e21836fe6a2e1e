//! The provider block. Configuring it contacts neither the API nor a node.

mod arguments;
mod log;

use std::time::Duration;

use pvelink_api::{Client, Credentials};
use pvelink_connect::{Environment, Flags, SettingKey, Settings, SettingsError, looks_like_secret};
use pvelink_model::advice::Advice;
use pvelink_model::text::{excerpt, listed};
use pvelink_tfplugin::{Block, Call, Diagnostic, Provider, Value};
use tokio::sync::Semaphore;

use crate::context::{Configured, Context};
use crate::resources::guest::journal::Journal;
use crate::wording;
use arguments::Arguments;

const DEFAULT_TIMEOUT: u32 = 1200;

pub struct ProviderBlock(pub Context);

impl Provider for ProviderBlock {
    fn schema(&self) -> Block {
        arguments::schema()
    }

    async fn configure(&self, config: Value, call: &Call) -> Result<(), Diagnostic> {
        Journal::of_project().recover();
        // To go on with the rest might reach another cluster than the apply will.
        if !config.is_wholly_known() {
            return Ok(());
        }
        let arguments = Arguments::new(&config, Environment::current());
        call.check(log::start(&arguments));
        let timeout = arguments.get("pm_timeout", positive)?.unwrap_or(DEFAULT_TIMEOUT);
        let parallel = arguments.get("pm_parallel", positive)?;
        let skip_conflict_check =
            arguments.get("skip_conflict_check", pvelink_connect::parse_bool)?.unwrap_or_default();
        let settings = call.stop.or(resolve(&arguments)).await??;
        settings.warnings.iter().for_each(|warning| call.report(wording::warning(warning.clone())));
        let api = settings.api();
        if let Some(api) = &api {
            if matches!(api.credentials(), Credentials::Password { .. }) {
                check_password(&settings, &arguments.environment, call)?;
            }
            call.stop.or(check_listed_privileges(api, &config, call)).await??;
        }
        self.0.configure(Configured {
            settings,
            api,
            skip_conflict_check,
            timeout: Duration::from_secs(timeout.into()),
            slots: parallel.map(|turns| Semaphore::new(turns as usize)),
        });
        Ok(())
    }
}

fn positive(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|number| *number > 0).ok_or("it is not a whole number above 0")
}

async fn resolve(arguments: &Arguments<'_>) -> Result<Settings, Diagnostic> {
    let place = |name: &str| arguments.config[name].as_str().filter(|text| !text.trim().is_empty());
    let (vault, profile) = (place("vault").map(str::to_owned), place("profile").map(str::to_owned));
    if vault.is_some() && profile.is_some() {
        let message = "both `vault` and `profile` are set\nfix: remove one";
        return Err(Diagnostic::error(message).at("profile"));
    }
    // Never interactive: Terraform would not show the prompt.
    let flags = Flags { vault, profile, ..Flags::default() };
    Settings::resolve_with(flags, &arguments.environment).await.map_err(|error| match &error {
        SettingsError::Value { label, .. } => {
            arguments.blame(label, error.message().worded(|_| None))
        }
        SettingsError::NoNode => Diagnostic::error(
            "the provider has no cluster to reach\nfix: run `pvelink setup root@NODE` once, or set \
             `vault`, or pm_api_url with pm_api_token_id and pm_api_token_secret",
        ),
        _ => wording::error(error),
    })
}

fn check_password(
    settings: &Settings,
    environment: &Environment,
    call: &Call,
) -> Result<(), Diagnostic> {
    let given = &settings.credentials;
    if given.text(SettingKey::PASSWORD).is_some_and(looks_like_secret) {
        let id = format!("{}!TOKEN", excerpt(given.text(SettingKey::USER).unwrap_or_default()));
        call.report(Diagnostic::warning(format!(
            "{} looks like a token's secret, which is no password\nfix: {}",
            given.label(SettingKey::PASSWORD),
            given.token_login_hint(&id)
        )));
    }
    if environment.get("PM_OTP_PROMPT") == Some("1") && given.text(SettingKey::OTP).is_none() {
        return Err(Diagnostic::error(
            "PM_OTP_PROMPT demands a code, and this provider never prompts\n\
             fix: set PM_OTP, or set pm_otp to a variable that has no default",
        ));
    }
    Ok(())
}

/// Only a warning: the work at hand may need none of them.
async fn check_listed_privileges(
    api: &Client,
    config: &Value,
    call: &Call,
) -> Result<(), Diagnostic> {
    const LIST: &str = "pm_minimum_permission_list";
    if config[LIST].items().is_empty()
        || config["pm_minimum_permission_check"].as_bool() == Some(false)
    {
        return Ok(());
    }
    let held = api.permissions().await.map_err(wording::error)?;
    let wanted = config[LIST].items().iter().filter_map(Value::as_str);
    let missing: Vec<_> = wanted.filter(|name| !held.iter().any(|it| it == ("/", name))).collect();
    if !missing.is_empty() {
        let (login, missing) =
            (api.credentials().login(), listed(missing.into_iter().map(excerpt)));
        let message = format!("{login} lacks {missing} on /\nfix: grant that, or remove {LIST}");
        call.report(Diagnostic::warning(message).at(LIST));
    }
    Ok(())
}
