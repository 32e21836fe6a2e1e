//! Injects faults into `pvelink setup`: a first run, a first run through the web shell, and a
//! rotation.

use std::fs;

use pvelink_tests::terraform::home;
use pvelink_tests::{Lab, Run, lab, wait_until};

use super::step::FaultKind::{Drop, Error, ExpiredTicket, Interrupt, Kill, LockTimeout, LoseReply};
use super::step::on_node;
use super::{FaultTest, with_ssh_relay};
use crate::access::{generations, without_variables};

/// The files in `/etc/pve` that `setup` changes.
const FILES: [&str; 3] = ["user.cfg", "priv/token.cfg", "priv/authorized_keys"];

#[test]
fn setup_ends_with_one_token_and_one_key_whose_secrets_are_saved() {
    lab(&[], |lab| {
        on_node("api hurry");
        let fresh = FILES.map(read);
        let prepare = || {
            for (name, text) in FILES.iter().zip(&fresh) {
                fs::write(format!("/run/lab/pve/{name}"), text).unwrap();
            }
            for folder in [lab.file("pve", "/var/lib/pvelink"), home().join(".config")] {
                wait_until("it is gone", || {
                    fs::remove_dir_all(&folder).is_ok() || !folder.exists()
                });
            }
        };
        let first = FaultTest {
            name: "setup",
            prepare: &prepare,
            command: &|| lab.pvelink(&["setup"]),
            check_between_runs: &|| {},
            check: &|| check(lab),
            awx: None,
            sample: &[
                (Drop, "SSH upload"),
                (LoseReply, "POST /access/users/pvelink-default@pve/token"),
                (LoseReply, "SSH edit-keys"),
                (Error, "SSH install"),
                (LockTimeout, "PUT /access/acl"),
                (Interrupt, "POST /access/roles"),
                (Kill, "PUT /access/users/pvelink-default@pve/token"),
            ],
        };
        first.run();

        let rotation = FaultTest {
            name: "setup --rotate",
            // The previous case leaves one token and one key, which is the state to start from.
            prepare: &|| {},
            command: &|| lab.pvelink(&["setup", "--rotate"]),
            check_between_runs: &|| saved_secrets_work(lab),
            sample: &[(Kill, "DELETE /access/users")],
            ..first
        };
        rotation.run();

        let in_shell = || {
            let mut setup = without_variables(lab.pvelink(&["setup", "--web-shell"]));
            let given = |name| std::env::var(name).unwrap();
            setup.envs(["PM_API_URL", "PVELINK_CA"].map(|name| (name, given(name))));
            setup.env("PM_USER", "root@pam").env("PM_PASS", given("LAB_ROOT_PASSWORD"));
            setup
        };
        let sample = &[(ExpiredTicket, "/vncwebsocket")];
        FaultTest { name: "setup --web-shell", command: &in_shell, sample, ..first }.run();
    });
}

fn read(name: &str) -> String {
    fs::read_to_string(format!("/run/lab/pve/{name}")).unwrap_or_default()
}

/// `doctor` logs in with the saved token, and with the saved key.
fn saved_secrets_work(lab: &Lab) {
    with_ssh_relay(without_variables(lab.pvelink(&["doctor"]))).succeeds();
}

fn check(lab: &Lab) -> String {
    let ((tokens, keys), users) = (generations(lab), read("user.cfg"));
    assert!(tokens.len() == 1 && tokens == keys, "tokens {tokens:?}, keys {keys:?}");
    assert_eq!(read("priv/token.cfg").matches("pvelink-").count(), 1);
    saved_secrets_work(lab);
    let names = || {
        let files = fs::read_dir(lab.file("pve", "/var/lib/pvelink")).unwrap();
        files.map(|it| it.unwrap().file_name().into_string().unwrap())
    };
    wait_until("no upload is left", || names().all(|name| !name.starts_with("upload")));
    let (_, token) = users.split_once("token:pvelink-default@pve!").unwrap();
    users.replace(token.split(':').next().unwrap(), "TOKEN")
}
