//! Tests `setup` and `doctor` with certificates and host keys that change, and nodes that are hard
//! to reach.

use pvelink_tests::Run;

use super::*;

fn renew(arguments: &[&str]) -> String {
    Command::new(pvelink_tests::program("pvelink-lab"))
        .args(["api", "renew", "pve"])
        .args(arguments)
        .succeeds()
        .stdout
}

#[test]
fn the_pinned_ca_survives_a_renewal_and_a_custom_certificate_is_pinned_itself() {
    lab(&[], |lab| {
        set_up(lab, &[]);
        renew(&[]);
        pvelink_with_profile(lab, &["doctor"]).succeeds();

        for why in ["is not signed by a trusted CA", "is not the pinned one"] {
            renew(&["--foreign"]);
            let report = pvelink_with_profile(lab, &["doctor"]).exits(1);
            assert!(report.stdout.contains(why) && !report.stdout.contains("login:"), "{report}");
            pvelink_with_profile(lab, &["doctor", "--insecure"]).exits(1);
            shell(&fixes(&report, "certificate")[0]).succeeds();
            pvelink_with_profile(lab, &["doctor"]).succeeds();
        }
        assert_eq!(profile("default").nodes().unwrap()[0].certificate_name, None);
    });
}

#[test]
fn a_certificate_signed_by_a_system_ca_is_trusted_by_name_after_a_renewal() {
    lab(&[], |lab| {
        let roots = empty_home().join("roots.pem");
        let with_roots = |mut command: Command| command.env("SSL_CERT_FILE", &roots).succeeds();
        std::fs::write(&roots, renew(&["--foreign"])).unwrap();
        with_roots(lab.pvelink(&["setup"]));
        std::fs::write(&roots, renew(&["--foreign"])).unwrap();
        with_roots(pvelink_with_profile(lab, &["doctor"]));
        pvelink_with_profile(lab, &["doctor"]).exits(1);
    });
}

#[test]
fn a_changed_host_key_is_refused() {
    lab(&[], |lab| {
        set_up(lab, &[]);
        lab.sh("pve", "cd /etc/ssh; rm ssh_host_ed25519_key*; ssh-keygen -q -t ed25519 -N '' -f ssh_host_ed25519_key; kill -HUP $(cat /run/sshd.pid)");
        pvelink_tests::wait_until("sshd has the new key", || {
            pvelink_with_profile(lab, &["doctor"])
                .outcome()
                .stdout
                .contains("FAIL  ssh: the host key of root@198.18.0.2 is not the expected one")
        });
    });
}

#[test]
fn an_alias_is_saved_as_its_address_and_a_jump_host_is_kept() {
    lab(&["--guests", "3", "--nodes", "3"], |lab| {
        let config = empty_home().join("config");
        let aliases = "Host near\n HostName 198.18.0.2\n User root\nHost far\n HostName 198.18.0.2\n User root\n ProxyJump pve3\nHost pve3\n IdentitiesOnly yes\n";
        std::fs::write(&config, format!("{aliases}Host *\nInclude /run/lab/ssh_config\n")).unwrap();
        let config = config.to_str().unwrap();
        let logins = |name| {
            profile(name)
                .nodes()
                .unwrap()
                .iter()
                .map(|node| format!("{} {:?}", node.ssh, node.address))
                .collect::<Vec<_>>()
        };

        set_up(lab, &["near", "--ssh-config", config, "--name", "near"]);
        assert_eq!(logins("near")[..2], ["root@198.18.0.2 None", "root@198.18.0.3 None"]);
        set_up(lab, &["far", "--ssh-config", config, "--name", "far"]);
        assert_eq!(logins("far")[..2], ["root@far None", "root@far Some(198.18.0.3)"]);
        for name in ["near", "far"] {
            assert_finds_every_guest(lab, pvelink_with_profile(lab, &["--profile", name]));
        }
    });
}

#[test]
fn a_node_that_only_the_cluster_can_reach_is_set_up_through_the_first() {
    lab(&["--guests", "2", "--nodes", "2"], |lab| {
        lab.control(&["node", "pve2", "cut-off"]);
        set_up(lab, &[]);
        assert_finds_every_guest(lab, pvelink_with_profile(lab, &[]));
    });
}
