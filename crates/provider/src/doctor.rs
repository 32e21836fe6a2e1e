//! `doctor`'s checks of the workstation: that Terraform is installed, and that no variable for it
//! is misspelt.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use pvelink_cluster::doctor::CheckResult;
use pvelink_cluster::doctor::CheckStatus::{Fail, Note, Pass};
use pvelink_connect::{Environment, SettingKey, read_text};
use strsim::damerau_levenshtein;

const PREFIX: &str = "TF_VAR_";

/// `project` is the folder with the Terraform configuration.
pub fn run_checks(project: &Path) -> Vec<CheckResult> {
    let environment = Environment::current();
    let mut results = misspelt_variables(&environment, &declared_variables(project));
    results.push(installed(&environment));
    results
}

/// The names of the `variable` blocks in a folder's configuration.
fn declared_variables(project: &Path) -> BTreeSet<String> {
    let files =
        std::fs::read_dir(project).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_configuration = |path: &Path| {
        path.is_file() && path.extension().is_some_and(|end| end == "tf" || end == "tofu")
    };
    let texts =
        files.filter(|path| is_configuration(path)).filter_map(|path| read_text(&path).ok());
    let declared = |line: &str| {
        let mut words = line
            .split(|c: char| c.is_whitespace() || "\"{".contains(c))
            .filter(|word| !word.is_empty());
        words.next().filter(|word| *word == "variable").and(words.next()).map(str::to_owned)
    };
    texts.flat_map(|text| text.lines().filter_map(declared).collect::<Vec<_>>()).collect()
}

