//! Tests logins to guests with `pvelink ssh`, and with plain `ssh` and the output of
//! `pvelink ssh-config`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use pvelink_tests::sshd::allow_ssh_only_from;
use pvelink_tests::{Run, ansible, lab, program, sshd, wait_until};

use super::{
    PRINT_USER_AT_HOST, SshUser, home, include_config, set_config_lines, ssh, start_container,
};
use crate::terminal::TestTerminal;

fn fingerprint(vmid: u32) -> String {
    sshd::fingerprint(&home(&format!("sshd-{vmid}/host_key.pub")))
}

#[test]
fn ssh_and_ansible_reach_a_guest_through_a_chain_of_jump_hosts() {
    lab(&["--guests", "3"], |lab| {
        let user = SshUser::new(lab);
        let (outer, inner) = (user.start_jump_host(200, 2222), user.start_jump_host(201, 22));
        let web = user.start_sshd(202, "");
        allow_ssh_only_from(lab, "201", &outer);
        allow_ssh_only_from(lab, "202", &inner);
        set_config_lines(lab, "pve", 202, "name: web\nciuser: ubuntu");
        let (first, chain) = (format!("root@{outer}:2222"), format!("root@{outer}:2222,{inner}"));

        let refused = lab.pvelink(&["ssh", "web", "--", "true"]).exits(255);
        assert!(refused.stderr.contains("Connection refused"), "{refused}");
        let one_hop = lab
            .pvelink(&["ssh", "201", "--", PRINT_USER_AT_HOST])
            .env("PVELINK_JUMP", &first)
            .succeeds();
        assert_eq!(one_hop.stdout, "root@vm-201\n");
        let script = format!("{PRINT_USER_AT_HOST}; cat; exit 7");
        let mut login = lab.pvelink(&["ssh", "web", "--jump", &chain, "--", &script]);
        let login = login.begin_with("typed").outcome().exits(7);
        assert_eq!(login.stdout, "ubuntu@vm-202\ntyped");
        let remembered = format!("Remembered the host key of 202 (web): {}\n", fingerprint(202));
        assert_eq!(login.stderr, remembered);

        let mut inventory = lab.pvelink(&["inventory", "web", "--cloud-init-user", "-J", &chain]);
        fs::write(home("hosts.yml"), inventory.succeeds().stdout).unwrap();
        let mut play = ansible::NEWEST.command("ansible");
        play.args(["web", "-m", "raw", "-a", PRINT_USER_AT_HOST, "-i"]).arg(home("hosts.yml"));
        play.env("ANSIBLE_SSH_ARGS", "-o StrictHostKeyChecking=accept-new");
        let played = play.succeeds();
        assert!(played.stdout.contains("\nubuntu@vm-202"), "{played}");

        include_config(&mut lab.pvelink(&["ssh-config", "web"]), "");
        let refused = ssh(&["web", "true"]).exits(255);
        let advice = "if only a jump host can reach it, run `pvelink ssh-config --jump HOST`";
        assert!(refused.stderr.contains(advice), "{refused}");

        // The user's alias for a jump host has the same name as the guest that the jump host runs
        // on.
        let alias = format!("Host vm-200\n  HostName {outer}\n  Port 2222\n");
        include_config(&mut lab.pvelink(&["ssh-config", "-J", &format!("vm-200,{inner}")]), &alias);
        let login = ssh(&["web", PRINT_USER_AT_HOST]).succeeds();
        assert_eq!((login.stdout.as_str(), login.stderr.as_str()), ("ubuntu@vm-202\n", ""));

        let other_proxy = format!("ProxyCommand=ssh -J vm-200 -W {}:22 {inner}", lab.address(202));
        let unchecked = ssh(&["-o", &other_proxy, "web", "true"]).exits(255);
        assert!(unchecked.stderr.starts_with("error: pvelink did not look up web"), "{unchecked}");

        // The node cannot reach this port, so pvelink must poll it from the last jump host.
        web.stop();
        let mut waiting = lab.pvelink(&["ssh", "web", "-J", &chain, "--wait", "--accept-new-key"]);
        let mut waiting = waiting.args(["--", PRINT_USER_AT_HOST]).begin();
        let was_refused =
            || fs::read_to_string(home("sshd-201/log")).unwrap().contains("connect_to");
        wait_until("the last hop is refused", || waiting.has_ended() || was_refused());
        user.start_sshd(202, "");
        assert_eq!(waiting.outcome().exits(0).stdout, "ubuntu@vm-202\n");
    });
}

