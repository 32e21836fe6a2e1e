//! A project in a lab, and what the lab knows of its VMs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;

use pvelink_tests::terraform::Project;
use pvelink_tests::{Lab, Run, program, try_lab, wait_until};
use serde_json::Value;

use super::report::Report;

pub const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f me@laptop";

/// A VM's config above its first section, with the description, as written, under `#`.
pub type Config = BTreeMap<String, String>;

/// Runs `story` after `pvelink setup ALLOW`, in a lab made with `options`. It then checks that the
/// plan is empty, and that a destroy takes away all that the project made and nothing else.
pub fn story(tool: &'static str, options: &str, allow: &str, story: impl FnOnce(&Story)) {
    let options: Vec<_> = options.split_whitespace().collect();
    let outcome = try_lab(tool, &options, |lab| {
        lab.control(&["api", "hurry"]);
        lab.pvelink(&["setup"]).args(allow.split_whitespace()).succeeds();
        lab.pvelink(&["provider", "install"]).succeeds();
        let project = Project::new(tool, "project");
        let s = Story { lab, project, strangers: RefCell::new(guests().into_keys().collect()) };
        story(&s);
        s.end();
    });
    outcome.unwrap_or_else(|output| panic!("the test failed under {tool}:\n{output}"));
}

/// Lets a test write blocks on one line, with `; ` between arguments.
pub fn hcl(text: &str) -> String {
    text.replace("; ", "\n").replace("{ ", "{\n").replace(" }", "\n}") + "\n"
}

/// The node and the config file of every VM and container.
pub fn guests() -> BTreeMap<u64, (String, PathBuf)> {
    let mut guests = BTreeMap::new();
    for node in std::fs::read_dir("/run/lab/pve/nodes").unwrap().flatten() {
        let folders = ["qemu-server", "lxc"].map(|kind| node.path().join(kind).read_dir().unwrap());
        for file in folders.into_iter().flatten().flatten() {
            let name = file.file_name().into_string().unwrap();
            if let Some(vmid) = name.strip_suffix(".conf") {
                let node = node.file_name().into_string().unwrap();
                guests.insert(vmid.parse().unwrap(), (node, file.path()));
            }
        }
    }
    guests
}

/// Empty if there is no such VM.
pub fn config_text(vmid: u64) -> String {
    guests().get(&vmid).and_then(|(_, file)| std::fs::read_to_string(file).ok()).unwrap_or_default()
}

pub fn config(vmid: u64) -> Config {
    let text = config_text(vmid);
    let lines = text.lines().take_while(|line| !line.starts_with('['));
    let pair = |line: &str| {
        let (key, value) = line.strip_prefix('#').map(|it| ("#", it)).or(line.split_once(": "))?;
        Some((key.into(), value.into()))
    };
    lines.filter_map(pair).collect()
}

/// Asserts `key: value` lines, separated by `|`. A `*` matches anything, and `-` an absent key.
#[track_caller]
pub fn has(vmid: u64, lines: &str) {
    let config = config(vmid);
    let is_wrong = |line: &&str| {
        let (key, pattern) = line.trim().split_once(": ").expect("it is `key: value`");
        !fits(pattern, config.get(key).map_or("-", String::as_str))
    };
    let wrong: Vec<_> = lines.split('|').filter(is_wrong).collect();
    assert!(wrong.is_empty(), "VM {vmid} lacks {wrong:#?}:\n{}", config_text(vmid));
}

fn fits(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|it| fits(tail, it))
    })
}

pub struct Story<'a> {
    pub lab: &'a Lab,
    pub project: Project,
    /// The VMs that are not the project's.
    pub strangers: RefCell<BTreeSet<u64>>,
}

