//! Tests `PVELINK_SSH_KEY` and `PVELINK_SSH_HOST_KEY`, which must override the user's own keys and
//! known hosts.

use std::fs;

use pvelink_tests::{lab, program};

use super::*;

const REFUSED_FIX: &str = "only the supplied key was offered: add its public half to that user's authorized_keys, or run `pvelink setup` again";
const PIN_FIX: &str = "if the node was reinstalled, pin its new key: set PVELINK_SSH_HOST_KEY, or run `pvelink setup` again";
const AGENT: &str = "/run/lab/agent";

fn base64(text: &str) -> String {
    Command::new("base64").begin_with(text).outcome().exits(0).stdout
}

/// Gives the user three ways in: an `IdentityFile`, an agent, and a connection that is open.
fn give_user_other_logins(more_config: &str) {
    write_ssh_config(&format!(
        "ControlMaster auto\nControlPath /run/lab/master\nControlPersist 10m\n{more_config}"
    ));
    let line = format!(
        "ssh-agent -a {AGENT}; SSH_AUTH_SOCK={AGENT} ssh-add /run/lab/admin_key; ssh pve true; ssh -O check pve"
    );
    Command::new("sh").args(["-ec", &format!("exec >/dev/null 2>&1; {line}")]).succeeds();
}

#[test]
fn the_key_may_be_text_or_base64_with_any_line_ends() {
    lab(ONE_GUEST, |lab| {
        let text = std::env::var("PVELINK_SSH_KEY").unwrap();
        let crlf = text.replace('\n', "\r\n");
        let forms = [
            text.trim().into(),
            base64(&text),
            base64(&text).replace('\n', ""),
            base64(&crlf),
            crlf,
        ];
        for form in forms {
            assert_finds_all(lab, ip_command(lab, "root@pve").env("PVELINK_SSH_KEY", form));
        }
    });
}

#[test]
fn rsa_and_ecdsa_keys_work_in_the_older_formats_too() {
    lab(ONE_GUEST, |lab| {
        for (kind, format) in [("rsa", "RFC4716"), ("rsa", "PEM"), ("ecdsa", "PKCS8")] {
            let file = format!("/run/lab/{kind}-{format}");
            let bits = if kind == "rsa" { "2048" } else { "256" };
            Command::new("ssh-keygen")
                .args(["-N", "", "-t", kind, "-b", bits, "-m", format, "-f", &file])
                .succeeds();
            let [private, public] =
                ["", ".pub"].map(|end| fs::read_to_string(file.clone() + end).unwrap());
            fs::write(lab.file("pve", "/etc/pve/priv/authorized_keys"), public).unwrap();
            assert_finds_all(
                lab,
                ip_command(lab, "root@pve").env("PVELINK_SSH_KEY", base64(&private)),
            );
        }
    });
}

