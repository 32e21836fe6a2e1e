//! Tests the folders of `examples/` that use the provider.

use pvelink_tests::terraform::{Project, with_both_tools, with_tool};
use pvelink_tests::{Run, repo_root};
use serde_json::Value;

fn copy(project: &Project, example: &str, files: &[&str]) {
    for file in files {
        let path = repo_root().join("examples").join(example).join(file);
        project.write_file(file, &std::fs::read_to_string(path).unwrap());
    }
}

#[test]
fn the_data_source_works_under_its_own_name_beside_another_provider() {
    with_both_tools(&["--guests", "2"], |lab, project| {
        // The example's `main.tf` needs a provider from the registry, so `terraform_data` replaces
        // its VMs.
        let example = repo_root().join("examples/beside-another-provider/addresses.tf");
        let example = std::fs::read_to_string(example).unwrap();
        project.write_file(
            "versions.tf",
            &example.replace("proxmox = { source = \"bpg/proxmox\" }", ""),
        );
        project.write(
            r#"
            resource "terraform_data" "vms" { input = [200, 201] }
            locals { vmids = terraform_data.vms.output }
            "#,
        );
        project.apply();
        assert_eq!(project.output("addresses"), lab.real_addresses());
    });
}

#[test]
fn the_clones_example_outputs_the_dhcp_addresses() {
    with_tool("tofu", &[], |lab, project| {
        copy(project, "clones", &["main.tf", "versions.tf"]);
        project.write_file("terraform.tfvars", "vms = 2\ntemplate = \"template\"\ncicustom = null");
        project.apply();
        assert_eq!(project.output("addresses"), lab.real_addresses());
        assert_eq!(lab.real_addresses().as_object().unwrap().len(), 2);
        project.destroy();
    });
}

#[test]
fn a_talos_node_that_leaves_its_lease_for_a_static_address_changes_no_vm() {
    with_tool("terraform", &[], |lab, project| {
        // `talos.tf` needs real Talos nodes.
        copy(project, "talos", &["vms.tf"]);
        let iso = lab.file("pve", "/var/lib/vz/template/iso/metal-amd64.iso");
        std::fs::create_dir_all(iso.parent().unwrap()).unwrap();
        std::fs::write(iso, "an image").unwrap();
        project.command(&["apply", "-auto-approve"]).succeeds();
        let mut addresses = lab.real_addresses();
        assert_eq!(addresses.as_object().unwrap().len(), 9);
        assert_eq!(project.output("addresses"), addresses);

        let free = (200..250).map(|host| format!("198.18.0.{host}"));
        let address = free.into_iter().find(|ip| !addresses.to_string().contains(ip)).unwrap();
        lab.sh("200", &format!("ip addr flush dev eth0; ip addr add {address}/24 dev eth0"));
        project.command(&["plan", "-out=plan"]).succeeds();
        let plan = project.command(&["show", "-json", "plan"]).succeeds().json();
        let changes = plan["resource_changes"].as_array().unwrap();
        let actions: Vec<&Value> = changes.iter().map(|it| &it["change"]["actions"][0]).collect();
        assert_eq!(actions, ["no-op"; 9]);
        addresses["200"] = address.into();
        assert_eq!(plan["output_changes"]["addresses"]["after"], addresses);
        project.destroy();
    });
}