#[test]
fn a_guests_host_key_survives_a_new_lease_resets_on_a_rebuild_and_may_not_change() {
    lab(&["--guests", "1"], |lab| {
        let user = SshUser::new(lab);
        user.start_sshd(200, "");
        // These settings must not weaken the host key check.
        let lax = "Host *\n  StrictHostKeyChecking no\n  UserKnownHostsFile /dev/null\n";
        let config = include_config(&mut lab.pvelink(&["ssh-config"]), lax);
        let (address, first_key) = (lab.address(200), fingerprint(200));
        assert!(!config.contains(&format!("{address} ")) && !config.contains("-4000-"), "{config}");
        let by_config = || ssh(&["-o", "StrictHostKeyChecking=no", "vm-200", PRINT_USER_AT_HOST]);
        let by_command = || lab.pvelink(&["ssh", "vm-200", "--", PRINT_USER_AT_HOST]);
        assert_eq!(
            by_config().succeeds().stderr,
            format!("Remembered the host key of 200 (vm-200): {first_key}\n")
        );

        fs::copy(home("sshd-200/host_key"), home("kept_key")).unwrap();
        lab.control(&["stop", "200"]);
        set_config_lines(lab, "pve", 200, "net0: virtio=BC:24:11:00:77:01,bridge=vmbr0");
        lab.control(&["start", "200"]);
        assert_ne!(lab.address(200), address);
        let sshd = user.start_sshd(200, &format!("HostKey {}", home("kept_key").display()));
        for mut login in [by_config(), by_command()] {
            let login = login.succeeds();
            assert_eq!((login.stdout.as_str(), login.stderr.as_str()), ("root@vm-200\n", ""));
        }

        sshd.stop();
        user.start_sshd(200, "");
        let error = format!(
            "error: the host key of 200 (vm-200) has changed, though it is the same guest\n  \
             The usual cause is a changed cloud-init setting (name, user, keys, network), after \
             which cloud-init makes new host keys.\n  \
             Otherwise another machine may be answering for it. The key is now {}.\n\
             fix: if you expected this, accept the new key: pvelink ssh 200 --accept-new-key",
            fingerprint(200)
        );
        for mut login in [by_config(), by_command()] {
            let login = login.exits(255);
            assert!(login.stderr.starts_with(&error) && login.stdout.is_empty(), "{login}");
        }
        assert_eq!(
            lab.pvelink(&["ssh", "200", "--accept-new-key", "--", "true"]).succeeds().stderr,
            format!("Accepted the new host key of 200 (vm-200): {}\n", fingerprint(200))
        );
        assert_eq!(by_config().succeeds().stderr, "");

        // Rebuild the guest: it has a new UUID, but the same vmid, name, MAC and address.
        lab.control(&["stop", "200"]);
        set_config_lines(lab, "pve", 200, "smbios1: uuid=11111111-0000-4000-8000-000000000000");
        lab.control(&["start", "200"]);
        user.start_sshd(200, "");
        assert_eq!(
            by_config().succeeds().stderr,
            format!("Remembered the host key of 200 (vm-200): {}\n", fingerprint(200))
        );
        assert_eq!(by_command().succeeds().stderr, "");
        assert_eq!(fs::read_dir(home(".local/state/pvelink/visits")).unwrap().count(), 0);
    });
}

