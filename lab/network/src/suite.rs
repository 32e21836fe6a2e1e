//! Selects the cases and boots the VMs that run them. This part runs outside the VM.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use pvelink_lab_vm::{KernelVm, RootImage};

use crate::case::NetworkCase;
use crate::guest::system::DHCP_SCRIPT;
use crate::runner::{CASES, VERDICT};

const RUNNER: &str = "/usr/local/bin/pvelink-networks";

const PROGRAMS: &str = "bridge dnsmasq ebtables-nft ip ipset iptables-legacy \
    iptables-legacy-restore lxc-info lxc-start nft ovs-appctl ovs-vsctl ovs-vswitchd ovsdb-server \
    ovsdb-tool sh sha256sum socat tc unshare";

/// The matches and targets of iptables and ebtables. Their names differ between releases.
const XTABLES_PLUGINS: &str = "/usr/lib/x86_64-linux-gnu/xtables";

/// The path prefixes of the kernel modules to include. A prefix may match nothing, since a kernel
/// may have that module built in.
const MODULES: &str = "crypto/crc32c drivers/net/bonding/ drivers/net/macvlan. drivers/net/tun. drivers/net/veth. \
    drivers/net/vxlan/ net/8021q/ net/bridge/ net/ipv4/netfilter/ net/netfilter/ net/openvswitch/ \
    net/sched/";

/// Runs the cases of `files`, and says whether all of them passed.
pub fn run(files: &[PathBuf], pvelink: &Path, jobs: usize, verbose: bool) -> Result<bool> {
    let start = Instant::now();
    let vm = pack(files, pvelink)?;
    let jobs = jobs.clamp(1, files.len());
    let shares = std::thread::scope(|scope| {
        let vm = &vm;
        let threads = (0..jobs).map(|job| scope.spawn(move || run_share(vm, job, jobs, verbose)));
        let threads: Vec<_> = threads.collect();
        threads
            .into_iter()
            .map(|it| it.join().expect("it does not panic"))
            .collect::<Result<Vec<_>>>()
    })?;
    let passed = shares.concat();
    let failed: Vec<_> =
        files.iter().map(|it| name(it)).filter(|it| !passed.contains(it)).collect();
    if !failed.is_empty() {
        println!("\nTo see pvelink's output: cargo xtask networks -v {}", failed.join(" "));
    }
    println!("\nThe cases took {} s.", start.elapsed().as_secs());
    println!("networks: {} passed, {} failed", passed.len(), failed.len());
    Ok(failed.is_empty())
}

/// The valid case files whose name matches one of `globs`. With no glob, every name matches.
pub fn choose(globs: &[String], only_sample: bool) -> Result<Vec<PathBuf>> {
    let mut files = NetworkCase::files()?;
    for glob in globs {
        ensure!(
            files.iter().any(|file| matches(glob, &name(file))),
            "no case matches `{glob}`\nfix: name a file of lab/networks, without .toml"
        );
    }
    files.retain(|file| globs.is_empty() || globs.iter().any(|glob| matches(glob, &name(file))));
    let mut chosen = Vec::new();
    for file in files {
        if NetworkCase::load(&file)?.sample || !only_sample {
            chosen.push(file);
        }
    }
    ensure!(!chosen.is_empty(), "none of these cases is in the sample\nfix: leave out --sample");
    Ok(chosen)
}

fn name(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// In `glob`, a `*` stands for any text.
fn matches(glob: &str, name: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else { return glob == name };
    let Some(name) = name.strip_prefix(start) else { return false };
    (0..=name.len()).any(|skipped| name.get(skipped..).is_some_and(|end| matches(rest, end)))
}

fn pack(files: &[PathBuf], pvelink: &Path) -> Result<KernelVm> {
    let mut image = RootImage::new()?;
    for file in files {
        image.add_file(file, &format!("{CASES}/{}", name(file)))?;
    }
    image.add_binary(pvelink, "/usr/local/bin/pvelink")?;
    image.add_binary(&std::env::current_exe()?, RUNNER)?;
    PROGRAMS.split(' ').try_for_each(|program| image.add_program(program))?;
    image.add_packaged(XTABLES_PLUGINS)?;
    image.add_packaged("/usr/share/openvswitch/vswitch.ovsschema")?;
    image.add_modules(&MODULES.split(' ').collect::<Vec<_>>())?;
    image.write(DHCP_SCRIPT.0, DHCP_SCRIPT.1)?;
    image.pack()
}

/// Boots one VM, prints each case's verdict and output, and returns the names of those that passed.
fn run_share(vm: &KernelVm, job: usize, jobs: usize, verbose: bool) -> Result<Vec<String>> {
    let share = format!("--in-vm-share={job},{jobs}");
    let command: Vec<_> =
        [RUNNER, &share].into_iter().chain(verbose.then_some("--verbose")).collect();
    let (mut passed, mut output) = (Vec::new(), String::new());
    let status = vm.run(&command, |line| {
        if let Some((verdict, name)) = line.strip_prefix(VERDICT).and_then(|it| it.split_once(' '))
        {
            print!("{verdict:6} {name}\n{}", std::mem::take(&mut output));
            passed.extend((verdict == "ok").then(|| name.to_owned()));
        } else {
            output.extend(["         ", line, "\n"]);
        }
    });
    print!("{output}");
    ensure!(status? == 0, "the runner failed inside the VM");
    Ok(passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_must_match_the_whole_name() {
        let matching = ["ovs-bond", "ovs*", "*bond", "o*-*d", "ovs-bond*"];
        assert_eq!(matching.map(|glob| matches(glob, "ovs-bond")), [true; 5]);
        assert_eq!(["ovs", "bond*", "*ovs"].map(|glob| matches(glob, "ovs-bond")), [false; 3]);
    }
}
