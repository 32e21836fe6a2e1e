//! Tests `setup --export`, storage in a real Vault, and that secrets never appear in output.

use std::os::unix::fs::PermissionsExt;

use pvelink_connect::SettingKey;
use pvelink_tests::{Run, Running, wait_until};
use serde_json::Value;

use super::*;
use crate::stand_in::api;

const PATH: &str = "secret/proxmox/terraform";
const ROOT_TOKEN: &str = "the-vault-root-token";

/// `vault server -dev`, on the lab's own loopback.
pub struct DevVault {
    pub variables: Vec<(&'static str, String)>,
    _server: Running,
}

impl DevVault {
    pub fn start(tls: bool) -> Self {
        let folder = empty_home();
        let mut server = Command::new("vault");
        server
            .args(["server", "-dev", "-dev-no-store-token"])
            .env("VAULT_DEV_ROOT_TOKEN_ID", ROOT_TOKEN)
            .env("VAULT_LOG_LEVEL", "error");
        let scheme = if tls { "https" } else { "http" };
        let mut variables = vec![
            ("VAULT_TOKEN", ROOT_TOKEN.to_owned()),
            ("VAULT_ADDR", format!("{scheme}://127.0.0.1:8200")),
        ];
        if tls {
            server.arg("-dev-tls").arg("-dev-tls-cert-dir").arg(&folder);
            variables.push(("VAULT_CACERT", format!("{}/vault-ca.pem", folder.display())));
        }
        let vault = Self { variables, _server: server.begin() };
        wait_until("Vault takes secrets", || {
            vault.cli(&["kv", "put", "secret/ready", "a=b"]).outcome().status == Some(0)
        });
        vault
    }

    pub fn with(&self, mut command: Command) -> Command {
        command.envs(self.variables.clone());
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = self.with(Command::new("vault"));
        command.args(arguments);
        command
    }

