//! Tests that the stand-in speaks HTTP and TLS as pveproxy does.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use pvelink_lab_api::PveRelease::Nine;
use serde_json::json;

use crate::client::{TestConnection, TestPve, token_header};

#[test]
fn an_error_is_in_the_reason_phrase_and_ends_the_connection() {
    let pve = TestPve::start(Nine);
    let mut connection = pve.connect();
    let reply = connection.send("GET /nodes/pve/qemu/999/config", &pve.admin, "").unwrap();
    let text = "Configuration file 'nodes/pve/qemu-server/999.conf' does not exist";
    assert_eq!(reply.line(), format!("500 {text}"));
    assert_eq!(reply.body, json!({"data": null, "message": format!("{text}\n")}));
    assert!(connection.send("GET /version", &pve.admin, "").is_none());
}

#[test]
fn every_bad_parameter_is_named_at_once() {
    let reply = TestPve::start(Nine)
        .send("POST /access/users", "userid=a@pve&enable=true&expire=-1&color=red");
    assert_eq!(reply.line(), "400 Parameter verification failed.");
    let errors = json!({
        "color": "property is not defined in schema and the schema does not allow additional properties",
        "enable": "type check ('boolean') failed - got 'true'",
        "expire": "value must have a minimum value of 0",

    });
    assert_eq!(reply.body["errors"], errors);
}

#[test]
fn what_proxmox_does_not_implement_is_a_501() {
    let pve = TestPve::start(Nine);
    let chunked = format!("{}Transfer-Encoding: chunked\r\n", pve.admin);
    let replies = [
        (pve.send("GET /nope", ""), "Method 'GET /nope' not implemented"),
        (pve.send("PATCH /version", ""), "method 'PATCH' not available"),
        (pve.send("DELETE /pools/lab", "x=1"), "Unexpected content for method 'DELETE'"),
        (pve.send("POST /pools", &"x".repeat((512 << 10) + 1)), "for data too large"),
        (pve.send_as(&chunked, "POST /pools", ""), "chunked transfer encoding not supported"),
    ];
    for (reply, reason) in replies {
        assert_eq!(reply.line(), format!("501 {reason}"));
    }
}

#[test]
fn a_form_ends_a_value_at_a_semicolon_or_a_second_equals_sign() {
    let pve = TestPve::start(Nine);
    pve.send("POST /pools", "poolid=web;comment=a+b%3D=c").data();
    assert_eq!(pve.get("/pools/web")["comment"], "a b=");
}

#[test]
fn a_401_is_empty_and_takes_three_seconds() {
    let (pve, start) = (TestPve::with_real_waits(Nine, |_| {}), Instant::now());
    let reply = pve.send_as(&token_header("root@pam!lab", "wrong"), "GET /version", "");
    assert_eq!((reply.line(), reply.body), ("401 Authentication failed!".into(), json!("")));
    assert!(start.elapsed() >= Duration::from_secs(3));
}

#[test]
fn an_idle_connection_is_closed_after_five_seconds() {
    let (pve, start) = (TestPve::start(Nine), Instant::now());
    let mut connection = pve.connect();
    assert_eq!(
        connection.send("GET /version", &pve.admin, "").unwrap().headers["Connection"],
        "Keep-Alive"
    );
    assert_eq!(connection.0.read(&mut [0]).unwrap(), 0);
    assert!(start.elapsed() >= Duration::from_secs(5));
}

#[test]
fn a_connection_serves_a_hundred_requests() {
    let pve = TestPve::start(Nine);
    let mut connection = pve.connect();
    let replies = std::iter::from_fn(|| connection.send("GET /version", &pve.admin, ""));
    assert_eq!(replies.take(200).count(), 100);
}

#[test]
fn a_long_reply_is_compressed_on_request() {
    let pve = TestPve::start(Nine);
    let reply =
        pve.send_as(&format!("{}Accept-Encoding: gzip\r\n", pve.admin), "GET /access/roles", "");
    assert_eq!(reply.headers["Content-Encoding"], "gzip");
    assert_eq!(reply.data(), pve.get("/access/roles"));
}

#[test]
fn plain_http_is_redirected() {
    let pve = TestPve::start(Nine);
    let mut socket = TcpStream::connect(("127.0.0.1", pve.api.ports[0])).unwrap();
    socket.write_all(b"GET /api2/json/version HTTP/1.1\r\nHost: pve:8006\r\n\r\n").unwrap();
    let reply = std::io::read_to_string(socket).unwrap();
    assert!(reply.starts_with("HTTP/1.1 301 Moved Permanently\r\n"), "{reply}");
    assert!(reply.contains("\r\nLocation: https://pve:8006/api2/json/version\r\n"), "{reply}");
}

#[test]
fn a_node_that_is_down_gives_a_595_through_other_nodes_and_no_reply_directly() {
    let pve = TestPve::start(Nine);
    assert_eq!(pve.get("/nodes/pve2/qemu"), json!([]));
    pve.api.machines.down.lock().unwrap().insert("pve2".into());
    assert_eq!(pve.send("GET /nodes/pve2/qemu", "").line(), "595 No route to host");
    assert_eq!(pve.get("/nodes")[1]["status"], "offline");
    assert_eq!(pve.get("/cluster/status")[2]["online"], 0);
    let mut direct = TestConnection::open(pve.api.ports[1], &pve.read("pve-root-ca.pem"));
    assert!(direct.send("GET /version", &pve.admin, "").is_none());
}

#[test]
fn a_slow_handler_is_a_596_and_still_completes() {
    let pve = TestPve::with_real_waits(Nine, |settings| settings.timeout = Duration::ZERO);
    pve.run("api fault delay --seconds 2");
    assert_eq!(pve.send("POST /pools", "poolid=late").line(), "596 Connection timed out");
    crate::client::wait_for(|| pve.read("user.cfg").contains("pool:late:").then_some(()));
}

#[test]
fn a_renewed_certificate_has_the_cluster_ca_and_a_foreign_one_has_another() {
    let pve = TestPve::start(Nine);
    let first = pve.get("/nodes")[0]["ssl_fingerprint"].clone();
    let info = pve.get("/nodes/pve/certificates/info");
    assert_eq!(
        (&info[0]["pem"], &info[1]["fingerprint"]),
        (&json!(pve.read("pve-root-ca.pem")), &first)
    );
    assert_eq!(
        info[1]["subject"],
        "/OU=PVE Cluster Node/O=Proxmox Virtual Environment/CN=pve.example.test"
    );
    pve.run("api renew pve");
    assert_ne!(pve.get("/nodes")[0]["ssl_fingerprint"], first);

    let foreign = pve.run("api renew pve --foreign");
    assert!(pve.connect().send("GET /version", &pve.admin, "").is_none());
    let reply = TestConnection::open(pve.api.ports[0], &foreign).send(
        "GET /nodes/pve/certificates/info",
        &pve.admin,
        "",
    );
    assert_eq!(reply.unwrap().data()[2]["filename"], "pveproxy-ssl.pem");
}
