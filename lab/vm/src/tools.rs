//! Finds the kernel and the programs that `cargo xtask tools` has provided for the VM.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub const INSTALL_HINT: &str = "fix: cargo xtask tools";

/// The folders to search for programs. Debian ships `ovs-vswitchd` in the last one, and links it
/// into `/usr/sbin` only when the package is installed.
const PROGRAM_FOLDERS: [&str; 5] =
    ["usr/bin", "usr/sbin", "bin", "sbin", "usr/lib/openvswitch-switch"];

/// The folder of unpacked packages, `target/tools/vm`.
pub struct VmTools {
    pub root: PathBuf,
    /// The kernel's release, as `uname -r` prints it.
    release: String,
}

impl VmTools {
    /// Searches the parent folders of the running program, which cargo has put below `target`.
    pub fn find() -> Result<Self> {
        let program = std::env::current_exe()?;
        let root = program.ancestors().map(|it| it.join("tools/vm")).find(|it| it.is_dir());
        let root = root.with_context(|| format!("target/tools/vm is missing\n{INSTALL_HINT}"))?;
        let release = root.join("usr/lib/modules").read_dir()?.next();
        let release = release.context("target/tools/vm holds no kernel")??.file_name();
        Ok(Self { root, release: release.to_string_lossy().into_owned() })
    }

    pub fn kernel(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    pub fn modules(&self) -> PathBuf {
        self.root.join("usr/lib/modules").join(&self.release)
    }

    /// The unpacked program of that name, or else this machine's.
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        [&self.root, Path::new("/")]
            .into_iter()
            .flat_map(|root| PROGRAM_FOLDERS.map(|folder| root.join(folder).join(name)))
            .find(|path| path.is_file())
            .with_context(|| {
                format!("the VM needs the program {name}, which is missing\n{INSTALL_HINT}")
            })
    }

    /// The shared libraries that `binary` loads, and its loader. A static binary has none.
    pub fn libraries(&self, binary: &Path) -> Result<Vec<PathBuf>> {
        let folders = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];
        let search_path = std::env::join_paths(folders.map(|it| self.root.join(it)))?;
        let ldd = Command::new("ldd").arg(binary).env("LD_LIBRARY_PATH", search_path).output();
        let listing = String::from_utf8(ldd.context("cannot run ldd")?.stdout)?;
        ensure!(
            !listing.contains("not found"),
            "{} lacks a library\n{listing}fix: remove {}, and run cargo xtask tools",
            binary.display(),
            self.root.display()
        );
        // A line is `NAME => PATH (ADDRESS)`, or for the loader `PATH (ADDRESS)`.
        let paths = listing.lines().filter_map(|line| line[line.find('/')?..].rsplit_once(" ("));
        Ok(paths.map(|(path, _)| path.into()).collect())
    }
}
