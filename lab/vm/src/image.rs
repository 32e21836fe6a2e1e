//! Builds the VM's root file system, which the kernel gets as an initramfs.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::KernelVm;
use crate::tools::{INSTALL_HINT, VmTools};

const FOLDERS: [&str; 12] = [
    "dev",
    "etc",
    "proc",
    "root",
    "run",
    "sys",
    "tmp",
    "usr/bin",
    "usr/lib",
    "usr/lib64",
    "usr/sbin",
    "var/lib",
];

/// A root file system under construction. A new one has busybox and `modprobe`.
pub struct RootImage {
    tools: VmTools,
    scratch: TempDir,
}

impl RootImage {
    pub fn new() -> Result<Self> {
        let mut image = Self { tools: VmTools::find()?, scratch: tempfile::tempdir()? };
        for folder in FOLDERS {
            fs::create_dir_all(image.staging_path(folder))?;
        }
        for folder in ["bin", "lib", "lib64", "sbin"] {
            symlink(format!("usr/{folder}"), image.staging_path(folder))?;
        }
        symlink("/run", image.staging_path("var/run"))?;
        image.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")?;
        image.write("/etc/group", "root:x:0:\n")?;
        image.write("/init", include_str!("init.sh"))?;
        image.add_program("busybox")?;
        image.add_binary(&image.tools.program("kmod")?, "/usr/sbin/modprobe")?;
        Ok(image)
    }

    /// Adds a program of `target/tools/vm` or of this machine to `/usr/bin`.
    pub fn add_program(&mut self, name: &str) -> Result<()> {
        self.add_binary(&self.tools.program(name)?, &format!("/usr/bin/{name}"))
    }

    /// Adds the program or library `source` as `path`, with the libraries that it loads.
    pub fn add_binary(&mut self, source: &Path, path: &str) -> Result<()> {
        self.add_file(source, path)?;
        self.tools
            .libraries(source)?
            .iter()
            .try_for_each(|library| self.add_at_installed_path(library))
    }

    /// Adds a file or a folder of `target/tools/vm`. `path` is where its package puts it.
    pub fn add_packaged(&mut self, path: &str) -> Result<()> {
        let source = self.tools.root.join(path.trim_start_matches('/'));
        let Ok(mut entries) = source.read_dir() else { return self.add_file(&source, path) };
        entries
            .try_for_each(|it| self.add_packaged(&format!("{path}/{}", it?.file_name().display())))
    }

    /// Adds the modules whose path below `kernel/` starts with one of `prefixes`, and those that
    /// they depend on. The kernel loads each when it is first needed.
    pub fn add_modules(&mut self, prefixes: &[&str]) -> Result<()> {
        let folder = self.tools.modules();
        for index in ["dep", "alias", "symbols", "builtin"] {
            self.add_at_installed_path(&folder.join(format!("modules.{index}.bin")))?;
        }
        self.add_at_installed_path(&folder.join("modules.softdep"))?;
        // A line is `MODULE: DEPENDENCY...`, and includes the indirect dependencies.
        for line in fs::read_to_string(folder.join("modules.dep"))?.lines() {
            if prefixes.iter().any(|prefix| line.starts_with(&format!("kernel/{prefix}"))) {
                for module in line.replace(':', " ").split_whitespace() {
                    self.add_at_installed_path(&folder.join(module))?;
                }
            }
        }
        Ok(())
    }

    pub fn add_file(&mut self, source: &Path, path: &str) -> Result<()> {
        fs::copy(source, self.create_parent_folder(path)?)
            .with_context(|| format!("cannot copy {} into the VM", source.display()))?;
        Ok(())
    }

    /// Adds an executable file with this text.
    pub fn write(&mut self, path: &str, text: &str) -> Result<()> {
        let file = self.create_parent_folder(path)?;
        fs::write(&file, text)?;
        Ok(fs::set_permissions(file, fs::Permissions::from_mode(0o755))?)
    }

    pub fn pack(self) -> Result<KernelVm> {
        let archive = self.scratch.path().join("initramfs");
        let status = Command::new("sh")
            .args(["-c", "find . | cpio --create --format=newc --owner=0:0 --quiet"])
            .current_dir(self.staging_path("/"))
            .stdout(File::create(&archive)?)
            .status()?;
        ensure!(status.success(), "cpio could not pack the VM's files\n{INSTALL_HINT}");
        fs::remove_dir_all(self.staging_path("/"))?;
        Ok(KernelVm {
            qemu: self.tools.program("qemu-system-x86_64")?,
            kernel: self.tools.kernel(),
            initramfs: archive,
            scratch: self.scratch,
        })
    }

    /// Adds a file at the path that it has once its package is installed.
    fn add_at_installed_path(&mut self, source: &Path) -> Result<()> {
        let path = source.strip_prefix(&self.tools.root).unwrap_or(source).to_string_lossy();
        if self.staging_path(&path).exists() { Ok(()) } else { self.add_file(source, &path) }
    }

    /// Makes the folder that `path` goes into.
    fn create_parent_folder(&self, path: &str) -> Result<PathBuf> {
        let file = self.staging_path(path);
        fs::create_dir_all(file.parent().context("a file needs a name")?)?;
        Ok(file)
    }

    /// Where the VM's `path` is on this machine, until the image is packed.
    fn staging_path(&self, path: &str) -> PathBuf {
        self.scratch.path().join("root").join(path.trim_start_matches('/'))
    }
}
