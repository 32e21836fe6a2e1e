//! What a single development server never does: standbys, replicas, limits and lost replies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use pvelink_model::advice::Advice;

use super::*;

const MOUNT: &str = r#"200 |{"data": {"path": "kv/", "options": {"version": "2"}}}"#;
const FIRST: &str = r#"200 |{"data": {"data": {"url": "a"}, "metadata": {"version": 1}}}"#;
const SECOND: &str = r#"200 |{"data": {"data": {"url": "b"}, "metadata": {"version": 2}}}"#;
const TOO_LATE: &str = r#"400 |{"errors": ["check-and-set parameter did not match"]}"#;
const DENIED: &str = r#"403 |{"errors": ["1 error occurred:\n\t* permission denied\n\n"]}"#;
/// Hangs up.
const LOST: &str = "";

struct ScriptedVault {
    address: String,
    /// Each request's head and body, in lower case.
    requests: Receiver<String>,
}

impl ScriptedVault {
    /// Gives each connection the next reply, which is written `HEAD|BODY`.
    fn play(replies: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let replies: Vec<String> = replies.iter().map(|&reply| reply.to_owned()).collect();
        let (tell, requests) = channel();
        std::thread::spawn(move || {
            for (reply, socket) in replies.iter().zip(listener.incoming()) {
                let (mut socket, mut request) = (BufReader::new(socket.unwrap()), String::new());
                while socket.read_line(&mut request).unwrap() > 2 {}
                let length = request.lines().find_map(|it| it.strip_prefix("content-length: "));
                let length = length.map_or(0, |it| it.parse().unwrap());
                socket.by_ref().take(length).read_to_string(&mut request).unwrap();
                let _ = tell.send(request.to_lowercase());
                if let Some((head, body)) = reply.split_once('|') {
                    let length = body.len();
                    let text = format!("HTTP/1.1 {head}\r\ncontent-length: {length}\r\n\r\n{body}");
                    socket.get_mut().write_all(text.as_bytes()).unwrap();
                }
            }
        });
        Self { address, requests }
    }

    async fn read(&self, path: &str, variables: &[(&str, &str)]) -> Result<Secret, String> {
        let usual = [("VAULT_ADDR", self.address.as_str()), ("VAULT_TOKEN", "t")];
        let environment: Environment = usual.iter().chain(variables).copied().collect();
        Secret::read(path, &environment).await.map_err(|error| error.message().worded(|_| None))
    }

    fn last_request(&self) -> String {
        self.requests.try_iter().last().unwrap()
    }
}

fn url(secret: &Secret) -> String {
    secret.values().text(SettingKey::URL).unwrap().to_owned()
}

async fn write(secret: &Secret) -> Result<(), String> {
    secret
        .write(&[(SettingKey::URL, "b".to_owned())])
        .await
        .map_err(|error| error.message().worded(|_| None))
}

