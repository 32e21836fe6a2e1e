//! Defines the valid values and the required privileges for each key of a container's config.

use std::net::IpAddr;

use crate::call::HandlerCall;
use crate::cluster::PveRelease;
use crate::error::{PveError, PveResult, die};
use crate::files::guest::ConfigValues;
use crate::files::user::ROOT;
use crate::params::{Param, Params};
use crate::vm::drives::DriveValue;
use crate::vm::options::ValueRule::{
    self, Choice, Flag, FormatCheck, FormatPattern, Integer, List, MaxLength, Number, Pattern,
    Properties, Text,
};
use crate::vm::options::{self, DNS_NAME, IPCONFIG, NO_MAXIMUM, OptionTable};
use crate::vm::{is_one_of, key_prefix, properties};

const NAME: ValueRule = FormatPattern(DNS_NAME, "value does not look like a valid DNS name");

/// The keys of a config. `#` stands for the number in a key such as `net0`.
const OPTIONS: OptionTable = &[
    ("console debug onboot protection template unprivileged", Flag),
    ("description", MaxLength(8192)),
    ("timezone", Text),
    ("arch", Choice("amd64 i386 arm64 armhf riscv32 riscv64")),
    ("cmode", Choice("shell console tty")),
    ("cores", Integer(1, 8192)),
    ("cpulimit", Number),
    ("cpuunits", Integer(0, 500_000)),
    ("memory", Integer(16, NO_MAXIMUM)),
    ("swap", Integer(0, NO_MAXIMUM)),
    ("tty", Integer(0, 6)),
    ("hostname", NAME),
    ("searchdomain", List(&NAME)),
    ("nameserver", List(&FormatCheck(|it| it.parse::<IpAddr>().is_ok(), "IP address"))),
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
const ROOTFS: OptionTable = &[
    ("volume mountoptions", Text),
    (
        "size",
        FormatPattern(r"\d+(\.\d+)?[KMGT]?", "value does not look like a valid disk size: {}"),
    ),
    ("acl quota replicate ro shared", Flag),
];
const NIC: OptionTable = &[
    ("name bridge", Pattern(r"[-.\w]+")),
    ("hwaddr", Pattern("(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}")),
    ("firewall link_down", Flag),
    ("mtu", Integer(64, 65_535)),
    ("rate", Number),
    ("tag", Integer(1, 4094)),
    ("trunks", Pattern(r"\d+(;\d+)*")),
    ("type", Choice("veth")),
];

fn value_rule(key: &str) -> Option<ValueRule> {
    match (key_prefix(key), key[key_prefix(key).len()..].parse::<u32>()) {
        (name @ "mp", Ok(..256)) | (name @ "net", Ok(..32)) => {
            options::find(OPTIONS, &format!("{name}#"))
        }
        _ if is_one_of(key, "hookscript startup tags") => options::value_rule(key),
        _ => options::find(OPTIONS, key).filter(|_| !key.ends_with('#')),
    }
}

pub fn verify(declared: &[Param], given: &Params, release: PveRelease) -> PveResult<()> {
    options::verify_by(value_rule, declared, given, release)?;
    for (key, value) in given {
        let needed = match key_prefix(key) {
            "mp" => "mp",
            "net" => "name",
            _ => continue,
        };
        if !properties::parse(value, "").contains_key(needed) {
            let why = format!(
                "invalid format - format error\n{key}.{needed}: property is missing and it is not optional\n"
            );
            return Err(PveError::parameter(key, why));
        }
    }
    Ok(())
}

/// The keys of a config in a request.
pub fn from_request(call: &HandlerCall) -> ConfigValues {
    let mut values = call.params.clone();
    values.retain(|key, _| value_rule(key).is_some());
    values
}

impl HandlerCall {
    /// Checks that the caller may set `key` to `new`, or delete it if `new` is `None`.
    pub(super) fn require_container_key(
        &self,
        config: &ConfigValues,
        key: &str,
        new: Option<&str>,
    ) -> PveResult<()> {
        if self.user == ROOT {
            return Ok(());
        }
        let old = config.get(key).map(String::as_str);
        let privilege = match key_prefix(key) {
            "cores" | "cpulimit" | "cpuunits" => "VM.Config.CPU",
            "memory" | "swap" => "VM.Config.Memory",
            "hostname" | "nameserver" | "searchdomain" | "net" => "VM.Config.Network",
            "rootfs" | "mp" => "VM.Config.Disk",
            "features" => return self.require_features(config, old, new),
            "hookscript" => {
                return Err(PveError::denied(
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
        let Some(mount) = new.filter(|_| privilege == "VM.Config.Disk").map(DriveValue::parse)
        else {
            return Ok(());
        };
        match mount.requested_allocation() {
            Some((storage, _)) => self.require_space(storage),
            None if mount.is_stored() => self.require_volume(&mount.file, Some(self.vm().vmid)),
            None => {
                let kind = if mount.file.starts_with("/dev/") { "device" } else { "bind" };
                Err(PveError::denied(format!(
                    "mount point type {kind} is only allowed for root@pam"
                )))
            }
        }
    }

    fn require_features(
        &self,
        config: &ConfigValues,
        old: Option<&str>,
        new: Option<&str>,
    ) -> PveResult<()> {
        let [old, new] = [old, new].map(|text| properties::parse(text.unwrap_or_default(), ""));
        let mut changed =
            old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
        if config.get("unprivileged").is_none_or(|it| it != "1") {
            Err(PveError::denied(
                "changing feature flags for privileged container is only allowed for root@pam",
            ))
        } else if changed.any(|name| name != "nesting") {
            Err(PveError::denied(
                "changing feature flags (except nesting) is only allowed for root@pam",
            ))
        } else {
            self.require_on_vm(&["VM.Allocate"])
        }
    }

    pub(super) fn check_rootdir(&self, id: &str) -> PveResult<()> {
        if !self.cluster.enabled_storage(id, &self.node)?.holds("rootdir") {
            die!("storage '{id}' does not allow content type 'rootdir' (Container)");
        }
        Ok(())
    }
}
