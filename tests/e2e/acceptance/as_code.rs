//! Tests the access resources and `setup --web-shell`. These tests also need root@pam's password.

use pvelink_api::{ApiCall, ApiToken, Credentials};
use pvelink_tests::Run;
use pvelink_tests::terraform::{Project, hcl};
use serde_json::{Value, json};

use super::test_cluster::{TestCluster, on_proxmox};
use crate::access::without_variables;
use crate::as_code::{APPLY, attribute, declare, report, root_password, variables};

fn project(cluster: &TestCluster, mut variables: Vec<(String, String)>) -> Project {
    let home = cluster.folder().display().to_string();
    let homes =
        ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|it| (it.to_owned(), home.clone()));
    cluster.pvelink(&["provider", "install"]).envs(homes.clone()).succeeds();
    variables.extend(homes);
    let mut project = Project::at("terraform", cluster.folder().join("project"));
    project.variables = variables;
    std::fs::create_dir(&project.folder).unwrap();
    let requirement = r#"required_providers { proxmox = { source = "pvelink/proxmox" } }"#;
    project.write_file("versions.tf", &hcl(&format!("terraform {{ {requirement} }}")));
    project
}

/// Deletes the state, and imports `resources` again.
fn reimport(project: &Project, resources: &[&str]) {
    let block = |name: &&str| {
        format!("import {{ to = proxmox_{name}; id = {} }}\n", attribute(project, name, "id"))
    };
    project.write_file("imports.tf", &hcl(&resources.iter().map(block).collect::<String>()));
    std::fs::remove_file(project.folder.join("terraform.tfstate")).unwrap();
    project.apply().says(&format!("{} imported, 0 added, 0 changed, 0 destroyed", resources.len()));
    project.write_file("imports.tf", "");
}

