//! Tests how the role, user, token, ACL and pool resources handle faults and existing objects.

use pvelink_tests::{Lab, Run, wait_until};
use serde_json::json;

use super::{APPLY, attribute, declare, report, without_setup};
use crate::stand_in::{api, writes};

fn records(lab: &Lab) -> String {
    lab.sh("pve", "cat /etc/pve/user.cfg")
}

#[test]
fn a_pool_in_a_telmate_state_plans_nothing_and_writes_nothing() {
    without_setup("terraform", &[], |lab, project| {
        lab.sh("pve", "pveum pool add new --comment 'Managed by Terraform.'; pveum pool add old");
        let pool = |name: &str, comment: &str| {
            declare(project, "pool", name, &format!(r#"poolid = "{name}""#));
            json!({
                "mode": "managed", "type": "proxmox_pool", "name": name,
                "provider": "provider[\"registry.terraform.io/pvelink/proxmox\"]",
                "instances": [{
                    "schema_version": 0,
                    "attributes": {"id": format!("pools/{name}"), "poolid": name, "comment": comment, "timeouts": null},
                }],
            })
        };
        let resources = [pool("new", "Managed by Terraform."), pool("old", "")];
        let state = json!({"version": 4, "serial": 1, "lineage": "a", "resources": resources});
        project.write_file("terraform.tfstate", &state.to_string());
        let before = writes();
        project.apply().says("0 added, 0 changed, 0 destroyed");
        assert_eq!(writes(), before);

        lab.sh("pve", "pveum pool modify old --storage local");
        let destroyed = project.command(&["destroy", "-auto-approve"]).exits(1);
        destroyed.says("pool 'old' is not empty (contains storage 'local')");
        assert_eq!(
            [attribute(project, "pool.new", "id"), attribute(project, "pool.old", "id")],
            [json!(null), json!("pools/old")]
        );
    });
}

#[test]
fn lost_replies_and_ctrl_c_lose_no_secret_and_leave_nothing_behind() {
    without_setup("tofu", &[], |lab, project| {
        lab.sh("pve", "pvesh create /access/groups --groupid ops");
        let before = records(lab);
        declare(
            project,
            "acl",
            "group",
            r#"path = "/vms"; role_id = "PVEAuditor"; group_id = "ops""#,
        );
        declare(project, "pool", "pool", r#"poolid = "lab/ci""#);
        declare(project, "role", "role", r#"role_id = "Reader"; privileges = ["VM.Audit"]"#);
        declare(project, "user", "user", r#"user_id = "ci@pve"; groups = ["ops"]"#);
        declare(
            project,
            "user_token",
            "token",
            r#"user_id = proxmox_user.user.id; token_name = "tf""#,
        );
        let acl =
            r#"path = "/"; role_id = proxmox_role.role.id; token_id = proxmox_user_token.token.id"#;
        declare(project, "acl", "acl", acl);
        for fault in [
            "lose-reply --method POST --path /pools",
            "drop --method POST --path /access/roles",
            "timeout --method POST --path /access/users",
            "lose-reply --method POST --path /access/users/*/token/*",
            "lose-reply --method PUT --path /access/acl",
        ] {
            api(&format!("fault {fault}"));
        }
        report(project, APPLY).exits(0).has_no_diagnostic_for("token");
        let has_the_secret = || {
            let secret = attribute(project, "user_token.token", "secret");
            let stored = lab.sh("pve", "grep ^ci@ /etc/pve/priv/token.cfg");
            assert_eq!(stored, format!("ci@pve!tf {}\n", secret.as_str().unwrap()));
        };
        has_the_secret();
        for line in
            ["group:ops:ci@pve:", "acl:1:/vms:@ops:PVEAuditor:", "acl:1:/:ci@pve!tf:Reader:"]
        {
            assert!(records(lab).contains(line), "{}", records(lab));
        }

        // Someone else regenerates the token's secret. Only Proxmox 9 can do that, so this request
        // is not checked against the API schema of Proxmox 8.
        api("unchecked");
        lab.sh("pve", "pvesh set /access/users/ci@pve/token/tf --regenerate 1");
        let planned = report(project, "plan -detailed-exitcode").exits(0);
        planned.warns("token", &["the secret of the token ci@pve!tf no longer works", "-replace"]);

        api("fault delay --seconds 2 --method POST --path /access/users/*/token/*");
        let creations = || {
            writes().iter().filter(|line| line.starts_with("POST") && line.ends_with("/tf")).count()
        };
        let (earlier, replace) = (creations(), "-replace=proxmox_user_token.token");
        let replacing = project.command(&["apply", "-auto-approve", replace]).begin();
        wait_until("the token is being made", || creations() > earlier);
        replacing.signal("INT");
        replacing.outcome().says("proxmox_acl.acl must be replaced");
        has_the_secret();
        report(project, APPLY).exits(0);
        report(project, "plan -detailed-exitcode").exits(0).has_no_diagnostic_for("token");

        api("fault lose-reply --method DELETE --times 3");
        api("fault drop --method PUT --path /access/acl");
        project.destroy();
        assert_eq!(records(lab), before);
    });
}

#[test]
fn existing_objects_are_not_taken_over_and_the_providers_own_login_is_not_removed() {
    without_setup("terraform", &[], |lab, project| {
        let made = lab.sh(
            "pve",
            "pveum role add Theirs --privs VM.Audit; pveum user add their@pve --comment theirs
            pveum acl modify /vms --roles Theirs --users their@pve --propagate 0
            pveum user token add their@pve tf --privsep 0 --output-format json",
        );
        let before = records(lab);
        let theirs = [
            ("pool", r#"poolid = "lab""#, "pools/lab"),
            ("role", r#"role_id = "Theirs"; privileges = []"#, "Theirs"),
            ("user", r#"user_id = "their@pve""#, "their@pve"),
            ("user_token", r#"user_id = "their@pve"; token_name = "tf""#, "'their@pve!tf'"),
            (
                "acl",
                r#"path = "/vms/"; role_id = "Theirs"; user_id = "their@pve""#,
                "'/vms?their@pve?Theirs'",
            ),
        ];
        for (kind, arguments, _) in theirs {
            declare(project, kind, kind, arguments);
        }
        let applied = report(project, APPLY).exits(1);
        for (kind, _, id) in theirs {
            applied.refuses(
                kind,
                &["exists already", &format!("terraform import proxmox_{kind}.NAME {id}")],
            );
        }
        assert_eq!(project.state()["resources"], json!([]));

        declare(project, "user", "user", r#"user_id = "root@pam"; password = "a new password""#);
        declare(project, "user_token", "user_token", r#"user_id = "root@pam"; token_name = "lab""#);
        project.command(&["import", "proxmox_user.user", "root@pam"]).succeeds();
        project.command(&["import", "proxmox_user_token.user_token", "root@pam!lab"]).succeeds();
        report(project, "plan").exits(1).refuses_at(
            "user",
            "password",
            &["no token may change a password"],
        );
        declare(project, "user", "user", r#"user_id = "root@pam""#);
        let destroyed = project.command(&["destroy", "-auto-approve"]).exits(1);
        destroyed.says("the user root@pam is not removed").says("terraform state rm");
        destroyed.says("the token root@pam!lab is not removed");

        // Proxmox returns an empty list to a login that may not read ACLs.
        let secret = serde_json::from_str::<serde_json::Value>(&made).unwrap()["value"].take();
        let mut import = project.command(&["import", "proxmox_acl.acl", "/vms?their@pve?Theirs"]);
        import
            .env("PM_API_TOKEN_ID", "their@pve!tf")
            .env("PM_API_TOKEN_SECRET", secret.as_str().unwrap());
        import.exits(1).says("Proxmox hides the ACLs of /vms from the token their@pve!tf");
        assert_eq!(records(lab), before);
    });
}
