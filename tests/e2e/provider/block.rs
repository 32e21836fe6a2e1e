//! Tests the provider block: where credentials come from, and how the API is reached.

use std::os::unix::process::CommandExt;

use pvelink_tests::terraform::{Project, TOOLS, with_both_tools, with_tool};
use pvelink_tests::{Lab, Run, RunOutcome, fast_lab, wait_until};

use super::{ALL_ADDRESSES, WEB_CLONE, variable};
use crate::access::secrets::DevVault;
use crate::proxy::TestProxy;

/// A lab without `setup`, whose one guest has an agent. Only the API can then give its address.
fn with_only_the_api(tool: &'static str, body: impl FnOnce(&Lab, Project)) {
    fast_lab(tool, &["--guests", "1"], |lab| {
        lab.control(&["api", "agent", "200", "alive"]);
        lab.control(&["api", "refresh"]);
        lab.pvelink(&["provider", "install"]).succeeds();
        body(lab, Project::new(tool, "project"));
    });
}

/// HCL for a data source and an output called `name`, which use their own provider with the body
/// `block`.
fn aliased_data_source(name: &str, block: &str) -> String {
    format!(
        "provider \"proxmox\" {{\nalias = \"{name}\"\n{block}\n}}\n\
         data \"proxmox_addresses\" \"{name}\" {{ provider = proxmox.{name} }}\n\
         output \"{name}\" {{ value = data.proxmox_addresses.{name}.addresses }}\n"
    )
}

fn apply(project: &Project) -> RunOutcome {
    project.command(&["apply", "-auto-approve"]).succeeds()
}

/// The users and tokens that have made API requests.
fn users(lab: &Lab) -> Vec<String> {
    let log = lab.on("pve", &["pvelink-lab", "api", "log"]).succeeds().stdout;
    let requests = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let mut users: Vec<_> =
        requests.filter_map(|it| Some(it["user"].as_str()?.to_owned())).collect();
    users.sort();
    users.dedup();
    users
}

#[test]
fn credentials_come_from_the_environment_the_block_variables_or_the_vault_provider() {
    let [url, id, secret] = ["PM_API_URL", "PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET"];
    for tool in TOOLS {
        with_only_the_api(tool, |lab, mut project| {
            let vault = DevVault::start(false);
            let keys = [("url", url), ("token_id", id), ("token_secret", secret)];
            let pairs = keys.map(|(key, name)| format!("{key}={}", variable(name)));
            vault.cli(&["kv", "put", "secret/proxmox/terraform"]).args(pairs).succeeds();
            project.add_provider("vault");

            // The password is wrong, which shows that the token takes precedence.
            project.variables = [url, id, secret].map(|it| (it.to_owned(), variable(it))).into();
            let others =
                [("PM_USER", "root@pam"), ("PM_PASS", "wrong"), ("PM_TLS_INSECURE", "true")];
            project.variables.extend(others.map(|(name, value)| (name.into(), value.into())));
            project.write(&format!("provider \"vault\" {{}}\n{ALL_ADDRESSES}"));
            apply(&project);
            assert_eq!(project.output("addresses"), lab.real_addresses());
            assert_eq!(users(lab), [variable(id)]);

            project.variables =
                keys.map(|(key, it)| (format!("TF_VAR_{key}"), variable(it))).into();
            project.variables.extend(vault.variables.iter().map(|(a, b)| ((*a).into(), b.clone())));
            let token = |from: fn(&str) -> String| {
                let [url, id, secret] = keys.map(|(key, _)| from(key));
                format!(
                    "pm_api_url = {url}\npm_api_token_id = {id}\npm_api_token_secret = {secret}\npm_tls_insecure = true"
                )
            };
            let password = format!(
                "pm_api_url = {:?}\npm_user = \"root@pam\"\npm_password = {:?}\nca = {:?}",
                variable(url),
                variable("LAB_ROOT_PASSWORD"),
                variable("PVELINK_CA")
            );
            let parts = [
                keys.map(|(key, _)| format!("variable \"{key}\" {{}}\n")).concat(),
                "data \"vault_kv_secret_v2\" \"pve\" {\nmount = \"secret\"\nname = \"proxmox/terraform\"\n}\n".into(),
                aliased_data_source("password", &password),
                aliased_data_source("variables", &token(|key| format!("var.{key}"))),
                aliased_data_source("vault", &token(|key| format!("data.vault_kv_secret_v2.pve.data.{key}"))),
            ];
            project.write(&parts.concat());
            apply(&project);
            for name in ["password", "variables", "vault"] {
                assert_eq!(project.output(name), lab.real_addresses(), "{name}");
            }
            assert_eq!(users(lab), ["root@pam".to_owned(), variable(id)]);
        });
    }
}

#[test]
fn a_block_that_is_unknown_at_plan_time_creates_a_vm_and_finds_it() {
    with_both_tools(&[], |lab, project| {
        let configuration = r#"
            resource "terraform_data" "late" { input = "root@198.18.0.2" }
            provider "proxmox" { subnets = ["${split("@", terraform_data.late.output)[1]}/32"] }
            data "proxmox_addresses" "web" { vmids = [proxmox_vm_qemu.web.vmid] }
            output "addresses" { value = data.proxmox_addresses.web.addresses }
            "#;
        project.write(&[WEB_CLONE, configuration].concat());
        project.apply();
        assert_eq!(project.output("addresses"), lab.real_addresses());
        assert_eq!(lab.real_addresses().as_object().unwrap().len(), 1);
        project.destroy();
    });
}

