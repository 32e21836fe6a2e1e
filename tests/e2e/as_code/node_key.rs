//! Tests the resource `proxmox_node_key`, over SSH and through the node's web shell.

use std::process::Command;

use pvelink_tests::terraform::{TOOLS, hcl, home};
use pvelink_tests::{Lab, Run, repo_root};
use serde_json::json;

use super::{APPLY, attribute, declare, report, root_password, variables, without_setup};
use crate::access::without_variables;
use crate::stand_in::writes;

const PROGRAM: &str = "/var/lib/pvelink/pvelink-node";

fn keys(lab: &Lab) -> String {
    lab.sh("pve", "cat /root/.ssh/authorized_keys")
}

/// Generates a key pair. Returns the private key's path, and the public key as `TYPE BASE64`.
fn new_key(name: &str, options: &[&str]) -> (String, String) {
    let file = home().join(name).display().to_string();
    Command::new("ssh-keygen")
        .args(["-q", "-N", "", "-C", "", "-f", &file])
        .args(options)
        .succeeds();
    let public = std::fs::read_to_string(format!("{file}.pub")).unwrap();
    (file, public.trim().to_owned())
}

#[test]
fn the_example_goes_from_roots_password_to_addresses_in_one_apply() {
    for tool in TOOLS {
        without_setup(tool, &["--nodes", "2", "--guests", "2"], |lab, project| {
            let all = || lab.sh("pve", "cat /etc/pve/user.cfg /root/.ssh/authorized_keys");
            let before = all();
            project.variables = root_password();
            for file in ["main.tf", "versions.tf"] {
                let text = std::fs::read_to_string(repo_root().join("examples/access").join(file));
                project.write_file(file, &text.unwrap());
            }
            let applied = project.apply();
            assert!(!applied.stdout.contains("Warning"), "{applied}");
            assert_eq!(project.output("addresses"), lab.real_addresses());

            let public = attribute(project, "node_key.ci", "public_key");
            let line = format!(
                "restrict,command=\"{PROGRAM} --owner ci --read-only\" {} pvelink:ci@terraform",
                public.as_str().unwrap()
            );
            assert_eq!(keys(lab).lines().last(), Some(line.as_str()));
            assert!(!lab.file("pve", "/root/.bash_history").exists());

            let mut ip = without_variables(lab.pvelink(&["ip", "--format", "map"]));
            ip.envs(variables(&["PM_API_URL", "PVELINK_CA"]));
            for (name, value) in project.output("variables").as_object().unwrap() {
                ip.env(name, value.as_str().unwrap());
            }
            assert_eq!(ip.succeeds().json(), lab.real_addresses());

            project.destroy();
            assert_eq!(all(), before);
            assert!(!lab.file("pve2", PROGRAM).exists());
        });
    }
}

#[test]
fn a_given_key_is_installed_over_ssh_repaired_and_independent_of_setups_key() {
    without_setup("tofu", &["--nodes", "2", "--guests", "1"], |lab, project| {
        lab.pvelink(&["setup", "--name", "ci"]).succeeds();
        let before = keys(lab);
        let (file, public) = new_key("ours", &["-t", "rsa", "-b", "2048"]);
        declare(
            project,
            "node_key",
            "key",
            &format!(r#"name = "CI"; private_key = file("{file}")"#),
        );
        report(project, APPLY).exits(1).refuses("key", &["needs root on a node", "root@pam"]);

        project.variables.extend(variables(&[
            "PVELINK_SSH",
            "PVELINK_SSH_KEY",
            "PVELINK_SSH_HOST_KEY",
        ]));
        declare(
            project,
            "node_key",
            "admins",
            r#"name = "admin"; public_key = file("/run/lab/admin_key.pub")"#,
        );
        declare(project, "node_key", "lost", r#"name = "lost"; pool = "nowhere""#);
        let applied = report(project, APPLY).exits(1);
        applied.refuses("admins", &["in root's authorized_keys already"]);
        applied.refuses("lost", &["there is no pool 'nowhere'"]);
        applied.has_no_diagnostic_for("key");
        let line = |scope: &str, public: &str| {
            format!(
                "restrict,command=\"{PROGRAM} --owner ci{scope}\" {public} pvelink:ci@terraform\n"
            )
        };
        assert_eq!(keys(lab), before.clone() + &line("", &public));
        for name in ["admins.tf", "lost.tf"] {
            std::fs::remove_file(project.folder.join(name)).unwrap();
        }

        // Removing the service account of the same name must leave this key and the node program.
        lab.pvelink(&["setup", "--name", "ci", "--remove", "--yes"]).succeeds();
        let others = keys(lab).replace(&line("", &public), "");
        project.assert_empty_plan();

        let narrowed = format!("from=\"198.19.255.2\",{}", line(" --pool lab", &public));
        let edit = |text: &str| {
            std::fs::write(lab.file("pve", "/etc/pve/priv/authorized_keys"), others.clone() + text)
                .unwrap();
        };
        edit(&narrowed);
        lab.sh("pve2", &format!("rm {PROGRAM}"));
        report(project, "apply -refresh-only -auto-approve").exits(0);
        let drift = ["pool", "missing_on"].map(|name| attribute(project, "node_key.key", name));
        assert_eq!(drift, [json!("lab"), json!(["pve2"])]);
        assert_eq!(report(project, APPLY).exits(0).changes(), ["update key"]);
        assert_eq!(keys(lab), others.clone() + &narrowed.replace(" --pool lab", ""));
        assert!(lab.file("pve2", PROGRAM).exists());

        edit(&format!("{public} with no restriction\n"));
        let planned = report(project, "plan").exits(0);
        planned.warns("key", &["the node key 'ci' may not be restricted"]);
        assert_eq!(planned.changes(), ["create key"]);
        edit(&line("", &public));

        let (_, next) = new_key("next", &["-t", "ed25519"]);
        declare(
            project,
            "node_key",
            "key",
            &format!(r#"name = "ci"; public_key = "{next} me@laptop""#),
        );
        declare(project, "node_key", "twin", r#"name = "ci""#);
        report(project, APPLY).exits(1).refuses("twin", &["exists already", "terraform import"]);
        assert_eq!(keys(lab), others.clone() + &line("", &next));
        assert_eq!(attribute(project, "node_key.key", "private_key"), json!(null));
        project.destroy();
        assert_eq!(keys(lab), others);
        assert!(!writes().iter().any(|line| line.ends_with("/termproxy")));
    });
}

#[test]
fn the_providers_own_key_is_authorized_through_the_web_shell_and_then_used() {
    without_setup("terraform", &["--guests", "1", "--pve", "8"], |lab, project| {
        let (file, public) = new_key("ours", &["-t", "ed25519"]);
        project.variables = root_password();
        project.variables.extend(variables(&["PVELINK_SSH", "PVELINK_SSH_HOST_KEY"]));
        project.write(&hcl(&format!(
            r#"provider "proxmox" {{ ssh_key = file("{file}") }}
            resource "proxmox_node_key" "own" {{ name = "own"; public_key = "{public}" }}
            data "proxmox_addresses" "all" {{ depends_on = [proxmox_node_key.own] }}
            output "addresses" {{ value = data.proxmox_addresses.all.addresses }}"#
        )));
        project.apply();
        assert_eq!(project.output("addresses"), lab.real_addresses());
    });
}
