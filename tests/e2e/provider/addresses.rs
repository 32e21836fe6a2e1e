//! Tests the data source `proxmox_addresses`.

use pvelink_tests::terraform::{Project, hcl, with_both_tools};
use pvelink_tests::{Run, lab};
use serde_json::{Value, json};

use crate::stand_in::requests;

#[test]
fn after_setup_guests_are_selected_and_a_missing_address_warns_unless_waited_for() {
    with_both_tools(&["--guests", "3"], |lab, project| {
        let config = "name: db\ntags: a;b\nnet0: virtio=BC:24:11:00:03:00,bridge=vmbr0\n\
                      net1: virtio=BC:24:11:00:03:01,bridge=vmbr1\n";
        lab.define_vm("pve", 300, config);
        lab.control(&["start", "300"]);
        lab.sh("pve", "pvesh set /pools/lab --vms 201");
        lab.control(&["stop", "202"]);
        project.write(
            r#"
            data "proxmox_addresses" "some" {
              for_each = {
                all = {}, vmid = { vmids = [200] }, name = { names = ["vm-201", "d*"] }
                tag = { tags = ["b"] }, pool = { pool = "lab" }, none = { vmids = [] }
              }
              vmids = try(each.value.vmids, null)
              names = try(each.value.names, null)
              tags  = try(each.value.tags, null)
              pool  = try(each.value.pool, null)
            }
            output "vmids" { value = { for key, it in data.proxmox_addresses.some : key => keys(it.guests) } }
            output "all" { value = { for it in ["addresses", "guests"] : it => data.proxmox_addresses.some["all"][it] } }
            "#,
        );
        let applied = project.command(&["apply", "-auto-approve"]).succeeds();
        applied.says("Warning: guest 202 has no address").says("202 (vm-202): stopped:");
        let vmids = json!({
            "all": ["200", "201", "202", "300"], "vmid": ["200"], "name": ["201", "300"],
            "tag": ["300"], "pool": ["201"], "none": [],
        });
        assert_eq!(project.output("vmids"), vmids);
        let all = project.output("all");
        assert_eq!(all["addresses"], lab.real_addresses());
        assert_eq!(all["guests"]["202"]["problem"]["code"], "stopped");
        let nics = &all["guests"]["300"]["nics"];
        assert_eq!(nics[0]["addresses"][0]["ip"], lab.address(300));
        assert_eq!([&nics[1]["mac"], &nics[1]["bridge"]], ["BC:24:11:00:03:01", "vmbr1"]);

        project.write(
            r#"
            data "proxmox_addresses" "waited" {
              vmids = [202]
              wait  = "1s"
            }
            data "proxmox_addresses" "misspelt" { names = ["bd"] }
            "#,
        );
        let refused = project.command(&["plan"]).exits(1);
        refused.says("Error: guest 202 has no address within 1s").says("no guest matches 'bd'");
    });
}

#[test]
fn a_dead_node_is_waited_for_once_and_not_for_each_of_its_guests() {
    // `with_tool` is not used here, because the API in its lab gives up on a dead node at once.
    lab(&["--guests", "12", "--nodes", "2"], |lab| {
        lab.pvelink(&["setup"]).succeeds();
        lab.pvelink(&["provider", "install"]).succeeds();
        let project = Project::new("tofu", "project");
        project.write(&hcl(r#"provider "proxmox" { pm_log_enable = true }
            data "proxmox_addresses" "each" { count = 6; vmids = [201 + 2 * count.index] }"#));
        lab.control(&["node", "pve2", "hung"]);
        let before = requests().len();
        project.command(&["plan", "-parallelism=1"]).succeeds().says("node-unreachable");
        let log = std::fs::read_to_string(project.folder.join("terraform-plugin-proxmox.log"));
        // A second login attempt may have finished in the background.
        let logins = log.unwrap().matches("no direct login to pve2").count();
        assert!((1..=2).contains(&logins), "{logins} logins were tried");
        let is_passed_on = |it: &&Value| it["path"].as_str().unwrap().starts_with("/nodes/pve2/");
        assert_eq!(requests()[before..].iter().filter(is_passed_on).count(), 1);
    });
}
