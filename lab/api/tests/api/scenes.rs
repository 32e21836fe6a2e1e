//! The state in which the recordings found their node, where no replayed request brings it about.

use std::fmt::Write;
use std::path::PathBuf;

use pvelink_lab_api::{Interface, Node, Release};
use serde_json::{Map, Value, json};

use crate::client::{Pve, encode, shared};
use crate::replay::{Replay, version};

const LOCAL: &str = "dir: local\n\tpath /var/lib/vz\n\tprune-backups keep-all=1\n\
    \tcontent backup,images,iso,rootdir,snippets,vztmpl\n";

const DATA: &str = "dir: data\n\tpath /srv/data\n\tcontent images,rootdir\n";

const AGENT_SEES: &str = r#"[
    {"ifname": "lo", "address": "00:00:00:00:00:00", "addr_info": [
        {"family": "inet", "local": "127.0.0.1", "prefixlen": 8},
        {"family": "inet6", "local": "::1", "prefixlen": 128}]},
    {"ifname": "eth0", "address": "bc:24:11:00:03:02", "addr_info": [
        {"family": "inet", "local": "192.0.2.102", "prefixlen": 24},
        {"family": "inet6", "local": "fe80::be24:11ff:fe00:302", "prefixlen": 64}]}]"#;

/// The lone node `pve1`, or, given the folder of that, a cluster in which `pve2` is down.
pub fn start(release: Release, folder: Option<PathBuf>) -> Pve {
    let port = Interface { name: "eno1".into(), ..Interface::default() };
    let bridge = |name: &str, ports: &str| Interface {
        name: name.into(),
        bridge_ports: Some(ports.into()),
        ..port.clone()
    };
    let (cidr, gateway) = (Some("192.0.2.10/24".into()), Some("192.0.2.1".into()));
    let interfaces = vec![
        port.clone(),
        Interface { cidr, gateway, ..bridge("vmbr0", "eno1") },
        bridge("vmbr1", ""),
    ];
    let node = |name: &str| Node {
        name: name.into(),
        address: [192, 0, 2, 10].into(),
        interfaces: interfaces.clone(),
    };
    let is_new = folder.is_none();
    let mut pve = Pve::unhurried(release, |settings| {
        settings.nodes = vec![node("pve1")];
        if let Some(folder) = folder {
            settings.folder = folder;
            settings.nodes.push(node("pve2"));
        }
    });
    pve.run("api hurry");
    pve.api.machines.down.lock().unwrap().insert("pve2".into());
    if is_new {
        for (file, text) in [("user.cfg", ""), ("storage.cfg", LOCAL), ("sdn/vnets.cfg", "")] {
            pve.write(file, text);
        }
        pve.admin = pve.add_token("root@pam full --privsep 0");
    }
    pve
}

fn file(vmid: &str) -> String {
    format!("nodes/pve1/qemu-server/{vmid}.conf")
}

/// Defines a VM, with `|` between the lines of its config.
fn define(pve: &Pve, vmid: u32, config: &str) {
    pve.write(&file(&vmid.to_string()), &config.replace('|', "\n"));
}

/// Runs before each step.
pub fn prepare(replay: &mut Replay, record: &Value) {
    let (step, pve) = (record["step"].as_str().unwrap(), &replay.pve);
    // A config that is read back is first written as the recording shows it, all in text, so the
    // stand-in still has to find each value's type. Real files replace it where there are any.
    if let Some(vmid) = vmid_in(record)
        .filter(|_| record["path"].as_str().is_some_and(|it| it.ends_with("/config")))
    {
        match &record["body"]["data"] {
            Value::Object(config) if vmid != "300" => pve.write(&file(vmid), &config_text(config)),
            _ => {}
        }
    }
    for scene in [making_guests, running_guests, least_privilege] {
        scene(replay, step);
    }
    if record["acl"].is_object() {
        grant(&replay.pve, &record["acl"]);
    }
}

fn recorded_file(replay: &Replay, name: &str) -> String {
    std::fs::read_to_string(shared(&format!("conf/pve{}-{name}.conf", version(replay.release))))
        .unwrap()
}

