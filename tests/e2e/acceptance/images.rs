//! Tests templates, ISOs and cloud-init disks with the token that `setup` creates. The node must be
//! able to reach this machine, and its storage `local` must accept imports, ISOs and snippets.

use std::fs;

use pvelink_api::{ApiCall, http::segment};
use pvelink_tests::Run;
use pvelink_tests::terraform::hcl;
use serde_json::Value;

use super::provider::ProviderProject;
use super::test_cluster::{TestCluster, on_proxmox};
use crate::templates::images::{WebServer, qcow2, raw, sh};

fn serve(cluster: &TestCluster) -> WebServer {
    fs::write(cluster.folder().join("a.img"), qcow2(1)).unwrap();
    fs::write(cluster.folder().join("raw.img"), raw()).unwrap();
    sh(cluster.folder(), "xz <raw.img >a.raw.xz; sha256sum *.img *.xz >SHA256SUMS");
    WebServer::serve(cluster.shell("echo $SSH_CLIENT").split(' ').next().unwrap(), cluster.folder())
}

/// The sizes of the files on `local` whose name contains the test's name. Also schedules those
/// files for deletion when the test ends.
fn sizes_of_test_files(cluster: &TestCluster, content: &str) -> Vec<u64> {
    let path = format!("/nodes/{}/storage/local/content", cluster.node);
    let all = cluster.call(ApiCall::get(&path).with("content", content));
    let own =
        all.as_array().unwrap().iter().filter(|it| it["volid"].to_string().contains(&cluster.name));
    let mut sizes = Vec::new();
    for file in own {
        cluster.delete_at_end(format!("{path}/{}", segment(&file["volid"].as_str().unwrap())));
        sizes.push(file["size"].as_u64().unwrap());
    }
    sizes.sort_unstable();
    sizes
}

/// The VMs whose name contains the test's name.
fn test_vms(cluster: &TestCluster) -> Vec<Value> {
    let all = cluster.call(ApiCall::get(format!("/nodes/{}/qemu", cluster.node)));
    let own =
        all.as_array().unwrap().iter().filter(|it| it["name"].to_string().contains(&cluster.name));
    own.cloned().collect()
}

#[test]
fn templates_are_made_from_files_and_urls_and_have_linked_clones() {
    on_proxmox(|cluster| {
        cluster.set_up(&[]);
        let (base, name) = (serve(cluster).base, &cluster.name);
        let create = |end: &str, words: &str| {
            let mut command =
                cluster.pvelink_with_profile(&["template", "create", &format!("{name}-{end}")]);
            command.args(["--nodes", cluster.node.as_str()]).args(words.split(' ')).outcome()
        };
        let make = |end: &str, words: &str| {
            let made = create(end, words).exits(0);
            let vmid =
                made.stdout.lines().nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
            cluster.delete_at_end(cluster.vm_path(vmid, ""));
            (vmid, cluster.call(ApiCall::get(cluster.vm_path(vmid, "/config"))))
        };
        let disk_has = |config: &Value, size: &str| {
            let disk = config["scsi0"].as_str().unwrap();
            assert!(
                disk.contains("base-") && disk.ends_with(size) && config["template"] == 1,
                "{config}"
            );
        };

        let line =
            "--image a.img --checksum SHA256SUMS --disk-size 128M --uefi --agent --ciuser me";
        let (template, config) = make("file", line);
        disk_has(&config, "size=128M");
        assert_eq!((&config["cpu"], &config["bios"]), (&"x86-64-v3".into(), &"ovmf".into()));
        create("file", line).exits(0).says("Nothing to change");
        create("file", &format!("{line} --memory 256")).exits(0).says("Set memory");
        let clone = |vmid| {
            ApiCall::post(cluster.vm_path(template, "/clone"))
                .with("newid", vmid)
                .flag("full", false)
        };
        cluster.make_vm(&cluster.setup_token_client(), clone).unwrap();

        for (end, file, size) in
            [("url", "a.img", "=64M"), ("raw", "raw.img", "=4M"), ("xz", "a.raw.xz", "=4M")]
        {
            disk_has(
                &make(end, &format!("--image {base}/{file} --checksum {base}/SHA256SUMS")).1,
                size,
            );
        }
        let wrong = format!("--image {base}/a.img --checksum {}", "0".repeat(64));
        create("bad", &wrong).exits(1).says("does not have the expected checksum");
        create("bad", &format!("--image {base}/none.img")).exits(1).says("404");
        create("bad", "--image a.img --disk-size 1M").exits(1).says("Proxmox only grows disks");
        assert_eq!(
            sizes_of_test_files(cluster, "import"),
            [256 << 10, 256 << 10, 256 << 10, 4 << 20, 4 << 20]
        );
        assert_eq!(
            (sizes_of_test_files(cluster, "snippets").len(), test_vms(cluster).len()),
            (1, 5)
        );
    });
}

#[test]
fn the_template_iso_and_cloud_init_disk_resources_are_created_and_destroyed() {
    on_proxmox(|cluster| {
        let (terraform, base) = (ProviderProject::new(cluster), serve(cluster).base);
        let (project, name, node) = (&terraform.project, &cluster.name, &cluster.node);
        let declare = |user_data: &str| {
            let text = format!(
                r#"resource "proxmox_template" "it" {{ name = "{name}"; image = "{base}/a.img"; nodes = ["{node}"]
                  cpu = "qemu64"; memory = 64; ciuser = "{user_data}"; cipassword = "a&b" }}
                resource "proxmox_storage_iso" "it" {{ url = "{base}/raw.img"; checksum = "{base}/SHA256SUMS"
                  filename = "{name}.iso"; storage = "local"; pve_node = "{node}" }}
                resource "proxmox_cloud_init_disk" "it" {{ name = "{name}"; storage = "local"; pve_node = "{node}"
                  user_data = "{user_data}" }}"#
            );
            project.write_file("images.tf", &hcl(&text));
        };
        declare("one");
        terraform.declare(
            "clone",
            "clone = proxmox_template.it.name; full_clone = false; memory = 64; define_connection_info = false
            disks { ide { ide0 { cdrom { iso = proxmox_storage_iso.it.id } } } }",
        );
        project.apply();
        declare("two");
        project.apply().says("1 added, 1 changed, 1 destroyed");
        project.destroy().says("stays on");
        assert_eq!(
            (test_vms(cluster), sizes_of_test_files(cluster, "iso")),
            (vec![], vec![54 << 10, 4 << 20])
        );

        // The next apply finds an identical ISO already there, so the project must not delete it.
        cluster.set_up(&["--allow", "delete-files"]);
        fs::remove_file(project.folder.join("clone.tf")).unwrap();
        project.command(&["apply", "-auto-approve"]).succeeds();
        project.destroy();
        assert_eq!(
            (sizes_of_test_files(cluster, "import"), sizes_of_test_files(cluster, "iso")),
            (vec![], vec![4 << 20])
        );
    });
}
