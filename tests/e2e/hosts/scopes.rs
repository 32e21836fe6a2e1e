//! Tests `ssh`, `ssh-config` and `inventory` with each kind of access to a cluster.

use std::fs;
use std::process::Command;

use pvelink_connect::{Environment, Flags, NodeProgram, SettingKey, Settings};
use pvelink_tests::{Run, lab};
use serde_json::{Value, json};

use super::{PRINT_USER_AT_HOST, SshUser, home, include_config, set_config_lines, ssh};
use crate::access::without_variables;

fn variables(inventory: &mut Command) -> Value {
    inventory.succeeds().json()["_meta"]["hostvars"].take()
}

/// Sets the connection variables of another cluster. Nothing listens at that address, so a login
/// that uses them fails.
fn set_up_for_another_cluster(mut login: Command) -> Command {
    login
        .env(SettingKey::SSH.variable, "root@127.0.0.1:1")
        .env(SettingKey::SSH_KEY.variable, "another's");
    login.env("PVELINK_PROFILE", "another");
    login
}

#[test]
fn a_restricted_key_a_plain_login_a_token_and_a_local_run_give_the_same_results() {
    lab(&["--guests", "2", "--nodes", "2"], |lab| {
        SshUser::new(lab).start_sshd(201, "");
        set_config_lines(lab, "pve", 200, "#of another team");
        set_config_lines(
            lab,
            "pve2",
            201,
            "#caf%C3%A9%3A\n#two\nciuser: ubuntu\ncipassword: hunter2",
        );
        lab.sh("pve", "pvesh set /pools/lab --vms 201");
        lab.pvelink(&["setup", "--name", "ci", "--read-only", "--pool", "lab"]).succeeds();
        let with_profile = |arguments: &[&str]| without_variables(lab.pvelink(arguments));
        let mut expected = json!({"vm-201": {
            "ansible_host": lab.address(201), "proxmox_ciuser": "ubuntu",
            "proxmox_description": "café:\ntwo", "proxmox_name": "vm-201", "proxmox_node": "pve2",
            "proxmox_status": "running", "proxmox_template": false, "proxmox_vmid": 201,
            "proxmox_vmtype": "qemu", "pvelink_source": "probe",
            "pvelink_identity": "pvelink-201-00000000-0000-4000-8000-000000000201",
        }});
        let logs_in = |mut login: Command| assert_eq!(login.succeeds().stdout, "ubuntu@vm-201\n");

        assert_eq!(variables(&mut with_profile(&["--list"])), expected);
        logs_in(with_profile(&["ssh", "201", "--", PRINT_USER_AT_HOST]));
        let config = include_config(&mut with_profile(&["ssh-config"]), "");
        assert!(config.contains(" ssh-proxy --profile ci %n %p\n"), "{config}");
        logs_in(without_variables(ssh(&["vm-201", PRINT_USER_AT_HOST])));
        logs_in(set_up_for_another_cluster(without_variables(ssh(&[
            "vm-201",
            PRINT_USER_AT_HOST,
        ]))));
        with_profile(&["ssh", "200"]).exits(2);
        assert_eq!(vmids_visible_to_restricted_key(), [201]);

        // The config must not depend on the folder that it was made in.
        let only_ssh = |arguments: &[&str]| {
            let mut pvelink = with_profile(&["--ssh", "pve", "--ssh-config", "ssh_config"]);
            pvelink.args(arguments).current_dir("/run/lab");
            pvelink
        };
        let key = home(".ssh/id_ed25519").display().to_string();
        assert_eq!(variables(&mut only_ssh(&["inventory", "201", "--list"])), expected);
        logs_in(only_ssh(&["ssh", "201", "-i", &key, "--", PRINT_USER_AT_HOST]));
        include_config(&mut only_ssh(&["ssh-config"]), "");
        logs_in(without_variables(ssh(&["vm-201", PRINT_USER_AT_HOST])));

        assert_eq!(variables(&mut lab.pvelink_on("pve", &["--list", "201"])), expected);
        logs_in(lab.pvelink_on("pve", &["ssh", "201", "-i", &key, "--", PRINT_USER_AT_HOST]));
        let config = lab.pvelink_on("pve", &["ssh-config"]).succeeds().stdout;
        fs::write(lab.file("pve", "/root/.ssh/config"), config).unwrap();
        logs_in(lab.on("pve", &["ssh", "-i", &key, "vm-201", PRINT_USER_AT_HOST]));

        lab.control(&["api", "agent", "201", "alive"]);
        let only_api = |mut command: Command| {
            for field in [SettingKey::SSH, SettingKey::SSH_KEY, SettingKey::SSH_HOST_KEY] {
                command.env_remove(field.variable);
            }
            command.env("XDG_CONFIG_HOME", home("no-profiles"));
            command
        };
        expected["vm-201"]["pvelink_source"] = "agent".into();
        assert_eq!(variables(&mut only_api(lab.pvelink(&["--list", "201"]))), expected);
        let config = include_config(&mut only_api(lab.pvelink(&["ssh-config"])), "");
        assert!(!config.contains(&std::env::var(SettingKey::TOKEN_SECRET.variable).unwrap()));
        logs_in(only_api(ssh(&["vm-201", PRINT_USER_AT_HOST])));
        logs_in(set_up_for_another_cluster(only_api(ssh(&["vm-201", PRINT_USER_AT_HOST]))));

        lab.control(&["api", "hurry"]);
        lab.control(&["node", "pve2", "down"]);
        let lost = variables(&mut with_profile(&["--list"]))["vm-201"].take();
        assert_eq!(
            (lost.get("ansible_host"), &lost["pvelink_problem"]),
            (None, &json!("node-unreachable"))
        );
        assert_eq!(lost["pvelink_identity"], expected["vm-201"]["pvelink_identity"]);
    });
}

/// Asks the node program directly for the details of two guests, one inside the key's pool and one
/// outside it. Returns the vmids that it describes.
fn vmids_visible_to_restricted_key() -> Vec<u32> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let environment = Environment::from_iter([("HOME", home("").display().to_string())]);
        let settings = Settings::resolve_in(Flags::default(), &environment).await.unwrap();
        // A restricted key always runs the installed node program, so this placeholder is never
        // used.
        let nodes = settings.nodes(NodeProgram { bytes: &[], sha256: "0" }).await.unwrap();
        let vmids = ["200", "201"].map(|vmid| vmid.parse().unwrap());
        let details = nodes.first().details(vmids.into()).await.unwrap();
        details.iter().map(|(vmid, _)| vmid.get()).collect()
    })
}
