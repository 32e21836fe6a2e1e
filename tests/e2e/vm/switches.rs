//! Arguments that steer the provider, and are no setting of the VM.

use super::story::{Story, api, config_text, count, disk, guests, has, hcl, story, writes};

#[test]
fn arguments_that_steer_the_provider_take_effect() {
    story("terraform", "--pve 9 --nodes 2", "--allow ha", |s| {
        for (vmid, name) in [(300, "twin"), (301, "quiet-twin")] {
            s.define("pve", vmid, &format!("name: {name}"));
        }
        s.clone("twin", "");
        s.clone("quiet-twin", "force_create = true");
        s.clone("six", r#"skip_ipv4 = true; ipconfig0 = "ip=dhcp,ip6=2001:db8::7/64""#);
        s.clone("four", r#"skip_ipv6 = true; ipconfig0 = "ip=dhcp,ip6=2001:db8::8/64""#);
        let severe = r#"automatic_reboot = false; automatic_reboot_severity = "error""#;
        s.clone("severe", &format!("memory = 512; {severe}"));
        let root = r#"disk { slot = "scsi0"; storage = "local-lvm"; size = "3G" }"#;
        s.clone("ignoring", root);
        // Proxmox destroys it only with `purge`, though the HA manager leaves it alone.
        s.clone("unmanaged", r#"hastate = "ignored""#);
        let applied = s.apply();
        applied.warns("twin", &["same name", "300"]);
        applied.is_silent_on("quiet-twin");
        let addresses = |name| {
            ["default_ipv4_address", "default_ipv6_address", "ssh_host"].map(|it| s.get(name, it))
        };
        assert_eq!(addresses("six"), ["", "2001:db8::7", "2001:db8::7"]);
        assert_eq!(addresses("four")[1], "");
        s.knows_address("four");

        let done = writes().len();
        s.edit("severe", "512", "1024");
        s.run("plan").exits(1).refuses("severe", &["must be rebooted", "memory"]);
        s.edit("severe", "1024", "512");
        s.edit("ignoring", root, r#"disk { slot = "scsi0"; type = "ignore" }"#);
        s.apply().is_silent_on("ignoring");
        assert_eq!(writes().len(), done);
        has(s.vmid("ignoring"), "scsi0: local-lvm:*size=3G|unused0: -");

        // VMs that are made together are spread over the nodes that they may be on.
        s.template("pve2", 9001, "template", "local-lvm");
        let anywhere = r#"count = 2; name = "spread-${count.index}"; clone = "template"
            target_nodes = ["pve", "pve2"]; memory = 65536; vm_state = "stopped""#;
        s.declare("spread", anywhere);
        s.apply();
        let mut nodes = ["spread-0", "spread-1"].map(|it| guests()[&Story::named(it)[0]].0.clone());
        nodes.sort();
        assert_eq!(nodes, ["pve", "pve2"]);
    });
}

#[test]
fn blocks_may_be_unknown_until_apply_and_a_device_that_the_guest_keeps_goes_at_a_reboot() {
    story("tofu", "--pve 8", "", |s| {
        let slots = |slots: &str| {
            s.project.write(&hcl(&format!(
                r#"resource "terraform_data" "later" {{ input = {slots}; triggers_replace = {slots} }}"#
            )));
        };
        slots(r#"["virtio1"]"#);
        s.clone(
            "vm",
            r#"dynamic "disk" { for_each = terraform_data.later.output
                content { slot = disk.value; storage = "vmdata"; size = "1G" } }
            dynamic "network" { for_each = slice(terraform_data.later.output, 0, 1)
                content { id = 0; model = "virtio"; bridge = "vmbr0" } }"#,
        );
        s.apply();
        s.knows_address("vm");
        let vmid = s.vmid("vm");
        let first = disk(vmid, "virtio1").data;
        slots(r#"["virtio1", "virtio2"]"#);
        s.apply().warns("vm", &["known only after apply"]);
        s.plans_nothing();
        let second = disk(vmid, "virtio2").data;

        api(&format!("deaf {vmid}"));
        slots(r#"["virtio1"]"#);
        s.apply_fails().refuses("vm", &["would not take a change", "virtio2", "apply again"]);
        assert_eq!(count("/status/start"), 1);
        s.apply().warns("vm", &["rebooted", "virtio2"]);
        assert_eq!(["virtio1", "unused0"].map(|slot| disk(vmid, slot).data), [first, second]);
        assert!(!config_text(vmid).contains("PENDING") && Story::is_running(vmid));
    });
}
