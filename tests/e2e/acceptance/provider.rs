//! The provider, with the token that `setup` makes and a template of the test's own.

use pvelink_api::Call;
use pvelink_model::Vmid;
use pvelink_tests::Run;
use pvelink_tests::terraform::Project;
use serde_json::{Value, json};

use super::setup::template;
use super::site::{Site, on_proxmox};
use crate::vm::{KEY, hcl};

/// Destroys what it has made, also when its test fails.
pub struct Stack<'a> {
    site: &'a Site,
    pub project: Project,
}

impl<'a> Stack<'a> {
    pub fn new(site: &'a Site) -> Self {
        site.set_up(&[]);
        let home = site.folder().display().to_string();
        site.pvelink(&["provider", "install"])
            .env("HOME", &home)
            .env("XDG_DATA_HOME", &home)
            .succeeds();
        let mut project = Project::at("terraform", site.folder().join("project"));
        project.variables =
            ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|it| (it.into(), home.clone())).into();
        std::fs::create_dir(&project.folder).unwrap();
        project.write(&hcl(
            r#"terraform { required_providers { proxmox = { source = "pvelink/proxmox" } } }"#,
        ));
        Self { site, project }
    }

    /// A VM that any host can run, with or without KVM.
    pub fn declare(&self, resource: &str, more: &str) {
        let (name, node) = (&self.site.name, &self.site.node);
        let text = format!(
            r#"resource "proxmox_vm_qemu" "{resource}" {{ name = "{name}-{resource}"; target_node = "{node}"
            kvm = false; cpu {{ type = "qemu64" }}; {more} }}"#
        );
        self.project.write_file(&format!("{resource}.tf"), &hcl(&text));
    }

    fn instances(&self, resource: &str) -> Vec<Value> {
        let state = self.project.state();
        let found = state["resources"].as_array().unwrap().iter().find(|it| it["name"] == resource);
        found.unwrap()["instances"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["attributes"].clone())
            .collect()
    }

    pub fn vmid(&self, resource: &str) -> Vmid {
        self.instances(resource)[0]["vmid"].to_string().parse().unwrap()
    }

    /// Asserts words in the values of the config that is in force. No words stand for no value.
    #[track_caller]
    fn has(&self, resource: &str, expected: &[(&str, &str)]) {
        let path = self.site.vm_path(self.vmid(resource), "/config");
        let config = self.site.call(Call::get(path).flag("current", true));
        for (key, words) in expected {
            let value = config.get(key).map(Value::to_string);
            let fits = value.map_or(words.is_empty(), |it| !words.is_empty() && it.contains(words));
            assert!(fits, "{key} is not `{words}` in {config:#}");
        }
    }

    /// Destroys, and checks that no VM and no volume is left.
    fn end(&self) {
        let (site, state) = (self.site, self.project.state());
        let resources = state["resources"].as_array().unwrap().iter();
        let vms: Vec<_> =
            resources.flat_map(|it| self.instances(it["name"].as_str().unwrap())).collect();
        self.project.destroy();
        let content = format!("/nodes/{}/storage/{}/content", site.node, site.disk_storage());
        for vmid in vms.iter().map(|vm| &vm["vmid"]) {
            assert_eq!(
                site.call(Call::get("/cluster/nextid").with("vmid", vmid)),
                vmid.to_string()
            );
            assert_eq!(site.call(Call::get(&content).with("vmid", vmid)), json!([]));
        }
    }
}

impl Drop for Stack<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.project.bare(&["destroy", "-auto-approve"]).outcome());
        }
    }
}

