//! Tests logins to an sshd that drops connections because it has reached its `MaxStartups` limit.

use std::fs;
use std::process::Command;

use pvelink_tests::{Lab, Run, RunOutcome, lab, wait_until};

use super::{PRINT_USER_AT_HOST, SshUser, home, include_config, ssh};

#[test]
fn fifty_logins_at_once_all_get_past_the_nodes_default_limit() {
    lab(&["--guests", "1"], |lab| {
        SshUser::new(lab).start_sshd(200, "MaxStartups 100");
        include_config(&mut lab.pvelink(&["ssh-config"]), "");
        let logins: Vec<_> =
            (0..50).map(|_| ssh(&["vm-200", PRINT_USER_AT_HOST]).begin()).collect();
        for login in logins {
            assert_eq!(login.outcome().exits(0).stdout, "root@vm-200\n");
        }
    });
}

/// Runs `command` while another connection occupies the only login slot of the sshd at `address`.
/// The slot is freed once the `log` shows that sshd has dropped a connection.
fn run_while_sshd_is_full(
    lab: &Lab,
    address: &str,
    log: &str,
    command: &mut Command,
) -> RunOutcome {
    let drops = || fs::read_to_string(log).unwrap().matches("beginning MaxStartups").count();
    let (before, ready) = (drops(), home("ready"));
    let hold = format!(
        "exec 3<>/dev/tcp/{address}/22; read -r <&3; touch {}; exec sleep 600",
        ready.display()
    );
    let idle_connection = lab.on("lan", &["bash", "-ec", &hold]).begin();
    wait_until("sshd is busy", || fs::remove_file(&ready).is_ok());
    let mut running = command.begin();
    wait_until("it is turned away", || running.has_ended() || drops() > before);
    idle_connection.kill();
    assert!(drops() > before, "sshd turned nobody away");
    running.outcome()
}

fn limit_to_one_login(lab: &Lab, node: &str) -> String {
    let log = format!("/run/lab/log/sshd-{node}.log");
    lab.sh(node, "sed -i 's/^MaxStartups.*/MaxStartups 1/' /etc/ssh/sshd_config");
    lab.sh(node, "kill -HUP $(cat /run/sshd.pid)");
    wait_until("sshd listens again", || {
        fs::read_to_string(&log).unwrap().matches("Server listening on 0.0.0.0").count() > 1
    });
    log
}

#[test]
fn a_busy_jump_host_is_retried() {
    lab(&["--guests", "2"], |lab| {
        let user = SshUser::new(lab);
        user.start_sshd(200, "");
        let jump = lab.address(201);
        include_config(&mut lab.pvelink(&["ssh-config", "-J", &jump]), "");
        let log = home("sshd-201/log").display().to_string();
        for mut login in [
            ssh(&["vm-200", PRINT_USER_AT_HOST]),
            lab.pvelink(&["ssh", "200", "-J", &jump, PRINT_USER_AT_HOST]),
        ] {
            let sshd = user.start_sshd(201, "MaxStartups 1");
            fs::write(home(".ssh/known_hosts"), format!("{jump} {}\n", sshd.host_key)).unwrap();
            let login = run_while_sshd_is_full(lab, &jump, &log, &mut login).exits(0);
            assert!(
                login.stdout == "root@vm-200\n" && !login.stderr.contains("Connection"),
                "{login}"
            );
            sshd.stop();
        }
    });
}

#[test]
fn a_busy_jump_host_does_not_end_the_wait_for_a_port() {
    lab(&["--guests", "2"], |lab| {
        let user = SshUser::new(lab);
        let (sshd, jump) = (user.start_sshd(201, "MaxStartups 1"), lab.address(201));
        fs::write(home(".ssh/known_hosts"), format!("{jump} {}\n", sshd.host_key)).unwrap();
        let log = home("sshd-201/log").display().to_string();
        let mut login =
            lab.pvelink(&["ssh", "200", "-J", &jump, "--wait", "--", PRINT_USER_AT_HOST]);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let was_refused = || fs::read_to_string(&log).unwrap().contains("connect_to");
                wait_until("the jump host is refused", was_refused);
                user.start_sshd(200, "");
            });
            let login = run_while_sshd_is_full(lab, &jump, &log, &mut login);
            assert_eq!(login.exits(0).stdout, "root@vm-200\n");
        });
    });
}

#[test]
fn a_busy_node_is_retried_behind_a_jump_host_and_behind_a_relay() {
    lab(&["--guests", "2", "--nodes", "2"], |lab| {
        let jump = SshUser::new(lab).start_jump_host(200, 22);
        fs::write(home(".ssh/config"), format!("Host 198.18.0.2\n  ProxyJump {jump}\n")).unwrap();
        let log = limit_to_one_login(lab, "pve");
        let mut ask = lab.pvelink(&["ip", "200", "-q"]);
        run_while_sshd_is_full(lab, "198.18.0.2", &log, &mut ask).exits(0);

        let log = limit_to_one_login(lab, "pve2");
        let mut ask = lab.pvelink_on("pve", &["ip", "201", "-q"]);
        run_while_sshd_is_full(lab, "198.18.0.3", &log, &mut ask).exits(0);
    });
}
