//! What a clone keeps of its template, and spellings that must not show up as changes.

use super::story::{KEY, config, config_text, count, disk, has, is_cloned, story};

const GOLDEN: &str = "#Built by the image pipeline|name: golden|template: 1|bios: ovmf|\
    scsihw: virtio-scsi-single|boot: order=scsi0|scsi0: local-lvm:base-9001-disk-0,size=2G|\
    scsi1: local-lvm:base-9001-disk-1,size=1G|efidisk0: local-lvm:base-9001-disk-2,efitype=4m,size=4M|\
    ide2: local-lvm:vm-9001-cloudinit,media=cdrom|ciuser: baked|cipassword: $5$salt$hash|\
    net0: virtio=BC:24:11:00:00:01,bridge=vmbr0|net1: e1000=BC:24:11:00:00:02,bridge=vmbr1|\
    sshkeys: ssh-ed25519%20AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f%20baked";

#[test]
fn a_clone_keeps_what_its_configuration_does_not_set() {
    story("terraform", "--pve 9", "", |s| {
        s.define("pve", 9001, GOLDEN);
        s.append("storage.cfg", "dir: files\n\tpath /var/lib/files\n\tcontent images\n\n");
        let golden = |name, more: &str| s.vm(name, &format!(r#"clone = "golden"; {more}"#));
        golden("bare", "");
        golden("linked", "full_clone = false");
        golden("elsewhere", r#"storage = "vmdata""#);
        golden(
            "told",
            &format!(
                r#"bios = "seabios"; scsihw = "lsi"; ciuser = "me"; cipassword = "own"; sshkeys = "{KEY}"
                network {{ id = 0; model = "e1000"; bridge = "vmbr1" }}
                disks {{ sata {{ sata1 {{ cloudinit {{ storage = "vmdata" }} }} }} }}"#
            ),
        );
        golden(
            "other-bus",
            r#"disks { virtio { virtio0 { disk { storage = "vmdata"; size = 4 } } } }"#,
        );
        golden(
            "one-disk",
            r#"disks { scsi { scsi0 { disk { storage = "local-lvm"; size = "3G" } } } }
            ipconfig0 = "ip=198.18.0.11/24,gw=198.18.0.1""#,
        );
        s.clone(
            "qcow",
            r#"disk { slot = "scsi0"; storage = "files"; size = "2G"; format = "qcow2" }"#,
        );
        s.clone(
            "spelt",
            &format!(
                r#"pool = "lab"; nameserver = "192.0.2.53, 192.0.2.54"; tags = "web,B;a"; vmid = 0
                description = "Two lines\nand a gap  \n"; ipconfig0 = "gw=198.18.0.1,ip=198.18.0.12/24"
                sshkeys = "\n  {KEY}\n\n"; bootdisk = "scsi0"; os_type = "cloud-init"
                network {{ id = 1; model = "virtio"; bridge = "vmbr1"; macaddr = "02:ab:00:00:00:01" }}
                network {{ id = 0; model = "virtio"; bridge = "vmbr0"; tag = -1 }}
                dynamic "disk" {{
                  for_each = ["virtio1", "scsi0", "sata0"]
                  content {{ slot = disk.value; storage = "local-lvm"; size = "2048M" }}
                }}"#
            ),
        );
        let template = config_text(9001);
        let applied = s.apply();

        for name in ["bare", "linked", "elsewhere", "other-bus", "one-disk"] {
            let vmid = s.vmid(name);
            has(
                vmid,
                "bios: ovmf|scsihw: virtio-scsi-single|boot: order=scsi0*|scsi1: *size=1G*|unused0: -|\
                 efidisk0: *efitype=4m*|ide2: *-cloudinit,*|ciuser: baked|cipassword: $5$salt$hash|\
                 sshkeys: *%20baked|net0: virtio=*,bridge=vmbr0|net1: e1000=*,bridge=vmbr1",
            );
            is_cloned(vmid, "scsi0", 9001);
            s.knows_address(name);
        }
        applied.is_silent_on("bare");
        applied.warns("other-bus", &["virtio0", "empty"]);
        assert!(disk(s.vmid("other-bus"), "virtio0").data.starts_with("blank"));
        assert_eq!(disk(s.vmid("one-disk"), "scsi0").size, 3 << 30);
        assert_eq!(s.get("one-disk", "ssh_host"), "198.18.0.11");

        // Each disk is copied once, straight to where it belongs.
        has(s.vmid("elsewhere"), "scsi0: vmdata:*|scsi1: vmdata:*|efidisk0: vmdata:*");
        has(s.vmid("qcow"), "scsi0: files:*.qcow2,*");
        assert_eq!(count("/move_disk"), 0);

        let told = s.vmid("told");
        has(
            told,
            "ciuser: me|sshkeys: *%20me%40laptop*|net0: e1000=*,bridge=vmbr1*|ide2: -|sata1: vmdata:*-cloudinit*",
        );
        let told = config(told);
        assert_eq!(told.get("bios").map_or("seabios", String::as_str), "seabios");
        assert_eq!(told.get("scsihw").map_or("lsi", String::as_str), "lsi");
        assert_ne!(told["cipassword"], "$5$salt$hash");

        has(
            s.vmid("spelt"),
            "nameserver: 192.0.2.53 192.0.2.54|tags: a;b;web|sata0: *size=2G*|virtio1: *size=2G*",
        );
        assert_eq!(config_text(9001), template);
    });
}