fn making_guests(replay: &mut Replay, step: &str) {
    let pve = &replay.pve;
    match step {
        "storage.node-list" => pve.write("storage.cfg", &(pve.read("storage.cfg") + DATA)),
        "nextid.taken" | "config.get" => pve.write(&file("100"), &recorded_file(replay, "created")),
        "pool.get" => {
            // The status is from before the disk was resized.
            let config = pve.read(&file("100"));
            pve.write(&file("100"), &config.replace("size=2560M", "size=1G"));
            pve.run("pveum pool modify lab --vms 100");
            pve.run("api refresh");
            pve.write(&file("100"), &config);
        }
        "template.config" => pve.write(&file("9000"), &recorded_file(replay, "template")),
        "resources.right-after-clone" => {
            // On 9, pvestatd last saw the template while it was being made.
            if replay.release == Release::Nine {
                define(pve, 9000, "lock: create");
            }
            pve.run("api refresh");
            pve.write(&file("9000"), &recorded_file(replay, "template"));
            pve.write(&file("200"), &recorded_file(replay, "linked-clone"));
        }
        "clone.full-config" => drop(pve.run("pveum pool modify lab --vms 201")),
        "clone.slow.config" => pve.write(&file("230"), &recorded_file(replay, "during-clone")),
        "clone.slow.start-target" | "stop.while-shutdown-runs" => {
            drop(pve.run("api fault lock-timeout"));
        }
        "task.running-status" => {
            pve.run("api fault slow-task --seconds 3600");
            replay.tasks.insert(step.into(), start_vm(pve, 298));
        }
        "task.log-paging" | "task.log-past-end" | "task.of-another-user" => {
            replay.tasks.insert(step.into(), substitute_task(pve));
        }
        "lock.start" => define(pve, 210, "lock: backup"),
        "status.missing" => remove(pve, &["210", "230"]),
        _ => {}
    }
}

fn running_guests(replay: &mut Replay, step: &str) {
    let pve = &replay.pve;
    match step {
        "agent.off-stopped" => {
            define(
                pve,
                300,
                "name: guest300|memory: 192|boot: order=scsi0|scsi0: data:x,size=1G|\
                ide2: data:vm-300-cloudinit,media=cdrom|net0: bridge=vmbr0|net1: bridge=vmbr1",
            );
            define(pve, 301, "name: guest301|memory: 192|agent: 1");
            define(pve, 302, "name: guest302|memory: 192|agent: 1");
            pve.run("api agent 301 dead");
        }
        // pvestatd ran between the starts on 8, and after them on 9.
        "start.302" => drop(pve.run("api refresh")),
        "resources.right-after-start" if replay.release == Release::Nine => {
            drop(pve.run("api refresh"));
        }
        "agent.ok" => pve.boot(302, AGENT_SEES),
        "pending.config-default" => {
            pve.write(&file("300"), &with_args(&recorded_file(replay, "running-pending-snapshot")));
        }
        "pending.net-default" => {
            pve.write(&file("300"), &with_args(&recorded_file(replay, "pending-net")));
        }
        "resize.running" => {
            pve.write(&file("300"), &pve.read(&file("300")).replace("size=1G", "size=2G"));
        }
        "shutdown.via-agent" => pve.api.machines.running.lock().unwrap().clear(),
        "start.with-warning" => define(pve, 305, "net0: e1000=BC:24:11:00:03:05,mtu=1400"),
        _ => {}
    }
}

fn least_privilege(replay: &mut Replay, step: &str) {
    let pve = &replay.pve;
    match step {
        "host.links-after-stop" => {
            remove(pve, &["302", "303", "305"]);
            pve.run("api refresh");
            pve.write("nodes/pve1/lxc/500.conf", &recorded_file(replay, "lxc"));
            pve.run("pveum user add min@pve");
            replay.credentials.insert("min@pve!tok".into(), pve.add_token("min@pve tok"));
        }
        "lifecycle-pool.read" => drop(pve.run("pveum pool modify lab --vms 400")),
        "lifecycle-pool.read-after-destroy" => {
            drop(pve.run("pveum pool modify lab --vms 400 --delete"));
        }
        "cicustom.start" => define(pve, 400, "ide2: data:vm-400-cloudinit,media=cdrom"),
        "cicustom.result" => {
            remove(pve, &["400"]);
            pve.api.machines.running.lock().unwrap().clear();
        }
        "acl.after-vm-destroy" => {
            pve.run("pveum user delete made@pve");
            grant(pve, &json!({"/access": ["Sys.Modify"]}));
        }
        "sdn.ipam-status" => add_sdn(pve),
        "sdn.ipam-status-SDN.Audit" => grant(pve, &json!({"/sdn": ["SDN.Audit"]})),
        "sdn.ipam-status-VM.Audit-only" => grant(pve, &json!({"/": ["VM.Audit"]})),
        "other-node.unreachable" => {
            let mut cluster = start(replay.release, Some(pve.api.folder.clone()));
            cluster.admin.clone_from(&pve.admin);
            cluster.write("nodes/pve2/qemu-server/600.conf", "name: elsewhere\n");
            remove(&cluster, &["400"]);
            cluster.run("api refresh");
            replay.folder_owner = Some(std::mem::replace(&mut replay.pve, cluster));
        }
        _ => {}
    }
}

