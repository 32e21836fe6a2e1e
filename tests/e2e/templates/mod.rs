//! Templates, ISOs and cloud-init disks, with the token and the key that `setup` makes.

mod command;
mod faults;
pub mod images;
mod isos;
mod resource;

use std::process::Command;

use pvelink_tests::terraform::home;
use pvelink_tests::{Lab, Run, lab, program};
use serde_json::Value;

use crate::access::without_variables;

/// A lab after `setup`, with the scratch `HOME` as the current folder.
pub fn set_up(options: &[&str], story: impl FnOnce(&Lab)) {
    lab(options, |lab| {
        lab.control(&["api", "hurry"]);
        lab.pvelink(&["setup"]).succeeds();
        std::env::set_current_dir(home()).unwrap();
        story(lab);
    });
}

/// `pvelink template create WORDS`, with nothing but the profile.
pub fn create(lab: &Lab, words: &str) -> Command {
    let mut command = lab.pvelink(&["template", "create"]);
    command.args(words.split_whitespace());
    without_variables(command)
}

#[track_caller]
fn api(words: &str) -> String {
    Command::new(program("pvelink-lab")).arg("api").args(words.split(' ')).succeeds().stdout
}

/// The requests so far that change something, each as its method and path.
fn writes() -> Vec<String> {
    let log = api("log");
    let requests = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let writes = requests.filter(|it| it["method"] != "GET" && it["via"] == "api");
    writes.map(|it| format!("{} {}", it["method"], it["path"]).replace('"', "")).collect()
}

fn count(end: &str) -> usize {
    writes().iter().filter(|write| write.ends_with(end)).count()
}

/// The vmids that have a config or a disk, but for the lab's own template.
pub fn vmids(lab: &Lab) -> Vec<u32> {
    let list = std::fs::read(lab.file("pve", "/etc/pve/.vmlist")).unwrap();
    let list: Value = serde_json::from_slice(&list).unwrap();
    let disks: Vec<Value> = serde_json::from_str(&api("disks")).unwrap();
    let owners = disks.iter().map(|disk| {
        let volume: pvelink_model::VolumeId = disk["volid"].as_str().unwrap().parse().unwrap();
        volume.owner().unwrap().get()
    });
    let listed = list["ids"].as_object().unwrap().keys().map(|vmid| vmid.parse().unwrap());
    let all: std::collections::BTreeSet<u32> = listed.chain(owners).collect();
    all.into_iter().filter(|vmid| *vmid != 9000).collect()
}

fn config_file(lab: &Lab, node: &str, vmid: u32) -> std::path::PathBuf {
    lab.file(node, &format!("/etc/pve/nodes/{node}/qemu-server/{vmid}.conf"))
}

/// Asserts lines of a config, with `|` between them. One that starts with `!` starts no line.
#[track_caller]
pub fn has(lab: &Lab, node: &str, vmid: u32, lines: &str) {
    let config = std::fs::read_to_string(config_file(lab, node, vmid)).unwrap();
    for line in lines.split('|').map(str::trim) {
        let fits = match (line.strip_prefix('!'), line.split_once('*')) {
            (Some(start), _) => !config.lines().any(|it| it.starts_with(start)),
            (_, Some((start, end))) => {
                config.lines().any(|it| it.starts_with(start) && it.ends_with(end))
            }
            _ => config.lines().any(|it| it == line),
        };
        assert!(fits, "`{line}` does not fit:\n{config}");
    }
}

/// The bytes that a VM's disk was imported from.
#[track_caller]
pub fn imported(vmid: u32) -> Vec<u8> {
    let disks: Vec<Value> = serde_json::from_str(&api("disks")).unwrap();
    let is_its =
        |disk: &&Value| disk["volid"].as_str().unwrap().contains(&format!("-{vmid}-disk-"));
    let image = disks.iter().filter(is_its).find_map(|disk| disk["image"].as_str());
    std::fs::read(image.expect("the VM has an imported disk")).unwrap()
}

/// The names in a folder of the storage `local`.
fn files(lab: &Lab, node: &str, folder: &str) -> Vec<String> {
    let entries = lab.file(node, &format!("/var/lib/vz/{folder}")).read_dir().into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
