//! Every attribute of `proxmox_vm_qemu`, once. The schema, the checks, both mappings and the
//! reference come from here.

mod devices;
pub mod drives;
mod lifecycle;

use std::sync::LazyLock;

use pvelink_tfplugin::Value;

use crate::resources::guest::checks;
use crate::resources::guest::field::Codec::{Count, Flag, Int, Signed, Text};
use crate::resources::guest::field::Trait::{BlankClears, Deprecated, Replaces, Sensitive};
use crate::resources::guest::field::Unset::{Alternative, Inherit, Keep};
use crate::resources::guest::field::{Field, field};
use crate::resources::guest::group::{Group, Key, group};

pub static VM: LazyLock<Group> = LazyLock::new(|| {
    group("", "A virtual machine: cloned, or made empty to boot from an ISO image or the network.")
        .fields(general())
        .fields(machine())
        .fields(cloud_init())
        .fields(lifecycle::fields())
        .groups([cpu(), startup(), crate::timeouts::block()])
        .groups(drives::groups())
        .groups(devices::groups())
});

/// Every value from Terraform has all of its schema's attributes, and so shows its dialect.
pub fn is_older(value: &Value) -> bool {
    value.entries().any(|(name, _)| name == "oncreate")
}

pub fn of(value: &Value) -> &'static Group {
    if is_older(value) { &crate::telmate::table::OLDER } else { &VM }
}

fn general() -> Vec<Field> {
    const HA_STATES: &[&str] = &["started", "stopped", "enabled", "disabled", "ignored"];
    vec![
        field("name", Text, "A DNS name, which cloud-init makes the host name.")
            .key("name")
            .unset(Keep)
            .check(checks::dns_name),
        field("description", Text, "Notes, in Markdown.")
            .key("description")
            .default("Managed by Terraform.")
            .check(checks::description)
            .with(BlankClears)
            .yields_to("desc"),
        field("desc", Text, "The old name of `description`.")
            .key("description")
            .check(checks::description)
            .unset(Alternative)
            .with(Deprecated),
        field("tags", Text, "Separated by `;` or `,`.").key("tags").check(checks::tags),
        field("pool", Text, "The resource pool.").key("@pool").check(checks::pool),
        field("protection", Flag, "Forbids removing the VM and its disks.")
            .key("protection")
            .default(false),
        field("hastate", Text, "Puts the VM under the HA manager, with this requested state.")
            .key("@ha-state")
            .unset(Inherit)
            .one_of(HA_STATES),
        field("hagroup", Text, "The HA group (Proxmox 8). It needs `hastate`.")
            .key("@ha-group")
            .unset(Inherit),
        field("vm_state", Text, "`started` starts a new VM, and leaves it alone from then on.")
            .key("@power")
            .default("running")
            .one_of(&["running", "stopped", "started"])
            .yields_to("power_state"),
        field("power_state", Text, "The new name of `vm_state`.")
            .key("@power")
            .unset(Alternative)
            .one_of(&["running", "stopped"]),
        field("onboot", Flag, "Starts the VM when its node boots.")
            .key("onboot")
            .default(false)
            .yields_to("start_at_node_boot"),
        field("start_at_node_boot", Flag, "The new name of `onboot`.")
            .key("onboot")
            .unset(Alternative),
        field("startup", Text, "Such as `order=1,up=30`.")
            .key("startup")
            .unset(Inherit)
            .yields_to("startup_shutdown"),
    ]
}

fn startup() -> Group {
    let signed = |name, part, about| field(name, Signed, about).part(part).default(-1);
    group("startup_shutdown", "The VM's turn when its node boots or shuts down. -1 is unset.")
        .device(Key::Fixed("startup".into()))
        .fields([
            signed("order", "order", "Lower numbers start first, and stop last."),
            signed("startup_delay", "up", "Seconds until the next guest is started."),
            signed("shutdown_timeout", "down", "Seconds that a shutdown may take."),
        ])
}