impl Story<'_> {
    /// Declares a resource, in a file of its own.
    pub fn declare(&self, name: &str, body: &str) {
        let text = hcl(&format!("resource \"proxmox_vm_qemu\" \"{name}\" {{ {body} }}"));
        self.project.write_file(&format!("{name}.tf"), &text);
    }

    /// A VM on `pve` that has its resource's name.
    pub fn vm(&self, name: &str, more: &str) {
        self.declare(name, &format!(r#"name = "{name}"; target_node = "pve"; {more}"#));
    }

    /// A clone of the lab's template.
    pub fn clone(&self, name: &str, more: &str) {
        self.vm(name, &format!(r#"clone = "template"; {more}"#));
    }

    /// Replaces words in a resource's file.
    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let file = self.project.folder.join(format!("{name}.tf"));
        let (text, [old, new]) = (std::fs::read_to_string(&file).unwrap(), [old, new].map(hcl));
        assert!(text.contains(old.trim_end()), "{text}");
        std::fs::write(file, text.replace(old.trim_end(), new.trim_end())).unwrap();
    }

    pub fn forget(&self, names: &str) {
        for name in names.split(' ') {
            std::fs::remove_file(self.project.folder.join(format!("{name}.tf"))).unwrap();
        }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut words: Vec<_> = line.split(' ').collect();
        words.insert(1, "-json");
        self.project.command(&words)
    }

    pub fn run(&self, line: &str) -> Report {
        self.command(line).outcome().into()
    }

    #[track_caller]
    pub fn apply(&self) -> Report {
        self.run("apply -auto-approve").exits(0)
    }

    #[track_caller]
    pub fn apply_fails(&self) -> Report {
        self.run("apply -auto-approve").exits(1)
    }

    #[track_caller]
    pub fn plans_nothing(&self) -> Report {
        let report = self.run("plan -detailed-exitcode");
        assert!(
            report.status == Some(0),
            "the plan is not empty: {}",
            self.project.command(&["plan"]).outcome()
        );
        report
    }

    /// The instances of a resource in the state.
    pub fn instances(&self, name: &str) -> Vec<Value> {
        let state = self.project.state();
        let resources =
            state["resources"].as_array().unwrap().iter().filter(|it| it["name"] == name);
        resources.flat_map(|it| it["instances"].as_array().unwrap().clone()).collect()
    }

    #[track_caller]
    pub fn get(&self, name: &str, attribute: &str) -> Value {
        let instances = self.instances(name);
        assert_eq!(instances.len(), 1, "{name} is not in the state once");
        instances[0]["attributes"][attribute].clone()
    }

    #[track_caller]
    pub fn vmid(&self, name: &str) -> u64 {
        self.get(name, "vmid").as_u64().expect("it has a vmid")
    }

    /// Asserts that the state has the address that the guest really has.
    #[track_caller]
    pub fn knows_address(&self, name: &str) {
        let address = self.lab.address(self.vmid(name).try_into().unwrap());
        assert_eq!(self.get(name, "default_ipv4_address"), address, "{name}");
        assert_eq!(self.get(name, "ssh_host"), address, "{name}");
    }

    /// The VMs that have this name.
    pub fn named(name: &str) -> Vec<u64> {
        let is_called = |vmid: &u64| config(*vmid).get("name").is_some_and(|it| it == name);
        guests().into_keys().filter(is_called).collect()
    }

    /// Makes a VM that is not the project's, with `|` between the lines of its config.
    pub fn define(&self, node: &str, vmid: u64, config: &str) {
        let config = format!("{config}|smbios1: uuid=00000000-0000-4000-8000-{vmid:012}|");
        self.lab.define(node, vmid.try_into().unwrap(), &config.replace('|', "\n"));
        self.strangers.borrow_mut().insert(vmid);
    }

    /// A template with one disk and one NIC.
    pub fn template(&self, node: &str, vmid: u64, name: &str, storage: &str) {
        let disk = format!("scsi0: {storage}:base-{vmid}-disk-0,size=2G|boot: order=scsi0");
        let nic = "net0: virtio=BC:24:11:00:00:01,bridge=vmbr0";
        self.define(node, vmid, &format!("name: {name}|template: 1|{disk}|{nic}"));
    }

    /// Puts an ISO or a snippet on the storage `local`, such as `template/iso/talos.iso`.
    pub fn upload(&self, name: &str) {
        let file = self.lab.file("pve", &format!("/var/lib/vz/{name}"));
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, "#cloud-config\n").unwrap();
    }

    /// Adds to a file of `/etc/pve`.
    pub fn append(&self, name: &str, text: &str) {
        let file = self.lab.file("pve", &format!("/etc/pve/{name}"));
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, std::fs::read_to_string(&file).unwrap_or_default() + text).unwrap();
    }

    /// Removes a VM as its owner would, in the web interface.
    pub fn remove_by_hand(&self, vmid: u64) {
        self.lab.control(&["stop", &vmid.to_string()]);
        self.lab.sh("pve", &format!("pvesh delete /nodes/pve/qemu/{vmid}"));
        wait_until("it is gone", || !guests().contains_key(&vmid));
        self.strangers.borrow_mut().remove(&vmid);
    }

    pub fn is_running(vmid: u64) -> bool {
        PathBuf::from(format!("/run/lab/hosts/{vmid}")).exists()
    }

    fn end(&self) {
        self.plans_nothing();
        let strangers = self.strangers.borrow();
        let configs = || strangers.iter().map(|vmid| config_text(*vmid)).collect::<Vec<_>>();
        let is_theirs = |disk: &Disk| strangers.contains(&disk.owner());
        let before = (configs(), disks().into_iter().filter(is_theirs).collect());
        self.project.destroy();
        assert_eq!(guests().into_keys().collect::<BTreeSet<_>>(), *strangers);
        assert_eq!((configs(), disks()), before);
    }
}

