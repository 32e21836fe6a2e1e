//! Tests VM addresses when the provider has a token and no SSH login, and the address that
//! provisioners get.

use pvelink_tests::terraform::{hcl, home};
use pvelink_tests::{Run, wait_until};

use super::fixture::{VmFixture, vm_test};
use super::report::TerraformReport;
use crate::stand_in::{api, requests};

/// This VLAN has no DHCP server.
const NIC_WITHOUT_DHCP: &str =
    r#"network { id = 0; model = "virtio"; bridge = "vmbr0"; tag = 99 }"#;

#[test]
fn with_only_a_token_the_agent_is_asked_and_its_link_local_address_is_ignored() {
    vm_test("tofu", "--pve 9", "--allow agent", |fixture| {
        std::fs::remove_dir_all(home().join(".config/pvelink")).unwrap();
        let [url, id, secret, ca] =
            ["PM_API_URL", "PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET", "PVELINK_CA"]
                .map(|name| std::env::var(name).unwrap());
        fixture.project.write(&hcl(&format!(
            r#"provider "proxmox" {{ pm_api_url = "{url}"; pm_api_token_id = "{id}"
            pm_api_token_secret = "{secret}"; ca = "{ca}" }}"#
        )));
        fixture.declare_clone(
            "late",
            &format!("vmid = 100; agent = 1; agent_timeout = 600; {NIC_WITHOUT_DHCP}"),
        );
        fixture.declare_clone("agentless", "vmid = 101; agent_timeout = 600");
        let mut apply = fixture.command("apply -auto-approve").begin();

        wait_until("it runs", || VmFixture::is_running(100));
        let link_local = "busybox sysctl -w net.ipv6.conf.eth0.disable_ipv6=0
            ip address add fe80::1/64 dev eth0 nodad; ip address add 169.254.0.7/16 dev eth0";
        wait_until("it has a NIC", || {
            fixture.lab.on("100", &["sh", "-ec", link_local]).outcome().status == Some(0)
        });
        let requested = || {
            let path = "/nodes/pve/qemu/100/agent/network-get-interfaces";
            requests().iter().filter(|it| it["path"] == path).count()
        };
        let earlier = requested();
        wait_until("its agent has told of those", || requested() > earlier + 1);
        assert!(!apply.has_ended());
        fixture.lab.sh("100", "ip address add 192.0.2.20/24 dev eth0");
        let applied = TerraformReport::from(apply.outcome()).exits(0);
        assert_eq!(fixture.attribute("late", "ssh_host"), "192.0.2.20");
        assert_eq!(fixture.attribute("late", "default_ipv6_address"), "");
        applied.warns("agentless", &["no guest agent", "pvelink setup"]);

        fixture.lab.sh("100", "ip address flush dev eth0; ip address add 192.0.2.21/24 dev eth0");
        fixture.run("apply -refresh-only -auto-approve").exits(0).has_no_diagnostic_for("late");
        assert_eq!(fixture.attribute("late", "ssh_host"), "192.0.2.21");
        api("agent 100 dead");
        fixture
            .run("apply -refresh-only -auto-approve")
            .exits(0)
            .warns("late", &["keeps", "192.0.2.21"]);
        assert_eq!(fixture.attribute("late", "ssh_host"), "192.0.2.21");
    });
}

/// Proxmox 9 has no `VM.Monitor`, and the token may not list users.
#[test]
fn remote_exec_reaches_a_dhcp_guest_without_an_agent_or_a_global_permission_check() {
    vm_test("terraform", "--pve 9", "", |fixture| {
        let key = home().join("key").display().to_string();
        fixture.lab.sh("pve", &format!("ssh-keygen -q -t ed25519 -N '' -f {key}"));
        let seen = home().join("seen").display().to_string();
        fixture.declare_clone(
            "reached",
            &format!(
                r#"vmid = 100; ipconfig0 = "ip=dhcp"; agent = 0
                connection {{ host = self.ssh_host; port = self.ssh_port; private_key = file("{key}")
                    script_path = "{seen}.sh" }}
                provisioner "remote-exec" {{ inline = ["echo $SSH_CONNECTION >{seen}"] }}"#
            ),
        );
        let earlier = requests().len();
        let apply = fixture.command("apply -auto-approve").begin();
        let address = fixture.lab.address(100);
        let sshd = format!(
            "mkdir -p /run/sshd; exec /usr/sbin/sshd -D -f /dev/null -h {key} -o PidFile=none \
             -o AuthorizedKeysFile={key}.pub -o StrictModes=no"
        );
        let _sshd = fixture.lab.on("100", &["sh", "-ec", &sshd]).begin();
        TerraformReport::from(apply.outcome()).exits(0).has_no_diagnostic_for("reached");
        let connection = std::fs::read_to_string(&seen).unwrap();
        assert_eq!(connection.split_whitespace().skip(2).collect::<Vec<_>>(), [&address, "22"]);
        let paths: Vec<_> = requests()[earlier..].iter().map(|it| it["path"].to_string()).collect();
        assert!(!paths.iter().any(|it| it.contains("/access/users")), "{paths:?}");
    });
}