#[test]
fn a_mistake_in_the_block_is_reported_with_its_fix() {
    with_only_the_api("terraform", |_, project| {
        let url = format!("pm_api_url = {:?}", variable("PM_API_URL"));
        let login = |user| format!("{url}\npm_user = \"{user}\"\npm_password = \"hunter2\"");
        let parts = [
            aliased_data_source("empty", ""),
            aliased_data_source("realm", &login("terraform")),
            aliased_data_source("trust", &login("root@pam")),
            aliased_data_source("parallel", "pm_parallel = 0"),
            aliased_data_source("headers", "pm_http_headers = \"hunter2\""),
            aliased_data_source("profile", "profile = \"work\""),
        ];
        project.write(&parts.concat());
        let refused = project.command(&["plan"]).exits(1);
        refused.says("the provider has no cluster to reach");
        refused.says("pm_user: the user has no realm").says("fix: set it to terraform@pve");
        refused.says("or give `ca` a copy of the node's /etc/pve/pve-root-ca.pem");
        refused.says("pm_parallel: it is not a whole number above 0").says(": pm_parallel = 0");
        refused.says("fix: write Name,value,Name,value").says("there is no profile 'work'");
    });
}

#[test]
fn a_refusal_names_the_token_the_privilege_the_path_and_a_fix_that_works() {
    with_tool("tofu", &[], |lab, project| {
        project.write(
            r#"
            resource "proxmox_vm_qemu" "web" {
              name        = "web"
              target_node = "pve"
              clone       = "template"
              vm_state    = "stopped"
              startup     = "order=2"
            }
            "#,
        );
        let refused = project.command(&["apply", "-auto-approve"]).exits(1);
        refused.says("Sys.Modify on / is not granted to the token pvelink-default@pve!");
        refused.says("fix: pvelink setup root@NODE --name default --allow startup");
        lab.pvelink(&["setup", "--name", "default", "--allow", "startup"]).succeeds();
        apply(project);
    });
}

#[test]
fn the_proxy_the_log_and_the_list_of_privileges_take_effect() {
    with_only_the_api("terraform", |lab, mut project| {
        let proxy = TestProxy::start("198.18.0.2:8006");
        let port = proxy.port;
        let names = ["PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET", "PVELINK_CA"];
        project.variables = names.map(|name| (name.to_owned(), variable(name))).into();
        project.variables.push(("PM_API_URL".into(), "https://198.18.0.2:8006/api2/json".into()));
        let by = |scheme| format!("pm_proxy_server = \"{scheme}://u:%40p@127.0.0.1:{port}\"");
        let others = "pm_log_enable = true\npm_log_levels = { _capturelog = \"\" }\n\
                      pm_minimum_permission_list = [\"VM.Audit\", \"VM.Fly\"]";
        let parts = [
            aliased_data_source("http", &by("http")),
            aliased_data_source("socks", &by("socks5")),
            aliased_data_source("log", others),
        ];
        project.write(&parts.concat());
        apply(&project).says("Warning: the token root@pam!lab lacks VM.Fly on /");
        assert_eq!(
            [project.output("http"), project.output("socks")],
            [lab.real_addresses(), lab.real_addresses()]
        );

        let socks = b"\x05\x01\x02\x01\x01u\x02@p\x05\x01\0\x01\xc6\x12\0\x02\x1f\x46";
        let http = "CONNECT 198.18.0.2:8006 HTTP/1.1\r\nHost: 198.18.0.2:8006\r\n\
                    Proxy-Authorization: Basic dTpAcA==\r\n\r\n";
        assert_eq!(Vec::from_iter(proxy.take_handshakes()), [socks, http.as_bytes()]);
        let log =
            std::fs::read_to_string(project.folder.join("terraform-plugin-proxmox.log")).unwrap();
        assert!(log.contains("/qemu/200/agent/network-get-interfaces"), "{log}");
        assert!(!log.contains(&variable("PM_API_TOKEN_SECRET")));
    });
}

#[test]
fn the_provider_still_answers_when_ctrl_c_hits_its_process_group() {
    for tool in TOOLS {
        with_only_the_api(tool, |lab, mut project| {
            let names = ["PM_API_URL", "PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET", "PVELINK_CA"];
            project.variables = names.map(|name| (name.to_owned(), variable(name))).into();
            project.write(ALL_ADDRESSES);
            lab.control(&["api", "fault", "delay", "--seconds", "600", "--via", "api", "--always"]);
            let plan = project.command(&["plan"]).process_group(0).begin();
            wait_until("the provider asks the API", || {
                let log = lab.on("pve", &["pvelink-lab", "api", "log"]).succeeds();
                log.stdout.contains("/cluster/resources")
            });
            plan.signal("INT");
            plan.outcome().exits(1).says("Error: interrupted");
        });
    }
}
