//! Reads the lab's guest configs and disks directly, so that a test can check what pvelink did.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::stand_in::api;

/// A guest's current config, without snapshots and pending changes. The key `#` holds the last line
/// of the description.
pub type ConfigLines = BTreeMap<String, String>;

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

/// The text of a guest's config file. Empty if there is no such guest.
pub fn config_text(vmid: u64) -> String {
    guests().get(&vmid).and_then(|(_, file)| std::fs::read_to_string(file).ok()).unwrap_or_default()
}

pub fn config(vmid: u64) -> ConfigLines {
    let text = config_text(vmid);
    let lines = text.lines().take_while(|line| !line.starts_with('['));
    let pair = |line: &str| {
        let (key, value) = line.strip_prefix('#').map(|it| ("#", it)).or(line.split_once(": "))?;
        Some((key.into(), value.into()))
    };
    lines.filter_map(pair).collect()
}

/// Asserts lines of a guest's config, written as `key: value|key: value`. In a value, `*` matches
/// anything, and `-` means that the key is absent.
#[track_caller]
pub fn assert_config(vmid: u64, lines: &str) {
    let config = config(vmid);
    let is_wrong = |line: &&str| {
        let (key, pattern) = line.trim().split_once(": ").expect("it is `key: value`");
        !matches_glob(pattern, config.get(key).map_or("-", String::as_str))
    };
    let wrong: Vec<_> = lines.split('|').filter(is_wrong).collect();
    assert!(wrong.is_empty(), "VM {vmid} lacks {wrong:#?}:\n{}", config_text(vmid));
}

fn matches_glob(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|it| matches_glob(tail, it))
    })
}

/// A volume on one of the lab's storages.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredDisk {
    pub node: String,
    pub volid: String,
    pub size: u64,
    /// A label for the disk's contents. A clone's label starts with that of its source.
    pub data: String,
}

impl StoredDisk {
    pub fn owner(&self) -> u64 {
        let leaf = self.volid.rsplit([':', '/']).next().unwrap();
        leaf.split('-').nth(1).unwrap().parse().unwrap()
    }
}

pub fn disks() -> Vec<StoredDisk> {
    let disk = |it: &Value| {
        let [node, volid, data] =
            ["node", "volid", "data"].map(|key| it[key].as_str().unwrap().into());
        StoredDisk { node, volid, data, size: it["size"].as_u64().unwrap() }
    };
    serde_json::from_str::<Vec<Value>>(&api("disks")).unwrap().iter().map(disk).collect()
}

/// The disk in a slot, which must exist where the VM is.
#[track_caller]
pub fn disk(vmid: u64, slot: &str) -> StoredDisk {
    let (config, (node, _)) = (config(vmid), &guests()[&vmid]);
    let volid = config.get(slot).and_then(|drive| drive.split(',').next());
    let is_it =
        |it: &StoredDisk| Some(&*it.volid) == volid && (it.node.is_empty() || it.node == *node);
    disks().into_iter().find(is_it).unwrap_or_else(|| panic!("no disk in {slot}: {config:#?}"))
}

/// Asserts that a slot holds a clone of the template's first disk.
#[track_caller]
pub fn assert_cloned_from(vmid: u64, slot: &str, template: u64) {
    let data = disk(vmid, slot).data;
    assert!(data.contains(&format!("base-{template}-disk-0")), "{slot} of {vmid} holds {data}");
}