    fn secret(&self, path: &str) -> Value {
        self.cli(&["kv", "get", "-format=json", path]).succeeds().json()["data"].take()
    }
}

#[test]
fn exports_alone_find_an_agentless_guest_with_an_empty_home() {
    lab(&["--guests", "2", "--nodes", "2"], |lab| {
        let exports = set_up(lab, &["--export"]).stdout;
        let names: Vec<_> = exports
            .lines()
            .map(|line| line.strip_prefix("export ").unwrap().split('=').next().unwrap())
            .collect();
        assert_eq!(
            names.join(" "),
            "PM_API_URL PM_API_TOKEN_ID PM_API_TOKEN_SECRET PVELINK_CA PVELINK_SSH PVELINK_SSH_KEY PVELINK_SSH_HOST_KEY PVELINK_NODES"
        );
        let home = empty_home();
        let mut script = without_variables(shell(
            "eval \"$EXPORTS\"; pvelink doctor >&2; pvelink ip --format map",
        ));
        assert_eq!(
            script.env("EXPORTS", exports).env("HOME", &home).succeeds().json(),
            lab.real_addresses()
        );

        let file = set_up(lab, &["--name", "ci", "--export=env"]).stdout;
        let in_ci = || {
            let mut pvelink = pvelink_with_profile(lab, &[]);
            pvelink.envs(file.lines().map(|line| line.split_once('=').unwrap())).env("HOME", &home);
            pvelink
        };
        assert_finds_every_guest(lab, in_ci());
        let address = lab.address(201);
        lab.control(&["node", "pve", "down"]);
        assert_eq!(in_ci().args(["ip", "-q", "201"]).succeeds().stdout.trim(), address);
        assert_eq!((home.read_dir().unwrap().count(), profiles().path().exists()), (0, false));
    });
}

#[test]
fn exported_credentials_work_after_a_rotation_until_they_are_dropped() {
    lab(&[], |lab| {
        let doctor = |exports: &str| without_variables(shell(&format!("{exports}pvelink doctor")));
        let old = set_up(lab, &["--name", "ci", "--export"]).stdout;
        let again = set_up(lab, &["--name", "ci", "--export"]);
        assert!(again.stdout.is_empty() && again.stderr.contains("Nothing to change"), "{again}");

        let new = set_up(lab, &["--name", "ci", "--export", "--rotate"]);
        doctor(&old).succeeds();
        doctor(&new.stdout).succeeds();
        let drop_old =
            new.stderr.split_once("once nothing uses them: ").unwrap().1.lines().next().unwrap();
        // This shell still has the old token, as well as the administrator's SSH key.
        let old_token: Vec<_> = old.lines().filter(|line| line.contains(" PM_")).collect();
        shell(&format!("{}\n{drop_old}", old_token.join("\n"))).succeeds();
        assert!(!profiles().path().exists());
        doctor(&old).exits(1);
        doctor(&new.stdout).succeeds();
        assert_eq!(generations(lab), tokens_and_keys(&["k2"]));
    });
}

#[test]
fn exports_that_could_not_be_written_are_issued_again() {
    lab(&[], |lab| {
        assert!(
            shell("pvelink setup --export >/dev/full")
                .exits(1)
                .stderr
                .contains("cannot write to standard output")
        );
        assert!(set_up(lab, &["--export"]).stdout.contains("PM_API_TOKEN_SECRET"));
        assert_eq!(generations(lab).0.len(), 1);
    });
}

#[test]
fn vault_alone_finds_an_agentless_guest_with_an_empty_home() {
    lab(&["--guests", "2", "--nodes", "2"], |lab| {
        let vault = DevVault::start(false);
        vault.cli(&["kv", "put", PATH, "note=mine"]).succeeds();
        let setup = |options: &[&str]| {
            vault.with(lab.pvelink(&["setup", "--vault", PATH])).args(options).succeeds()
        };
        setup(&[]);
        assert!(setup(&[]).stderr.starts_with("Nothing to change"));

        let secret = vault.secret(PATH);
        let keys: Vec<_> = secret["data"].as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(
            keys.join(" "),
            "ca nodes note ssh ssh_host_key ssh_key token_id token_secret url"
        );
        assert_eq!(
            (&secret["data"]["url"], &secret["metadata"]["version"]),
            (&"https://198.18.0.2:8006/api2/json".into(), &2.into())
        );

        let home = empty_home();
        let elsewhere = || {
            let mut pvelink = vault.with(pvelink_with_profile(lab, &[]));
            pvelink.env("PVELINK_VAULT", PATH).env("HOME", &home);
            pvelink
        };
        assert_finds_every_guest(lab, elsewhere());
        setup(&["--rotate"]);
        assert_eq!(generations(lab), tokens_and_keys(&["k2"]));
        elsewhere().arg("doctor").succeeds();
        assert_eq!((home.read_dir().unwrap().count(), profiles().path().exists()), (0, false));

        setup(&["--remove", "--yes"]);
        assert_eq!(vault.secret(PATH)["data"], serde_json::json!({"note": "mine"}));
    });
}

#[test]
fn a_secret_made_by_hand_is_read_over_tls_and_not_overwritten() {
    lab(&["--guests", "1"], |lab| {
        let vault = DevVault::start(true);
        let path = "team/kv/proxmox terraform?";
        vault.cli(&["secrets", "enable", "-path=team/kv", "kv-v2"]).succeeds();
        let pairs = [SettingKey::URL, SettingKey::TOKEN_ID, SettingKey::TOKEN_SECRET]
            .map(|field| format!("{}={}", field.key, std::env::var(field.variable).unwrap()));
        wait_until("the mount is ready", || {
            vault.cli(&["kv", "put", path]).args(&pairs).outcome().status == Some(0)
        });

        std::fs::write(
            profiles().path().ancestors().nth(3).unwrap().join(".vault-token"),
            format!("{ROOT_TOKEN}\r\n"),
        )
        .unwrap();
        let doctor = |path: &str| {
            let mut doctor = vault.with(lab.pvelink(&["doctor", "--vault", path]));
            doctor
                .env_remove("VAULT_TOKEN")
                .env_remove("PM_API_URL")
                .env_remove("PM_API_TOKEN_ID")
                .env_remove("PM_API_TOKEN_SECRET");
            doctor
        };
        assert!(doctor(path).succeeds().stdout.contains("ok    login: the token root@pam!lab"));
        assert!(
            doctor(path)
                .env_remove("VAULT_CACERT")
                .exits(1)
                .stdout
                .contains("is not signed by a trusted CA")
        );
        assert!(
            doctor(path).env("VAULT_TOKEN", "wrong").exits(1).stdout.contains("permission denied")
        );
        assert!(
            doctor("secret/data/ready")
                .exits(1)
                .stdout
                .contains("Vault has no secret at secret/data/ready\n")
        );
        assert!(
            doctor("cubbyhole/a")
                .exits(1)
                .stdout
                .contains("cubbyhole is not a KV version 2 mount\n")
        );

        let refused = vault.with(lab.pvelink(&["setup", "--vault", path])).exits(1);
        assert!(
            refused.stderr.contains("holds other credentials, perhaps their only copy"),
            "{refused}"
        );
        vault.with(lab.pvelink(&["setup", "--vault", path, "--overwrite"])).succeeds();
        assert_eq!(vault.secret(path)["metadata"]["version"], 2);
    });
}

#[test]
fn a_failed_vault_write_loses_nothing() {
    lab(&["--guests", "1"], |lab| {
        let vault = DevVault::start(false);
        let setup = || vault.with(lab.pvelink(&["setup", "--vault", PATH]));
        let before = records(lab);
        setup().env("VAULT_ADDR", "http://127.0.0.1:8199").exits(1);
        assert_eq!(records(lab), before);

        setup().succeeds();
        let policy = r#"path "secret/data/*" { capabilities = ["read"] }"#;
        vault.cli(&["policy", "write", "reader", "-"]).begin_with(policy).outcome().exits(0);
        let reader =
            vault.cli(&["token", "create", "-policy=reader", "-field=token"]).succeeds().stdout;
        let failed = setup().arg("--rotate").env("VAULT_TOKEN", reader).exits(1).stderr;
        let rescue_profile = failed
            .split_once("The new secrets are safe in the profile '")
            .expect(&failed)
            .1
            .split('\'')
            .next()
            .unwrap();
        pvelink_with_profile(lab, &["doctor", "--profile", rescue_profile]).succeeds();
        vault.with(pvelink_with_profile(lab, &["doctor", "--vault", PATH])).succeeds();

        let secret = profile(rescue_profile).text(SettingKey::TOKEN_SECRET).unwrap().to_owned();
        setup().arg("--rotate").succeeds();
        assert_eq!(vault.secret(PATH)["data"]["token_secret"], secret);
        assert_eq!(
            (generations(lab), profiles().all().unwrap().len()),
            (tokens_and_keys(&["k2"]), 0)
        );
    });
}

#[test]
fn no_secret_is_in_any_output_or_argument_at_the_highest_log_level() {
    lab(&["--guests", "2", "--nodes", "2"], |lab| {
        let vault = DevVault::start(false);
        let wrappers = empty_home();
        let path = std::env::var("PATH").unwrap();
        for tool in ["ssh", "ssh-add", "ssh-agent"] {
            let script = format!(
                "#!/bin/sh\necho {tool} \"$@\" >>{}/arguments\nPATH='{path}' exec {tool} \"$@\"\n",
                wrappers.display()
            );
            std::fs::write(wrappers.join(tool), script).unwrap();
            std::fs::set_permissions(wrappers.join(tool), PermissionsExt::from_mode(0o755))
                .unwrap();
        }
        let mut seen = String::new();
        let mut watch = |command: Command, status| {
            let outcome = vault
                .with(command)
                .arg("-vvv")
                .env("PATH", format!("{}:{path}", wrappers.display()))
                .exits(status);
            seen.extend([outcome.stdout, outcome.stderr]);
        };
        let password = std::env::var("LAB_ROOT_PASSWORD").unwrap();
        let by_password = |password: &str| {
            let mut doctor = pvelink_with_profile(lab, &["doctor"]);
            doctor.env("PM_USER", "root@pam").env("PM_PASS", password);
            doctor
        };

        let both = ["setup", "--profile", "default", "--vault", PATH];
        watch(lab.pvelink(&both), 0);
        let first = profile("default");
        watch(lab.pvelink(&[&both[..], &["--rotate"]].concat()), 0);
        watch(lab.pvelink(&[&both[..], &["--dry-run", "--export"]].concat()), 0);
        watch(lab.pvelink(&["setup", "--list"]), 0);
        for command in ["doctor", "ip"] {
            watch(pvelink_with_profile(lab, &[command]), 0);
            watch(pvelink_with_profile(lab, &[command, "--vault", PATH]), 0);
        }
        watch(by_password(&password), 0);
        watch(by_password(first.text(SettingKey::TOKEN_SECRET).unwrap()), 1);
        let holders = [first, profile("default"), Environment::current().values()];
        watch(lab.pvelink(&[&both[..], &["--remove", "--yes"]].concat()), 0);

        seen += &std::fs::read_to_string(wrappers.join("arguments")).unwrap();
        seen += &api("log");
        assert!(seen.contains("TRACE") && seen.contains("ssh-add -q -"));
        let mut secrets = vec![
            password,
            ROOT_TOKEN.to_owned(),
            "PVE:root@pam:".to_owned(),
            "PRIVATE KEY".to_owned(),
        ];
        for values in holders {
            let key: pvelink_connect::ssh::SshKey =
                values.get(SettingKey::SSH_KEY).unwrap().unwrap();
            // These characters of the file are the private half of an Ed25519 key.
            secrets.push(key.expose().lines().nth(4).unwrap()[28..58].to_owned());
            secrets.push(values.text(SettingKey::TOKEN_SECRET).unwrap().to_owned());
        }
        for secret in secrets {
            assert_eq!(seen.lines().find(|line| line.contains(&secret)), None);
        }
    });
}

#[test]
fn rotating_into_another_vault_keeps_the_old_token_and_removal_keeps_other_fields() {
    lab(&[], |lab| {
        let vault = DevVault::start(false);
        let setup = |address: &str, options: &[&str]| {
            let arguments = [&["setup", "--vault", "secret/pve"], options].concat();
            vault.with(lab.pvelink(&arguments)).env("VAULT_ADDR", address).succeeds()
        };
        setup("http://127.0.0.1:8200", &[]);
        setup("http://localhost:8200", &["--rotate"]);
        assert_eq!(generations(lab), tokens_and_keys(&["k1", "k2"]));

        vault.cli(&["kv", "patch", "secret/pve", "password=mine"]).succeeds();
        setup("http://localhost:8200", &["--remove", "--yes"]);
        assert_eq!(vault.secret("secret/pve")["data"], serde_json::json!({"password": "mine"}));
    });
}
