//! Builds the VMs and states that Telmate's provider leaves. Null attributes are left out.

use pvelink_tests::Lab;
use pvelink_tests::terraform::hcl;
use serde_json::{Value, json};

/// One release of Telmate's provider for each format of its state.
pub const VERSIONS: [&str; 3] = ["2.9.14", "3.0.1-rc8", "3.0.2-rc04"];

/// One resource as Telmate's provider leaves it.
pub struct TelmateResource {
    /// The resource's HCL block.
    pub configuration: String,
    /// An entry of the state's `resources`.
    pub resource: Value,
}

fn joined<const N: usize>(objects: [Value; N]) -> Value {
    objects.into_iter().flat_map(|it| it.as_object().unwrap().clone()).collect()
}

/// Defines and starts a clone that has inherited settings from its template which its configuration
/// does not mention.
pub fn telmate_vm(lab: &Lab, version: &str, name: &str, vmid: u32) -> TelmateResource {
    let mac = format!("BC:24:11:7E:{:02X}:{:02X}", vmid >> 8, vmid & 0xff);
    let uuid = format!("2b44b32e-7714-4f05-951e-{vmid:012}");
    let volume = format!("local-lvm:vm-{vmid}-disk-0");
    let common = json!({
        "id": format!("pve/qemu/{vmid}"), "vmid": vmid, "name": name, "target_node": "pve",
        "clone": "template", "full_clone": true, "additional_wait": 5, "clone_wait": 10, "agent": 0,
        "args": "-no-reboot", "startup": "order=3", "automatic_reboot": true, "balloon": 0,
        "bios": "seabios", "boot": "order=scsi0", "bootdisk": "", "cipassword": "", "ciuser": "me",
        "define_connection_info": true, "force_create": false, "hagroup": "", "hastate": "",
        "hotplug": "network,disk,usb", "ipconfig0": "ip=dhcp", "kvm": true, "machine": "",
        "memory": 1024, "numa": false, "onboot": false, "pool": "", "qemu_os": "l26", "vcpus": 0,
        "reboot_required": false, "scsihw": "lsi", "tablet": true, "tags": "a;b", "unused_disk": [],
    });
    let nic = json!({
        "bridge": "vmbr0", "firewall": false, "link_down": false, "model": "virtio", "mtu": 0,
        "queues": 0, "rate": 0,
    });
    let (blocks, options, attributes) = if version.starts_with("2.") {
        let disk = json!({
            "aio": "", "backup": true, "cache": "none", "discard": "on", "format": "raw", "ssd": 0,
            "file": format!("vm-{vmid}-disk-0"), "iothread": 0, "mbps": 0, "media": "", "slot": 0,
            "replicate": 0, "size": "4G", "storage": "local-lvm", "storage_type": "lvmthin",
            "type": "scsi", "volume": volume,
        });
        let attributes = json!({
            "cores": 2, "sockets": 1, "cpu": "host", "desc": "", "disk": [disk], "oncreate": true,
            "network": [joined([nic, json!({"macaddr": mac, "tag": -1})])], "preprovision": true,
            "guest_agent_ready_timeout": 100, "vlan": -1, "nameserver": "", "searchdomain": "",
        });
        let blocks = r#"cores = 2; cpu = "host"; network { model = "virtio"; bridge = "vmbr0" }
            disk { type = "scsi"; storage = "local-lvm"; size = "4G"; discard = "on"; replicate = 0 }"#;
        (blocks.to_owned(), "", attributes)
    } else {
        let disk = json!({
            "asyncio": "", "backup": true, "cache": "", "discard": true, "emulatessd": false, "id": 0,
            "format": "raw", "iothread": false, "linked_disk_id": -1, "readonly": false, "serial": "",
            "replicate": false, "size": "4G", "storage": "local-lvm", "wwn": "",
        });
        let ide = json!([{"ide2": [{"cloudinit": [{"storage": "local-lvm"}]}]}]);
        let later = json!({
            "agent_timeout": 90, "ciupgrade": false, "current_node": "pve", "linked_vmid": 0,
            "disks": [{"ide": ide, "scsi": [{"scsi0": [{"disk": [disk]}]}]}], "protection": false,
            "network": [joined([nic, json!({"id": 0, "macaddr": mac.to_lowercase(), "tag": 0})])],
            "skip_ipv4": false, "skip_ipv6": false, "smbios": [{"uuid": uuid}], "vm_state": "running",
        });
        let (cpu, processor) = if version.starts_with("3.0.1") {
            let stored =
                json!({"cores": 2, "sockets": 1, "cpu": "host", "cpu_type": "host", "desc": ""});
            (r#"cores = 2; cpu = "host""#, stored)
        } else {
            let cpu = json!({"cores": 2, "sockets": 1, "type": "host", "limit": 0, "numa": false});
            ("cpu { cores = 2 }", json!({"cores": 0, "sockets": 0, "cpu_type": "", "cpu": [cpu]}))
        };
        let blocks = format!(
            r#"{cpu}; network {{ id = 0; model = "virtio"; bridge = "vmbr0" }}
            disks {{ ide {{ ide2 {{ cloudinit {{ storage = "local-lvm" }} }} }}
            scsi {{ scsi0 {{ disk {{ storage = "local-lvm"; size = "4G"; discard = true }} }} }} }}"#
        );
        (blocks, "replicate=0,", joined([later, processor]))
    };
    let config = format!(
        "args: -no-reboot|bios: seabios|boot: order=scsi0|ciuser: me|cores: 2|cpu: host|\
         hotplug: network,disk,usb|ide2: local-lvm:vm-{vmid}-cloudinit,media=cdrom|ipconfig0: ip=dhcp|\
         kvm: 1|memory: 1024|name: {name}|net0: virtio={mac},bridge=vmbr0|numa: 0|onboot: 0|ostype: l26|\
         scsi0: {volume},discard=on,{options}size=4G|scsihw: lsi|smbios1: uuid={uuid}|sockets: 1|\
         startup: order=3|tablet: 1|tags: a;b|"
    );
    lab.define_vm("pve", vmid, &config.replace('|', "\n"));
    lab.control(&["start", &vmid.to_string()]);
    lab.control(&["api", "refresh"]);
    let configuration = hcl(&format!(
        r#"resource "proxmox_vm_qemu" "{name}" {{ name = "{name}"; vmid = {vmid}; target_node = "pve"
        clone = "template"; memory = 1024; tags = "b;a"; bootdisk = "scsi0"; ciuser = "me"
        ipconfig0 = "ip=dhcp"; {blocks} }}"#
    ));
    // The private state is `null`, in base64.
    let instance = json!({"schema_version": 0, "attributes": joined([common, attributes]), "private": "bnVsbA=="});
    let resource = json!({
        "mode": "managed", "type": "proxmox_vm_qemu", "name": name, "instances": [instance],
        "provider": r#"provider["registry.terraform.io/telmate/proxmox"]"#,
    });
    TelmateResource { configuration, resource }
}

/// The text of a state file.
pub fn state(resources: &[Value]) -> String {
    let state = json!({
        "version": 4, "terraform_version": "1.5.7", "serial": 1, "outputs": {},
        "lineage": "00000000-0000-4000-8000-000000000001", "resources": resources,
    });
    format!("{state:#}\n")
}