/// Terraform ignores a `TF_VAR_` that no block declares, and then prompts for the one it lacks.
fn misspelt_variables(environment: &Environment, declared: &BTreeSet<String>) -> Vec<CheckResult> {
    let mut known: Vec<_> = declared.iter().map(|name| format!("{PREFIX}{name}")).collect();
    known.extend(SettingKey::ALL.iter().map(|field| field.variable.to_owned()));
    let is_name = |name: &str| {
        name.len() <= 200 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let result = |name: &str| {
        let typos = known.iter().filter(|known| is_typo(name, known));
        let near = typos.min_by_key(|known| damerau_levenshtein(name, known));
        let meant = near.cloned().or_else(|| with_proxmox_corrected(name))?;
        let text = format!("{name} looks like a misspelling of {meant}, and is ignored");
        let hint = format!("export {meant}=\"${name}\"; unset {name}");
        (is_name(&meant) && environment.get(&meant).is_none())
            .then(|| Fail.on("variables", text).with_hint(hint))
    };
    let is_unknown = |name: &&str| is_name(name) && known.iter().all(|known| known != name);
    environment.names().filter(is_unknown).filter_map(result).collect()
}

fn is_typo(typed: &str, known: &str) -> bool {
    let letters = |name: &str| name.chars().filter(|c| !c.is_ascii_digit()).collect::<String>();
    let max_distance = match known.trim_start_matches(PREFIX).len() {
        0..8 => 0,
        8..14 => 1,
        _ => 2,
    };
    // node1 is not a typo of node2.
    letters(typed) != letters(known)
        && damerau_levenshtein(&typed.to_lowercase(), &known.to_lowercase()) <= max_distance
}

/// Corrects a word such as `promox`. This works with no configuration to compare with.
fn with_proxmox_corrected(name: &str) -> Option<String> {
    let is_misspelt = |word: &str| {
        damerau_levenshtein(word, "proxmox") == 1 && word.chars().all(|c| c.is_ascii_lowercase())
    };
    let words = name.strip_prefix(PREFIX)?.split('_');
    let corrected = words.map(|word| if is_misspelt(word) { "proxmox" } else { word }).join("_");
    Some(format!("{PREFIX}{corrected}")).filter(|corrected| corrected != name)
}

fn installed(environment: &Environment) -> CheckResult {
    let folders = std::env::split_paths(environment.get("PATH").unwrap_or_default());
    let mut tools = folders.flat_map(|folder| ["terraform", "tofu"].map(|tool| folder.join(tool)));
    if let Some(tool) = tools.find(|tool| tool.is_file()) {
        return Pass.on("terraform", tool.display().to_string());
    }
    let os_release = read_text(Path::new("/etc/os-release")).unwrap_or_default();
    let (terraform, tofu) = install_commands(std::env::consts::OS, &os_release);
    Note.on("terraform", "neither Terraform nor OpenTofu is installed")
        .with_hint(format!("for Terraform: {terraform}"))
        .with_hint(format!("or for OpenTofu: {tofu}"))
}

/// How to install Terraform, and how to install OpenTofu.
fn install_commands(os: &str, os_release: &str) -> (String, String) {
    let value = |key: &str| {
        let value =
            os_release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
        Some(value.trim_matches(['"', '\'']))
    };
    let family: Vec<_> =
        ["ID", "ID_LIKE"].into_iter().filter_map(value).flat_map(str::split_whitespace).collect();
    let is = |ids: &[&str]| family.iter().any(|id| ids.contains(id));
    let tofu = |method| {
        format!(
            "curl -fsSL https://get.opentofu.org/install-opentofu.sh -o install-opentofu.sh && sh install-opentofu.sh --install-method {method}"
        )
    };
    if os == "macos" {
        ("brew install hashicorp/tap/terraform".to_owned(), "brew install opentofu".to_owned())
    } else if let Some(codename) =
        value("UBUNTU_CODENAME").or(value("VERSION_CODENAME")).filter(|_| is(&["debian", "ubuntu"]))
    {
        let (site, key) =
            ("https://apt.releases.hashicorp.com", "/usr/share/keyrings/hashicorp.asc");
        let terraform = format!(
            "curl -fsSL {site}/gpg | sudo tee {key} >/dev/null && echo 'deb [signed-by={key}] {site} {codename} main' \
             | sudo tee /etc/apt/sources.list.d/hashicorp.list && sudo apt update && sudo apt install terraform"
        );
        (terraform, tofu("deb"))
    } else if is(&["rhel", "fedora", "centos"]) {
        let folder = match family[0] {
            "fedora" => "fedora",
            "amzn" => "AmazonLinux",
            _ => "RHEL",
        };
        let terraform = format!(
            "curl -fsSL https://rpm.releases.hashicorp.com/{folder}/hashicorp.repo \
             | sudo tee /etc/yum.repos.d/hashicorp.repo && sudo dnf install terraform"
        );
        (terraform, tofu("rpm"))
    } else {
        ("see https://developer.hashicorp.com/terraform/install".to_owned(), tofu("standalone"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixes(set: &[&str], declared: &[&str]) -> Vec<String> {
        let environment = set.iter().map(|name| (*name, "hunter2")).collect();
        let results = misspelt_variables(
            &environment,
            &declared.iter().map(|name| (*name).to_owned()).collect(),
        );
        let meant = |result: &CheckResult| {
            let hint = result.hints[0].worded(|_| None).unwrap();
            hint.strip_prefix("export ").unwrap().split_once('=').unwrap().0.to_owned()
        };
        results.iter().map(meant).collect()
    }

    #[test]
    fn a_typo_is_matched_to_the_variable_that_was_meant() {
        assert_eq!(fixes(&["TF_VAR_promox_api_url"], &[]), ["TF_VAR_proxmox_api_url"]);
        assert_eq!(fixes(&["TF_VAR_api_tokne"], &["api_token"]), ["TF_VAR_api_token"]);
        assert_eq!(fixes(&["TF_VAR_NODE"], &["node"]), ["TF_VAR_node"]);
        assert_eq!(fixes(&["TF_VARS_api_token"], &["api_token"]), ["TF_VAR_api_token"]);
        assert_eq!(fixes(&["PM_API_TOKEN_SECERT"], &[]), ["PM_API_TOKEN_SECRET"]);
    }

    #[test]
    fn names_that_are_merely_alike_are_left_alone() {
        assert_eq!(fixes(&["TF_VAR_promox_api_url"], &["promox_api_url"]), [""; 0]);
        assert_eq!(fixes(&["TF_VAR_promox_url", "TF_VAR_proxmox_url"], &[]), [""; 0]);
        assert_eq!(
            fixes(&["TF_VAR_target_node1", "TF_VAR_ram", "PM_LOG"], &["target_node2", "rom"]),
            [""; 0]
        );
    }

    #[test]
    fn variables_are_found_however_the_file_was_saved() {
        let project = tempfile::tempdir().unwrap();
        std::fs::write(
            project.path().join("main.tf"),
            "\u{feff}variable \"a\" {}\r\n# variable \"b\" {}\r\n\tvariable c{\r\n}",
        )
        .unwrap();
        assert_eq!(Vec::from_iter(declared_variables(project.path())), ["a", "c"]);
    }

    #[test]
    fn each_system_gets_its_own_way_to_install() {
        for (os, release, terraform, tofu) in [
            (
                "linux",
                "ID=debian\nVERSION_CODENAME=trixie",
                "hashicorp.com trixie main",
                "method deb",
            ),
            (
                "linux",
                "ID=linuxmint\nID_LIKE=\"ubuntu debian\"\nVERSION_CODENAME=wilma\nUBUNTU_CODENAME=noble",
                "com noble main",
                "method deb",
            ),
            (
                "linux",
                "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"",
                "/RHEL/hashicorp.repo",
                "method rpm",
            ),
            ("linux", "ID=fedora", "/fedora/hashicorp.repo", "method rpm"),
            ("macos", "", "brew install hashicorp/tap/terraform", "brew install opentofu"),
            ("linux", "ID=arch", "terraform/install", "method standalone"),
        ] {
            let commands = install_commands(os, release);
            assert!(commands.0.contains(terraform) && commands.1.ends_with(tofu), "{commands:?}");
        }
    }
}
