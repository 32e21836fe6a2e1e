//! Tests logins as a user other than root. These tests need root, because an unprivileged lab has
//! only one uid.

use std::fs;

use pvelink_tests::lab;

use super::*;
use crate::terminal::TestTerminal;

const FIX: &str = "log in as root, or let this user run sudo with no password";

/// Makes the user `ops` on the node, with the lab's key and this line in sudoers.
fn add_user(lab: &Lab, sudoers: &str) {
    assert_eq!(lab.sh("pve", "id -u"), "0\n", "run this test as root");
    append(lab.file("pve", "/etc/passwd"), "ops:x:1500:65534::/home/ops:/bin/sh\n");
    append(lab.file("pve", "/etc/shadow"), &format!("ops:{PASSWORD_HASH}:20000::::::\n"));
    fs::write(lab.file("pve", "/etc/sudoers"), format!("Defaults use_pty\n{sudoers}\n")).unwrap();
    lab.sh("pve", "install -D -o ops /run/lab/admin_key.pub /home/ops/.ssh/authorized_keys");
}

#[test]
fn needs_root_a_user_with_passwordless_sudo_is_enough() {
    lab(ONE_GUEST, |lab| {
        add_user(lab, "ops ALL=(ALL) NOPASSWD: ALL");
        for _with_and_without_upload in 0..2 {
            assert_finds_all(lab, &mut ip_command(lab, "ops@pve"));
        }
        assert_eq!(
            lab.sh("pve", "stat -c '%U %a' /var/lib/pvelink /var/lib/pvelink/node-*"),
            "root 700\nroot 700\n"
        );
    });
}

#[test]
fn needs_root_sudos_password_is_asked_for_on_a_terminal() {
    lab(ONE_GUEST, |lab| {
        add_user(lab, "ops ALL=(ALL) ALL");
        let mut terminal = TestTerminal::run("pvelink ip -q --ssh ops@pve");
        terminal.answer("[sudo] password on ops@pve:", "a slip");
        terminal.answer("[sudo] password on ops@pve:", PASSWORD);
        let screen = terminal.ends(0);
        assert!(screen.ends_with(&format!("{}\n", lab.address(200))), "{screen}");
        assert!(!screen.contains(PASSWORD), "{screen}");
    });
}

#[test]
fn needs_root_sudos_password_is_never_asked_of_terraform() {
    lab(ONE_GUEST, |lab| {
        add_user(lab, "ops ALL=(ALL) ALL");
        let error = "the login on ops@pve is not root, and sudo wants a password, which is asked for only on a terminal";
        assert_fails(&mut ip_command(lab, "ops@pve"), error, FIX);
        let screen = TestTerminal::run(r#"echo '{"ssh": "ops@pve"}' | pvelink external"#).ends(1);
        assert_eq!(screen, format!("error: {error}\nfix: {FIX}\n"));
    });
}

#[test]
fn needs_root_a_user_whom_sudo_refuses_gets_an_error() {
    lab(ONE_GUEST, |lab| {
        add_user(lab, "Defaults !authenticate\nops ALL=(ALL) /usr/bin/uptime");
        let error = "the login on ops@pve is not root, and sudo did not run the node program";
        assert_fails(&mut ip_command(lab, "ops@pve"), error, FIX);
    });
}
