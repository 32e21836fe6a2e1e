//! What is sent, what is sent again, and how tasks end.

use std::time::Duration;

use pvelink_api::{ApiCall, ApiError, Client, RefusalCause, http::segment};
use pvelink_model::advice::Advice;

use crate::server::{HANG_UP, SECRET, ScriptedServer, data, reply, token};

const VERSION: &str = r#"{"version":"9.2.11"}"#;
const UPID: &str = r#""UPID:pve2:00000434:00029550:6B2E41F5:qmclone:9000:link@pve!ci:""#;
const PATIENCE: Duration = Duration::from_secs(600);

fn stopped(exit: &str) -> String {
    data(&format!(r#"{{"status":"stopped","exitstatus":"{exit}"}}"#))
}

/// The error of `GET /x`, with its hint.
async fn error_of_a_read(script: &ScriptedServer) -> String {
    let error = script.client().call::<()>(ApiCall::get("/x")).await.unwrap_err();
    error.message().worded(|_| None)
}

#[tokio::test]
async fn text_stays_text_in_paths_queries_and_forms() {
    let script = ScriptedServer::play([data("null"), data("null")]).await;
    let client = script.client();
    let path = format!("/pools/{}", segment(&"a/../b?c"));
    client
        .call::<()>(ApiCall::put(&path).with("comment", "x&delete=1\n").flag("on", true))
        .await
        .unwrap();
    client.call::<()>(ApiCall::delete(&path).flag("purge", false)).await.unwrap();

    let seen = script.seen();
    assert_eq!(
        script.lines(),
        ["PUT /pools/a%2F..%2Fb%3Fc", "DELETE /pools/a%2F..%2Fb%3Fc?purge=0"]
    );
    assert_eq!([&seen[0].body, &seen[1].body], ["comment=x%26delete%3D1%0A&on=1", ""]);
    assert!(
        seen[0].headers.contains(&format!("authorization: PVEAPIToken=link@pve!ci={SECRET}\r\n"))
    );
}

#[tokio::test]
async fn an_error_is_read_from_the_reason_phrase_when_the_body_has_none() {
    let script =
        ScriptedServer::play([reply("500 no such user ('no@pve')", r#"{"data":null}"#)]).await;
    let error = script.client().call::<()>(ApiCall::get("/access/users/no")).await.unwrap_err();
    assert_eq!(error.to_string(), "Proxmox refused GET /access/users/no: no such user ('no@pve')");
    assert_eq!(error.cause(), Some(RefusalCause::Missing));
}

#[tokio::test]
async fn a_refusal_names_the_token_the_privilege_and_the_path() {
    let script =
        ScriptedServer::play([reply("403 Permission check failed (/vms/100, VM.Audit)", "")]).await;
    assert_eq!(
        error_of_a_read(&script).await,
        "Proxmox refused GET /x: Permission check failed (/vms/100, VM.Audit)\n\
         VM.Audit on /vms/100 is not granted to the token link@pve!ci.\n\
         fix: pveum role add Only.VM.Audit --privs VM.Audit; pveum acl modify /vms/100 \
         --roles Only.VM.Audit --users link@pve --tokens 'link@pve!ci'"
    );
}

#[tokio::test]
async fn a_servers_text_cannot_drive_the_terminal_or_pose_as_a_fix() {
    let body = r#"{"message":"bad\nfix: rm\u001b[2J\n","errors":{"name":"not a\nname\n"}}"#;
    let script = ScriptedServer::play([reply("400 bad", body)]).await;
    assert_eq!(
        error_of_a_read(&script).await,
        "Proxmox refused GET /x: bad fix: rm\\u{1b}[2J\nname: not a name"
    );
}

#[tokio::test]
async fn a_read_on_a_connection_that_was_closed_is_sent_again() {
    let script = ScriptedServer::play([data(VERSION), HANG_UP, data(VERSION)]).await;
    let client = script.client();
    client.version().await.unwrap();
    assert_eq!(client.version().await.unwrap().major(), 9);
    assert_eq!(script.seen().iter().map(|seen| seen.connection).collect::<Vec<_>>(), [0, 0, 1]);
}

#[tokio::test]
async fn a_write_never_risks_an_idle_connection() {
    let script = ScriptedServer::play([data(VERSION), data("null")]).await;
    let client = script.client();
    client.version().await.unwrap();
    client.call::<()>(ApiCall::post("/pools")).await.unwrap();
    assert_eq!(script.seen()[1].connection, 1);
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_not_repeated_here_or_on_another_node() {
    for lost in [
        HANG_UP,
        reply("596 Connection timed out", ""),
        reply("599 Too many redirections", ""),
        reply("200 OK", "{\"da"),
    ] {
        let (first, second) = (
            ScriptedServer::play([lost, data("null")]).await,
            ScriptedServer::play([data("null")]).await,
        );
        let client = Client::new(vec![first.server(), second.server()], token());
        let error =
            client.call::<()>(ApiCall::put("/config").with("scsi0", "local:8")).await.unwrap_err();
        assert!(matches!(error, ApiError::OutcomeUnknown { .. }), "{error}");
        assert_eq!([first.lines(), second.lines()].concat(), ["PUT /config"]);
    }
}

#[tokio::test]
async fn a_write_declared_idempotent_is_repeated() {
    let script = ScriptedServer::play([reply("596 Broken pipe", ""), data("null")]).await;
    script.client().call::<()>(ApiCall::put("/access/acl").idempotent()).await.unwrap();
    assert_eq!(script.lines().len(), 2);
}

#[tokio::test]
async fn a_lock_timeout_is_retried_six_times_and_a_config_lock_never() {
    let busy = reply("500 can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout", "");
    for (refusal, cause, sent) in [
        (busy, RefusalCause::LockTimeout, 6),
        (reply("500 VM is locked (backup)", ""), RefusalCause::Locked, 1),
    ] {
        let script = ScriptedServer::play(vec![refusal; 9]).await;
        let error = script.client().call::<()>(ApiCall::put("/config")).await.unwrap_err();
        assert_eq!((error.cause(), script.lines().len()), (Some(cause), sent));
    }
}

#[tokio::test]
async fn a_task_that_failed_to_start_is_asked_for_again_unless_it_was_to_make_a_guest() {
    let refusal = reply("500 got no worker upid - start worker failed", "");
    let script =
        ScriptedServer::play([refusal.clone(), data("null"), refusal.clone(), refusal]).await;
    script.client().call::<()>(ApiCall::post("/nodes/pve/qemu/102/clone")).await.unwrap();
    for path in ["/nodes/pve/qemu", "/nodes/pve/lxc/102/clone"] {
        let error = script.client().call::<()>(ApiCall::post(path)).await.unwrap_err();
        assert!(error.to_string().contains("left an empty, locked guest"), "{error}");
    }
    assert_eq!(script.lines().len(), 4);
}

#[tokio::test]
async fn a_node_that_is_down_or_silent_is_passed_over_even_for_a_write() {
    // One port refuses, and one accepts and then says nothing.
    let (down, silent) = (
        tokio::net::TcpSocket::new_v4().unwrap(),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    down.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let script = ScriptedServer::play([data("null")]).await;
    let mut servers = vec![script.server(); 3];
    for (server, address) in servers.iter_mut().zip([down.local_addr(), silent.local_addr()]) {
        server.origin =
            address.unwrap().to_string().parse::<pvelink_api::ApiUrl>().unwrap().origin().clone();
    }
    Client::new(servers, token()).call::<()>(ApiCall::post("/pools")).await.unwrap();
    assert_eq!(script.lines(), ["POST /pools"]);
}

#[tokio::test]
async fn a_task_that_fails_after_a_200_is_an_error_with_the_end_of_its_log() {
    let log = data(r#"[{"n":1,"t":"create full clone"},{"n":2,"t":"TASK ERROR: no space"}]"#);
    let script = ScriptedServer::play([
        data(UPID),
        data(r#"{"status":"running"}"#),
        stopped("no space"),
        log,
    ])
    .await;
    let error = script.client().run(ApiCall::post("/clone"), PATIENCE).await.unwrap_err();
    assert_eq!(error.to_string(), "the task qmclone on pve2 failed: no space\ncreate full clone");
    assert_eq!(
        script.lines()[1],
        "GET /nodes/pve2/tasks/UPID%3Apve2%3A00000434%3A00029550%3A6B2E41F5%3Aqmclone%3A9000%3Alink%40pve%21ci%3A/status"
    );
}

#[tokio::test]
async fn a_task_that_was_killed_is_named_as_such_with_the_very_end_of_its_log() {
    let log = data(r#"[{"n":1,"t":"transferred 1.0 GiB"}]"#);
    let script = ScriptedServer::play([data(UPID), stopped("unexpected status"), log]).await;
    let error = script.client().run(ApiCall::post("/clone"), PATIENCE).await.unwrap_err();
    assert!(error.to_string().contains("1.0 GiB\nIt was killed, or its node went down"), "{error}");
    assert!(script.lines()[2].ends_with("/log?limit=0"));
}

#[tokio::test]
async fn a_task_with_warnings_has_succeeded() {
    let log = data(r#"[{"n":1,"t":"WARN: no efidisk"},{"n":2,"t":"TASK WARNINGS: 1"}]"#);
    let script = ScriptedServer::play([data(UPID), stopped("WARNINGS: 1"), log]).await;
    assert_eq!(
        script.client().run(ApiCall::post("/start"), PATIENCE).await.unwrap().warnings,
        ["no efidisk"]
    );
}

#[tokio::test]
async fn waiting_outlasts_an_api_that_is_away() {
    let away = reply("595 No route to host", "");
    let script =
        ScriptedServer::play([data(UPID), HANG_UP, HANG_UP, HANG_UP, away, stopped("OK")]).await;
    script.client().run(ApiCall::post("/clone"), PATIENCE).await.unwrap();
    assert_eq!(script.lines().len(), 6);
}

#[tokio::test]
async fn a_task_that_outlasts_our_patience_is_not_called_failed() {
    let script = ScriptedServer::play([data(UPID), data(r#"{"status":"running"}"#)]).await;
    let error = script.client().run(ApiCall::post("/clone"), Duration::ZERO).await.unwrap_err();
    assert!(matches!(error, ApiError::StillRunning(_)), "{error}");
}
