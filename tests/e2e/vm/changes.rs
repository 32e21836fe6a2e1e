//! What a plan says of a change, and that apply does just that.

use pvelink_tests::Run;
use serde_json::Value;

use super::story::{Story, api, config_text, count, disk, has, story, writes};

const NIC: &str = r#"network { id = 0; model = "virtio"; bridge = "vmbr0" }"#;
const ADDRESSES: [&str; 3] = ["default_ipv4_address", "default_ipv6_address", "ssh_host"];

/// A name, words of its configuration, what they become, and whether the address may change.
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
fn addresses_are_unknown_exactly_when_the_wiring_or_the_power_changes() {
    story("terraform", "--pve 9", "", |s| {
        for (name, ..) in CHANGES {
            s.clone(
                name,
                &format!(r#"full_clone = false; memory = 512; ipconfig0 = "ip=dhcp"; {NIC}"#),
            );
        }
        s.apply();
        let before = CHANGES.map(|(name, ..)| ADDRESSES.map(|it| s.get(name, it)));
        for (name, old, new, _) in CHANGES {
            s.edit(name, old, new);
        }
        let planned = s.run("plan -out plan").exits(0);
        assert_eq!(planned.changes().iter().filter(|it| it.starts_with("update ")).count(), 9);
        planned.warns("memory", &["reboot", "memory"]);
        for name in ["ipconfig", "memory", "mac"] {
            planned.warns(name, &["cloud-init", "host keys"]);
        }
        for name in ["label", "firewall", "bridge"] {
            planned.is_silent_on(name);
        }

        let plan = s.project.command(&["show", "-json", "plan"]).succeeds().json();
        let changes = plan["resource_changes"].as_array().unwrap();
        let memory = s.vmid("memory");
        api(&format!("deaf {memory}"));
        s.run("apply plan").exits(0);
        for ((name, .., moves), before) in CHANGES.into_iter().zip(before) {
            let change = &changes.iter().find(|it| it["name"] == name).unwrap()["change"];
            assert_eq!(
                ADDRESSES.map(|it| change["after_unknown"][it] == true),
                [moves; 3],
                "{name}"
            );
            if !moves {
                assert_eq!(ADDRESSES.map(|it| change["after"][it].clone()), before, "{name}");
                assert_eq!(ADDRESSES.map(|it| s.get(name, it)), before, "{name}");
            }
            if name != "power" {
                s.knows_address(name);
            }
        }
        assert_eq!(s.get("ipconfig", "ssh_host"), "198.18.0.13");
        assert!(matches!(s.get("power", "ssh_host").as_str(), None | Some("")));
        assert!(!Story::is_running(s.vmid("power")));

        // One reboot covers all changes, even of a guest that will not shut down.
        let starts = |name| count(&format!("/{}/status/start", s.vmid(name)));
        assert_eq!(["memory", "label", "firewall", "later"].map(starts), [2, 1, 1, 1]);
        has(memory, "memory: 1024|cores: 2|ciuser: me");
        has(s.vmid("later"), "memory: 512");
        assert!(config_text(s.vmid("later")).contains("[PENDING]\nmemory: 1024"));
        assert_eq!(s.get("later", "reboot_required"), Value::Bool(true));
    });
}

#[test]
fn disks_grow_move_and_detach_but_never_shrink_or_vanish() {
    story("tofu", "--pve 8", "", |s| {
        let declared = |slot: &str, storage: &str, size: &str| {
            format!(r#"disk {{ slot = "{slot}"; storage = "{storage}"; size = "{size}" }}; "#)
        };
        let root = declared("scsi0", "local-lvm", "4G");
        s.clone(
            "vm",
            &[&*root, &declared("scsi1", "local-lvm", "8G"), &declared("sata0", "vmdata", "1G")]
                .concat(),
        );
        s.clone("small", &declared("scsi0", "local-lvm", "1G"));
        s.apply_fails().refuses("small", &["scsi0", "2G", "1G"]);
        assert_eq!(Story::named("small"), [0; 0]);
        s.forget("small");
        s.apply();
        let vmid = s.vmid("vm");
        let before = ["scsi0", "scsi1", "sata0"].map(|slot| disk(vmid, slot).data);

        let done = writes().len();
        s.edit("vm", r#"size = "8G""#, r#"size = "7G""#);
        s.edit("vm", "clone =", "memory = 1024; clone =");
        s.run("plan").exits(1).refuses_at("vm", "size", &["scsi1", "8G", "7G"]);
        assert_eq!(writes().len(), done);

        s.clone("vm", &[declared("scsi1", "vmdata", "9G"), root].concat());
        let applied = s.apply();
        applied.warns("vm", &["sata0", "detach"]);
        applied.warns("vm", &["reboot"]);
        has(vmid, "scsi1: vmdata:*size=9G*|sata0: -|unused1: -");
        assert_eq!(["scsi0", "scsi1", "unused0"].map(|slot| disk(vmid, slot).data), before);
        assert_eq!(s.get("vm", "unused_disk")[0]["storage"], "vmdata");

        // The same disks, written as a tree.
        s.clone(
            "vm",
            r#"disks { scsi { scsi0 { ignore = true }; scsi1 { disk { storage = "vmdata"; size = 9 } } } }"#,
        );
        s.apply().is_silent_on("vm");
        assert_eq!(["scsi0", "scsi1", "unused0"].map(|slot| disk(vmid, slot).data), before);
    });
}
