//! Tests a crash after the provider has returned a new guest, but before Terraform has saved it in
//! the state.

use std::os::unix::process::CommandExt;
use std::process::Command;

use pvelink_tests::terraform::hcl;
use pvelink_tests::{Run, wait_until};

use super::fixture::{VmFixture, vm_test};
use crate::guest_state::{assert_config, guests};
use crate::stand_in::{api, count_writes};

const CLONE: &str = "skip_ipv6 = true";

fn crash_notes(fixture: &VmFixture) -> Vec<String> {
    let files = fixture.project.folder.join(".terraform/pvelink-unfinished").read_dir().unwrap();
    files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_vm_returned_just_before_terraform_is_killed_is_not_created_again() {
    vm_test("terraform", "--pve 9", "", |fixture| {
        fixture.declare_clone("web", CLONE);
        api("fault hold --method POST --path */100/status/start");
        let apply = fixture.command("apply -auto-approve").process_group(0).begin();
        wait_until("it is to start", || count_writes("/status/start") == 1);
        // Stop only Terraform, so that the provider finishes and its answer stays unread.
        Command::new("sh").args(["-c", &format!("kill -STOP {}", apply.id())]).succeeds();
        api("clear");
        wait_until("it is returned", || {
            crash_notes(fixture).iter().all(|it| it.starts_with("returned"))
        });
        apply.signal("KILL");
        assert_eq!(apply.outcome().status, None);
        assert_config(100, "#: Managed by Terraform.");

        // The dependency makes Terraform write the state before it gets to the VM.
        fixture.project.write("resource \"terraform_data\" \"first\" {}");
        fixture.edit("web", CLONE, &format!("{CLONE}; depends_on = [terraform_data.first]"));
        fixture.apply().warns("web", &["guest 100", "killed run"]);
        assert_eq!((VmFixture::vmids_named("web"), fixture.vmid("web")), (vec![100], 100));
        fixture.assert_state_has_address("web");
        fixture.assert_empty_plan();
        assert_eq!(crash_notes(fixture), [""; 0]);
    });
}

#[test]
fn guests_that_tofu_had_not_yet_saved_in_the_state_are_not_created_again() {
    vm_test("tofu", "--pve 8", "", |fixture| {
        fixture.project.command(&["workspace", "new", "blue"]).succeeds();
        fixture.upload("template/cache/debian.tar.zst");
        fixture.declare_clone("twin", &format!("count = 2; {CLONE}"));
        fixture.project.write(&hcl(
            r#"resource "proxmox_lxc" "box" { hostname = "box"; target_node = "pve"
            ostemplate = "local:vztmpl/debian.tar.zst"; unprivileged = true
            rootfs { storage = "local-lvm"; size = "4G" }; network { name = "eth0"; bridge = "vmbr0" } }
            resource "terraform_data" "last" { depends_on = [proxmox_lxc.box, proxmox_vm_qemu.twin]
            provisioner "local-exec" { command = "if mkdir killed\nthen kill -9 $PPID\nfi" } }"#,
        ));
        assert_eq!(fixture.run("apply -auto-approve").status, None);
        let made: Vec<_> = guests().into_keys().collect();
        assert_eq!(made, [100, 101, 102, 9000]);

        let again = fixture.apply();
        for name in ["box", "twin[0]", "twin[1]"] {
            again.warns(name, &["killed run"]);
        }
        assert_eq!(guests().into_keys().collect::<Vec<_>>(), made);
    });
}

#[test]
fn a_vm_that_is_or_was_in_a_state_is_not_adopted_by_another_resource() {
    for tool in ["terraform", "tofu"] {
        vm_test(tool, "--pve 9", "", |fixture| {
            let body = format!("{CLONE}; force_create = true");
            let vmids = || VmFixture::vmids_named("twin");
            // The second VM is created in the same run, by a provider that starts after the first
            // VM is returned.
            fixture.declare_clone("twin", &format!("count = 1; {body}"));
            fixture.project.write(&hcl(&format!(
                r#"provider "proxmox" {{ alias = "late"; pm_timeout = proxmox_vm_qemu.twin[0].vmid }}
                resource "proxmox_vm_qemu" "late" {{ provider = proxmox.late; name = "twin"
                target_node = "pve"; clone = "template"; {body} }}"#
            )));
            fixture.apply();
            assert_eq!(vmids(), [100, 101]);

            // None of the following runs refreshes the VM that was created last.
            fixture.edit("twin", "count = 1", "count = 2");
            fixture
                .run("apply -auto-approve -refresh=false -target proxmox_vm_qemu.twin[1]")
                .exits(0);
            assert_eq!(vmids(), [100, 101, 102]);
            fixture.project.command(&["state", "rm", "proxmox_vm_qemu.twin[1]"]).succeeds();
            fixture.unmanaged.borrow_mut().insert(102);
            fixture.apply();
            assert_eq!(vmids(), [100, 101, 102, 103]);

            fixture.edit(
                "twin",
                "count = 2",
                "count = 2; lifecycle { create_before_destroy = true }",
            );
            fixture
                .run("apply -auto-approve -refresh=false -replace proxmox_vm_qemu.twin[1]")
                .exits(0);
            assert_eq!(vmids(), [100, 101, 102, 104]);
        });
    }
}

#[test]
fn no_crash_note_is_kept_for_a_guest_without_a_unique_identity() {
    vm_test("tofu", "--pve 9", "", |fixture| {
        fixture.upload("template/cache/debian.tar.zst");
        let container = |name: &str, more: &str| {
            format!(
                r#"resource "proxmox_lxc" "{name}" {{ hostname = "{name}"; target_node = "pve"
                ostemplate = "local:vztmpl/debian.tar.zst"; unprivileged = true
                rootfs {{ storage = "local-lvm"; size = "4G" }}; {more} }}; "#
            )
        };
        let nic = r#"network { name = "eth0"; bridge = "vmbr0"; hwaddr = "BC:24:11:00:00:77" }"#;
        fixture.project.write(&hcl(&(container("bare", "") + &container("wired", nic))));
        let uuid = r#"smbios { uuid = "00000000-0000-4000-8000-000000000077" }"#;
        fixture.declare_clone("pinned", &format!("{CLONE}; {uuid}"));
        fixture.apply();
        assert_eq!((guests().len(), crash_notes(fixture)), (4, vec![]));
    });
}

#[test]
fn switching_workspace_during_an_apply_does_not_make_its_vm_adoptable() {
    vm_test("terraform", "--pve 9", "", |fixture| {
        let select = |name| fixture.project.command(&["workspace", "select", name]).succeeds();
        fixture.project.command(&["workspace", "new", "blue"]).succeeds();
        fixture.apply();
        select("default");
        fixture.declare_clone("web", &format!("{CLONE}; force_create = true"));
        api("fault hold --method POST --path */100/status/start");
        let apply = fixture.command("apply -auto-approve").begin();
        wait_until("it is to start", || count_writes("/status/start") == 1);
        select("blue");
        api("clear");
        apply.outcome().exits(0);
        fixture.run("plan").exits(0);
        select("default");

        fixture.project.command(&["state", "rm", "proxmox_vm_qemu.web"]).succeeds();
        fixture.unmanaged.borrow_mut().insert(100);
        fixture.apply();
        assert_eq!(fixture.vmid("web"), 101);
    });
}