#[test]
fn a_login_selects_one_guest_and_its_cloud_init_user_or_reports_why_not() {
    lab(&["--guests", "3"], |lab| {
        let user = SshUser::new(lab);
        start_container(lab, 203, "ct");
        set_config_lines(lab, "pve", 200, "name: db\nciuser: -oProxyCommand=id");
        set_config_lines(lab, "pve", 201, "name: db\nciuser: ubuntu");
        lab.control(&["stop", "202"]);
        let first_line = |arguments: &[&str], status| {
            let outcome = lab.pvelink(&["ssh"]).args(arguments).exits(status);
            outcome.stderr.lines().next().unwrap().to_owned()
        };
        assert_eq!(
            first_line(&["db"], 2),
            "error: the name 'db' belongs to several guests: 200, 201"
        );
        assert_eq!(first_line(&["d*"], 2), "error: 'd*' matches several guests: 200, 201");
        assert_eq!(first_line(&["202"], 3), "error: 202 (vm-202) has no address");
        assert_eq!(
            first_line(&["200"], 1),
            "error: the cloud-init user of 200 (db) cannot be used"
        );

        let mut waiting = lab
            .pvelink(&["ssh", "db-201", "--wait", "-p", "2200", "--", PRINT_USER_AT_HOST])
            .begin();
        lab.await_listener("pve", &mut waiting);
        user.start_sshd(201, "Port 2200");
        assert_eq!(waiting.outcome().exits(0).stdout, "ubuntu@vm-201\n");

        user.start_sshd(203, "");
        let mut shell = TestTerminal::run("pvelink ssh ubuntu@ct");
        shell.answer("Remembered the host key", "test -t 0 && echo $USER-$((6 * 7)); exit");
        assert!(shell.ends(0).contains("ubuntu-42\n"));

        let config = include_config(&mut lab.pvelink(&["ssh-config", "--suffix", ".lab"]), "");
        let stanzas = "\nHost db-200.lab\n\nHost db-201.lab\n  User ubuntu\n\nHost vm-202.lab\n\n\
                       Host ct.lab\n  User root\n";
        assert!(config.contains(stanzas), "{config}");
        let text: String = (0..500_000).map(|number: u32| number.to_string()).collect();
        let echoed = ssh(&["ct.lab", "cat"]).begin_with(&text).outcome().exits(0);
        assert!(echoed.stdout == text, "{} of {} bytes came back", echoed.stdout.len(), text.len());
        let stopped = ssh(&["vm-202.lab", "true"]).exits(255);
        assert!(stopped.stderr.contains("start it: qm start 202"), "{stopped}");

        let node = std::env::var("PVELINK_SSH").unwrap().replace("root@", "");
        let circle = format!("Include pvelink\nHost {node}\n  ProxyJump ct.lab\n");
        fs::write(home(".ssh/config"), circle).unwrap();
        let looped = ssh(&["ct.lab", "true"]).exits(255);
        assert!(looped.stderr.contains("--suffix .pve"), "{looped}");
    });
}

#[test]
fn a_login_through_a_jump_host_survives_a_logout_under_nohup() {
    lab(&["--guests", "2"], |lab| {
        let user = SshUser::new(lab);
        let jump = user.start_jump_host(201, 22);
        user.start_sshd(200, "");
        let mark = home("running");
        let job = format!(
            "touch {0}; while [ -e {0} ]; do sleep 0.1; done; {PRINT_USER_AT_HOST}",
            mark.display()
        );
        let mut nohup = Command::new("nohup");
        nohup.arg(program("pvelink")).args(["ssh", "200", "-J", &jump, "--", &job]);
        let mut login = nohup.process_group(0).begin();
        wait_until("the job runs", || login.has_ended() || mark.exists());
        login.signal("HUP");
        fs::remove_file(&mark).unwrap();
        assert_eq!(login.outcome().exits(0).stdout, "root@vm-200\n");
    });
}

#[test]
fn a_saved_config_still_works_after_a_duplicate_name_is_resolved() {
    lab(&["--guests", "2"], |lab| {
        SshUser::new(lab).start_sshd(200, "");
        set_config_lines(lab, "pve", 201, "name: vm-200");
        include_config(&mut lab.pvelink(&["ssh-config"]), "");
        set_config_lines(lab, "pve", 201, "name: vm-201");
        assert_eq!(ssh(&["vm-200-200", PRINT_USER_AT_HOST]).succeeds().stdout, "root@vm-200\n");
        lab.pvelink(&["ip", "vm-200-200"]).exits(2).says("no guest matches 'vm-200-200'");
    });
}
