//! The keys of a container's config: the values that each takes, and the privileges.

use std::net::IpAddr;

use crate::call::Call;
use crate::cluster::PveRelease;
use crate::failure::{Failure, Result, die};
use crate::files::guest::Values;
use crate::files::user::ROOT;
use crate::params::{Param, Params};
use crate::vm::drives::Drive;
use crate::vm::options::Shape::{
    self, Choice, Flag, Like, List, Number, Pattern, Properties, Short, Text, Valid, Whole,
};
use crate::vm::options::{self, ANY, DNS_NAME, IPCONFIG, Table};
use crate::vm::{family, is_among, properties};

const NAME: Shape = Like(DNS_NAME, "value does not look like a valid DNS name");

/// A numbered key ends in `#`.
const OPTIONS: Table = &[
    ("console debug onboot protection template unprivileged", Flag),
    ("description", Short(8192)),
    ("timezone", Text),
    ("arch", Choice("amd64 i386 arm64 armhf riscv32 riscv64")),
    ("cmode", Choice("shell console tty")),
    ("cores", Whole(1, 8192)),
    ("cpulimit", Number),
    ("cpuunits", Whole(0, 500_000)),
    ("memory", Whole(16, ANY)),
    ("swap", Whole(0, ANY)),
    ("tty", Whole(0, 6)),
    ("hostname", NAME),
    ("searchdomain", List(&NAME)),
    ("nameserver", List(&Valid(|it| it.parse::<IpAddr>().is_ok(), "IP address"))),
    (
        "lock",
        Choice(
            "backup create destroyed disk fstrim migrate mounted rollback snapshot snapshot-delete",
        ),
    ),
    (
        "ostype",
        Choice(
            "debian devuan ubuntu centos fedora opensuse archlinux alpine gentoo nixos unmanaged",
        ),
    ),
    (
        "features",
        Properties(
            "",
            &[&[("force_rw_sys fuse keyctl mknod nesting", Flag), ("mount", Pattern(r"[\w; ]+"))]],
        ),
    ),
    ("rootfs", Properties("volume", &[ROOTFS])),
    ("mp#", Properties("volume", &[ROOTFS, &[("backup", Flag), ("mp", Text)]])),
    ("net#", Properties("", &[NIC, IPCONFIG])),
];
const ROOTFS: Table = &[
    ("volume mountoptions", Text),
    ("size", Like(r"\d+(\.\d+)?[KMGT]?", "value does not look like a valid disk size: {}")),
    ("acl quota replicate ro shared", Flag),
];
const NIC: Table = &[
    ("name bridge", Pattern(r"[-.\w]+")),
    ("hwaddr", Pattern("(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}")),
    ("firewall link_down", Flag),
    ("mtu", Whole(64, 65_535)),
    ("rate", Number),
    ("tag", Whole(1, 4094)),
    ("trunks", Pattern(r"\d+(;\d+)*")),
    ("type", Choice("veth")),
];

fn shape(key: &str) -> Option<Shape> {
    match (family(key), key[family(key).len()..].parse::<u32>()) {
        (name @ "mp", Ok(..256)) | (name @ "net", Ok(..32)) => {
            options::find(OPTIONS, &format!("{name}#"))
        }
        _ if is_among(key, "hookscript startup tags") => options::shape(key),
        _ => options::find(OPTIONS, key).filter(|_| !key.ends_with('#')),
    }
}

pub fn verify(declared: &[Param], given: &Params, release: PveRelease) -> Result<()> {
    options::verify_by(shape, declared, given, release)?;
    for (key, value) in given {
        let needed = match family(key) {
            "mp" => "mp",
            "net" => "name",
            _ => continue,
        };
        if !properties::parse(value, "").contains_key(needed) {
            let why = format!(
                "invalid format - format error\n{key}.{needed}: property is missing and it is not optional\n"
            );
            return Err(Failure::parameter(key, why));
        }
    }
    Ok(())
}

/// The keys of a config in a request.
pub fn given(call: &Call) -> Values {
    let mut values = call.params.clone();
    values.retain(|key, _| shape(key).is_some());
    values
}

impl Call {
    /// To set a key of `config` to `new`, or to delete it.
    pub(super) fn require_container_key(
        &self,
        config: &Values,
        key: &str,
        new: Option<&str>,
    ) -> Result<()> {
        if self.user == ROOT {
            return Ok(());
        }
        let old = config.get(key).map(String::as_str);
        let privilege = match family(key) {
            "cores" | "cpulimit" | "cpuunits" => "VM.Config.CPU",
            "memory" | "swap" => "VM.Config.Memory",
            "hostname" | "nameserver" | "searchdomain" | "net" => "VM.Config.Network",
            "rootfs" | "mp" => "VM.Config.Disk",
            "features" => return self.require_features(config, old, new),
            "hookscript" => {
                return Err(Failure::denied(
                    "changing the hookscript is only allowed for root@pam",
                ));
            }
            "tags" => {
                return self.require(&format!("/vms/{}", self.vm().vmid), &["VM.Config.Options"]);
            }
            _ => "VM.Config.Options",
        };
        self.require_on_vm(&[privilege])?;
        old.into_iter().chain(new).try_for_each(|nic| self.require_bridge(key, nic))?;
        let Some(mount) = new.filter(|_| privilege == "VM.Config.Disk").map(Drive::parse) else {
            return Ok(());
        };
        match mount.wanted() {
            Some((storage, _)) => self.require_space(storage),
            None if mount.is_stored() => self.require_volume(&mount.file, Some(self.vm().vmid)),
            None => {
                let kind = if mount.file.starts_with("/dev/") { "device" } else { "bind" };
                Err(Failure::denied(format!(
                    "mount point type {kind} is only allowed for root@pam"
                )))
            }
        }
    }

    fn require_features(
        &self,
        config: &Values,
        old: Option<&str>,
        new: Option<&str>,
    ) -> Result<()> {
        let [old, new] = [old, new].map(|text| properties::parse(text.unwrap_or_default(), ""));
        let mut changed =
            old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
        if config.get("unprivileged").is_none_or(|it| it != "1") {
            Err(Failure::denied(
                "changing feature flags for privileged container is only allowed for root@pam",
            ))
        } else if changed.any(|name| name != "nesting") {
            Err(Failure::denied(
                "changing feature flags (except nesting) is only allowed for root@pam",
            ))
        } else {
            self.require_on_vm(&["VM.Allocate"])
        }
    }

    pub(super) fn check_rootdir(&self, id: &str) -> Result<()> {
        if !self.cluster.enabled_storage(id, &self.node)?.holds("rootdir") {
            die!("storage '{id}' does not allow content type 'rootdir' (Container)");
        }
        Ok(())
    }
}
