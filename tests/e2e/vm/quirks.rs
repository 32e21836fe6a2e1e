//! Where Proxmox does not do what its lists and its statuses suggest.

use super::story::{api, config_text, disk, guests, has, is_cloned, story};

#[test]
fn a_storage_of_another_node_a_disc_called_cloudinit_and_a_hibernated_vm_are_taken_as_they_are() {
    story("tofu", "--nodes 2", "", |s| {
        // The template's node lists it too, but cannot clone onto it.
        s.append("storage.cfg", "zfspool: far\n\tcontent images\n\tnodes pve2\n\n");
        s.upload("template/iso/cloudinit.iso");
        let far = r#"disk { slot = "scsi0"; storage = "far"; size = "2G" }"#;
        let stopped = r#"clone = "template"; vm_state = "stopped""#;
        s.declare("far", &format!(r#"name = "far"; target_node = "pve2"; {stopped}; {far}"#));
        let disc = r#"disk { slot = "ide0"; type = "cdrom"; iso = "local:iso/cloudinit.iso" }"#;
        s.vm("seeded", &format!("{stopped}; {disc}"));
        s.apply();
        let [far, seeded] = ["far", "seeded"].map(|name| s.vmid(name));
        assert_eq!(disk(far, "scsi0").volid, format!("far:vm-{far}-disk-0"));
        is_cloned(far, "scsi0", 9000);
        has(seeded, "ide0: local:iso/cloudinit.iso,*");
        s.plans_nothing();

        std::fs::write(&guests()[&seeded].1, config_text(seeded) + "lock: suspended\n").unwrap();
        api("fault task-warning --method DELETE");
        s.forget("seeded");
        let removed = s.apply().to_string();
        assert!(removed.contains("Warning: seeded: Proxmox warns"), "{removed}");
        assert!(!guests().contains_key(&seeded));
    });
}
