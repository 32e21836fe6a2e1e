//! Gives each host its own view of the file system. Nothing written to these mounts reaches the
//! disk.

use std::fmt::Write;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::unistd::{getgid, getuid};

use crate::node::LabNode;
use crate::state::{self, LabSettings};

/// Mounts a new file system of `kind`. A new sysfs shows this network namespace's links.
pub fn mount_new(kind: &str, target: &str) -> Result<()> {
    let options = (kind == "tmpfs").then_some("mode=755");
    mount(Some(kind), target, Some(kind), MsFlags::empty(), options)
        .with_context(|| format!("cannot mount a {kind} on {target}"))
}

pub fn bind(source: &Path, target: &Path) -> Result<()> {
    fs::create_dir_all(source)?;
    fs::create_dir_all(target)?;
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

/// Puts `source`, or else an empty folder, in the place of `target`. The lab's own files, the
/// checkout, the built programs and `PATH` stay where they were, even if that is below `target`.
pub fn mount_over(target: &str, source: Option<&Path>) -> Result<()> {
    let kept: Vec<_> = (needed_folders().into_iter())
        .filter(|folder| folder.starts_with(target) && folder != Path::new(target))
        .filter_map(|folder| Some((File::open(&folder).ok()?, folder)))
        .collect();
    match source {
        Some(source) => bind(source, Path::new(target))?,
        None => mount_new("tmpfs", target)?,
    }
    for (handle, folder) in kept {
        bind(Path::new(&format!("/proc/self/fd/{}", handle.as_raw_fd())), &folder)?;
    }
    Ok(())
}

fn needed_folders() -> Vec<PathBuf> {
    let mut folders = vec![state::DIR.into(), Path::new(env!("CARGO_MANIFEST_DIR")).join("..")];
    folders.push("/proc/1/cwd".into());
    folders.extend(std::env::current_exe().ok().and_then(|exe| Some(exe.parent()?.into())));
    let path = state::read(state::path("path")).or_else(|_| std::env::var("PATH"));
    folders.extend(std::env::split_paths(&path.unwrap_or_default()));
    let mut folders: Vec<_> = folders.iter().filter_map(|path| path.canonicalize().ok()).collect();
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    folders
}

/// Fills `etc` with a copy of `/etc` that has the lab's names and accounts, and none of the real
/// machine's keys. (Through an overlay, an ordinary user could not change root's files.)
pub fn write_etc(etc: &Path, hostname: &str, home: &Path, settings: &LabSettings) -> Result<()> {
    copy_readable(Path::new("/etc"), etc, &["ssh", "pve", "sudoers.d", "shadow-", "gshadow-"]);
    let mut hosts = String::from("127.0.0.1 localhost\n");
    for node in LabNode::all(settings) {
        writeln!(hosts, "{} {1}.lab.test {1}", node.address(), node.name)?;
    }
    // An ordinary user keeps their uid, since sshd cannot change it without a range of uids.
    let (uid, gid) = (getuid(), getgid());
    let passwd = format!(
        "root:x:{uid}:{gid}:root:{}:/bin/bash\n\
         sshd:x:65533:65534::/run/sshd:/usr/sbin/nologin\n\
         systemd-network:x:65532:65534::/:/usr/sbin/nologin\n\
         nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n",
        home.display()
    );
    for (name, content) in [
        ("hostname", format!("{hostname}\n").as_str()),
        ("hosts", &hosts),
        ("resolv.conf", "nameserver 127.0.0.1\n"),
        ("nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files\n"),
        ("passwd", &passwd),
        ("group", &format!("root:x:{gid}:\nnogroup:x:65534:\n")),
        ("shadow", "root:*:20000::::::\n"),
        ("ssh/ssh_config", ""),
    ] {
        state::write(etc.join(name), content)?;
    }
    Ok(fs::create_dir_all(etc.join("sudoers.d"))?)
}

/// Copies a folder, and skips unreadable files: the caller could not have used those anyway.
fn copy_readable(from: &Path, to: &Path, except: &[&str]) {
    let (Ok(entries), Ok(())) = (from.read_dir(), fs::create_dir_all(to)) else { return };
    for entry in entries.flatten().filter(|entry| !except.iter().any(|e| entry.file_name() == *e)) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => copy_readable(&from, &to, &[]),
            Ok(kind) if kind.is_file() => drop(fs::copy(from, to)),
            _ => drop(from.read_link().and_then(|link| symlink(link, to))),
        }
    }
}
