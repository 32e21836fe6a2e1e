//! Tests that pvelink reaches a node with any SSH setup that works for the user's own `ssh`.

use std::fs;

use pvelink_tests::lab;

use super::*;
use crate::terminal::TestTerminal;

#[test]
fn a_run_takes_one_login_even_when_it_uploads() {
    lab(&["--guests", "9"], |lab| {
        for run in 1..=2 {
            assert_finds_all(lab, &mut lab.pvelink(&["ip", "--format", "map"]));
            assert_eq!(logins().len(), run);
        }
    });
}

#[test]
fn aliases_and_ports_work_with_either_key() {
    lab(ONE_GUEST, |lab| {
        start_sshd(lab, "pve", 2222, "");
        write_ssh_config("Host hypervisor\n  HostName 198.18.0.2\n  Port 2222\n");
        for target in ["hypervisor", "root@198.18.0.2:2222", "pve:2222"] {
            assert_finds_all(lab, &mut ip_command_as_user(lab, target));
            assert_finds_all(lab, &mut ip_command(lab, target));
        }
        assert_eq!(logins(), [""; 0], "port 22 was used");
    });
}

#[test]
fn another_ssh_config_is_named_by_flag_or_variable() {
    lab(ONE_GUEST, |lab| {
        write_ssh_config("Host hypervisor\n  HostName pve\n");
        let file = "/run/lab/my config's 100%";
        fs::rename("/run/lab/home/.ssh/config", file).unwrap();
        assert_finds_all(lab, ip_command_as_user(lab, "hypervisor").args(["--ssh-config", file]));
        assert_finds_all(lab, ip_command(lab, "hypervisor").env("PVELINK_SSH_CONFIG", file));
    });
}

#[test]
fn a_node_behind_a_jump_host_is_reached() {
    lab(ONE_GUEST, |lab| {
        let bastion = start_bastion(lab);
        lab.control(&["node", "pve", "cut-off"]);
        for route in [
            "ProxyJump bastion",
            "ProxyJump root@bastion:22,pve",
            "ProxyCommand ssh -W %h:%p bastion",
        ] {
            write_ssh_config(&format!(
                "{bastion}Host hypervisor\n  HostName 198.18.0.2\n  {route}\n"
            ));
            assert_finds_all(lab, &mut ip_command_as_user(lab, "hypervisor"));
            assert_finds_all(lab, &mut ip_command(lab, "hypervisor"));
        }
    });
}

#[test]
fn a_person_can_accept_the_host_key_and_type_a_password() {
    lab(ONE_GUEST, |lab| {
        fs::write(lab.file("pve", "/etc/shadow"), format!("root:{PASSWORD_HASH}:20000::::::\n"))
            .unwrap();
        let mut terminal = TestTerminal::run(&format!("{AS_USER} pvelink ip -q --ssh root@pve"));
        terminal.answer("continue connecting", "yes");
        terminal.answer("root@pve's password:", PASSWORD);
        let screen = terminal.ends(0);
        assert!(screen.ends_with(&format!("{}\n", lab.address(200))), "{screen}");
        assert!(!screen.contains(PASSWORD), "{screen}");
        assert_eq!(logins().len(), 1);
    });
}

#[test]
fn banners_and_start_up_noise_are_ignored() {
    lab(ONE_GUEST, |lab| {
        fs::write(lab.file("pve", "/etc/banner"), "Permission denied (unless you work here)\n")
            .unwrap();
        start_sshd(lab, "pve", 2222, "-o Banner=/etc/banner");
        let noise =
            r#"echo '{"id": 1}'; echo oops >&2; seq 20000; printf '\377\033[2Jno line end'"#;
        for file in ["/root/.bashrc", "/root/.ssh/rc"] {
            fs::write(lab.file("pve", file), noise).unwrap();
        }
        assert!(lab.sh("pve", "ssh -F /run/lab/ssh_config pve true").ends_with("no line end"));
        for _with_and_without_upload in 0..2 {
            assert_finds_all(lab, &mut ip_command(lab, "root@pve:2222"));
        }
    });
}

#[test]
fn a_config_made_for_shell_sessions_does_not_get_in_the_way() {
    lab(ONE_GUEST, |lab| {
        write_ssh_config(
            "RequestTTY force\nRemoteCommand tmux attach\nLogLevel DEBUG3\nVisualHostKey yes\n\
             PermitLocalCommand yes\nLocalCommand echo hello\nEscapeChar ~\n\
             ExitOnForwardFailure yes\nLocalForward /nowhere/socket localhost:8006\n",
        );
        assert_finds_all(lab, &mut ip_command_as_user(lab, "pve"));
    });
}
