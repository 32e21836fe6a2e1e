//! Tests logins and permissions.

use pvelink_lab_api::PveRelease::{Eight, Nine};
use serde_json::{Value, json};

use crate::client::{TestPve, encode, ticket_headers};

/// A cluster with the user `ann@pve` and the VMs 100 and 101, and her privilege-separated token.
fn with_ann() -> (TestPve, String) {
    let pve = TestPve::start(Nine);
    pve.run("pveum user add ann@pve --password anns-password");
    pve.run("pveum role add Read --privs VM.Audit");
    pve.run("pveum role add Power --privs VM.Audit,VM.PowerMgmt");
    pve.write("nodes/pve/qemu-server/100.conf", "");
    pve.write("nodes/pve/qemu-server/101.conf", "");
    let token = pve.add_token("ann@pve tf");
    (pve, token)
}

fn held(pve: &TestPve, holder: &str, path: &str) -> Value {
    pve.get(&format!("/access/permissions?userid={holder}&path={path}"))[path].clone()
}

#[test]
fn a_privsep_token_has_only_the_privileges_that_its_user_also_has() {
    let (pve, token) = with_ann();
    pve.run("pveum acl modify / --roles Power --tokens ann@pve!tf");
    assert_eq!(held(&pve, "ann@pve!tf", "/vms/100"), json!({}));
    pve.run("pveum acl modify / --roles Read --users ann@pve");
    assert_eq!(held(&pve, "ann@pve!tf", "/vms/100"), json!({"VM.Audit": 1}));
    let refused = pve.send_as(&token, "POST /nodes/pve/qemu/100/status/start", "");
    assert_eq!(refused.line(), "403 Permission check failed (/vms/100, VM.PowerMgmt)");
}

#[test]
fn a_deeper_grant_overrides_and_propagate_0_applies_to_its_own_path_only() {
    let (pve, _) = with_ann();
    pve.run("pveum acl modify / --roles Power --users ann@pve");
    pve.run("pveum acl modify /vms --roles Read --users ann@pve --propagate 0");
    pve.run("pveum acl modify /vms/101 --roles Read --users ann@pve");
    assert_eq!(held(&pve, "ann@pve", "/vms"), json!({"VM.Audit": 0}));
    assert_eq!(held(&pve, "ann@pve", "/vms/100"), json!({"VM.Audit": 1, "VM.PowerMgmt": 1}));
    assert_eq!(held(&pve, "ann@pve", "/vms/101"), json!({"VM.Audit": 1}));
}

#[test]
fn a_user_grant_overrides_a_group_grant_and_no_access_overrides_both() {
    let (pve, _) = with_ann();
    pve.run("pveum group add ops");
    pve.run("pveum user modify ann@pve --groups ops");
    pve.run("pveum acl modify /vms --roles Power --groups ops");
    assert_eq!(held(&pve, "ann@pve", "/vms/100"), json!({"VM.Audit": 1, "VM.PowerMgmt": 1}));
    pve.run("pveum acl modify /vms --roles Read --users ann@pve");
    pve.run("pveum acl modify /vms/101 --roles NoAccess,Read --users ann@pve");
    assert_eq!(held(&pve, "ann@pve", "/vms/100"), json!({"VM.Audit": 1}));
    assert_eq!(held(&pve, "ann@pve", "/vms/101"), json!({}));
}

#[test]
fn a_grant_on_a_pool_shows_its_members_and_silently_hides_the_rest() {
    let (pve, token) = with_ann();
    pve.run("pveum pool modify lab --vms 101");
    pve.run("pveum acl modify /pool/lab --roles Read --users ann@pve --tokens ann@pve!tf");
    let get = |path: &str| pve.send_as(&token, &format!("GET {path}"), "").data();
    let member =
        json!({"id": "qemu/101", "node": "pve", "status": "unknown", "type": "qemu", "vmid": 101});
    assert_eq!(get("/cluster/resources?type=vm"), json!([member]));
    assert_eq!(get("/nodes/pve/qemu").as_array().unwrap().len(), 1);
    for hidden in [
        "/pools",
        "/storage",
        "/nodes/pve/network",
        "/cluster/sdn/zones",
        "/cluster/sdn/vnets",
        "/access/acl",
    ] {
        assert_eq!(get(hidden), json!([]), "{hidden}");
        assert_ne!(pve.get(hidden), json!([]), "{hidden}");
    }
}

