//! Replays the recordings of a real AWX 24.6.1 against the stand-in, and compares the replies.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvelink_lab_awx::{AwxStandIn, PASSWORD, TOKEN};
use serde_json::{Value, json};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/awx/transcripts");
const KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\\nAAAA\\n-----END OPENSSH PRIVATE KEY-----";

/// The records of the files whose names begin with `start`, in order.
fn records(start: &str) -> Vec<Value> {
    let files = std::fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap());
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with(start));
    let mut files: Vec<_> = files.map(|file| file.path()).collect();
    files.sort();
    let text: String = files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let text = text.replace("<private key>", KEY);
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn send(awx: &AwxStandIn, record: &Value) -> (u16, Value) {
    let text = |field: &str| record[field].as_str().unwrap_or_default();
    let basic = |user, password| format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
    let authorization = match (text("step"), text("auth")) {
        ("basic, wrong password", _) => basic("admin", "wrong"),
        ("bad token", _) => "Bearer wrong".into(),
        ("write with a read token", _) => format!("Bearer {TOKEN}-2"),
        (step, _) if step.starts_with("organization admin") => basic("orgadmin", PASSWORD),
        (_, "basic") => basic("admin", PASSWORD),
        (_, "token") => format!("Bearer {TOKEN}-1"),
        _ => "none".into(),
    };
    let (method, path, body) = (text("method"), text("path"), record["request"].to_string());
    let mut socket = TcpStream::connect(awx.url.trim_start_matches("http://")).unwrap();
    let head = format!("Authorization: {authorization}\r\nContent-Type: application/json");
    write!(
        socket,
        "{method} {path} HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    let body = reply.split_once("\r\n\r\n").unwrap().1;
    let page = || if body.is_empty() { Value::Null } else { body.into() };
    (reply[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| page()))
}

/// Creates the objects that existed before `step`, but whose creation was not recorded.
fn prepare(awx: &AwxStandIn, step: &str) {
    let credential = |name: &str, kind: u64| {
        awx.create(
            "credentials/",
            &json!({"name": name, "organization": 1, "credential_type": kind}),
        )
    };
    match step {
        "two keys in one machine credential" => _ = (credential("six", 1), credential("seven", 31)),
        "bulk create 3" => {
            _ = awx.create("inventories/", &json!({"name": "bulk", "organization": 1}));
        }
        _ if step.starts_with("page_size=1000") => {
            let hosts: Vec<_> = (103..203).map(|n| json!({"name": format!("vm{n}")})).collect();
            awx.call("POST", "bulk/host_create/", &json!({"inventory": 2, "hosts": hosts}));
        }
        _ => {}
    }
}

/// Removes from `recorded` what the stand-in does not imitate: unimplemented fields, the text of
/// HTML pages, tokens, and the inputs of built-in credential types. The rest must be equal.
fn drop_unmodelled(recorded: &mut Value, ours: &Value) {
    match (recorded, ours) {
        (Value::Object(recorded), Value::Object(ours)) => {
            if ours.contains_key("type") && ours.contains_key("id") || ours.contains_key("ha") {
                recorded.retain(|field, _| ours.contains_key(field));
            }
            let is_managed = ours.get("managed") == Some(&json!(true));
            for (field, value) in recorded.iter_mut() {
                match ours.get(field) {
                    Some(ours) if field == "token" || field == "inputs" && is_managed => {
                        *value = ours.clone();
                    }
                    Some(ours) => drop_unmodelled(value, ours),
                    None => {}
                }
            }
        }
        (Value::Array(recorded), Value::Array(ours)) => {
            recorded
                .iter_mut()
                .zip(ours)
                .for_each(|(recorded, ours)| drop_unmodelled(recorded, ours));
        }
        (Value::String(recorded), Value::String(ours))
            if recorded.contains("<!doctype") && ours.contains("<!doctype") =>
        {
            recorded.clone_from(ours);
        }
        _ => {}
    }
}

#[test]
#[ignore = "reads ../shared"]
fn every_shared_recording_of_the_api_gets_the_same_answer() {
    let mut records = records("awx-");
    assert_eq!(records.len(), 114);
    // The "in use" steps were recorded after a credential of that type had been created.
    records.sort_by_key(|record| record["step"].as_str().unwrap().starts_with("in use"));
    let awx = AwxStandIn::start().unwrap();
    for record in records {
        let step = record["step"].as_str().unwrap();
        prepare(&awx, step);
        let (status, mut ours) = send(&awx, &record);
        if step.contains("200 results, left out") {
            assert_eq!(ours["results"].take().as_array().unwrap().len(), 200);
            ours["results"] = json!([]);
        }
        let mut recorded = record["response"].clone();
        drop_unmodelled(&mut recorded, &ours);
        assert_eq!((json!(status), ours), (record["status"].clone(), recorded), "{step}");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn a_credential_yields_the_files_of_the_shared_recording_of_a_job() {
    let awx = AwxStandIn::start().unwrap();
    awx.create("credential_types/", &records("awx-03")[1]["request"]);
    let credential = awx.create("credentials/", &records("awx-04")[0]["request"]);
    let mut inputs = records("awx-04")[0]["request"]["inputs"].clone();
    inputs.as_object_mut().unwrap().remove("targets");
    awx.call("PATCH", &format!("credentials/{credential}/"), &json!({"inputs": inputs}));
    let template = awx.job_template("site", None, None);
    awx.call("POST", &format!("job_templates/{template}/credentials/"), &json!({"id": credential}));

    let (injected, job) = (awx.inject(template, "/env"), &records("job-01")[1]);
    assert_eq!(injected.environment.len(), 3);
    for (variable, path) in &injected.environment {
        let recorded = &job["injected_files"][job["job_env"][variable].as_str().unwrap()];
        assert_eq!(recorded["content"], injected.files[path], "{variable}");
    }
}
