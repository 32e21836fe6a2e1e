//! Tests configurations that people have written for Telmate's provider.

use pvelink_tests::repo_root;

use super::fixture::{SSH_PUBLIC_KEY, VmFixture, vm_test};
use crate::guest_state::{assert_cloned_from, assert_config, config};
use crate::stand_in::count_writes;

#[test]
fn the_three_vms_of_a_homelab_guide_run_once_their_reported_mistakes_are_fixed() {
    vm_test("terraform", "--pve 8", "", |fixture| {
        fixture.define_template("pve", 9001, "ubuntu-template", "vmdata");
        fixture.define_template("pve", 1400, "ubuntu-22.04-template", "vmdata");
        // The guide never turns this one into a template.
        fixture.define_unmanaged(
            "pve",
            9020,
            "name: rocky-10-cloudinit-template|scsi0: vmdata:vm-9020-disk-0,size=10G|\
             ide2: vmdata:vm-9020-cloudinit,media=cdrom|scsihw: virtio-scsi-pci",
        );
        fixture.declare_vm(
            "new_vm",
            r#"clone = "ubuntu-template"; storage = "vmdata"; cores = 2; memory = 2048"#,
        );
        fixture.run("plan").exits(1).refuses_at("new_vm", "name", &["new-vm"]);

        fixture.edit("new_vm", r#"name = "new_vm""#, r#"name = "new-vm""#);
        fixture.declare_vm(
            "test-tf-vm",
            r#"agent = 1; boot = "order=scsi0"; clone = "ubuntu-22.04-template"; memory = 4096
            disk { storage = "vmdata"; size = "16G"; type = "disk"; slot = "scsi0" }
            network { id = 0; model = "virtio"; bridge = "vmbr0" }; cpu { cores = 1 }"#,
        );
        fixture.upload("snippets/qemu-guest-agent.yml");
        fixture.declare_vm(
            "rocky",
            &format!(
                r#"vmid = 1400; agent = 1; cpu {{ cores = 1; sockets = 1 }}; memory = 2048
                boot = "order=scsi0"; clone = "rocky-10-cloudinit-template"
                scsihw = "virtio-scsi-single"; vm_state = "running"; automatic_reboot = true
                cicustom = "vendor=local:snippets/qemu-guest-agent.yml"; ciupgrade = true
                nameserver = "192.0.2.53 192.0.2.54"; skip_ipv6 = true
                ipconfig0 = "ip=198.18.0.10/24,gw=198.18.0.1,ip6=dhcp"
                ciuser = "luser"; cipassword = "luser"
                sshkeys = <<EOF; {SSH_PUBLIC_KEY} at home; {SSH_PUBLIC_KEY}; EOF
                serial {{ id = 0 }}; network {{ id = 0; bridge = "vmbr0"; model = "virtio" }}
                disks {{
                  scsi {{ scsi0 {{ disk {{ storage = "local-lvm"; size = "10G" }} }} }}
                  ide {{ ide1 {{ cloudinit {{ storage = "vmdata" }} }} }}
                }}"#
            ),
        );
        fixture.apply_fails().refuses("rocky", &["1400", "taken"]);
        assert_eq!(count_writes("/9020/clone"), 0);

        fixture.edit("rocky", "1400", "1401");
        fixture.apply();
        let [new, test] = ["new_vm", "test-tf-vm"].map(|name| fixture.vmid(name));
        assert_config(
            new,
            "name: new-vm|cores: 2|memory: 2048|scsi0: vmdata:*|net0: virtio=*|unused0: -",
        );
        assert_config(test, "memory: 4096|scsi0: vmdata:*size=16G*|boot: order=scsi0|unused0: -");
        assert_config(
            1401,
            "scsi0: local-lvm:*size=10G*|ide1: vmdata:vm-1401-cloudinit*|ide2: -|serial0: socket|\
             ciuser: luser|cipassword: $5$*|ciupgrade: 1|nameserver: 192.0.2.53 192.0.2.54|\
             cicustom: vendor=local:snippets/qemu-guest-agent.yml|sshkeys: ssh-ed25519%20*%0Assh-*",
        );
        assert_cloned_from(new, "scsi0", 9001);
        assert_cloned_from(test, "scsi0", 1400);
        for name in ["new_vm", "test-tf-vm", "rocky"] {
            fixture.assert_state_has_address(name);
        }
        assert_eq!(fixture.attribute("rocky", "ssh_host"), "198.18.0.10");
    });
}

#[test]
#[ignore = "reads ../shared"]
fn every_shared_configuration_for_telmate_3_0_2_runs_unchanged() {
    vm_test("tofu", "--pve 9", "--allow startup", |fixture| {
        fixture.lab.sh("pve", "pvesm set local --content images,iso,snippets");
        fixture.upload("template/iso/talos.iso");
        fixture.upload("template/iso/tf-ci-cidata-vm.iso");
        let mut modules = Vec::new();
        for file in repo_root().join("../shared/terraform/corpus").read_dir().unwrap().flatten() {
            let number = file.file_name().to_string_lossy()[..2].to_owned();
            if ["02", "15", "17", "18", "19", "20", "23", "24", "26"].contains(&number.as_str()) {
                let folder = fixture.project.folder.join(&number);
                std::fs::create_dir(&folder).unwrap();
                std::fs::copy(file.path(), folder.join("main.tf")).unwrap();
                std::fs::copy(
                    fixture.project.folder.join("versions.tf"),
                    folder.join("versions.tf"),
                )
                .unwrap();
                modules.push(format!("module \"m{number}\" {{ source = \"./{number}\" }}\n"));
            }
        }
        assert_eq!(modules.len(), 9);
        fixture.project.write(&modules.concat());
        fixture.apply();

        let instances = [fixture.instances("vm"), fixture.instances("worker")].concat();
        assert_eq!(instances.len(), 19);
        for vm in instances.iter().map(|it| &it["attributes"]) {
            let vmid = vm["vmid"].as_u64().unwrap();
            assert_eq!(
                vm["ssh_host"],
                fixture.lab.address(vmid.try_into().unwrap()),
                "{}",
                vm["name"]
            );
            assert!(!config(vmid).contains_key("unused0"), "{} lost a disk", vm["name"]);
        }
        assert_config(
            VmFixture::vmids_named("k3s-server-1")[0],
            "cores: 4|memory: 4096|scsi0: local-lvm:*",
        );
        assert_config(200, "scsi0: *size=32G*ssd=1|ide2: local:iso/talos.iso,media=cdrom*");
        assert_config(VmFixture::vmids_named("pxe-minimal")[0], "boot: order=*net0|net0: e1000=*");
        assert_config(120, "ide3: local-lvm:vm-120-disk-0*|scsi0: -");
        assert_config(
            VmFixture::vmids_named("pxe-node")[0],
            "scsi0: local:*size=32G*|boot: order=scsi0;net0",
        );
        assert_config(400, "scsi1: local-lvm:vm-400-cloudinit*|ide2: -|scsi0: *backup=0*size=12G*");
        assert_config(600, "startup: order=1|searchdomain: example.org");
        assert_config(
            VmFixture::vmids_named("cidata-vm-1")[0],
            "scsi0: local:*.qcow2,*size=20G*|efidisk0: local-lvm:*|onboot: 1",
        );
        assert_config(700, "virtio0: local-lvm:*size=30G*|scsi0: local-lvm:*|boot: order=virtio0");
    });
}