#[test]
fn each_step_of_granting_access_names_the_privilege_that_it_lacks() {
    let (pve, token) = with_ann();
    let steps = [
        ("POST /access/roles", "roleid=New", "/access, Sys.Modify"),
        ("POST /access/users", "userid=new@pve", "/access/realm/pve, Realm.AllocateUser"),
        ("PUT /access/acl", "path=/vms&roles=Read&users=ann@pve", "/vms, Permissions.Modify"),
        ("PUT /storage/local", "content=iso", "/storage, Datastore.Allocate"),
    ];
    for (line, body, lacking) in steps {
        assert_eq!(
            pve.send_as(&token, line, body).line(),
            format!("403 Permission check failed ({lacking})")
        );
    }
}

#[test]
fn a_root_token_cannot_use_root_only_options() {
    let (pve, _) = with_ann();
    let line = "POST /nodes/pve/qemu/100/status/start";
    assert_eq!(
        pve.send(line, "skiplock=1").body["errors"],
        json!({"skiplock": "Only root may use this option."})
    );
    let root = ticket_headers(&pve.log_in("root@pam", &pve.api.root_password, "").data());
    assert_eq!(pve.send_as(&root, line, "skiplock=1").line(), "200 OK");
    assert_eq!(pve.send("POST /access/ticket", "username=root@pam&password=x").status, 403);
}

#[test]
fn each_release_knows_only_its_own_agent_privilege() {
    for (release, own, other) in
        [(Eight, "VM.Monitor", "VM.GuestAgent.Audit"), (Nine, "VM.GuestAgent.Audit", "VM.Monitor")]
    {
        let pve = TestPve::start(release);
        assert_eq!(pve.get("/access/roles/PVEVMAdmin")[own], 1);
        let refused = pve.send("POST /access/roles", &format!("roleid=Agent&privs={own},{other}"));
        assert_eq!(
            refused.body["errors"]["privs"],
            format!("invalid format - invalid privilege '{other}'\n")
        );
    }
}

#[test]
fn a_ticket_can_be_renewed_and_needs_its_csrf_token_to_write() {
    let (pve, _) = with_ann();
    assert_eq!(pve.log_in("ann@pve", "wrong", "").line(), "401 authentication failure");
    let first = pve.log_in("ann@pve", "anns-password", "").data();
    let ticket =
        ticket_headers(&pve.log_in("ann@pve", first["ticket"].as_str().unwrap(), "").data());
    let line = "POST /access/users/ann@pve/token/mine";
    let without = pve.send_as(&ticket.replace("CSRF", "Other"), line, "");
    assert_eq!(without.line(), "401 Permission denied - invalid csrf token");
    assert_eq!(pve.send_as(&ticket, line, "").data()["full-tokenid"], "ann@pve!mine");
}

#[test]
fn a_user_changes_her_password_by_confirming_the_old_one() {
    let (pve, _) = with_ann();
    let ticket = ticket_headers(&pve.log_in("ann@pve", "anns-password", "").data());
    let change = |old| {
        let body = format!("userid=ann@pve&password=a-better-one&confirmation-password={old}");
        pve.send_as(&ticket, "PUT /access/password", &body).line()
    };
    assert_eq!([change("a-guess"), change("anns-password")], ["500 invalid credentials", "200 OK"]);
    assert_eq!(pve.log_in("ann@pve", "a-better-one", "").status, 200);
}

#[test]
fn a_second_factor_completes_the_login_and_works_once() {
    let (pve, _) = with_ann();
    let code = format!("totp:{}", pve.run("api totp ann@pve").trim());
    let half = pve.log_in("ann@pve", "anns-password", "").data();
    assert_eq!(half["NeedTFA"], 1);
    assert_eq!(pve.send_as(&ticket_headers(&half), "GET /version", "").status, 401);
    let challenge = format!("&tfa-challenge={}", encode(half["ticket"].as_str().unwrap()));
    assert_eq!(pve.log_in("ann@pve", "totp:no", &challenge).status, 401);
    let whole = pve.log_in("ann@pve", &code, &challenge).data();
    assert_eq!(pve.send_as(&ticket_headers(&whole), "GET /version", "").status, 200);
    assert_eq!(pve.log_in("ann@pve", &code, &challenge).status, 401);
}

#[test]
fn a_token_stops_working_when_expired_removed_regenerated_or_its_user_is_disabled() {
    let ends = [
        "pveum user token modify ann@pve tf --expire 1",
        "pveum user modify ann@pve --enable 0",
        "pveum user token remove ann@pve tf",
        "pveum user token modify ann@pve tf --regenerate",
    ];
    for end in ends {
        let (pve, token) = with_ann();
        assert_eq!(pve.send_as(&token, "GET /version", "").status, 200);
        pve.run(end);
        assert_eq!(
            pve.send_as(&token, "GET /version", "").line(),
            "401 Authentication failed!",
            "{end}"
        );
    }
}