#[tokio::test]
async fn a_standbys_redirect_is_followed_once_with_the_token_and_the_body() {
    let active = ScriptedVault::play(&[FIRST, r#"200 |{"data": {"version": 2}}"#]);
    let to =
        |script: &ScriptedVault| format!("307 Go\r\nlocation: {}/v1/kv/data/a|", script.address);
    let standby = ScriptedVault::play(&[MOUNT, &to(&active), &to(&active)]);
    write(&standby.read("kv/a", &[]).await.unwrap()).await.unwrap();
    let request = active.last_request();
    assert!(request.starts_with("post /v1/kv/data/a ") && request.contains("x-vault-token: t\r"));
    assert!(request.contains(r#""options":{"cas":1}"#), "{request}");

    let refusal = "Vault refused to read kv/a: Go\nfix: point VAULT_ADDR at the active server";
    let second = ScriptedVault::play(&[&to(&active)]);
    let first = ScriptedVault::play(&[MOUNT, &to(&second), MOUNT, &to(&second)]);
    for variables in [&[][..], &[("VAULT_DISABLE_REDIRECTS", "true")]] {
        assert_eq!(first.read("kv/a", variables).await.err().unwrap(), refusal);
    }
}

#[tokio::test]
async fn a_lagging_replica_a_rate_limit_and_a_new_mount_are_waited_for() {
    let new = r#"400 |{"errors": ["This backend will be unavailable for a brief period"]}"#;
    for transient in ["412 |{}", "429 |{}", "503 |{}", new, LOST] {
        let vault = ScriptedVault::play(&[MOUNT, transient, FIRST]);
        assert_eq!(url(&vault.read("kv/a", &[]).await.unwrap()), "a", "{transient}");
    }
    let sealed = ScriptedVault::play(&[r#"503 |{"errors": ["Vault is sealed"]}"#; 3]);
    assert_eq!(
        sealed.read("kv/a", &[]).await.err().unwrap(),
        "Vault refused to read kv/a: Vault is sealed\nfix: see `vault status`"
    );
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_is_told_from_somebody_elses() {
    let ours = ScriptedVault::play(&[MOUNT, FIRST, LOST, TOO_LATE, SECOND]);
    assert_eq!(write(&ours.read("kv/a", &[]).await.unwrap()).await, Ok(()));
    let theirs = ScriptedVault::play(&[MOUNT, FIRST, TOO_LATE, &SECOND.replace('b', "c")]);
    assert_eq!(
        write(&theirs.read("kv/a", &[]).await.unwrap()).await.unwrap_err(),
        "Vault refused to write kv/a: check-and-set parameter did not match\nfix: run this again"
    );
}

#[tokio::test]
async fn a_path_may_lead_into_a_namespace_below_the_variables() {
    let vault = ScriptedVault::play(&[&MOUNT.replace("kv/", "corp/team/kv/"), FIRST]);
    vault.read("team/kv/a", &[("VAULT_NAMESPACE", "corp")]).await.unwrap();
    let request = vault.last_request();
    assert!(request.starts_with("get /v1/team/kv/data/a "), "{request}");
    assert!(request.contains("x-vault-namespace: corp\r"), "{request}");
}

#[tokio::test]
async fn a_token_is_missed_only_if_no_proxy_adds_one() {
    let none = [("VAULT_TOKEN", "")];
    assert_eq!(url(&ScriptedVault::play(&[MOUNT, FIRST]).read("kv/a", &none).await.unwrap()), "a");
    let error = ScriptedVault::play(&[DENIED; 2]).read("kv/a", &none).await.err().unwrap();
    assert!(error.starts_with("there is no Vault token\n"), "{error}");
}

#[tokio::test]
async fn a_proxy_is_not_passed_by_and_half_a_client_certificate_not_ignored() {
    let (vault, proxy) = (ScriptedVault::play(&[MOUNT]), ScriptedVault::play(&["403 Forbidden|"]));
    vault.read("kv/a", &[("VAULT_PROXY_ADDR", &proxy.address)]).await.err().unwrap();
    assert!(proxy.last_request().starts_with(&vault.address.replace("http://", "connect ")));
    assert_eq!(
        vault.read("kv/a", &[("VAULT_CLIENT_KEY", "/dev/null")]).await.err().unwrap(),
        "VAULT_CLIENT_CERT and VAULT_CLIENT_KEY: only one is set\nfix: set both, or neither"
    );
    assert_eq!(vault.requests.try_iter().count(), 0);
}

#[tokio::test]
async fn a_deleted_version_is_named_and_a_list_reads_as_in_a_profile() {
    let deleted =
        r#"404 |{"data": {"data": null, "metadata": {"version": 3, "destroyed": false}}}"#;
    let destroyed = deleted.replace("false", "true");
    let list = FIRST.replace(r#""a""#, r#"["a", "b"]"#);
    let vault = ScriptedVault::play(&[MOUNT, deleted, MOUNT, &destroyed, MOUNT, &list]);
    for ending in ["vault kv undelete -versions=3 kv/a", "setup root@NODE --vault kv/a"] {
        let error = vault
            .read("kv/a", &[])
            .await
            .unwrap()
            .required()
            .unwrap_err()
            .message()
            .worded(|_| None);
        assert!(error.ends_with(ending), "{error}");
    }
    assert_eq!(url(&vault.read("kv/a", &[]).await.unwrap()), "a\nb");
}
