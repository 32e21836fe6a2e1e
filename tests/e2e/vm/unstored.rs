//! Between the provider's last word on a new guest and the state that stores it.

use std::os::unix::process::CommandExt;
use std::process::Command;

use pvelink_tests::{Run, wait_until};

use super::hcl;
use super::story::{Story, api, count, guests, has, story};

const CLONE: &str = "skip_ipv6 = true";

fn notes(s: &Story) -> Vec<String> {
    let files = s.project.folder.join(".terraform/pvelink-unfinished").read_dir().unwrap();
    files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_vm_that_was_returned_to_a_dying_terraform_is_not_made_again() {
    story("terraform", "--pve 9", "", |s| {
        s.clone("web", CLONE);
        api("fault hold --method POST --path */100/status/start");
        let apply = s.command("apply -auto-approve").process_group(0).begin();
        wait_until("it is to start", || count("/status/start") == 1);
        // Terraform alone, so that the provider's answer waits unread.
        Command::new("sh").args(["-c", &format!("kill -STOP {}", apply.id())]).succeeds();
        api("clear");
        wait_until("it is returned", || notes(s).iter().all(|it| it.starts_with("returned")));
        apply.signal("KILL");
        assert_eq!(apply.outcome().status, None);
        has(100, "#: Managed by Terraform.");

        // The state is written before its turn comes.
        s.project.write("resource \"terraform_data\" \"first\" {}");
        s.edit("web", CLONE, &format!("{CLONE}; depends_on = [terraform_data.first]"));
        s.apply().warns("web", &["guest 100", "killed run"]);
        assert_eq!((Story::named("web"), s.vmid("web")), (vec![100], 100));
        s.knows_address("web");
        s.plans_nothing();
        assert_eq!(notes(s), [""; 0]);
    });
}

#[test]
fn guests_that_tofu_had_not_yet_written_down_are_not_made_again() {
    story("tofu", "--pve 8", "", |s| {
        s.project.command(&["workspace", "new", "blue"]).succeeds();
        s.upload("template/cache/debian.tar.zst");
        s.clone("twin", &format!("count = 2; {CLONE}"));
        s.project.write(&hcl(
            r#"resource "proxmox_lxc" "box" { hostname = "box"; target_node = "pve"
            ostemplate = "local:vztmpl/debian.tar.zst"; unprivileged = true
            rootfs { storage = "local-lvm"; size = "4G" }; network { name = "eth0"; bridge = "vmbr0" } }
            resource "terraform_data" "last" { depends_on = [proxmox_lxc.box, proxmox_vm_qemu.twin]
            provisioner "local-exec" { command = "if mkdir killed\nthen kill -9 $PPID\nfi" } }"#,
        ));
        assert_eq!(s.run("apply -auto-approve").status, None);
        let made: Vec<_> = guests().into_keys().collect();
        assert_eq!(made, [100, 101, 102, 9000]);

        let again = s.apply();
        for name in ["box", "twin[0]", "twin[1]"] {
            again.warns(name, &["killed run"]);
        }
        assert_eq!(guests().into_keys().collect::<Vec<_>>(), made);
    });
}

#[test]
fn a_vm_that_a_state_has_or_had_goes_to_no_other_resource() {
    for tool in ["terraform", "tofu"] {
        story(tool, "--pve 9", "", |s| {
            let body = format!("{CLONE}; force_create = true");
            let vmids = || Story::named("twin");
            // In the same run, and from a provider that starts once the first VM is returned.
            s.clone("twin", &format!("count = 1; {body}"));
            s.project.write(&hcl(&format!(
                r#"provider "proxmox" {{ alias = "late"; pm_timeout = proxmox_vm_qemu.twin[0].vmid }}
                resource "proxmox_vm_qemu" "late" {{ provider = proxmox.late; name = "twin"
                target_node = "pve"; clone = "template"; {body} }}"#
            )));
            s.apply();
            assert_eq!(vmids(), [100, 101]);

            // No run here reads the VM that was made last.
            s.edit("twin", "count = 1", "count = 2");
            s.run("apply -auto-approve -refresh=false -target proxmox_vm_qemu.twin[1]").exits(0);
            assert_eq!(vmids(), [100, 101, 102]);
            s.project.command(&["state", "rm", "proxmox_vm_qemu.twin[1]"]).succeeds();
            s.strangers.borrow_mut().insert(102);
            s.apply();
            assert_eq!(vmids(), [100, 101, 102, 103]);

            s.edit("twin", "count = 2", "count = 2; lifecycle { create_before_destroy = true }");
            s.run("apply -auto-approve -refresh=false -replace proxmox_vm_qemu.twin[1]").exits(0);
            assert_eq!(vmids(), [100, 101, 102, 104]);
        });
    }
}

#[test]
fn no_note_is_kept_of_a_guest_that_another_could_pass_for() {
    story("tofu", "--pve 9", "", |s| {
        s.upload("template/cache/debian.tar.zst");
        let container = |name: &str, more: &str| {
            format!(
                r#"resource "proxmox_lxc" "{name}" {{ hostname = "{name}"; target_node = "pve"
                ostemplate = "local:vztmpl/debian.tar.zst"; unprivileged = true
                rootfs {{ storage = "local-lvm"; size = "4G" }}; {more} }}; "#
            )
        };
        let nic = r#"network { name = "eth0"; bridge = "vmbr0"; hwaddr = "BC:24:11:00:00:77" }"#;
        s.project.write(&hcl(&(container("bare", "") + &container("wired", nic))));
        let uuid = r#"smbios { uuid = "00000000-0000-4000-8000-000000000077" }"#;
        s.clone("pinned", &format!("{CLONE}; {uuid}"));
        s.apply();
        assert_eq!((guests().len(), notes(s)), (4, vec![]));
    });
}

#[test]
fn selecting_another_workspace_during_an_apply_frees_no_vm() {
    story("terraform", "--pve 9", "", |s| {
        let select = |name| s.project.command(&["workspace", "select", name]).succeeds();
        s.project.command(&["workspace", "new", "blue"]).succeeds();
        s.apply();
        select("default");
        s.clone("web", &format!("{CLONE}; force_create = true"));
        api("fault hold --method POST --path */100/status/start");
        let apply = s.command("apply -auto-approve").begin();
        wait_until("it is to start", || count("/status/start") == 1);
        select("blue");
        api("clear");
        apply.outcome().exits(0);
        s.run("plan").exits(0);
        select("default");

        s.project.command(&["state", "rm", "proxmox_vm_qemu.web"]).succeeds();
        s.strangers.borrow_mut().insert(100);
        s.apply();
        assert_eq!(s.vmid("web"), 101);
    });
}
