//! Passwords, second factors and tickets.

use pvelink_api::{ApiError, Client, Credentials};

use crate::server::{ScriptedServer, data, reply, token};

fn ticket(value: &str) -> String {
    data(&format!(r#"{{"ticket":"{value}","CSRFPreventionToken":"csrf-{value}"}}"#))
}

fn challenge() -> String {
    data(r#"{"ticket":"half","NeedTFA":1}"#)
}

fn version() -> String {
    data(r#"{"version":"8.4.21"}"#)
}

fn client(script: &ScriptedServer, otp: Option<&str>) -> Client {
    let (user, password) = ("root@pam".parse().unwrap(), "p&ss".into());
    Client::new(
        vec![script.server()],
        Credentials::Password { user, password, otp: otp.map(Into::into) },
    )
}

fn logins(script: &ScriptedServer) -> Vec<String> {
    let bodies = script.seen().into_iter().map(|seen| seen.body);
    bodies.filter_map(|body| Some(body.strip_prefix("username=root%40pam&")?.to_owned())).collect()
}

#[tokio::test]
async fn calls_in_parallel_share_one_login() {
    let script = ScriptedServer::play([ticket("one"), version(), version()]).await;
    let client = client(&script, None);
    tokio::try_join!(client.version(), client.version()).unwrap();
    assert_eq!(logins(&script), ["password=p%26ss"]);
    assert!(
        script.seen()[2]
            .headers
            .contains("cookie: PVEAuthCookie=one\r\ncsrfpreventiontoken: csrf-one\r\n")
    );
}

#[tokio::test]
async fn the_second_factor_answers_the_challenge_and_is_not_needed_for_renewal() {
    let script =
        ScriptedServer::play([challenge(), ticket("one"), version(), ticket("two"), version()])
            .await;
    let client = client(&script, Some("123456"));
    client.version().await.unwrap();
    client.renew_ticket().await.unwrap();
    client.version().await.unwrap();
    assert_eq!(
        logins(&script),
        ["password=p%26ss", "password=totp%3A123456&tfa-challenge=half", "password=one"]
    );
    assert!(script.seen()[4].headers.contains("PVEAuthCookie=two"));
}

#[tokio::test]
async fn a_missing_second_factor_is_asked_for() {
    let script = ScriptedServer::play([challenge()]).await;
    assert!(matches!(client(&script, None).version().await, Err(ApiError::SecondFactorNeeded(_))));
}

#[tokio::test]
async fn a_ticket_that_stopped_working_is_replaced() {
    let script = ScriptedServer::play([
        ticket("one"),
        reply("401 Authentication failed!", ""),
        ticket("two"),
        version(),
    ])
    .await;
    assert_eq!(client(&script, None).version().await.unwrap().full, "8.4.21");
    assert_eq!(logins(&script), ["password=p%26ss", "password=p%26ss"]);
}

#[tokio::test]
async fn a_refused_login_is_tried_once_only() {
    let script = ScriptedServer::play([challenge(), reply("401 authentication failure", "")]).await;
    let client = client(&script, Some("000000"));
    for _ in 0..3 {
        assert!(matches!(client.version().await, Err(ApiError::SecondFactorRefused(_))));
    }
    assert_eq!(script.lines().len(), 2);
}

#[tokio::test]
async fn a_reply_of_the_wrong_shape_is_not_quoted() {
    let script = ScriptedServer::play([data(r#""PVE:root@pam:secret""#)]).await;
    let error = client(&script, None).version().await.unwrap_err();
    assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
}

#[tokio::test]
async fn extra_headers_go_with_every_request_and_never_replace_the_login() {
    let script = ScriptedServer::play([version()]).await;
    let mut server = script.server();
    server.proxy_config.headers = "X-Gate, open ,Authorization,other".parse().unwrap();
    Client::new(vec![server], token()).version().await.unwrap();
    let sent = &script.seen()[0].headers;
    assert!(sent.contains("x-gate: open\r\n") && sent.contains("authorization: PVEAPIToken="));
    assert!(!sent.contains("other"));
}
