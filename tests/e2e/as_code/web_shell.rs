//! Tests `pvelink setup --web-shell`.

use std::process::Command;

use pvelink_tests::{Lab, Run, lab};

use super::root_password;
use crate::access::without_variables;
use crate::stand_in::api;
use crate::terminal::TestTerminal;

fn fingerprint(lab: &Lab) -> String {
    let nodes = lab.sh("pve", "pvesh get /nodes --output-format json");
    let nodes: serde_json::Value = serde_json::from_str(&nodes).unwrap();
    nodes[0]["ssl_fingerprint"].as_str().unwrap().to_owned()
}

fn finds_every_guest(lab: &Lab) {
    let mut ip = without_variables(lab.pvelink(&["ip", "--format", "map"]));
    assert_eq!(ip.succeeds().json(), lab.real_addresses());
}

#[test]
fn a_person_confirms_the_certificate_and_only_then_types_the_password() {
    lab(&["--nodes", "2", "--guests", "2"], |lab| {
        let start = || {
            let unset = "unset $(env | grep -o -e '^PM_[A-Z_]*' -e '^PVELINK_[A-Z_]*')";
            TestTerminal::run(&format!("{unset}; pvelink setup pve --web-shell"))
        };
        let mut declined = start();
        declined.answer("Are they the same? [y/N]", "");
        let screen = declined.ends(1);
        assert!(screen.contains(&format!("fingerprint is {}", fingerprint(lab))), "{screen}");
        assert!(!api("log").contains(r#""via":"api""#));

        // The shell's start-up file prints a message, and delays the prompt.
        std::fs::write(lab.file("pve", "/root/.bash_profile"), "echo Welcome; sleep 1.5").unwrap();
        let (password, code) = (std::env::var("LAB_ROOT_PASSWORD").unwrap(), api("totp root@pam"));
        let mut setup = start();
        setup.answer("Are they the same? [y/N]", "y");
        setup.answer("The password of root@pam", &password);
        setup.answer("second factor", code.trim());
        let screen = setup.ends(0);
        assert!(
            screen.contains("Done: the service account 'default'") && !screen.contains(&password),
            "{screen}"
        );
        finds_every_guest(lab);
        assert!(!lab.file("pve", "/root/.bash_history").exists());
    });
}

#[test]
fn a_script_gives_the_fingerprint_and_no_secret_reaches_a_log() {
    lab(&["--guests", "1"], |lab| {
        api("hurry");
        let setup = |options: &[&str]| -> Command {
            let mut setup = without_variables(lab.pvelink(&["setup"]));
            setup.args(options).envs(root_password()).env_remove("PVELINK_CA");
            setup.env("PM_TLS_INSECURE", "true");
            setup
        };
        let (right, wrong) = (fingerprint(lab), "00".repeat(32));
        setup(&[]).exits(1).says(&right).says("give that fingerprint to --fingerprint");
        setup(&["--fingerprint", &wrong]).exits(1).says("is not the pinned one");
        setup(&["--insecure"]).exits(2).says("goes only to a certificate that is trusted");
        let pinned = ["--web-shell", "--fingerprint", &right];
        setup(&pinned).env("PM_USER", "other@pve").exits(2).says("set PM_USER to root@pam");
        assert!(!api("log").contains(r#""via":"api""#));
        setup(&pinned).env("PM_PASS", "mistaken").exits(1).says("does not accept that password");

        let profile = lab.file("pve", "/root/.bash_profile");
        std::fs::write(&profile, "echo No shell today; read; read; sleep 1; exit").unwrap();
        setup(&pinned).exits(1).says("the node's shell took no command").says("No shell today");
        std::fs::remove_file(profile).unwrap();

        setup(&pinned).arg("--dry-run").succeeds().says("pveum user add pvelink-default@pve");
        api("fault lose-reply --path /nodes/*/termproxy");
        let log = setup(&pinned).arg("-vvv").succeeds().stderr;
        let secret = lab.sh("pve", "grep ^pvelink /etc/pve/priv/token.cfg | cut -d' ' -f2");
        for secret in [secret.trim(), &std::env::var("LAB_ROOT_PASSWORD").unwrap(), "PVEVNC"] {
            assert!(log.contains("/vncwebsocket") && !log.contains(secret), "{log}");
        }
        finds_every_guest(lab);
        setup(&pinned).succeeds().says("Nothing to change");

        let mut refused = lab.pvelink(&["setup"]);
        refused.env_remove("PVELINK_SSH_KEY").exits(1).says(", or add --web-shell");
    });
}
