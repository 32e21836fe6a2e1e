//! Boots a packed root image under QEMU, and runs a command in it.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempDir};

/// The time limit in real seconds. Only a VM that hangs should reach it.
const TIME_LIMIT: &str = "1800";

/// The options after `panic` only save time under emulation. With `norandmaps`, a program has
/// the same addresses at each start, so QEMU translates its code only once.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 mitigations=off norandmaps \
    init_on_alloc=0 cryptomgr.notests no_timer_check tsc=reliable apparmor=0 audit=0";

/// A packed [`RootImage`](crate::RootImage). It can be booted many times, also in parallel.
pub struct KernelVm {
    pub(crate) qemu: PathBuf,
    pub(crate) kernel: PathBuf,
    pub(crate) initramfs: PathBuf,
    pub(crate) scratch: TempDir,
}

impl KernelVm {
    /// Boots, runs `command` and returns its exit status. `on_line` gets each line of its stdout
    /// and stderr.
    ///
    /// The command travels on the kernel's command line, which holds 32 words and no quotes. Put
    /// anything longer into a script, with [`RootImage::write`](crate::RootImage::write).
    pub fn run(&self, command: &[&str], mut on_line: impl FnMut(&str)) -> Result<u8> {
        ensure!(
            command.iter().all(|word| !word.contains([' ', '"'])),
            "a word of {command:?} has a blank or a quote"
        );
        let console = NamedTempFile::new_in(&self.scratch)?;
        let mut qemu = Command::new("timeout")
            .args(["--foreground", TIME_LIMIT])
            .arg(&self.qemu)
            .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-m", "1024"])
            .args(["-accel", "tcg", "-cpu", "qemu64,+rdrand", "-icount", "shift=0,sleep=off"])
            .args(["-serial", &format!("file:{}", console.path().display()), "-serial", "stdio"])
            .args(["-append", &format!("{KERNEL_OPTIONS} -- {}", command.join(" "))])
            .arg("-kernel")
            .arg(&self.kernel)
            .arg("-initrd")
            .arg(&self.initramfs)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot start QEMU")?;
        for line in BufReader::new(qemu.stdout.take().context("no pipe")?).split(b'\n') {
            on_line(&String::from_utf8_lossy(&line?));
        }
        let ended = qemu.wait_with_output()?;
        let console = String::from_utf8_lossy(&std::fs::read(console)?).into_owned();
        let status = console.lines().find_map(|it| it.strip_prefix("exit status ")?.parse().ok());
        status.with_context(|| {
            let stderr = String::from_utf8_lossy(&ended.stderr);
            format!("the VM ended before its command did ({})\n{stderr}{console}", ended.status)
        })
    }
}
