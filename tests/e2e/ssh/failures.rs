//! Tests that each kind of SSH failure has its own message, and that pvelink never prompts when it
//! runs unattended.

use std::fs;
use std::net::TcpListener;

use pvelink_tests::lab;

use super::*;
use crate::terminal::TestTerminal;

const REFUSED_FIX: &str = "make `ssh pve true` work with a key (ssh-copy-id does that), or set PVELINK_SSH_KEY; a password is asked for only on a terminal";
const UNKNOWN: &str = "the host key of pve, or of a jump host before it, is unknown";
const UNKNOWN_FIX: &str = "run `ssh pve` once and compare the fingerprint, or set PVELINK_SSH_HOST_KEY to the node's /etc/ssh/ssh_host_ed25519_key.pub";
const UNREACHABLE_FIX: &str = "check the address and port, and that the node is up";

/// Terraform leaves its terminal to its children, so `ssh` could prompt there.
#[track_caller]
fn external_on_a_terminal_says(preamble: &str, error: &str) {
    let line = format!(r#"{preamble} echo '{{"ssh": "pve"}}' | pvelink external"#);
    let screen = TestTerminal::run(&line).ends(1);
    assert_eq!(screen.lines().next(), Some(format!("error: {error}").as_str()), "{screen}");
}

#[test]
fn a_refused_login_is_reported() {
    lab(&[], |lab| {
        write_ssh_config("");
        fs::write(lab.file("pve", "/etc/pve/priv/authorized_keys"), "").unwrap();
        assert_fails(&mut ip_command_as_user(lab, "pve"), "pve refused the login", REFUSED_FIX);
        external_on_a_terminal_says(AS_USER, "pve refused the login");
    });
}

#[test]
fn terraform_is_not_asked_for_a_keys_passphrase() {
    lab(&[], |_| {
        write_ssh_config("");
        Command::new("ssh-keygen")
            .args(["-p", "-N", PASSWORD, "-f", "/run/lab/admin_key"])
            .succeeds();
        external_on_a_terminal_says(AS_USER, "pve refused the login");
    });
}

#[test]
fn an_unknown_host_key_is_refused_even_if_the_config_accepts_any() {
    lab(&[], |lab| {
        fs::write(KNOWN_HOSTS, "").unwrap();
        for setting in ["ask", "no", "accept-new"] {
            write_ssh_config(&format!("StrictHostKeyChecking {setting}\n"));
            assert_fails(&mut ip_command_as_user(lab, "pve"), UNKNOWN, UNKNOWN_FIX);
            assert_fails(
                ip_command(lab, "pve").env_remove("PVELINK_SSH_HOST_KEY"),
                UNKNOWN,
                UNKNOWN_FIX,
            );
            external_on_a_terminal_says(AS_USER, UNKNOWN);
        }
        assert_eq!((logins().len(), fs::read_to_string(KNOWN_HOSTS).unwrap()), (0, String::new()));
    });
}

#[test]
fn a_person_whose_config_forbids_new_host_keys_is_not_offered_one() {
    lab(&[], |_| {
        fs::write(KNOWN_HOSTS, "").unwrap();
        write_ssh_config("StrictHostKeyChecking yes\n");
        let screen = TestTerminal::run(&format!("{AS_USER} pvelink ip --ssh pve")).ends(1);
        assert!(screen.contains(UNKNOWN), "{screen}");
    });
}

#[test]
fn a_changed_host_key_is_refused_even_if_the_config_accepts_any() {
    lab(&[], |lab| {
        write_ssh_config("StrictHostKeyChecking no\n");
        fs::write(KNOWN_HOSTS, format!("pve {}", new_key("old").public)).unwrap();
        let error = "the host key of pve is not the expected one, so this may be another machine";
        let fix =
            "if the host was reinstalled, run `ssh pve`, which says how to remove the old key";
        assert_fails(&mut ip_command_as_user(lab, "pve"), error, fix);
        let screen = TestTerminal::run(&format!("{AS_USER} pvelink ip --ssh pve")).ends(1);
        assert!(screen.contains(error), "{screen}");
        assert_eq!(logins().len(), 0);
    });
}

#[test]
fn a_jump_host_cannot_prompt_terraform_either() {
    lab(&[], |lab| {
        write_ssh_config(&format!("{}Host pve\n  ProxyJump bastion\n", start_bastion(lab)));
        fs::write("/run/lab/bastion_users", "").unwrap();
        for preamble in [AS_USER, ""] {
            external_on_a_terminal_says(preamble, "a jump host before pve refused the login");
        }
        fs::write(KNOWN_HOSTS, "").unwrap();
        for preamble in [AS_USER, ""] {
            external_on_a_terminal_says(preamble, UNKNOWN);
        }
        fs::write(KNOWN_HOSTS, format!("198.19.255.1 {}", new_key("old").public)).unwrap();
        let error = "the host key of a jump host before pve is not the expected one, so this may be another machine";
        external_on_a_terminal_says("", error);
    });
}

#[test]
fn a_host_that_is_not_proxmox_is_reported_and_gets_no_upload() {
    lab(&[], |lab| {
        write_ssh_config(start_bastion(lab));
        assert_fails(
            &mut ip_command_as_user(lab, "bastion"),
            "bastion is not a Proxmox node: it has no /etc/pve",
            "log in to the hypervisor, not to a guest or a jump host",
        );
        lab.sh("lan", "test ! -e /var/lib/pvelink");
    });
}

#[test]
fn a_closed_port_and_an_unknown_name_get_different_errors() {
    lab(&[], |lab| {
        for (target, cause) in
            [("pve:2222", "Connection refused"), ("pvf", "Could not resolve hostname pvf")]
        {
            let outcome = assert_fails(
                &mut ip_command(lab, target),
                &format!("cannot reach {target}"),
                UNREACHABLE_FIX,
            );
            assert!(outcome.stderr.contains(cause), "{outcome}");
        }
    });
}

#[test]
fn a_node_that_drops_packets_times_out() {
    lab(&[], |lab| {
        lab.control(&["node", "pve", "down"]);
        let outcome =
            assert_fails(&mut ip_command(lab, "pve"), "cannot reach pve", UNREACHABLE_FIX);
        assert!(outcome.stderr.contains("timed out"), "{outcome}");
    });
}

#[test]
fn a_port_that_accepts_and_stays_silent_times_out() {
    lab(&[], |lab| {
        let _silent = TcpListener::bind("127.0.0.1:2222").unwrap();
        let outcome = assert_fails(
            &mut ip_command(lab, "127.0.0.1:2222"),
            "cannot reach 127.0.0.1:2222",
            UNREACHABLE_FIX,
        );
        assert!(outcome.stderr.contains("timed out"), "{outcome}");
    });
}

#[test]
fn a_login_whose_shell_hangs_times_out() {
    lab(&[], |lab| {
        fs::write(lab.file("pve", "/root/.bashrc"), "read -r answer\n").unwrap();
        assert_fails(
            &mut ip_command(lab, "root@pve"),
            "the node program did not start on root@pve",
            NOT_STARTED_FIX,
        );
    });
}

#[test]
fn a_connection_that_dies_during_a_wait_is_reopened() {
    lab(ONE_GUEST, |lab| {
        let waiting = start_endless_wait(lab, &mut ip_command(lab, "root@pve"));
        let [ssh] = processes("ssh\0")[..] else { panic!("there is not one ssh") };
        lab.control(&["node", "pve", "down"]);
        wait_until("ssh gives up", || !processes("ssh\0").contains(&ssh));
        lab.control(&["node", "pve", "up"]);
        lab.control(&["reboot", "200"]);
        assert_eq!(waiting.outcome().exits(0).json(), lab.real_addresses());
    });
}

#[test]
fn a_server_that_hangs_up_is_retried_and_then_reported_with_the_ssh_error() {
    lab(ONE_GUEST, |lab| {
        let server = TcpListener::bind("127.0.0.1:2222").unwrap();
        std::thread::spawn(move || server.incoming().for_each(drop));
        let outcome = assert_fails(
            &mut ip_command(lab, "127.0.0.1:2222"),
            "127.0.0.1:2222 hung up before the login",
            "wait a minute: sshd turns logins away when many are under way (MaxStartups), and after failed ones (PerSourcePenalties)",
        );
        assert!(outcome.stderr.contains("by 127.0.0.1 port 2222"), "{outcome}");

        // Only the first login goes to that server, as if sshd had briefly exceeded MaxStartups.
        let once = r#"[ "$1" != -G ] && mkdir /run/lab/tried 2>/dev/null &&
            set -- -oHostName=127.0.0.1 -oPort=2222 "$@"; exec /usr/bin/ssh "$@""#;
        write_script(Path::new("/run/lab/spies/ssh"), once);
        assert_finds_all(lab, ip_command(lab, "root@pve").env("PATH", "/run/lab/spies:/usr/bin"));
        assert!(fs::exists("/run/lab/tried").unwrap());
    });
}

#[test]
fn a_broken_ssh_config_is_reported() {
    lab(&[], |lab| {
        write_ssh_config("Prot 22\n");
        let outcome = assert_fails(
            &mut ip_command(lab, "pve"),
            "ssh rejects its configuration for pve",
            "correct the file that it names",
        );
        assert!(outcome.stderr.contains(".ssh/config: line 1"), "{outcome}");
    });
}

#[test]
fn a_workstation_without_ssh_is_told_what_to_install() {
    lab(&[], |lab| {
        let fix = "install OpenSSH's client, 8.5 or later (Debian: apt install openssh-client)";
        assert_fails(
            ip_command_as_user(lab, "pve").env("PATH", "/nowhere"),
            "cannot run ssh: No such file or directory (os error 2)",
            fix,
        );
        write_script(Path::new("/run/lab/broken/ssh-agent"), "exit 1");
        let error = "cannot run ssh-agent: it ended at once";
        assert_fails(ip_command(lab, "pve").env("PATH", "/run/lab/broken:/usr/bin"), error, fix);
    });
}
