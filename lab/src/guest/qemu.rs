//! Boots a VM from its own disk under QEMU, without KVM.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pvelink_lab_api::{QemuDrive, QemuMedium, VmHardware};

use super::{NetworkSetup, StartOptions, running_nics};
use crate::host::run_with_stdin;
use crate::pve::GuestConfigFile;
use crate::state;

const BASICS: &str = "-nodefaults -display none -daemonize -device virtio-scsi-pci,id=scsi \
    -device virtio-rng-pci";

/// Returns once QEMU runs. The serial console goes to `log/VMID.console`.
pub fn start(vmid: u32, machine: &VmHardware) -> Result<()> {
    super::start(&StartOptions { vmid, boot_delay: 1, stack: NetworkSetup::None })?;
    launch(vmid, machine).inspect_err(|_| drop(super::stop(vmid)))
}

pub fn is_running(vmid: u32) -> bool {
    pid_file(vmid).exists()
}

/// Kills the VM's QEMU process, if there is one.
pub fn stop(vmid: u32) -> Result<()> {
    let Ok(pid) = state::read(pid_file(vmid)) else { return Ok(()) };
    let pid = Pid::from_raw(pid.trim().parse()?);
    let _ = kill(pid, Signal::SIGKILL);
    // QEMU holds the locks on its disks until it has exited.
    state::wait_until("QEMU's end", || !Path::new(&format!("/proc/{pid}/exe")).exists())?;
    Ok(std::fs::remove_file(pid_file(vmid))?)
}

fn launch(vmid: u32, machine: &VmHardware) -> Result<()> {
    std::fs::create_dir_all(file(""))?;
    let mut options = vec![
        BASICS.to_owned(),
        format!("-m {} -pidfile {}", machine.memory, pid_file(vmid).display()),
        format!("-serial file:{}", state::path(format!("log/{vmid}.console")).display()),
    ];
    for drive in &machine.drives {
        options.push(attach(vmid, drive)?);
    }
    for nic in running_nics(vmid)? {
        let (id, tap, mac) = (nic.index, nic.tap(), nic.mac);
        options.push(format!(
            "-netdev tap,id=net{id},ifname={tap},script=no,downscript=no \
             -device virtio-net-pci,netdev=net{id},mac={mac},romfile="
        ));
    }
    if machine.agent_port {
        options.push(format!(
            "-chardev socket,id=agent,path={},server=on,wait=off -device virtio-serial \
             -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
            file(&format!("{vmid}.qga")).display()
        ));
    }
    let mut qemu = GuestConfigFile::find(vmid)?.node.host()?.command("qemu-system-x86_64");
    run_with_stdin(qemu.args(options.iter().flat_map(|it| it.split_whitespace())), "")
}

/// Makes the drive's file, and returns QEMU's options for it.
fn attach(vmid: u32, QemuDrive { bus, index, boot, medium }: &QemuDrive) -> Result<String> {
    let (path, kind, format) = match medium {
        QemuMedium::Disk { data, image, size } => {
            (disk(data, image.as_deref(), *size)?, "hd", "qcow2,cache=unsafe")
        }
        QemuMedium::Iso(path) => (path.clone(), "cd", "raw,media=cdrom"),
        QemuMedium::CloudInit(files) => (seed(vmid, files)?, "cd", "raw,media=cdrom"),
    };
    let device = match bus.as_str() {
        "ide" => format!("ide-{kind},bus=ide.{},unit={}", index / 2, index % 2),
        "scsi" => format!("scsi-{kind},bus=scsi.0,lun={index}"),
        "virtio" => "virtio-blk-pci".to_owned(),
        _ => bail!("the lab's QEMU has no {bus} bus"),
    };
    let boot = boot.map(|position| format!(",bootindex={position}")).unwrap_or_default();
    Ok(format!(
        "-drive if=none,id={bus}{index},file={},format={format} -device {device},drive={bus}{index}{boot}",
        path.display()
    ))
}

/// Returns a qcow2 overlay on the disk's image. The overlay keeps the VM's writes from one start to
/// the next.
fn disk(data: &str, image: Option<&Path>, size: u64) -> Result<PathBuf> {
    let path = file(&format!("{}.qcow2", data.replace(['/', ':'], "_")));
    if !path.exists() {
        let mut create = Command::new("qemu-img");
        create.args(["create", "-f", "qcow2"]);
        if let Some(image) = image {
            let mut magic = [0; 3];
            std::io::Read::read_exact(&mut std::fs::File::open(image)?, &mut magic)?;
            create.args(["-F", if magic == *b"QFI" { "qcow2" } else { "raw" }, "-b"]).arg(image);
        }
        run_with_stdin(create.arg(&path).arg(size.to_string()), "")?;
    }
    Ok(path)
}

/// Builds the cloud-init ISO, with the program and the options that Proxmox uses.
fn seed(vmid: u32, files: &BTreeMap<&str, String>) -> Result<PathBuf> {
    let (folder, iso) = (file(&format!("{vmid}.seed")), file(&format!("{vmid}.iso")));
    files.iter().try_for_each(|(name, text)| state::write(folder.join(name), text))?;
    let mut make = Command::new("genisoimage");
    make.args(["-quiet", "-iso-level", "3", "-J", "-R", "-V", "cidata", "-o"]);
    run_with_stdin(make.arg(&iso).arg(folder), "")?;
    Ok(iso)
}

fn pid_file(vmid: u32) -> PathBuf {
    file(&format!("{vmid}.pid"))
}

fn file(name: &str) -> PathBuf {
    state::path("machines").join(name)
}
