//! Tests what a plan says about a change to a VM, and that apply does exactly that.

use pvelink_tests::Run;
use serde_json::Value;

use super::fixture::{VmFixture, vm_test};
use crate::guest_state::{assert_config, config_text, disk};
use crate::stand_in::{api, count_writes, writes};

const NIC: &str = r#"network { id = 0; model = "virtio"; bridge = "vmbr0" }"#;
const ADDRESSES: [&str; 3] = ["default_ipv4_address", "default_ipv6_address", "ssh_host"];

/// Each row holds a VM's name, text in its configuration, the replacement text, and whether the
/// change may affect the address.
const CHANGES: [(&str, &str, &str, bool); 9] = [
    ("mac", "id = 0", r#"id = 0; macaddr = "02:AB:CD:00:00:77""#, true),
    ("bridge", "vmbr0", "vmbr1", true),
    ("tag", "id = 0", "id = 0; tag = 20", true),
    ("ipconfig", "ip=dhcp", "ip=198.18.0.13/24,gw=198.18.0.1", true),
    ("power", "memory = 512", r#"vm_state = "stopped""#, true),
    ("memory", "memory = 512", r#"memory = 1024; cores = 2; ciuser = "me""#, false),
    ("firewall", "id = 0", "id = 0; firewall = true", false),
    ("label", "memory = 512", r#"tags = "web"; description = "New""#, false),
    ("later", "memory = 512", "memory = 1024; automatic_reboot = false", false),
];

#[test]
fn addresses_are_unknown_exactly_when_the_network_or_the_power_state_changes() {
    vm_test("terraform", "--pve 9", "", |fixture| {
        for (name, ..) in CHANGES {
            fixture.declare_clone(
                name,
                &format!(r#"full_clone = false; memory = 512; ipconfig0 = "ip=dhcp"; {NIC}"#),
            );
        }
        fixture.apply();
        let before = CHANGES.map(|(name, ..)| ADDRESSES.map(|it| fixture.attribute(name, it)));
        for (name, old, new, _) in CHANGES {
            fixture.edit(name, old, new);
        }
        let planned = fixture.run("plan -out plan").exits(0);
        assert_eq!(planned.changes().iter().filter(|it| it.starts_with("update ")).count(), 9);
        planned.warns("memory", &["reboot", "memory"]);
        for name in ["ipconfig", "memory", "mac"] {
            planned.warns(name, &["cloud-init", "host keys"]);
        }
        for name in ["label", "firewall", "bridge"] {
            planned.has_no_diagnostic_for(name);
        }

        let plan = fixture.project.command(&["show", "-json", "plan"]).succeeds().json();
        let changes = plan["resource_changes"].as_array().unwrap();
        let memory = fixture.vmid("memory");
        api(&format!("deaf {memory}"));
        fixture.run("apply plan").exits(0);
        for ((name, .., moves), before) in CHANGES.into_iter().zip(before) {
            let change = &changes.iter().find(|it| it["name"] == name).unwrap()["change"];
            assert_eq!(
                ADDRESSES.map(|it| change["after_unknown"][it] == true),
                [moves; 3],
                "{name}"
            );
            if !moves {
                assert_eq!(ADDRESSES.map(|it| change["after"][it].clone()), before, "{name}");
                assert_eq!(ADDRESSES.map(|it| fixture.attribute(name, it)), before, "{name}");
            }
            if name != "power" {
                fixture.assert_state_has_address(name);
            }
        }
        assert_eq!(fixture.attribute("ipconfig", "ssh_host"), "198.18.0.13");
        assert!(matches!(fixture.attribute("power", "ssh_host").as_str(), None | Some("")));
        assert!(!VmFixture::is_running(fixture.vmid("power")));

        // One reboot covers all changes, even of a guest that will not shut down.
        let starts = |name| count_writes(&format!("/{}/status/start", fixture.vmid(name)));
        assert_eq!(["memory", "label", "firewall", "later"].map(starts), [2, 1, 1, 1]);
        assert_config(memory, "memory: 1024|cores: 2|ciuser: me");
        assert_config(fixture.vmid("later"), "memory: 512");
        assert!(config_text(fixture.vmid("later")).contains("[PENDING]\nmemory: 1024"));
        assert_eq!(fixture.attribute("later", "reboot_required"), Value::Bool(true));
    });
}

#[test]
fn disks_grow_move_and_detach_but_never_shrink_or_vanish() {
    vm_test("tofu", "--pve 8", "", |fixture| {
        let declared = |slot: &str, storage: &str, size: &str| {
            format!(r#"disk {{ slot = "{slot}"; storage = "{storage}"; size = "{size}" }}; "#)
        };
        let root = declared("scsi0", "local-lvm", "4G");
        fixture.declare_clone(
            "vm",
            &[&*root, &declared("scsi1", "local-lvm", "8G"), &declared("sata0", "vmdata", "1G")]
                .concat(),
        );
        fixture.declare_clone("small", &declared("scsi0", "local-lvm", "1G"));
        fixture.apply_fails().refuses("small", &["scsi0", "2G", "1G"]);
        assert_eq!(VmFixture::vmids_named("small"), [0; 0]);
        fixture.undeclare("small");
        fixture.apply();
        let vmid = fixture.vmid("vm");
        let before = ["scsi0", "scsi1", "sata0"].map(|slot| disk(vmid, slot).data);

        let done = writes().len();
        fixture.edit("vm", r#"size = "8G""#, r#"size = "7G""#);
        fixture.edit("vm", "clone =", "memory = 1024; clone =");
        fixture.run("plan").exits(1).refuses_at("vm", "size", &["scsi1", "8G", "7G"]);
        assert_eq!(writes().len(), done);

        fixture.declare_clone("vm", &[declared("scsi1", "vmdata", "9G"), root].concat());
        let applied = fixture.apply();
        applied.warns("vm", &["sata0", "detach"]);
        applied.warns("vm", &["reboot"]);
        assert_config(vmid, "scsi1: vmdata:*size=9G*|sata0: -|unused1: -");
        assert_eq!(["scsi0", "scsi1", "unused0"].map(|slot| disk(vmid, slot).data), before);
        assert_eq!(fixture.attribute("vm", "unused_disk")[0]["storage"], "vmdata");

        // The same disks, written as a nested `disks` block.
        fixture.declare_clone(
            "vm",
            r#"disks { scsi { scsi0 { ignore = true }; scsi1 { disk { storage = "vmdata"; size = 9 } } } }"#,
        );
        fixture.apply().has_no_diagnostic_for("vm");
        assert_eq!(["scsi0", "scsi1", "unused0"].map(|slot| disk(vmid, slot).data), before);
    });
}
