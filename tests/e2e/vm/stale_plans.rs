//! Tests applies for a guest that has changed since the plan.

use std::process::Command;

use pvelink_tests::{Run, wait_until};

use super::fixture::vm_test;
use crate::guest_state::{assert_config, guests};
use crate::stand_in::writes;

/// Sends a request about a VM on `pve` with the lab's own token.
fn as_administrator(method: &str, path: &str, form: &str) {
    let [url, ca, id, secret] =
        ["PM_API_URL", "PVELINK_CA", "PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET"]
            .map(|name| std::env::var(name).unwrap());
    Command::new("curl")
        .args(["--fail", "--cacert", &ca, "--request", method, "--data", form])
        .args(["--header", &format!("Authorization: PVEAPIToken={id}={secret}")])
        .arg(format!("{url}/nodes/pve/qemu/{path}"))
        .succeeds();
}

#[test]
fn a_saved_plan_neither_reboots_nor_migrates_unless_it_said_so() {
    vm_test("terraform", "--nodes 2", "", |fixture| {
        let names = ["resized", "moved", "renamed"];
        for name in names {
            fixture.declare_clone(name, r#"tags = "old"; memory = 512"#);
        }
        fixture.apply();
        let [resized, moved, renamed] = names.map(|name| fixture.vmid(name));
        for name in names {
            fixture.edit(name, r#"tags = "old""#, r#"tags = "new""#);
        }
        fixture.edit("renamed", "512", "640");
        fixture.run("plan -out saved").exits(0);

        as_administrator("PUT", &format!("{resized}/config"), "memory=2048");
        as_administrator("PUT", &format!("{renamed}/config"), "name=other");
        let migration = "target=pve2&online=1&with-local-disks=1";
        as_administrator("POST", &format!("{moved}/migrate"), migration);
        wait_until("it has moved", || guests()[&moved].0 == "pve2");
        let before = writes().len();
        let failed = fixture.run("apply saved").exits(1);
        failed.refuses("resized", &["changed since the plan", "a reboot", "plan again"]);
        failed.refuses("moved", &["changed since the plan", "a migration to pve"]);
        // A change that needs nothing more does not stop the reboot that the plan announced.
        assert_config(renamed, "memory: 640|tags: new");
        let is_renamed = |line: &String| line.contains(&format!("/{renamed}/"));
        assert!(writes()[before..].iter().all(is_renamed), "{:?}", &writes()[before..]);

        fixture.apply().warns("resized", &["will be rebooted"]);
        assert_eq!(guests()[&moved].0, "pve");
    });
}
