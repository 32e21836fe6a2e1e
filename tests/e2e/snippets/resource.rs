//! Tests the resource `proxmox_snippet`.

use std::fs;

use pvelink_tests::terraform::{Project, hcl, with_both_tools};
use pvelink_tests::{Lab, Run, RunOutcome};
use serde_json::json;

use super::{ONE, TWO, add_share, copies, file};

const VM: &str = r#"resource "proxmox_vm_qemu" "web" { name = "web"; target_node = "pve2"
    vm_state = "stopped"; cicustom = "vendor=${proxmox_snippet.a.id}"
    disk { slot = "ide2"; type = "cloudinit"; storage = "local-lvm" } }
    output "uuid" { value = proxmox_vm_qemu.web.smbios[0].uuid }"#;

fn declare(project: &Project, resource: &str, body: &str) {
    let text = hcl(&format!(r#"resource "proxmox_snippet" "{resource}" {{ {body} }}"#));
    project.write_file(&format!("{resource}.tf"), &text);
}

fn run(project: &Project, line: &str) -> RunOutcome {
    project.command(&line.split(' ').collect::<Vec<_>>()).outcome()
}

#[track_caller]
fn apply(project: &Project) -> RunOutcome {
    run(project, "apply -auto-approve").exits(0)
}

#[test]
fn a_snippet_is_edited_repaired_and_replaced_while_a_vm_uses_it() {
    with_both_tools(&["--nodes", "2"], |lab, project| {
        let share = add_share(lab);
        project.write(&hcl(VM));
        declare(project, "a", r#"name = "a.yml"; content = file("a.yml")"#);
        declare(project, "shared", r#"name = "s.yml"; storage = "nas"; content = file("a.yml")"#);
        project.write_file("a.yml", "#cloud-config\na: b: c\n");
        run(project, "plan").exits(1).says("not valid YAML at line 2");
        project.write_file("a.yml", &format!("\u{feff}{}", ONE.replace('\n', "\r\n")));
        let applied = apply(project);
        assert!(!applied.stdout.contains("Warning"), "{applied}");
        assert_eq!(copies(lab, "a.yml"), [ONE, ONE]);
        project.write_file("a.yml", ONE);
        project.assert_empty_plan();
        let uuid = project.output("uuid");
        assert!(uuid.is_string());

        fs::remove_file(file(lab, "pve2", "a.yml")).unwrap();
        fs::write(share.join("s.yml"), "by hand\n").unwrap();
        apply(project)
            .says("stale_nodes")
            .says("- by hand")
            .says("0 added, 2 changed, 0 destroyed");
        assert_eq!(copies(lab, "a.yml"), [ONE, ONE]);
        assert_eq!(fs::read_to_string(share.join("s.yml")).unwrap(), ONE);

        // The content is known only after apply, and the copy that the VM does not need is removed.
        project.write_file(
            "later.tf",
            &hcl(r#"resource "terraform_data" "later" { input = file("a.yml") }"#),
        );
        project.write_file("a.yml", TWO);
        declare(
            project,
            "a",
            r#"name = "a.yml"; nodes = ["pve2"]; content = terraform_data.later.output"#,
        );
        apply(project).says("1 added, 2 changed, 0 destroyed");
        assert_eq!(copies(lab, "a.yml"), ["-", TWO]);

        replacing_keeps_the_file(lab, project);
        assert_eq!(project.output("uuid"), uuid);

        // A new name gives a new id, which replaces the VM. The old VM is destroyed before the old
        // file.
        declare(project, "a", r#"name = "b.yml"; content = file("a.yml")"#);
        apply(project).says("2 added, 0 changed, 2 destroyed");
        assert_eq!([copies(lab, "a.yml"), copies(lab, "b.yml")], [["-", "-"], [ONE, ONE]]);

        import_accepts_the_existing_file_that_create_refuses(lab, project);

        lab.define_vm("pve", 300, "cicustom: user=local:snippets/b.yml\n");
        run(project, "destroy -auto-approve")
            .exits(1)
            .says("local:snippets/b.yml is in use by VM 300");
        assert_eq!(copies(lab, "b.yml"), [ONE, ONE]);
        lab.define_vm("pve", 300, "name: other\n");
        project.destroy();
        assert_eq!([copies(lab, "b.yml"), copies(lab, "c.yml")], [["-", "-"]; 2]);
        assert!(!share.join("s.yml").exists());
    });
}

/// Replaces two snippets. `a` is destroyed first, while a VM uses it. `shared` has
/// `create_before_destroy`.
fn replacing_keeps_the_file(lab: &Lab, project: &Project) {
    project.write_file("a.yml", ONE);
    let first = "lifecycle { create_before_destroy = true }";
    declare(
        project,
        "shared",
        &format!(r#"name = "s.yml"; storage = "nas"; content = {}; {first}"#, json!(TWO)),
    );
    run(project, "apply -auto-approve -replace=proxmox_snippet.a -replace=proxmox_snippet.shared")
        .exits(0)
        .says("2 added, 1 changed, 2 destroyed");
    assert_eq!(copies(lab, "a.yml"), ["-", ONE]);
    assert_eq!(fs::read_to_string("/run/lab/nas/snippets/s.yml").unwrap(), TWO);
}

fn import_accepts_the_existing_file_that_create_refuses(lab: &Lab, project: &Project) {
    let put = ["snippet", "put", "-", "--name", "c.yml", "--owner", "default", "--nodes", "pve"];
    lab.pvelink(&put).begin_with(TWO).outcome().exits(0);
    declare(project, "c", r#"name = "c.yml"; content = file("a.yml")"#);
    run(project, "apply -auto-approve").exits(1).says("exists, with other content");
    assert_eq!(copies(lab, "c.yml"), [TWO, "-"]);

    declare(project, "c", &format!(r#"name = "c.yml"; nodes = ["pve"]; content = {}"#, json!(TWO)));
    run(project, "import proxmox_snippet.c local:snippets/c.yml").exits(0);
    project.assert_empty_plan();
}
