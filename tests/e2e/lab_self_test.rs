//! Tests the lab itself, since every other test relies on it.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pvelink_tests::{Lab, Run, lab, program, wait_until};
use serde_json::{Value, json};

fn ports(lab: &Lab, node: &str, bridge: &str) -> String {
    lab.sh(node, &format!("ls /sys/class/net/{bridge}/brif | xargs")).trim().into()
}

fn ping(lab: &Lab, from: &str, address: &str) {
    lab.on(from, &["busybox", "ping", "-c1", "-W30", address]).succeeds();
}

fn ssh(node: &str, script: &str) -> Command {
    let mut ssh = Command::new("ssh");
    ssh.args(["-F", "/run/lab/ssh_config", node, script]);
    ssh
}

#[test]
fn the_recorded_addresses_are_the_ones_that_the_guests_hold() {
    lab(&["--guests", "3", "--nodes", "2"], |lab| {
        for vmid in 200..203 {
            let held = lab.sh(&vmid.to_string(), "ip -br -4 addr show eth0");
            assert_eq!(held.split_whitespace().nth(2).unwrap(), lab.address(vmid) + "/24");
            ping(lab, "pve", &lab.address(vmid));
        }
        assert_eq!(ports(lab, "pve", "vmbr0"), "eno1 tap200i0 tap202i0");
        assert_eq!(ports(lab, "pve2", "vmbr0"), "eno1 tap201i0");

        lab.control(&["stop", "200"]);
        assert_eq!(lab.real_addresses()["200"], Value::Null);
        lab.control(&["migrate", "202", "pve2"]);
        assert_eq!(ports(lab, "pve", "vmbr0"), "eno1");
        ping(lab, "lan", &lab.address(202));
        let vmlist = lab.on("pve", &["cat", "/etc/pve/.vmlist"]).succeeds().json();
        assert_eq!(vmlist["ids"]["202"]["node"], "pve2");
    });
}

#[test]
fn nics_are_wired_as_proxmox_wires_them() {
    lab(&[], |lab| {
        let config = "ipconfig1: ip=198.19.1.77/24\n\
            net0: virtio=BC:24:11:00:00:01,bridge=vmbr0,link_down=1\n\
            net1: e1000=BC:24:11:00:00:02,bridge=vmbr1\n\
            net2: virtio=BC:24:11:00:00:03,bridge=vmbr0,firewall=1,tag=20\n";
        lab.define_vm("pve", 300, config);
        lab.control(&["start", "300"]);
        assert_eq!(lab.real_addresses(), json!({"300": "198.19.1.77"}));
        assert_eq!(lab.sh("pve", "cat /sys/class/net/tap300i0/carrier"), "1\n");
        assert_eq!(ports(lab, "pve", "vmbr0v20"), "eno1.20 fwpr300p2");
        assert_eq!(ports(lab, "pve", "fwbr300i2"), "fwln300i2 tap300i2");
        ping(lab, "300", "198.19.20.1");

        lab.control(&["stop", "300"]);
        assert_eq!(lab.sh("pve", "ls /sys/class/net | grep -c 300 || true"), "0\n");
    });
}

#[test]
fn members_reach_a_node_that_the_workstation_cannot() {
    lab(&["--nodes", "2"], |lab| {
        assert_eq!(ssh("pve2", "hostname").succeeds().stdout, "pve2\n");
        lab.control(&["node", "pve2", "cut-off"]);
        ssh("-oConnectTimeout=1", "pve2").arg("true").exits(255);
        let hop = "ssh -o BatchMode=yes -o HostKeyAlias=pve2 \
            -o UserKnownHostsFile=/etc/pve/nodes/pve2/ssh_known_hosts 198.18.0.3 hostname";
        assert_eq!(ssh("pve", hop).succeeds().stdout, "pve2\n");
        lab.control(&["node", "pve2", "up"]);
        ssh("pve2", "true").succeeds();
    });
}

#[test]
fn the_lab_returns_the_commands_status_and_passes_it_no_credentials() {
    let script = "echo $PM_PASS$VAULT_TOKEN$SSH_AUTH_SOCK$HOME ~root; exit 7";
    let outcome = (Command::new(program("pvelink-lab")).args(["run", "--", "sh", "-c", script]))
        .envs(["PM_PASS", "VAULT_TOKEN", "SSH_AUTH_SOCK"].map(|name| (name, "real")))
        .exits(7);
    assert_eq!(outcome.stdout, "/run/lab/home /run/lab/home\n");
}

#[test]
fn a_killed_lab_leaves_no_process_behind() {
    let mut outer = Command::new(program("pvelink-lab"));
    outer.args(["run", "--guests", "1", "--", "sh", "-c", "readlink /proc/1/ns/pid; sleep 600"]);
    let mut outer = outer.stdout(Stdio::piped()).spawn().unwrap();
    let mut namespace = String::new();
    BufReader::new(outer.stdout.take().unwrap()).read_line(&mut namespace).unwrap();
    let is_inside =
        |link: &PathBuf| link.read_link().is_ok_and(|it| it == Path::new(namespace.trim()));
    let processes = || -> Vec<PathBuf> {
        let all = std::fs::read_dir("/proc").unwrap().flatten();
        let living = all.filter(|it| it.path().join("cwd").read_link().is_ok());
        living.map(|it| it.path().join("ns/pid")).filter(is_inside).collect()
    };
    // Keeping the namespace open stops another test's lab from reusing its inode number.
    let _held = std::fs::File::open(&processes()[0]).unwrap();

    outer.kill().unwrap();
    outer.wait().unwrap();
    wait_until("the lab's processes have ended", || processes().is_empty());
}

#[test]
fn an_ordinary_user_finds_guests_over_ssh() {
    // The programs are copied, because other users may be unable to read root's target folder.
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    for name in ["pvelink", "pvelink-lab"] {
        Command::new("cp").arg(program(name)).arg(folder.path()).succeeds();
    }
    let is_root = Command::new("id").arg("-u").succeeds().stdout == "0\n";
    let script = r#"echo "[$(id -u), $(./pvelink ip --format map), $(cat "$LAB_TRUTH")]""#;
    let mut command = Command::new("setpriv");
    command.args(["--reuid=54321", "--regid=54321", "--clear-groups"].iter().filter(|_| is_root));
    command.args(["./pvelink-lab", "run", "--guests=3", "--nodes=2", "--", "sh", "-c", script]);
    let seen = command.current_dir(&folder).env("PATH", "/usr/bin:/bin").succeeds().json();
    assert_ne!(seen[0], 0);
    assert_eq!(seen[1], seen[2]);
    assert_eq!(seen[1].as_object().unwrap().len(), 3);
}