/// Throws a switch of the stand-in API.
#[track_caller]
pub fn api(line: &str) -> String {
    Command::new(program("pvelink-lab")).arg("api").args(line.split(' ')).succeeds().stdout
}

pub fn requests() -> Vec<Value> {
    api("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The requests so far that change something, such as `POST /nodes/pve/qemu/100/status/start`.
pub fn writes() -> Vec<String> {
    let line =
        |it: &Value| format!("{} {}", it["method"].as_str().unwrap(), it["path"].as_str().unwrap());
    let lines: Vec<_> = requests().iter().map(line).collect();
    lines.into_iter().filter(|it| !it.starts_with("GET") && !it.ends_with("/ticket")).collect()
}

/// How many writes so far have a path that ends so.
pub fn count(ending: &str) -> usize {
    writes().iter().filter(|line| line.ends_with(ending)).count()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    pub node: String,
    pub volid: String,
    pub size: u64,
    /// Names the contents. A clone's start with those of its origin.
    pub data: String,
}

impl Disk {
    pub fn owner(&self) -> u64 {
        let leaf = self.volid.rsplit([':', '/']).next().unwrap();
        leaf.split('-').nth(1).unwrap().parse().unwrap()
    }
}

pub fn disks() -> Vec<Disk> {
    let disk = |it: &Value| {
        let [node, volid, data] =
            ["node", "volid", "data"].map(|key| it[key].as_str().unwrap().into());
        Disk { node, volid, data, size: it["size"].as_u64().unwrap() }
    };
    serde_json::from_str::<Vec<Value>>(&api("disks")).unwrap().iter().map(disk).collect()
}

/// The disk in a slot, which must exist where the VM is.
#[track_caller]
pub fn disk(vmid: u64, slot: &str) -> Disk {
    let (config, (node, _)) = (config(vmid), &guests()[&vmid]);
    let volid = config.get(slot).and_then(|drive| drive.split(',').next());
    let is_it = |it: &Disk| Some(&*it.volid) == volid && (it.node.is_empty() || it.node == *node);
    disks().into_iter().find(is_it).unwrap_or_else(|| panic!("no disk in {slot}: {config:#?}"))
}

/// Asserts that a slot holds a clone of the template's first disk.
#[track_caller]
pub fn is_cloned(vmid: u64, slot: &str, template: u64) {
    let data = disk(vmid, slot).data;
    assert!(data.contains(&format!("base-{template}-disk-0")), "{slot} of {vmid} holds {data}");
}