#[test]
fn access_resources_are_created_repaired_changed_imported_and_destroyed() {
    on_proxmox(|cluster| {
        let token_login = ["PM_API_URL", "PVELINK_CA", "PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET"];
        let (mut project, name) = (project(cluster, variables(&token_login)), &cluster.name);
        let (user, role) = (format!("/access/users/{name}@pve"), format!("/access/roles/{name}"));
        let (token, pool) = (format!("{user}/token/tf"), format!("/pools/{name}"));
        let write = |project: &Project,
                     [of_role, of_user, of_token, of_acl, of_pool]: [&str; 5]| {
            declare(project, "role", "role", &format!(r#"role_id = "{name}"; {of_role}"#));
            declare(project, "user", "user", &format!(r#"user_id = "{name}@pve"; {of_user}"#));
            let common = r#"user_id = proxmox_user.user.id; token_name = "tf""#;
            declare(project, "user_token", "token", &format!("{common}; {of_token}"));
            let common =
                r#"path = "/pool/${proxmox_pool.pool.poolid}/"; role_id = proxmox_role.role.id"#;
            declare(
                project,
                "acl",
                "acl",
                &format!("{common}; token_id = proxmox_user_token.token.id; {of_acl}"),
            );
            declare(project, "pool", "pool", &format!(r#"poolid = "{name}"; {of_pool}"#));
        };
        let text = r#"comment = " 100% ü: a&b=c+d\nline two ""#;
        let until = r#"expiration_date = "2100-01-01T00:00:00Z""#;
        write(
            &project,
            [
                r#"privileges = ["VM.Audit", "Pool.Audit"]"#,
                &format!(
                    r#"{text}; {until}; password = "first&password"; email = "a@example.org"; first_name = "0""#
                ),
                &format!("{text}; {until}"),
                "propagate = false",
                text,
            ],
        );
        for path in [&user, &role, &pool] {
            cluster.delete_at_end(path.clone());
        }
        project.apply();
        let get = |path: &str| cluster.call(ApiCall::get(path));
        let stored = || [get(&role), get(&user), get(&pool), get(&token)];
        let first = stored();
        assert_eq!(first[0], json!({"VM.Audit": 1, "Pool.Audit": 1}));
        assert_eq!([&first[1]["expire"], &first[3]["expire"]], [4_102_444_800_u64; 2]);
        for record in &first[1..] {
            assert_eq!(record["comment"], "100% ü: a&b=c+d\nline two");
        }
        let logs_in = |credentials| cluster.block_on(cluster.client(credentials).version()).is_ok();
        let with = |password: &str| Credentials::Password {
            user: format!("{name}@pve").parse().unwrap(),
            password: password.into(),
            otp: None,
        };
        assert!(logs_in(with("first&password")));
        let secret = attribute(&project, "user_token.token", "secret").as_str().unwrap().into();
        let made =
            Credentials::Token(ApiToken { id: format!("{name}@pve!tf").parse().unwrap(), secret });

        cluster.call(ApiCall::put(&role).with("privs", "VM.Audit,VM.Console"));
        cluster.call(ApiCall::put(&user).flag("enable", false).with("lastname", "Else"));
        cluster.call(ApiCall::put(&token).flag("privsep", false));
        cluster.call(ApiCall::put(&pool).with("comment", "else"));
        let acl =
            ApiCall::put("/access/acl").with("path", format!("/pool/{name}")).with("roles", name);
        cluster.call(acl.with("tokens", format!("{name}@pve!tf")));
        let repaired = report(&project, APPLY).exits(0);
        assert_eq!(
            repaired.changes(),
            ["acl", "pool", "role", "token", "user"].map(|it| format!("update {it}"))
        );
        repaired.has_no_diagnostic_for("token");
        assert_eq!(stored(), first);

        project.variables.retain(|(name, _)| !name.starts_with("PM_API_TOKEN"));
        project.variables.extend(root_password());
        write(
            &project,
            ["privileges = []", r#"password = "second password""#, "", "", r#"comment = """#],
        );
        project.apply().says("0 added, 5 changed, 0 destroyed");
        assert_eq!([get(&role), get(&token)], [json!({}), json!({"privsep": 1, "expire": 0})]);
        assert!(logs_in(with("second password")) && logs_in(made.clone()));

        write(&project, ["privileges = []", "", "", "", r#"comment = """#]);
        reimport(&project, &["role.role", "user.user", "user_token.token", "acl.acl", "pool.pool"]);
        assert_eq!(attribute(&project, "user_token.token", "secret"), Value::Null);
        assert!(logs_in(made));

        project.destroy();
        for list in ["/access/users", "/access/roles", "/access/acl", "/pools"] {
            assert!(!get(list).to_string().contains(name.as_str()), "{list}");
        }
    });
}

#[test]
fn the_root_password_is_enough_for_a_node_key_and_for_setup() {
    on_proxmox(|cluster| {
        let (project, name) = (project(cluster, root_password()), &cluster.name);
        let traces = "cat /root/.ssh/authorized_keys; cat /root/.bash_history 2>/dev/null || true";
        let before = cluster.shell(traces);
        declare(&project, "node_key", "key", &format!(r#"name = "{name}"; read_only = true"#));
        project.write(&hcl(
            r#"data "proxmox_addresses" "all" { ssh = proxmox_node_key.key.ssh
            ssh_key = proxmox_node_key.key.private_key; ssh_host_key = proxmox_node_key.key.host_key }"#,
        ));
        report(&project, APPLY).exits(0).has_no_diagnostic_for("key");
        let found = cluster.pvelink(&["ip", "--format", "map"]).succeeds().json();
        assert_eq!(attribute(&project, "addresses.all", "addresses"), found);
        project.write("");
        reimport(&project, &["node_key.key"]);
        project.destroy();
        assert_eq!(cluster.shell(traces), before);

        let mut setup =
            without_variables(cluster.pvelink(&["setup", "--web-shell", "--name", name]));
        setup.envs(root_password()).succeeds();
        cluster.pvelink_with_profile(&["doctor"]).succeeds();
        let secret =
            cluster.profile().text(pvelink_connect::SettingKey::TOKEN_SECRET).unwrap().to_owned();
        let logs = cluster
            .shell("cat /var/log/pve/tasks/*/*vncshell* /root/.bash_history 2>/dev/null || true");
        assert!(!logs.contains(&secret) && !logs.contains("pvelink"), "{logs}");
        pvelink_tests::wait_until("the node program has ended with its terminal", || {
            cluster.shell("grep -ls 'pvelink/[n]ode-' /proc/[0-9]*/cmdline || true").is_empty()
        });
    });
}
