//! Access as code, in what only a lab can stage. The acceptance suite has the ordinary life cycle.

mod records;

use pvelink_tests::terraform::Project;
use pvelink_tests::{Lab, Run, try_lab};

use crate::vm::{Report, hcl};

/// A lab in which `pvelink setup` has not run, and a project with only the variables named.
fn story(tool: &'static str, options: &[&str], story: impl FnOnce(&Lab, &mut Project)) {
    let outcome = try_lab(tool, options, |lab| {
        lab.control(&["api", "hurry"]);
        lab.pvelink(&["provider", "install"]).succeeds();
        let mut project = Project::new(tool, "project");
        project.variables =
            variables(&["PM_API_URL", "PVELINK_CA", "PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET"]);
        story(lab, &mut project);
    });
    outcome.unwrap_or_else(|output| panic!("the test failed under {tool}:\n{output}"));
}

pub fn variables(names: &[&str]) -> Vec<(String, String)> {
    names.iter().map(|name| ((*name).to_owned(), std::env::var(name).unwrap())).collect()
}

/// One resource, in a file named like it.
pub fn declare(project: &Project, kind: &str, name: &str, arguments: &str) {
    let text = format!(r#"resource "proxmox_{kind}" "{name}" {{ {arguments} }}"#);
    project.write_file(&format!("{name}.tf"), &hcl(&text));
}

/// Runs a command such as `apply -auto-approve`.
pub fn report(project: &Project, line: &str) -> Report {
    project.command(&line.split(' ').collect::<Vec<_>>()).arg("-json").outcome().into()
}

/// An attribute in the state. Null if there is no such resource.
pub fn attribute(project: &Project, resource: &str, name: &str) -> serde_json::Value {
    let state = project.state();
    let found = state["resources"].as_array().unwrap().iter().find(|it| it["name"] == resource);
    found.map(|it| it["instances"][0]["attributes"][name].clone()).unwrap_or_default()
}
