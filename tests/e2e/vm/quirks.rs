//! Tests cases where Proxmox behaves differently from what its lists and statuses suggest.

use super::fixture::vm_test;
use crate::guest_state::{assert_cloned_from, assert_config, config_text, disk, guests};
use crate::stand_in::api;

#[test]
fn a_node_restricted_storage_an_iso_named_cloudinit_and_a_hibernated_vm_are_handled() {
    vm_test("tofu", "--nodes 2", "", |fixture| {
        // The template's node lists this storage too, but cannot clone onto it.
        fixture.append_to_cluster_file(
            "storage.cfg",
            "zfspool: far\n\tcontent images\n\tnodes pve2\n\n",
        );
        fixture.upload("template/iso/cloudinit.iso");
        let far = r#"disk { slot = "scsi0"; storage = "far"; size = "2G" }"#;
        let stopped = r#"clone = "template"; vm_state = "stopped""#;
        fixture.declare("far", &format!(r#"name = "far"; target_node = "pve2"; {stopped}; {far}"#));
        let disc = r#"disk { slot = "ide0"; type = "cdrom"; iso = "local:iso/cloudinit.iso" }"#;
        fixture.declare_vm("seeded", &format!("{stopped}; {disc}"));
        fixture.apply();
        let [far, seeded] = ["far", "seeded"].map(|name| fixture.vmid(name));
        assert_eq!(disk(far, "scsi0").volid, format!("far:vm-{far}-disk-0"));
        assert_cloned_from(far, "scsi0", 9000);
        assert_config(seeded, "ide0: local:iso/cloudinit.iso,*");
        fixture.assert_empty_plan();

        std::fs::write(&guests()[&seeded].1, config_text(seeded) + "lock: suspended\n").unwrap();
        api("fault task-warning --method DELETE");
        fixture.undeclare("seeded");
        let removed = fixture.apply().to_string();
        assert!(removed.contains("Warning: seeded: Proxmox warns"), "{removed}");
        assert!(!guests().contains_key(&seeded));
    });
}
