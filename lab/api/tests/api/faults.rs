//! Tests fault injection and the request log.

use pvelink_lab_api::PveRelease::Nine;
use serde_json::json;

use crate::client::{TestPve, encode, ticket_headers, wait_for};

#[test]
fn each_fault_decides_the_reply_and_whether_the_write_happens() {
    let locked = "500 create pool failed: cfs-lock 'file-user_cfg' error: got lock request timeout";
    let cases = [
        ("drop", None, false),
        ("lose-reply", None, true),
        ("error", Some("500 ipcc_send_rec[1] failed: Connection refused"), false),
        ("unreachable", Some("595 No route to host"), false),
        ("timeout", Some("596 Connection timed out"), true),
        ("lock-timeout", Some(locked), false),
    ];
    for (fault, line, happens) in cases {
        let pve = TestPve::start(Nine);
        pve.run(&format!("api fault {fault} --times 2"));
        let reply = pve.connect().send("POST /pools", &pve.admin, "poolid=http");
        assert_eq!(reply.map(|reply| reply.line()).as_deref(), line, "{fault}");
        assert_eq!(pve.api.run(&["pveum", "pool", "add", "tool"]).code, 255, "{fault}");
        let made = ["pool:http:", "pool:tool:"].map(|pool| pve.read("user.cfg").contains(pool));
        assert_eq!(made, [happens; 2], "{fault}");
    }
}

#[test]
fn a_fault_hits_only_the_requests_that_it_names() {
    let pve = TestPve::start(Nine);
    pve.run("api fault error --always --node pve2");
    pve.run("api fault error --always --via cli");
    pve.run("api fault error --always --method POST");
    pve.run("api fault error --path /nodes/*/qemu --skip 1 --times 2");
    let status = |path: &str| pve.send(&format!("GET {path}"), "").status;
    let paths = [
        "/nodes/pve/qemu",
        "/nodes/pve/lxc",
        "/nodes/pve/qemu",
        "/nodes/pve2/qemu",
        "/nodes/pve/qemu",
    ];
    assert_eq!(paths.map(status), [200, 200, 500, 500, 200]);
    pve.run("api clear");
    pve.run("pvesh get /version");
}

#[test]
fn the_old_errors_fault_leaves_the_message_out_of_the_body() {
    let pve = TestPve::start(Nine);
    pve.run("api fault old-errors");
    let reply = pve.send("GET /pools/none", "");
    assert_eq!(
        (reply.line(), reply.body),
        ("500 pool 'none' does not exist".into(), json!({"data": null}))
    );
}

#[test]
fn an_expired_ticket_cannot_be_renewed_but_the_password_works() {
    let pve = TestPve::start(Nine);
    let login = pve.log_in("root@pam", &pve.api.root_password, "").data();
    pve.run("api fault expired-ticket");
    assert_eq!(
        pve.send_as(&ticket_headers(&login), "GET /version", "").line(),
        "401 Authentication failed!"
    );
    assert_eq!(pve.log_in("root@pam", login["ticket"].as_str().unwrap(), "").status, 401);
    assert_eq!(pve.log_in("root@pam", &pve.api.root_password, "").status, 200);
}

#[test]
fn a_task_can_be_made_to_fail_warn_or_time_out_on_its_lock() {
    let cases = [
        ("failed-task", "received interrupt"),
        ("task-warning", "WARNINGS: 1"),
        ("lock-timeout", "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout"),
    ];
    for (fault, exit_status) in cases {
        let pve = TestPve::start(Nine);
        pve.write("nodes/pve/qemu-server/100.conf", "");
        pve.run(&format!("api fault {fault}"));
        assert_eq!(pve.wait_for_task(&pve.start_task("100/status/start")), exit_status);
    }
}

#[test]
fn a_slow_task_keeps_running_and_keeps_its_guests_lock() {
    let pve = TestPve::start(Nine);
    pve.write("nodes/pve/qemu-server/100.conf", "");
    pve.run("api fault slow-task --seconds 3600");
    let task =
        |upid: &str, part: &str| pve.get(&format!("/nodes/pve/tasks/{}/{part}", encode(upid)));
    let slow = pve.start_task("100/status/start");
    // A stop may get the lock before the slow task has taken it.
    wait_for(|| {
        (task(&pve.start_task("100/status/stop"), "log")[0]["t"] == "trying to acquire lock...")
            .then_some(())
    });
    let status = task(&slow, "status");
    assert_eq!((&status["status"], status.get("exitstatus")), (&json!("running"), None));
}

#[test]
fn the_log_has_every_request_and_no_secret() {
    let pve = TestPve::start(Nine);
    pve.run("pveum user add ann@pve --password anns-password");
    pve.log_in("ann@pve", "anns-password", "").data();
    pve.run("api fault drop");
    pve.connect().send("GET /pools?poolid=lab", &pve.admin, "");
    let entry =
        |via: &str, user: Option<&str>, method: &str, path: &str, params, status: Option<u16>| {
            json!({
                "via": via, "node": "pve", "user": user,
                "method": method, "path": path, "params": params, "status": status,
                "fault": status.is_none(),
            })
        };
    let expected = [
        entry(
            "pveum",
            Some("root@pam"),
            "POST",
            "/access/users",
            json!({"userid": "ann@pve", "password": "REDACTED"}),
            Some(200),
        ),
        entry(
            "api",
            None,
            "POST",
            "/access/ticket",
            json!({"username": "ann@pve", "password": "REDACTED"}),
            Some(200),
        ),
        entry("api", Some("root@pam!lab"), "GET", "/pools", json!({"poolid": "lab"}), None),
    ];
    assert_eq!(pve.requests(), expected);
}
