//! The older dialect, and states that Telmate's provider wrote.

use pvelink_tests::{Run, checkout};

use super::story::{Story, config, config_text, disk, has, hcl, is_cloned, story, writes};
use super::telmate::{VERSIONS, made, state};

fn pin(s: &Story, version: &str) {
    let entry = format!(r#"proxmox = {{ source = "pvelink/proxmox"; version = "{version}" }}"#);
    let text = hcl(&format!("terraform {{ required_providers {{ {entry} }} }}"));
    s.project.write_file("versions.tf", &text);
    s.project.bare(&["init", "-upgrade"]).succeeds();
}

#[test]
fn a_configuration_for_2_9_is_made_and_changed() {
    story("tofu", "", "", |s| {
        pin(s, "2.9.14");
        s.upload("template/iso/a.iso");
        s.clone(
            "web",
            r#"cpu = "host,flags=+aes"; cores = 2; boot = "c"; bootdisk = "scsi0"; desc = "Mine"
            cloudinit_cdrom_storage = "vmdata"; network { model = "virtio"; bridge = "vmbr0"; tag = -1 }
            disk { type = "scsi"; storage = "local-lvm"; size = "4G"; ssd = 1; discard = "on"; backup = 0 }
            disk { type = "scsi"; storage = "vmdata"; size = "8G"; mbps = 50; backup = false }"#,
        );
        s.vm(
            "installer",
            r#"iso = "local:iso/a.iso"; oncreate = false
            disk { type = "virtio"; storage = "vmdata"; size = "1G"; iothread = 1 }
            disk { type = "scsi"; media = "cdrom"; volume = "local:iso/a.iso"; storage = "local"; size = "1M" }"#,
        );
        s.project.write(r#"output "volume" { value = proxmox_vm_qemu.web.disk[0].volume }"#);
        s.apply().is_silent_on("installer");
        let [web, installer] = ["web", "installer"].map(|name| s.vmid(name));
        has(
            web,
            "cpu: host,flags=+aes|boot: c|bootdisk: scsi0|#: Mine|ide2: vmdata:*cloudinit*|\
             scsi0: local-lvm:*,discard=on,size=4G,ssd=1|scsi1: vmdata:*,backup=0,*mbps=50,size=8G",
        );
        has(
            installer,
            "ide2: local:iso/a.iso,*|scsi1: local:iso/a.iso,media=cdrom*|virtio0: *iothread=1*",
        );
        is_cloned(web, "scsi0", 9000);
        s.knows_address("web");
        assert_eq!(s.project.output("volume"), disk(web, "scsi0").volid);
        assert!(!Story::is_running(installer));

        // Neither an ejected image nor a start by hand is undone.
        let path = format!("/nodes/pve/qemu/{installer}");
        s.lab.sh(
            "pve",
            &format!("pvesh set {path}/config --delete ide2; pvesh create {path}/status/start"),
        );
        s.plans_nothing();

        let (first, kept) = (disk(web, "scsi0"), disk(web, "scsi1"));
        let block = r#"disk { type = "scsi"; storage = "local-lvm"; size = "4G"; ssd = 1; discard = "on"; backup = 0 }"#;
        s.edit("web", block, "");
        s.run("plan").exits(1).refuses("web", &["stands for scsi0", "slot = 1"]);
        s.edit("web", "mbps = 50", "slot = 1");
        s.apply();
        has(web, &format!("scsi0: -|unused0: {}|scsi1: {},backup=0,*", first.volid, kept.volid));
        assert!(!config(web)["scsi1"].contains("mbps"));
    });
}

#[test]
fn each_of_telmates_states_plans_nothing_and_then_changes_only_what_is_asked() {
    story("terraform", "", "", |s| {
        for (vmid, version) in (300..).zip(VERSIONS) {
            pin(s, version);
            let vm = made(s.lab, version, "old", vmid);
            s.project.write("");
            s.project.write_file("old.tf", &vm.configuration);
            s.project.write_file(
                "terraform.tfstate",
                &state(&[vm.resource]).replace("telmate/", "pvelink/"),
            );
            let before = (config_text(vmid.into()), writes());
            s.plans_nothing().is_silent_on("old");

            // The plan cannot know that this is what the VM has already.
            s.project.write(&hcl(r#"resource "terraform_data" "late" { input = "4G" }"#));
            s.edit("old", r#""4G""#, "terraform_data.late.output");
            s.apply();
            assert_eq!((config_text(vmid.into()), writes()), before, "{version}");

            s.edit("old", "b;a", "c");
            s.apply();
            assert_eq!(config_text(vmid.into()), before.0.replace("a;b", "c"), "{version}");
            s.knows_address("old");
            if version != VERSIONS[2] {
                s.remove_by_hand(vmid.into());
                std::fs::remove_file(s.project.folder.join("terraform.tfstate")).unwrap();
            }
        }
    });
}

#[test]
fn what_a_clone_inherited_under_the_older_dialect_stays_under_the_current_one() {
    story("terraform", "", "", |s| {
        s.upload("snippets/a.yml");
        let inherited = "tags: a|cicustom: user=local:snippets/a.yml";
        s.define("pve", 9001, &format!("name: rich|template: 1|{inherited}"));
        pin(s, "3.0.1-rc8");
        s.vm("web", r#"clone = "rich"; cores = 2; vm_state = "stopped""#);
        s.apply();
        has(s.vmid("web"), inherited);
        pin(s, "3.0.2");
    });
}

/// Applies files of the corpus under `version`, each as a module.
fn corpus(s: &Story, version: &str, numbers: &str) {
    s.lab.sh("pve", "pvesm set local --content images,iso,snippets");
    for name in ["coreos", "debian", "talos"] {
        s.upload(&format!("template/iso/{name}.iso"));
    }
    let mut modules = Vec::new();
    for file in checkout().join("../shared/terraform/corpus").read_dir().unwrap().flatten() {
        let number = file.file_name().to_string_lossy()[..2].to_owned();
        if numbers.split(' ').any(|it| it == number) {
            // Its provisioner would log in to an example address.
            let provisioner =
                "  provisioner \"remote-exec\" {\n    inline = [\"echo ready\"]\n  }\n";
            let text = std::fs::read_to_string(file.path()).unwrap().replace(provisioner, "");
            assert!(!text.contains("provisioner"));
            let folder = s.project.folder.join(&number);
            std::fs::create_dir(&folder).unwrap();
            std::fs::write(folder.join("main.tf"), text).unwrap();
            std::fs::copy(s.project.folder.join("versions.tf"), folder.join("versions.tf"))
                .unwrap();
            modules.push(format!("module \"m{number}\" {{ source = \"./{number}\" }}\n"));
        }
    }
    assert_eq!(modules.len(), numbers.split(' ').count());
    s.project.write(&modules.concat());
    pin(s, version);
    s.apply();
    for vm in s.instances("vm") {
        let vmid = vm["attributes"]["vmid"].as_u64().unwrap();
        assert!(!config(vmid).contains_key("unused0"), "{vmid} lost a disk");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn every_shared_configuration_for_telmate_2_9_runs_unchanged() {
    story("terraform", "--pve 8", "", |s| {
        corpus(s, "2.9.14", "01 02 04 05 06");
        let [master, server, talos] =
            ["k3s-master-1", "k3s-server-0", "talos-worker-1"].map(|name| Story::named(name)[0]);
        has(
            master,
            "scsi0: local-lvm:*size=20G|net0: virtio=02:00:00:AB:01:01,bridge=vmbr0,firewall=1",
        );
        is_cloned(master, "scsi0", 9000);
        has(server, "cores: 4|scsi0: *size=2G|net0: virtio=*");
        has(
            810,
            "virtio0: *iothread=1,size=120G|ide2: local:iso/coreos.iso*|boot: order=virtio0;ide2",
        );
        has(talos, "cpu: host|scsi0: *size=20G|ide2: local:iso/talos.iso*|boot: order=*ide2*");
        has(103, "#: Cluster node|scsi0: local-lvm:*");
    });
}

#[test]
#[ignore = "reads ../shared"]
fn every_shared_configuration_for_telmate_3_0_1_runs_unchanged() {
    story("tofu", "--pve 8", "", |s| {
        corpus(s, "3.0.1-rc6", "08 09 10 12 14 15 17 18");
        let [windows, class, master, node, wrapped] =
            ["windows-desktop", "class-vm", "k3s-master-01", "k3s-node-01", "wrapped-vm"]
                .map(|name| Story::named(name)[0]);
        has(windows, "ostype: win11|bios: ovmf|net0: virtio=*,bridge=vmbr0");
        has(class, "scsi0: *,backup=0,discard=on,*size=2G,ssd=1|ide2: local:iso/debian.iso*");
        assert!(!Story::is_running(class));
        has(master, "scsi0: *size=12G|ide2: local-lvm:*cloudinit*|sockets: 2|numa: 1");
        has(node, "ide3: local-lvm:*cloudinit*|ide2: -");
        has(wrapped, "scsi10: local-lvm:*cloudinit*|vcpus: 2");
        has(120, "ide3: local-lvm:vm-120-disk-0*|scsi0: -");
    });
}
