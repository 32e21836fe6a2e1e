//! Starts an unprivileged LXC container that only sleeps.

use std::fmt::Write;
use std::fs;

use anyhow::Result;

use crate::host::{NODE, node_has_link, wait_for};
use crate::node::plug::GuestNic;

const CONTAINERS: &str = "/var/lib/lxc";

/// Starts a container with a veth for each NIC, and names its network namespace `name`.
pub fn start(name: &str, nics: &[GuestNic]) -> Result<()> {
    let root = format!("{CONTAINERS}/{name}/rootfs");
    for folder in ["dev", "proc", "sys"] {
        fs::create_dir_all(format!("{root}/{folder}"))?;
    }
    fs::copy("/usr/bin/busybox", format!("{root}/sleep"))?;
    NODE.run(&format!("chown -R 100000:100000 {root}"))?;
    let mut config = format!(
        "lxc.rootfs.path = {root}\n\
         lxc.rootfs.mount = /tmp\n\
         lxc.idmap = u 0 100000 65536\n\
         lxc.idmap = g 0 100000 65536\n\
         lxc.init.cmd = /sleep 3600\n"
    );
    for (index, GuestNic { tap, mac, .. }) in nics.iter().enumerate() {
        let name = format!("eth{index}");
        for (key, value) in [("type", "veth"), ("veth.pair", tap), ("hwaddr", mac), ("name", &name)]
        {
            writeln!(config, "lxc.net.{index}.{key} = {value}")?;
        }
    }
    fs::write(format!("{CONTAINERS}/{name}/config"), config)?;
    NODE.run(&format!("lxc-start --name {name} --logfile /dev/stderr"))?;
    wait_for("the container's veths", || nics.iter().all(|nic| node_has_link(&nic.tap)))?;
    let pid = NODE.run(&format!("lxc-info --name {name} --pid --no-humanize"))?;
    NODE.run(&format!("ip netns attach {name} {pid}")).map(drop)
}
