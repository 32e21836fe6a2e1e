//! Tests the path from a cloud image to a login, with guests that boot their own disks and run real
//! cloud-init.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use pvelink_tests::terraform::{hcl, home, with_tool};
use pvelink_tests::{Run, RunOutcome};

use crate::access::without_variables;

/// Long enough for a busy machine without KVM. The Terraform configurations below use the same
/// limit.
const BOOT_TIMEOUT: Duration = Duration::from_secs(1800);

/// A clone that is set up by Proxmox's cloud-init drive. It has `agent = 1`, but runs no agent.
const WITH_SNIPPET: &str = r#"
resource "proxmox_snippet" "vendor" { name = "vendor.yml"; content = file("vendor.yml") }
resource "proxmox_vm_qemu" "drive" { vmid = 1400; name = "cloudinit-test"; target_node = "pve"
  clone = "debian"; agent = 1; agent_timeout = 1800; timeouts { create = "31m" }
  cpu { cores = 1; sockets = 1 }; memory = 2048; boot = "order=scsi0"; scsihw = "virtio-scsi-single"
  vm_state = "running"; automatic_reboot = true
  cicustom = "vendor=${proxmox_snippet.vendor.id}"; ciupgrade = true
  nameserver = "198.18.0.1"; ipconfig0 = "ip=dhcp"; skip_ipv6 = true
  ciuser = "luser"; cipassword = "luser"; sshkeys = file("../key.pub")
  serial { id = 0 }; network { id = 0; bridge = "vmbr0"; model = "virtio" }
  disks { scsi { scsi0 { disk { storage = "local-lvm"; size = "10G" } } }
    ide { ide1 { cloudinit { storage = "vmdata" } } } } }
output "drive" { value = proxmox_vm_qemu.drive.default_ipv4_address }"#;

/// A clone that an uploaded ISO sets up, with the snippet of `--agent` as its vendor data.
const WITH_ISO: &str = r##"
resource "proxmox_cloud_init_disk" "seed" { name = "seed"; pve_node = "pve"; storage = "local"
  meta_data = "instance-id: seed\nlocal-hostname: from-iso\n"
  user_data = "#cloud-config\nuser: other\nssh_authorized_keys:\n- ${file("../key.pub")}"
  vendor_data = file("agent.yml") }
resource "proxmox_vm_qemu" "iso" { vmid = 1401; name = "iso-test"; target_node = "pve"
  clone = "debian"; agent = 1; agent_timeout = 1800; timeouts { create = "31m" }
  disks { ide { ide2 { cdrom { iso = proxmox_cloud_init_disk.seed.id } } } } }
output "iso" { value = proxmox_vm_qemu.iso.default_ipv4_address }"##;

/// Vendor data with a byte order mark and CRLF line endings, as a Windows editor saves it.
const VENDOR: &str =
    "\u{feff}#cloud-config\r\nruncmd:\r\n  - echo the snippet ran > /etc/snippet\r\n";

/// Waits until `user` can log in and cloud-init has finished without an error. Then runs `script`
/// and returns its output.
fn log_in(user: &str, address: &serde_json::Value, script: &str) -> String {
    let login = format!("{user}@{}", address.as_str().expect("the VM has an address"));
    let ssh = |script: &str| -> RunOutcome {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=accept-new"]);
        ssh.arg("-i").arg(home().join("key")).args([&login, script]).outcome()
    };
    let deadline = Instant::now() + BOOT_TIMEOUT;
    loop {
        let tried = ssh("test -e /run/cloud-init/result.json && cloud-init status");
        if !tried.stdout.is_empty() && !tried.stdout.contains("running") {
            assert_eq!(
                tried.stdout,
                "status: done\n",
                "{}",
                ssh("cat /run/cloud-init/result.json")
            );
            return ssh(script).exits(0).stdout;
        }
        assert!(Instant::now() < deadline, "{tried}");
        std::thread::sleep(Duration::from_secs(5));
    }
}

/// Shows what the guests have printed, if the test fails.
struct PrintConsolesOnFailure;

impl Drop for PrintConsolesOnFailure {
    fn drop(&mut self) {
        for vmid in [1400, 1401].into_iter().filter(|_| std::thread::panicking()) {
            let console = fs::read(format!("/run/lab/log/{vmid}.console")).unwrap_or_default();
            eprintln!("The console of {vmid}:\n{}", String::from_utf8_lossy(&console));
        }
    }
}

#[test]
#[ignore = "boots real guests for minutes: cargo xtask boot"]
fn a_cloud_image_becomes_a_vm_that_runs_its_snippet_and_accepts_a_login() {
    let image = std::env::var("PVELINK_TEST_IMAGE").expect("`cargo xtask boot` names the image");
    with_tool("terraform", &["--qemu"], |lab, project| {
        let (start, _consoles) = (Instant::now(), PrintConsolesOnFailure);
        let reached = |stage: &str| println!("{:>4} s  {stage}", start.elapsed().as_secs());
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-t", "ed25519", "-N", "", "-f"]).arg(home().join("key")).succeeds();
        let create = ["template", "create", "debian", "--agent", "--image", &image];
        without_variables(lab.pvelink(&create)).succeeds();
        reached("the template is made");

        let agent = lab.sh("pve", "cat /var/lib/vz/snippets/pvelink-agent-default.yml");
        project.write_file("agent.yml", &agent);
        project.write_file("vendor.yml", VENDOR);
        project.write(&(hcl(WITH_SNIPPET) + &hcl(WITH_ISO)));
        project.command(&["apply", "-auto-approve"]).succeeds();
        reached("both VMs have their addresses");

        let script = "whoami; hostname; cat /etc/snippet; ls /usr/sbin | grep -c qemu-ga || true";
        assert_eq!(
            log_in("luser", &project.output("drive"), script),
            "luser\ncloudinit-test\nthe snippet ran\n0\n"
        );
        reached("the snippet has run");
        let script = "hostname; timeout 300 sh -c 'until grep -qsx qemu-ga /proc/[0-9]*/comm; do sleep 1; done'";
        assert_eq!(log_in("other", &project.output("iso"), script), "from-iso\n");
        reached("the ISO has been read, and the agent runs");

        project.assert_empty_plan();
        project.destroy();
        assert_eq!(lab.sh("pve", "ls /var/lib/vz/snippets"), "pvelink-agent-default.yml\n");
    });
}