#[test]
fn a_clone_and_a_new_vm_are_made_changed_imported_and_destroyed() {
    on_proxmox(|site| {
        let (template, storage, pool) =
            (template(site, &site.api), site.disk_storage(), site.pool());
        let stack = Stack::new(site);
        let clone = |more: &str, disks: &str| {
            let common = format!(
                r#"clone_id = {template}; define_connection_info = false; ciuser = "me"; cipassword = "a&b"
                sshkeys = "{KEY}"; ipconfig0 = "ip=dhcp"; nameserver = "192.0.2.53, 192.0.2.54"
                disks {{ scsi {{ {disks} }}; ide {{ ide0 {{ cloudinit {{ storage = "{storage}" }} }} }} }}"#
            );
            stack.declare("clone", &format!("{common}; {more}"));
        };
        let disk = |slot: &str, size: &str| {
            format!(r#"{slot} {{ disk {{ storage = "{storage}"; size = "{size}" }} }}"#)
        };
        clone(
            &format!(
                r#"memory = 64; pool = "{pool}"; tags = "b,A"; description = "Line one\n100% ü""#
            ),
            &format!("{}; {}", disk("scsi0", "1100M"), disk("scsi1", "8M")),
        );
        let blank = format!(
            r#"vm_state = "stopped"; bios = "ovmf"; machine = "q35"; qemu_os = "win11"; serial {{ id = 0 }}
            efidisk {{ storage = "{storage}" }}; tpm_state {{ storage = "{storage}" }}; smbios {{ serial = "s" }}
            network {{ id = 1; model = "e1000"; bridge = "vmbr0"; tag = 20; firewall = true }}; rng {{}}
            disk {{ slot = "virtio0"; storage = "{storage}"; size = "12M"; discard = true }}
            disk {{ slot = "ide2"; type = "cdrom" }}"#
        );
        stack.declare("blank", &blank);
        stack.project.apply();
        let first = [
            ("scsi0", "size=1100M"),
            ("scsi1", "size=8M"),
            ("ide0", "cloudinit"),
            ("ide2", ""),
            ("tags", "a;b"),
        ];
        stack.has("clone", &first);
        stack.has(
            "clone",
            &[("scsihw", "virtio-scsi-single"), ("net0", "link_down=1"), ("description", "100% ü")],
        );
        stack.has(
            "blank",
            &[
                ("efidisk0", "efitype=4m"),
                ("tpmstate0", "v2.0"),
                ("virtio0", "size=12M"),
                ("net1", "tag=20"),
            ],
        );

        // The guest has no system that could release a disk, or shut down.
        clone(&format!(r#"memory = 96; pool = "{pool}""#), &disk("scsi0", "1200M"));
        stack.project.apply().says("rebooted").says("detached");
        stack.has(
            "clone",
            &[
                ("memory", "96"),
                ("scsi0", "size=1200M"),
                ("scsi1", ""),
                ("unused0", "-disk-1"),
                ("tags", ""),
            ],
        );
        let members = &site.call(Call::get(format!("/pools/{pool}")))["members"];
        assert_eq!(members[0]["vmid"], stack.instances("clone")[0]["vmid"]);

        let id = stack.instances("clone")[0]["id"].as_str().unwrap().to_owned();
        stack.project.command(&["state", "rm", "proxmox_vm_qemu.clone"]).succeeds();
        stack.project.command(&["import", "proxmox_vm_qemu.clone", &id]).succeeds();
        stack.project.apply().says("0 added").says("0 destroyed");
        stack.end();
    });
}

#[test]
fn clones_made_at_once_each_get_a_vmid_of_their_own() {
    on_proxmox(|site| {
        let (template, stack) = (template(site, &site.api), Stack::new(site));
        let more = format!(
            r#"count = 6; clone_id = {template}; full_clone = count.index < 3; vm_state = "stopped""#
        );
        stack.declare("many", &more);
        stack.project.apply();
        let mut vmids: Vec<_> =
            stack.instances("many").iter().map(|it| it["vmid"].as_u64()).collect();
        vmids.sort_unstable();
        vmids.dedup();
        assert_eq!(vmids.len(), 6);
        stack.end();
    });
}

/// The VM has no disk. Its firmware asks the DHCP server of `vmbr0` for an address.
#[test]
fn a_vm_without_an_agent_comes_back_with_its_lease() {
    on_proxmox(|site| {
        let stack = Stack::new(site);
        stack.declare(
            "pxe",
            r#"pxe = true; boot = "order=net0"; memory = 128; require_address = true; agent_timeout = 180
            network { id = 0; model = "virtio"; bridge = "vmbr0" }"#,
        );
        stack.project.apply();
        let found = stack.instances("pxe")[0]["default_ipv4_address"].clone();
        assert!(found.as_str().unwrap().parse::<std::net::Ipv4Addr>().is_ok(), "{found}");
        // Only a lab can tell which address is the right one.
        if let Ok(file) = std::env::var("LAB_TRUTH") {
            let truth =
                || serde_json::from_str::<Value>(&std::fs::read_to_string(&file).unwrap()).unwrap();
            let vmid = stack.vmid("pxe").to_string();
            pvelink_tests::wait_until("the lease is known", || truth()[&vmid].is_string());
            assert_eq!(found, truth()[&vmid]);
        }
        stack.end();
    });
}
