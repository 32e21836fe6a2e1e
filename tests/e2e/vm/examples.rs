//! Configurations as people wrote them for Telmate's provider.

use pvelink_tests::checkout;

use super::story::{KEY, Story, config, count, has, is_cloned, story};

#[test]
fn the_three_vms_of_a_homelab_guide_run_once_their_mistakes_are_named() {
    story("terraform", "--pve 8", "", |s| {
        s.template("pve", 9001, "ubuntu-template", "vmdata");
        s.template("pve", 1400, "ubuntu-22.04-template", "vmdata");
        // The guide never turns this one into a template.
        s.define(
            "pve",
            9020,
            "name: rocky-10-cloudinit-template|scsi0: vmdata:vm-9020-disk-0,size=10G|\
             ide2: vmdata:vm-9020-cloudinit,media=cdrom|scsihw: virtio-scsi-pci",
        );
        s.vm(
            "new_vm",
            r#"clone = "ubuntu-template"; storage = "vmdata"; cores = 2; memory = 2048"#,
        );
        s.run("plan").exits(1).refuses_at("new_vm", "name", &["new-vm"]);

        s.edit("new_vm", r#"name = "new_vm""#, r#"name = "new-vm""#);
        s.vm(
            "test-tf-vm",
            r#"agent = 1; boot = "order=scsi0"; clone = "ubuntu-22.04-template"; memory = 4096
            disk { storage = "vmdata"; size = "16G"; type = "disk"; slot = "scsi0" }
            network { id = 0; model = "virtio"; bridge = "vmbr0" }; cpu { cores = 1 }"#,
        );
        s.upload("snippets/qemu-guest-agent.yml");
        s.vm(
            "rocky",
            &format!(
                r#"vmid = 1400; agent = 1; cpu {{ cores = 1; sockets = 1 }}; memory = 2048
                boot = "order=scsi0"; clone = "rocky-10-cloudinit-template"
                scsihw = "virtio-scsi-single"; vm_state = "running"; automatic_reboot = true
                cicustom = "vendor=local:snippets/qemu-guest-agent.yml"; ciupgrade = true
                nameserver = "192.0.2.53 192.0.2.54"; skip_ipv6 = true
                ipconfig0 = "ip=198.18.0.10/24,gw=198.18.0.1,ip6=dhcp"
                ciuser = "luser"; cipassword = "luser"
                sshkeys = <<EOF; {KEY} at home; {KEY}; EOF
                serial {{ id = 0 }}; network {{ id = 0; bridge = "vmbr0"; model = "virtio" }}
                disks {{
                  scsi {{ scsi0 {{ disk {{ storage = "local-lvm"; size = "10G" }} }} }}
                  ide {{ ide1 {{ cloudinit {{ storage = "vmdata" }} }} }}
                }}"#
            ),
        );
        s.apply_fails().refuses("rocky", &["1400", "taken"]);
        assert_eq!(count("/9020/clone"), 0);

        s.edit("rocky", "1400", "1401");
        s.apply();
        let [new, test] = ["new_vm", "test-tf-vm"].map(|name| s.vmid(name));
        has(new, "name: new-vm|cores: 2|memory: 2048|scsi0: vmdata:*|net0: virtio=*|unused0: -");
        has(test, "memory: 4096|scsi0: vmdata:*size=16G*|boot: order=scsi0|unused0: -");
        has(
            1401,
            "scsi0: local-lvm:*size=10G*|ide1: vmdata:vm-1401-cloudinit*|ide2: -|serial0: socket|\
             ciuser: luser|cipassword: $5$*|ciupgrade: 1|nameserver: 192.0.2.53 192.0.2.54|\
             cicustom: vendor=local:snippets/qemu-guest-agent.yml|sshkeys: ssh-ed25519%20*%0Assh-*",
        );
        is_cloned(new, "scsi0", 9001);
        is_cloned(test, "scsi0", 1400);
        for name in ["new_vm", "test-tf-vm", "rocky"] {
            s.knows_address(name);
        }
        assert_eq!(s.get("rocky", "ssh_host"), "198.18.0.10");
    });
}

#[test]
#[ignore = "reads ../shared"]
fn every_shared_configuration_for_telmate_3_0_2_runs_unchanged() {
    story("tofu", "--pve 9", "--allow startup", |s| {
        s.lab.sh("pve", "pvesm set local --content images,iso,snippets");
        s.upload("template/iso/talos.iso");
        s.upload("template/iso/tf-ci-cidata-vm.iso");
        let mut modules = Vec::new();
        for file in checkout().join("../shared/terraform/corpus").read_dir().unwrap().flatten() {
            let number = file.file_name().to_string_lossy()[..2].to_owned();
            if ["02", "15", "17", "18", "19", "20", "23", "24", "26"].contains(&number.as_str()) {
                let folder = s.project.folder.join(&number);
                std::fs::create_dir(&folder).unwrap();
                std::fs::copy(file.path(), folder.join("main.tf")).unwrap();
                std::fs::copy(s.project.folder.join("versions.tf"), folder.join("versions.tf"))
                    .unwrap();
                modules.push(format!("module \"m{number}\" {{ source = \"./{number}\" }}\n"));
            }
        }
        assert_eq!(modules.len(), 9);
        s.project.write(&modules.concat());
        s.apply();

        let instances = [s.instances("vm"), s.instances("worker")].concat();
        assert_eq!(instances.len(), 19);
        for vm in instances.iter().map(|it| &it["attributes"]) {
            let vmid = vm["vmid"].as_u64().unwrap();
            assert_eq!(vm["ssh_host"], s.lab.address(vmid.try_into().unwrap()), "{}", vm["name"]);
            assert!(!config(vmid).contains_key("unused0"), "{} lost a disk", vm["name"]);
        }
        has(Story::named("k3s-server-1")[0], "cores: 4|memory: 4096|scsi0: local-lvm:*");
        has(200, "scsi0: *size=32G*ssd=1|ide2: local:iso/talos.iso,media=cdrom*");
        has(Story::named("pxe-minimal")[0], "boot: order=*net0|net0: e1000=*");
        has(120, "ide3: local-lvm:vm-120-disk-0*|scsi0: -");
        has(Story::named("pxe-node")[0], "scsi0: local:*size=32G*|boot: order=scsi0;net0");
        has(400, "scsi1: local-lvm:vm-400-cloudinit*|ide2: -|scsi0: *backup=0*size=12G*");
        has(600, "startup: order=1|searchdomain: example.org");
        has(
            Story::named("cidata-vm-1")[0],
            "scsi0: local:*.qcow2,*size=20G*|efidisk0: local-lvm:*|onboot: 1",
        );
        has(700, "virtio0: local-lvm:*size=30G*|scsi0: local-lvm:*|boot: order=virtio0");
    });
}
