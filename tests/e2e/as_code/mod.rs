//! Tests the Terraform resources for access control in situations that need a lab. The acceptance
//! suite covers their ordinary life cycle.

mod node_key;
mod records;
mod web_shell;

use pvelink_tests::terraform::{Project, hcl};
use pvelink_tests::{Lab, Run, fast_lab};

use crate::vm::TerraformReport;

pub const APPLY: &str = "apply -auto-approve";

/// Runs `body` in a lab where `pvelink setup` has not run. The project gets only the API's URL, CA
/// and token.
pub fn without_setup(tool: &'static str, options: &[&str], body: impl FnOnce(&Lab, &mut Project)) {
    fast_lab(tool, options, |lab| {
        lab.pvelink(&["provider", "install"]).succeeds();
        let mut project = Project::new(tool, "project");
        project.variables =
            variables(&["PM_API_URL", "PVELINK_CA", "PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET"]);
        body(lab, &mut project);
    });
}

/// The name and value of each of these environment variables that is set.
pub fn variables(names: &[&str]) -> Vec<(String, String)> {
    names.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?))).collect()
}

/// The variables of someone who has root's password, and neither a token nor an SSH login.
pub fn root_password() -> Vec<(String, String)> {
    let password = std::env::var("LAB_ROOT_PASSWORD").expect("LAB_ROOT_PASSWORD is root@pam's");
    let login = [("PM_USER".into(), "root@pam".into()), ("PM_PASS".into(), password)];
    [variables(&["PM_API_URL", "PVELINK_CA"]), login.into()].concat()
}

/// Declares one resource in the file `NAME.tf`.
pub fn declare(project: &Project, kind: &str, name: &str, arguments: &str) {
    let text = format!(r#"resource "proxmox_{kind}" "{name}" {{ {arguments} }}"#);
    project.write_file(&format!("{name}.tf"), &hcl(&text));
}

/// Runs a command such as `apply -auto-approve`.
pub fn report(project: &Project, line: &str) -> TerraformReport {
    project.command(&line.split(' ').collect::<Vec<_>>()).arg("-json").outcome().into()
}

/// An attribute of a resource such as `pool.ci`. Null if the state has no such resource.
pub fn attribute(project: &Project, resource: &str, name: &str) -> serde_json::Value {
    let state = project.state();
    let (kind, label) = resource.split_once('.').unwrap();
    let is_it =
        |it: &&serde_json::Value| it["type"] == format!("proxmox_{kind}") && it["name"] == label;
    let found = state["resources"].as_array().unwrap().iter().find(is_it);
    found.map(|it| it["instances"][0]["attributes"][name].clone()).unwrap_or_default()
}
