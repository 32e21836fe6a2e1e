//! Tests how an update shuts down and reboots guests.

use super::fixture::{VmFixture, vm_test};
use crate::guest_state::config_text;
use crate::stand_in::{api, count_writes, requests};

#[test]
fn a_guest_that_ignores_the_shutdown_is_stopped_hard_with_a_warning_unless_that_is_forbidden() {
    vm_test("tofu", "", "--allow startup", |fixture| {
        fixture
            .declare_clone("slow", r#"memory = 512; fail_on_hard_stop = true; startup = "down=7""#);
        fixture.declare_clone("plain", "memory = 512");
        fixture.apply();
        let [slow, plain] = ["slow", "plain"].map(|name| fixture.vmid(name));
        for vmid in [slow, plain] {
            api(&format!("deaf {vmid}"));
        }

        fixture.edit("plain", "512", "1024");
        let applied = fixture.apply();
        applied.warns("plain", &["will be rebooted", "a hard stop may follow"]);
        applied.warns("plain", &["was stopped hard", "180 seconds", "`startup`"]);
        assert!(VmFixture::is_running(plain) && !config_text(plain).contains("PENDING"));

        fixture.edit("slow", "512", "1024");
        fixture.apply_fails().refuses("slow", &["did not shut down within 7 seconds"]);
        assert!(VmFixture::is_running(slow));
        assert_eq!(count_writes(&format!("/{slow}/status/stop")), 0);
        let is_shutdown = |path: &str| path.ends_with("/shutdown");
        let shutdowns =
            requests().into_iter().filter(|it| it["path"].as_str().is_some_and(is_shutdown));
        let timeouts: Vec<_> = shutdowns.map(|it| it["params"]["timeout"].clone()).collect();
        assert_eq!(timeouts, ["180", "7"]);

        fixture.edit("slow", "fail_on_hard_stop = true", "fail_on_hard_stop = false");
        fixture.apply().warns("slow", &["was stopped hard"]);
    });
}