#[test]
fn the_key_is_written_to_no_file() {
    lab(ONE_GUEST, |lab| {
        // Under this limit, a process that writes one byte to a file is killed.
        let mut pvelink = Command::new("sh");
        pvelink.args(["-c", r#"ulimit -f 0; exec "$0" ip --format map"#]).arg(program("pvelink"));
        assert_finds_all(lab, &mut pvelink);
    });
}

#[test]
fn the_key_is_in_no_programs_arguments_or_environment() {
    lab(ONE_GUEST, |lab| {
        for name in ["ssh", "ssh-add", "ssh-agent", "sh"] {
            let wrapper = format!(
                r#"{{ echo "ran {name} $*"; env; }} >>/run/lab/seen; exec /usr/bin/{name} "$@""#
            );
            write_script(Path::new(&format!("/run/lab/spies/{name}")), &wrapper);
        }
        assert_finds_all(lab, ip_command(lab, "root@pve").env("PATH", "/run/lab/spies:/usr/bin"));
        let seen = fs::read_to_string("/run/lab/seen").unwrap();
        assert!(seen.contains("ran ssh ") && seen.contains("ran ssh-add "), "{seen}");
        for line in std::env::var("PVELINK_SSH_KEY").unwrap().lines() {
            assert!(!seen.contains(line), "{seen}");
        }
    });
}

#[test]
fn the_agent_that_holds_the_key_ends_even_when_pvelink_is_killed() {
    lab(ONE_GUEST, |lab| {
        let waiting = start_endless_wait(lab, &mut ip_command(lab, "root@pve"));
        assert_eq!(processes("ssh-agent").len(), 1);
        waiting.kill();
        wait_until("the agent ends", || processes("ssh-agent").is_empty());
    });
}

#[test]
fn the_key_is_the_only_one_tried_whatever_else_would_work() {
    lab(ONE_GUEST, |lab| {
        give_user_other_logins(&format!("IdentitiesOnly yes\nIdentityAgent {AGENT}\n"));
        fs::copy("/run/lab/admin_key", "/run/lab/home/.ssh/id_ed25519").unwrap();
        let key = new_key("ci");
        let with_key = || {
            let mut command = ip_command_as_user(lab, "pve");
            command.env("PVELINK_SSH_KEY", &key.private).env("SSH_AUTH_SOCK", AGENT);
            command
        };
        assert_fails(&mut with_key(), "pve refused the login", REFUSED_FIX);
        let pin = std::env::var("PVELINK_SSH_HOST_KEY").unwrap();
        assert_fails(
            with_key().env("PVELINK_SSH_HOST_KEY", pin),
            "pve refused the login",
            REFUSED_FIX,
        );
        assert_eq!(logins().len(), 1);

        append(lab.file("pve", "/etc/pve/priv/authorized_keys"), &key.public);
        assert_finds_all(lab, &mut with_key());
        assert!(logins()[1].ends_with(&key.fingerprint), "{:?}", logins());
    });
}

#[test]
fn a_wrong_pin_stops_a_login_that_the_user_trusts() {
    lab(ONE_GUEST, |lab| {
        give_user_other_logins(&format!(
            "StrictHostKeyChecking no\nGlobalKnownHostsFile {KNOWN_HOSTS}\n"
        ));
        let other = new_key("other").public;
        let real = lab.sh("pve", "ssh-keygen -l -f /etc/ssh/ssh_host_ed25519_key.pub");
        let real = real.split(' ').nth(1).unwrap();
        for mut command in [ip_command(lab, "pve"), ip_command_as_user(lab, "pve")] {
            let error =
                "the host key of pve is not the expected one, so this may be another machine";
            let outcome = assert_fails(command.env("PVELINK_SSH_HOST_KEY", &other), error, PIN_FIX);
            assert!(outcome.stderr.contains(&format!("\n  Its key is {real}.\nfix")), "{outcome}");
        }
        assert_eq!(logins().len(), 1);

        // Apple's ssh has an option of its own that skips the check behind any proxy.
        let apples = r#"[ "$1" = -G ] && echo nohostauthenticationforproxycommand yes ||
            { echo "$*" >/run/lab/arguments; exit 255; }"#;
        write_script(Path::new("/run/lab/spies/ssh"), apples);
        ip_command(lab, "pve").env("PATH", "/run/lab/spies:/usr/bin").exits(1);
        let arguments = fs::read_to_string("/run/lab/arguments").unwrap();
        assert!(arguments.contains(" nohostauthenticationforproxycommand=no "), "{arguments}");
    });
}

#[test]
fn the_right_pin_allows_a_login_that_the_user_distrusts_and_is_not_recorded() {
    lab(ONE_GUEST, |lab| {
        write_ssh_config("HostKeyAlias elsewhere\n");
        let stale = format!("pve,elsewhere {}", new_key("stale").public);
        fs::write(KNOWN_HOSTS, &stale).unwrap();
        for kind in ["ed25519", "rsa"] {
            let pin = lab.sh("pve", &format!("cat /etc/ssh/ssh_host_{kind}_key.pub"));
            for mut command in [ip_command(lab, "pve"), ip_command_as_user(lab, "pve")] {
                assert_finds_all(lab, command.env("PVELINK_SSH_HOST_KEY", &pin));
            }
        }
        assert_eq!(fs::read_to_string(KNOWN_HOSTS).unwrap(), stale);
    });
}

#[test]
fn a_key_that_cannot_be_used_is_refused_without_a_prompt_and_never_shown() {
    lab(&[], |lab| {
        let cut = new_key("ci").private.replacen("AAAA", "", 1);
        Command::new("ssh-keygen").args(["-p", "-N", PASSWORD, "-f", "/run/lab/ci"]).succeeds();
        for key in [cut, fs::read_to_string("/run/lab/ci").unwrap()] {
            let outcome = assert_fails(
                ip_command(lab, "root@pve").env("PVELINK_SSH_KEY", &key),
                "the supplied SSH key cannot be used",
                "give a whole private key that has no passphrase, as text or base64",
            );
            assert!(key.lines().all(|line| !outcome.stderr.contains(line)), "{outcome}");
        }
    });
}