/// The recorded files leave out a key that the recorded replies only mask.
fn with_args(config: &str) -> String {
    config.replace("boot:", "args: <root-only QEMU arguments>\nboot:")
}

fn vmid_in(record: &Value) -> Option<&str> {
    record["path"].as_str()?.split_once("/pve1/qemu/")?.1.split('/').next()
}

fn config_text(config: &Map<String, Value>) -> String {
    let mut text = String::new();
    for (key, value) in config {
        let _ = match (key.as_str(), value.as_str()) {
            ("digest", _) => Ok(()),
            ("cipassword", _) => writeln!(text, "cipassword: $5$a-hash"),
            ("description", Some(lines)) => {
                lines.lines().try_for_each(|line| writeln!(text, "#{}", encode(line)))
            }
            (_, Some(value)) => writeln!(text, "{key}: {value}"),
            (_, None) => writeln!(text, "{key}: {value}"),
        };
    }
    text
}

fn remove(pve: &Pve, vmids: &[&str]) {
    for vmid in vmids {
        std::fs::remove_file(pve.api.folder.join(file(vmid))).unwrap();
    }
}

/// Gives `min@pve` and its token exactly these privileges on these paths.
fn grant(pve: &Pve, acl: &Value) {
    let old = pve.read("user.cfg");
    let kept =
        old.lines().filter(|line| !line.starts_with("role:Min") && !line.contains(":min@pve,"));
    pve.write("user.cfg", &kept.collect::<Vec<_>>().join("\n"));
    for (index, (path, privileges)) in acl.as_object().unwrap().iter().enumerate() {
        let privileges: Vec<String> = serde_json::from_value(privileges.clone()).unwrap();
        pve.run(&format!("pveum role add Min{index} --privs {}", privileges.join(",")));
        pve.run(&format!(
            "pveum acl modify {path} --roles Min{index} --users min@pve --tokens min@pve!tok"
        ));
    }
}

/// A start by root, in place of the task that a step asks about. Its log has three lines.
fn substitute_task(pve: &Pve) -> String {
    define(pve, 299, "ide2: data:vm-299-cloudinit,media=cdrom|net0: e1000,mtu=1400");
    let upid = start_vm(pve, 299);
    pve.finish(&upid);
    pve.api.machines.running.lock().unwrap().remove(&299);
    remove(pve, &["299"]);
    upid
}

fn start_vm(pve: &Pve, vmid: u32) -> String {
    pve.send(&format!("POST /nodes/pve1/qemu/{vmid}/status/start"), "")
        .data()
        .as_str()
        .unwrap()
        .into()
}

fn add_sdn(pve: &Pve) {
    pve.write("sdn/zones.cfg", "simple: z1\n\tdhcp dnsmasq\n\tipam pve\n");
    pve.write("sdn/vnets.cfg", "vnet: vnet1\n\tzone z1\n");
    pve.write("sdn/subnets.cfg", "subnet: z1-198.51.100.0-24\n\tvnet vnet1\n");
    let subnets = json!({"198.51.100.0/24": {"ips": {"198.51.100.1": {"gateway": 1}}}});
    pve.write(
        "sdn/pve-ipam-state.json",
        &json!({"zones": {"z1": {"subnets": subnets}}}).to_string(),
    );
    define(pve, 400, "name: sdnvm|net0: virtio=BC:24:11:88:FF:F7,bridge=vnet1");
    pve.run("api ipam 400 198.51.100.100");
}
