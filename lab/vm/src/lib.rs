//! Runs a command as root under the distribution's full kernel, in an emulated VM.
//!
//! The kernel that runs the tests may lack VLANs, bonds or Open vSwitch. The VM has no network and
//! no disk, and sees only the files that were put into its [`RootImage`]. So it never waits for
//! this machine, and its clock can be simulated: an instruction takes 1 ns, and idle time is
//! skipped. A `sleep` costs almost nothing, and load on this machine cannot cause a time-out
//! inside.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let mut image = pvelink_lab_vm::RootImage::new()?;
//! image.add_program("ip")?;
//! image.add_modules(&["net/bridge/"])?;
//! let command = ["ip", "link", "add", "br0", "type", "bridge", "vlan_filtering", "1"];
//! let status = image.pack()?.run(&command, |line| println!("{line}"))?;
//! assert_eq!(status, 0);
//! # Ok(())
//! # }
//! ```

mod image;
mod qemu;
mod tools;

pub use image::RootImage;
pub use qemu::KernelVm;
