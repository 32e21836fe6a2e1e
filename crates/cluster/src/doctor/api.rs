//! Reachability, certificates and the login.

use futures_util::future::join_all;
use pvelink_api::http::{DialError, HttpServer, Transport};
use pvelink_api::{ApiError, Client, LoginId, TlsTrust, UntrustedReason};
use pvelink_connect::{NodeClient, SettingKey, SettingValues, Settings, looks_like_secret};
use pvelink_model::text::quoted;

use super::CheckStatus::{Fail, Note, Pass};
use super::{CheckResult, privileges, storage, with_fix};
use crate::access::{AccessState, AccountName};

pub(super) async fn reach(settings: &Settings, setup: &str) -> Vec<CheckResult> {
    if settings.servers.is_empty() {
        return vec![
            Note.on("api", format!("no API is set up, so only `pvelink ip` works\nfix: {setup}")),
        ];
    }
    let servers = settings.servers.iter().enumerate();
    join_all(servers.map(|(index, server)| reach_one(server, index == 0, setup))).await.concat()
}

async fn reach_one(server: &HttpServer, is_first: bool, setup: &str) -> Vec<CheckResult> {
    let origin = &server.origin;
    let certificate = match Transport::new(vec![server.clone()], None).check_connection().await {
        Ok(()) if matches!(server.trust[..], [TlsTrust::Insecure]) => {
            Note.on("certificate", format!("{origin} is not checked, so anyone in between can take the secret\nfix: unset PM_TLS_INSECURE; {setup}"))
        }
        Ok(()) => Pass.on("certificate", format!("{origin} is trusted")),
        Err(obstacles) => match obstacles.0[0].1 {
            DialError::Certificate(untrusted) if untrusted.why != UntrustedReason::OutOfDate => Fail.on("certificate", with_fix(&obstacles, setup)),
            DialError::Certificate(_) => {
                let error = ApiError::Unreachable(obstacles).to_string();
                Fail.on("certificate", error.split_once('\n').map_or(&*error, |(_, rest)| rest))
            }
            // The others are for failover, at addresses that may be the cluster's private ones.
            DialError::Network(_) => {
                let fix = "check the address and the firewall, and on that node run: systemctl restart pveproxy";
                return vec![if is_first { Fail } else { Note }.on("api", with_fix(&obstacles, fix))];
            }
        },
    };
    vec![Pass.on("api", format!("{origin} answers")), certificate]
}

/// `node` tells causes apart that the API hides, if its login is an administrator's.
pub(super) async fn examine(
    client: &Client,
    settings: &Settings,
    node: Option<&NodeClient>,
    setup: &str,
) -> Vec<CheckResult> {
    let login = client.credentials().login();
    let administrator = node.filter(|node| node.greeting().scope.is_none());
    let version = match client.version().await {
        Ok(version) => version,
        Err(ApiError::NotAccepted(_)) => {
            let state = AccessState::read_if_possible(administrator).await;
            return vec![
                Fail.on("login", refusal(&login, &settings.credentials, state.as_ref(), setup)),
            ];
        }
        Err(error) => return vec![Fail.on("login", error.to_string())],
    };
    let mut findings = vec![Pass.on(
        "login",
        format!("{login}, on Proxmox {}", pvelink_model::text::excerpt(&version.full)),
    )];
    let held = match client.permissions().await {
        Ok(held) => held,
        Err(error) => {
            return [findings, vec![Fail.on("privileges", with_fix(&error, setup))]].concat();
        }
    };
    let scope = node.and_then(|node| node.greeting().scope.as_ref());
    findings.push(
        privileges::examine(&login, &held, version.major(), scope, administrator, setup).await,
    );
    // Without this, Proxmox lists no storages, and says nothing of having left any out.
    if held.iter().any(|(_, privilege)| privilege == "Datastore.AllocateSpace") {
        findings.extend(storage::examine(client).await);
    }
    findings
}

/// Why Proxmox said 401, which is all that it says.
fn refusal(
    login: &LoginId,
    values: &SettingValues,
    state: Option<&AccessState>,
    setup: &str,
) -> String {
    let (user_id, token_id) = match login {
        LoginId::Token(token) => (token.user(), Some(token)),
        LoginId::User(user) => (user, None),
    };
    let user = state.and_then(|state| state.user(&user_id.to_string()));
    let shown = quoted(&user_id.to_string());
    let is_ours = token_id.and_then(AccountName::of_token).is_some();
    let anew = if is_ours { format!("{setup} --rotate") } else { setup.to_owned() };

    if token_id.is_none() && values.text(SettingKey::PASSWORD).is_some_and(looks_like_secret) {
        let name = match user.map(|user| &user.tokens[..]) {
            Some([only]) => &only.name,
            _ => "NAME",
        };
        return format!(
            "{} holds a token's secret, which is no password\nA secret works only with its token's id: see `pveum user token list {shown}`.\nfix: {}",
            values.label(SettingKey::PASSWORD),
            values.token_login_hint(&format!("{user_id}!{name}"))
        );
    }
    let Some(user) = user else {
        let why =
            if state.is_some() { "There is no such user." } else { login.reasons_for_refusal() };
        return format!("Proxmox does not accept {login}\n{why}\nfix: {anew}");
    };
    if user.is_locked_out() {
        return format!(
            "the user {user_id} is disabled or has expired\nfix: pveum user modify {shown} --enable 1 --expire 0"
        );
    }
    let Some(token_id) = token_id else {
        return format!("the password of {user_id} is wrong\nfix: pveum passwd {shown}");
    };
    match user.tokens.iter().find(|token| token.name == token_id.name()) {
        None => format!("there is no token {token_id}\nfix: {anew}"),
        Some(token) if token.has_expired() => {
            format!(
                "{login} has expired\nfix: pveum user token modify {shown} {} --expire 0",
                token_id.name()
            )
        }
        Some(_) => format!(
            "the secret of {login} is wrong\nProxmox shows a secret only once.\nfix: {anew}"
        ),
    }
}