fn machine() -> Vec<Field> {
    const CONTROLLERS: &[&str] =
        &["lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"];
    let old = |new: Field, name: &str| new.renamed(name).with(Deprecated).yields_to("cpu");
    let [cores, sockets, model, numa, vcores] = processor();
    vec![
        field("memory", Count, "In MiB.")
            .key_part("memory", "current")
            .default(512)
            .between(16, 1 << 32),
        field("balloon", Int, "The least memory in MiB. 0 turns ballooning off.")
            .key("balloon")
            .default(0)
            .between(0, 1 << 32),
        field("agent", Int, "1 if the guest runs the QEMU guest agent.")
            .key_part("agent", "enabled")
            .default(0)
            .between(0, 1),
        field("bios", Text, "The firmware.").key("bios").unset(Keep).one_of(&["seabios", "ovmf"]),
        field("scsihw", Text, "The SCSI controller.").key("scsihw").unset(Keep).one_of(CONTROLLERS),
        field("machine", Text, "Such as `q35`.").key("machine").unset(Keep).check(checks::machine),
        field("qemu_os", Text, "Such as `l26` or `win11`.").key("ostype").unset(Keep),
        field("boot", Text, "Such as `order=scsi0;net0`.").key("boot").or_computed(),
        field("args", Text, "Further arguments for QEMU. Only root@pam's password may set them.")
            .key("args")
            .unset(Inherit),
        field("hotplug", Text, "What may be added and removed while the VM runs. `0` is nothing.")
            .key("hotplug")
            .default("network,disk,usb")
            .check(checks::hotplug),
        field("kvm", Flag, "Hardware virtualisation.").key("kvm").default(true),
        field("tablet", Flag, "An absolute pointer for the console.").key("tablet").default(true),
        old(cores, "cores"),
        old(sockets, "sockets"),
        old(model, "cpu_type"),
        old(numa, "numa"),
        old(vcores, "vcpus"),
    ]
}

/// What may stand in the `cpu` block or, as it used to, outside it.
pub fn processor() -> [Field; 5] {
    [
        field("cores", Count, "Cores per socket.").key("cores").default(1).between(1, 8192),
        field("sockets", Count, "CPU sockets.").key("sockets").default(1).between(1, 64),
        field("type", Text, "The CPU model.").key_part("cpu", "cputype").default("host"),
        field("numa", Flag, "Shows the guest a NUMA layout.").key("numa").default(false),
        field("vcores", Count, "How many cores are plugged in. 0 is all.").key("vcpus").default(0),
    ]
}

fn cpu() -> Group {
    let flags = [
        ("aes", "@aes"),
        ("amd_no_ssb", "@amd-no-ssb"),
        ("amd_ssbd", "@amd-ssbd"),
        ("hv_evmcs", "@hv-evmcs"),
        ("hv_tlbflush", "@hv-tlbflush"),
        ("ibpb", "@ibpb"),
        ("md_clear", "@md-clear"),
        // Telmate's spelling.
        ("pbpe1gb", "@pdpe1gb"),
        ("pcid", "@pcid"),
        ("spec_ctrl", "@spec-ctrl"),
        ("ssbd", "@ssbd"),
        ("virt_ssbd", "@virt-ssbd"),
    ];
    let flag = |(name, part)| {
        field(name, Text, "Unset leaves it to the model.")
            .key_part("cpu", part)
            .one_of(&["on", "off"])
    };
    group("cpu", "The processor.")
        .fields(processor())
        .fields([
            field("limit", Count, "The most cores' worth of time. 0 is no limit.")
                .key("cpulimit")
                .default(0)
                .between(0, 128),
            field("units", Count, "Its weight against other guests. 0 is Proxmox's default.")
                .key("cpuunits")
                .default(0)
                .between(0, 262_144),
            field("affinity", Text, "Host cores, such as `0-3,8`. It needs root@pam's password.")
                .key("affinity")
                .default(""),
        ])
        .groups([group("flags", "CPU features to turn on or off.").fields(flags.map(flag))])
}

fn cloud_init() -> Vec<Field> {
    let login = |name, about| field(name, Text, about).key(name).unset(Inherit).with(BlankClears);
    let ipconfig = |number| {
        let name = format!("ipconfig{number}");
        field(
            &name,
            Text,
            "For the NIC of that number: `ip=dhcp`, or `ip=192.0.2.9/24,gw=192.0.2.1`.",
        )
        .key(&name)
        .check(checks::ipconfig)
    };
    let mut fields = vec![
        login("ciuser", "The user that cloud-init makes."),
        login("cipassword", "That user's password. It is never read back.").with(Sensitive),
        login("sshkeys", "That user's public keys, one to a line.").check(checks::ssh_keys),
        field("ciupgrade", Flag, "Upgrades packages at first boot.")
            .key("ciupgrade")
            .default(false),
        field("cicustom", Text, "Snippets, such as `vendor=local:snippets/agent.yml`.")
            .key("cicustom")
            .check(checks::cicustom)
            .with(Replaces),
        field("nameserver", Text, "DNS servers, separated by spaces or commas.")
            .key("nameserver")
            .check(checks::name_servers),
        field("searchdomain", Text, "DNS search domains.").key("searchdomain"),
    ];
    fields.extend((0..16).map(ipconfig));
    fields
}
