//! Tests `pvelink external`, by itself and under Terraform.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use pvelink_tests::{Lab, Run, RunOutcome, lab, program, repo_root};
use serde_json::json;

use crate::ip::{SPARE_IS_STOPPED, define_sample_guests};

const PROJECT: &str = "/run/lab/project";

fn external(lab: &Lab, query: &str) -> RunOutcome {
    lab.pvelink(&["external"]).begin_with(query).outcome()
}

/// `PATH`, with the built programs and the tools that `cargo xtask tools` keeps.
fn search_path() -> Vec<PathBuf> {
    let built = program("pvelink").with_file_name("");
    let path = std::env::var_os("PATH").unwrap();
    let tools = built.join("../tools/bin");
    [built].into_iter().chain(std::env::split_paths(&path)).chain([tools]).collect()
}

fn terraform(arguments: &str) -> Command {
    let mut terraform = Command::new("terraform");
    terraform.args(arguments.split(' ')).arg("-no-color").current_dir(PROJECT);
    terraform.env("PATH", std::env::join_paths(search_path()).unwrap());
    terraform.env("CHECKPOINT_DISABLE", "1").env("TF_CLI_CONFIG_FILE", "/dev/null");
    terraform
}

/// Copies the example, and initialises it from a folder that holds the real `external` provider.
fn init_example() {
    Command::new("cp").arg("-r").arg(repo_root().join("examples/external")).arg(PROJECT).succeeds();
    let name = "terraform-provider-external";
    let provider =
        search_path().into_iter().map(|folder| folder.join(name)).find(|file| file.exists());
    let provider =
        provider.expect("terraform-provider-external is missing; run `cargo xtask tools`");
    // Terraform takes the version from the folder's name, and the example accepts any.
    let processor = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let folder = PathBuf::from(format!(
        "/run/lab/plugins/registry.terraform.io/hashicorp/external/2.0.0/linux_{processor}"
    ));
    fs::create_dir_all(&folder).unwrap();
    fs::copy(provider, folder.join(name)).unwrap();
    terraform("init -plugin-dir=/run/lab/plugins").succeeds();
}

#[test]
fn the_example_prints_nine_addresses_under_terraform() {
    lab(&["--guests", "9"], |lab| {
        init_example();
        let applied = terraform("apply -auto-approve").succeeds().stdout;
        let lines = (200..209).map(|vmid| format!("  \"{vmid}\" = \"{}\"\n", lab.address(vmid)));
        let expected =
            format!("\nqemu_ip_addresses = tomap({{\n{}}})\n", lines.collect::<Vec<_>>().concat());
        assert!(applied.ends_with(&expected), "{applied}");
    });
}

#[test]
fn terraform_passes_a_query_on_and_shows_an_error_with_its_fix() {
    lab(&[], |lab| {
        define_sample_guests(lab);
        init_example();
        let block = r#"
            variable "guests" { type = string }
            data "external" "some" {
              program = ["pvelink", "external"]
              query   = { guests = var.guests, wait = true, strict = true, wait_port = null }
            }
            output "some" { value = data.external.some.result }"#;
        fs::write(format!("{PROJECT}/main.tf"), block).unwrap();
        terraform("apply -auto-approve -var guests=talos-cp-1,300").succeeds();
        let output = terraform("output -json").succeeds().json();
        assert_eq!(output["some"]["value"], json!({"200": "198.18.0.97", "300": "198.18.0.108"}));

        let failed = terraform("apply -auto-approve -var guests=tallos").exits(1);
        assert!(failed.stderr.contains("error: no guest matches 'tallos'\nfix: "), "{failed}");
    });
}

#[test]
fn the_query_keys_match_the_options_of_pvelink_ip() {
    lab(&[], |lab| {
        define_sample_guests(lab);
        for (query, vmids) in [
            ("", &["200", "201", "300"][..]),
            ("{}", &["200", "201", "300"]),
            (r#"{"guests": "200, db"}"#, &["200", "300"]),
            (r#"{"guests": "200-201 db"}"#, &["200", "201", "300"]),
            (r#"{"tag": "talos", "pool": "lab"}"#, &["201"]),
            (r#"{"guests": "db", "wait": "2m", "nic": "net0", "strict": "true"}"#, &["300"]),
            (r#"{"guests": "db", "wait": "false", "nic": "", "pool": null}"#, &["300"]),
            (r#"{"guests": "db", "ssh": "root@pve", "subnet": "vmbr0=198.18.0.0/24"}"#, &["300"]),
            ("\u{feff}{\r\n\"guests\": 300\r\n}\r\n", &["300"]),
        ] {
            let mut expected = lab.real_addresses();
            expected.as_object_mut().unwrap().retain(|vmid, _| vmids.contains(&vmid.as_str()));
            assert_eq!(external(lab, query).exits(0).json(), expected, "{query}");
        }
    });
}

#[test]
fn a_named_guest_with_no_address_fails_the_plan() {
    lab(&[], |lab| {
        define_sample_guests(lab);
        assert_eq!(external(lab, r#"{"guests": "db spare"}"#).exits(3).stderr, SPARE_IS_STOPPED);
    });
}

#[test]
fn a_bad_query_gets_a_specific_error() {
    lab(&[], |lab| {
        let huge = format!(r#"{{"guests": "{}"}}"#, "200,".repeat(1 << 20));
        for (query, error) in [
            ("guests=200", "the query is not a JSON object: expected value at line 1 column 1"),
            (r#"["200"]"#, "the query is not a JSON object: invalid type: sequence"),
            (r#"{"gests": "200"}"#, "the query has the unknown key 'gests'\nfix: use guests, tag,"),
            (r#"{"format": "table"}"#, "the query has the unknown key 'format'"),
            (r#"{"\u001b[2J": ""}"#, r"the query has the unknown key '\u{1b}[2J'"),
            (r#"{"guests": ["200"]}"#, "the query's 'guests' is not text"),
            (r#"{"guests": ""}"#, "the query's 'guests' is empty"),
            (r#"{"strict": "maybe"}"#, "the query's 'strict' is 'maybe'"),
            (r#"{"wait": "soon"}"#, "in the query: invalid value 'soon'"),
            (r#"{"subnet": "198.18.0.0/33"}"#, "in the query: invalid value '198.18.0.0/33'"),
            (r#"{"ssh": "-oPort=22"}"#, "in the query: invalid value '-oPort=22'"),
            (&huge, "the query is larger than 1 MiB"),
        ] {
            let outcome = external(lab, query).exits(2);
            assert!(outcome.stderr.starts_with(&format!("error: {error}")), "{outcome}");
            assert_eq!(outcome.stdout, "");
        }
    });
}
