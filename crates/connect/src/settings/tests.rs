//! Which source each setting comes from, and how the file of profiles is read and written.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;
use crate::{Profiles, SettingKey};

const PROFILE: &str = r#"version = 1

[profiles.home]
url = "https://pve:8006"
token_id = "pvelink-home@pve!k1"
token_secret = "0a1b"
fingerprint = "0000000000000000000000000000000000000000000000000000000000000000"
ssh = "root@pve"
ssh_key = "-----BEGIN OPENSSH PRIVATE KEY----- AAAA -----END OPENSSH PRIVATE KEY-----"
nodes = """
name=pve,api=https://pve:8006,ssh=root@pve,host-key=ssh-ed25519 AAAA1
name=pve2,api=https://pve2:8006,ssh=root@pve2,host-key=ssh-ed25519 AAAA2
"""
"#;

struct Home(TempDir);

impl Home {
    fn with(text: &str) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        let path = home.profiles().path().to_owned();
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
        home
    }

    fn environment(&self, variables: &[(&str, &str)]) -> Environment {
        variables.iter().copied().chain([("HOME", self.0.path().to_str().unwrap())]).collect()
    }

    fn profiles(&self) -> Profiles {
        Profiles::locate(&self.environment(&[])).unwrap()
    }

    async fn resolve(&self, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let settings = Settings::resolve_in(Flags::default(), &self.environment(variables)).await;
        let worded = |error| Message::from(error).worded(|_| None);
        settings.map_err(|error| worded(error).replace(self.0.path().to_str().unwrap(), "~"))
    }

    /// Who logs in to which APIs, then each SSH login with its pin and whether it has a key.
    async fn summary(&self, variables: &[(&str, &str)]) -> String {
        let settings = self.resolve(variables).await.unwrap();
        let mut parts =
            Vec::from_iter(settings.api().map(|api| api.credentials().login().to_string()));
        parts.extend(settings.servers.iter().map(|server| server.origin.host().to_owned()));
        for ssh in &settings.logins {
            let pins: String = ssh
                .host_keys
                .iter()
                .map(|key| key.to_string().replace("ssh-ed25519", ""))
                .collect();
            parts.push(format!(
                "{}{pins}{}",
                ssh.target,
                if ssh.key.is_some() { " key" } else { "" }
            ));
        }
        parts.join(", ")
    }
}

const WHOLE: &str =
    "the token pvelink-home@pve!k1, pve, pve2, root@pve AAAA1 key, root@pve2 AAAA2 key";
const TOKEN: [(&str, &str); 2] =
    [("PM_API_TOKEN_ID", "me@pve!tf"), ("PM_API_TOKEN_SECRET", "ffff")];

#[tokio::test]
async fn a_profile_gives_every_node_however_the_file_was_saved() {
    for text in [
        PROFILE.to_owned(),
        format!("\u{feff}{}", PROFILE.replace('\n', "\r\n")),
        PROFILE.replace("url =", "URL ="),
    ] {
        assert_eq!(Home::with(&text).summary(&[]).await, WHOLE);
    }
}

#[tokio::test]
async fn naming_a_stored_node_puts_it_first() {
    assert_eq!(
        Home::with(PROFILE).summary(&[("PM_API_URL", "pve2"), ("PVELINK_SSH", "pve2")]).await,
        "the token pvelink-home@pve!k1, pve2, pve, root@pve2 AAAA2 key, root@pve AAAA1 key"
    );
}

#[tokio::test]
async fn the_default_profile_stays_out_when_the_user_points_elsewhere() {
    let home = Home::with(PROFILE);
    assert_eq!(home.summary(&[("PVELINK_SSH", "root@other")]).await, "root@other");
    assert_eq!(
        home.summary(&[("PM_API_URL", "other"), TOKEN[0], TOKEN[1]]).await,
        "the token me@pve!tf, other"
    );
}

#[tokio::test]
async fn stored_credentials_go_only_to_stored_nodes() {
    let home = Home::with(PROFILE);
    let named = ("PVELINK_PROFILE", "home");
    assert_eq!(
        home.summary(&[named, ("PM_API_URL", "other")]).await,
        "root@pve AAAA1 key, root@pve2 AAAA2 key"
    );
    assert_eq!(
        home.summary(&[named, ("PVELINK_SSH", "root@other")]).await,
        "the token pvelink-home@pve!k1, pve, pve2, root@other"
    );
    let listed = "name=pve,api=pve,ssh=root@pve,host-key=ssh-ed25519 AAAA1;name=x,api=x,ssh=root@x,host-key=ssh-ed25519 AAAA9";
    assert_eq!(home.summary(&[("PVELINK_NODES", listed)]).await, WHOLE);
}

#[tokio::test]
async fn a_stray_insecure_variable_does_not_unpin_a_profile() {
    let settings = Home::with(PROFILE).resolve(&[("PM_TLS_INSECURE", "true")]).await.unwrap();
    assert!(matches!(settings.servers[0].trust[..], [pvelink_api::TlsTrust::Fingerprint(_)]));
}

#[tokio::test]
async fn the_environments_token_beats_its_password_and_the_profile() {
    let variables = [TOKEN[0], TOKEN[1], ("PM_USER", "root@pam"), ("PM_PASS", "x")];
    assert_eq!(
        Home::with(PROFILE).summary(&variables).await,
        WHOLE.replace("pvelink-home@pve!k1", "me@pve!tf")
    );
}

#[tokio::test]
async fn every_node_is_reached_through_the_proxy_and_a_bad_one_is_named() {
    let home = Home::with(PROFILE);
    let settings = home.resolve(&[("PM_PROXY", "socks5://gate")]).await.unwrap();
    let is_proxied = |server: &HttpServer| server.proxy_config.proxy.is_some();
    assert_eq!(settings.servers.iter().map(is_proxied).collect::<Vec<_>>(), [true, true]);
    assert_eq!(
        home.resolve(&[("PM_PROXY", "me:hunter2@gate")]).await.err().unwrap(),
        "PM_PROXY: it must start with http:// or socks5://"
    );
}

#[tokio::test]
async fn a_bad_file_is_named_without_being_quoted() {
    for (text, error) in [
        (
            "version = 2\n[new]",
            "~/.config/pvelink/config.toml has format 2, and this pvelink reads only format 1",
        ),
        (
            "[profiles.a]",
            "~/.config/pvelink/config.toml is damaged: it does not start with `version = 1`",
        ),
        (
            "version = 1\nssh = 'x'",
            "~/.config/pvelink/config.toml is damaged: `ssh` is outside any [profiles.NAME]",
        ),
        (
            "version = 1\nprofiles = 3",
            "~/.config/pvelink/config.toml is damaged: each profile must be a table, [profiles.NAME]",
        ),
        (
            "version = 1\n[profiles.a]\n[profiles.b]",
            "~/.config/pvelink/config.toml has several profiles and no default: a, b",
        ),
        (
            "version = 1\n[profiles.a]\ntoken_secret = \"hunter2",
            "~/.config/pvelink/config.toml is damaged: line 3: ",
        ),
    ] {
        let found = Home::with(text).resolve(&[]).await.err().unwrap();
        assert!(found.starts_with(error) && !found.contains("hunter2"), "{found}");
    }
}

#[tokio::test]
async fn a_bad_file_that_nobody_asked_for_is_only_a_warning() {
    let settings = Home::with("version = 2").resolve(&[("PVELINK_SSH", "pve")]).await.unwrap();
    assert_eq!((settings.logins.len(), settings.warnings.len()), (1, 1));
}

#[tokio::test]
async fn a_secret_in_the_wrong_variable_is_never_shown() {
    let secret = "afcd8f45-acc1-4d0f-bb12-a70b0777ec11";
    let whole = format!("me@pve!tf={secret}");
    for wrong in [
        [("PM_API_TOKEN_ID", secret), ("PM_API_TOKEN_SECRET", "me@pve!tf")],
        [("PM_API_TOKEN_ID", &whole), ("PM_API_TOKEN_SECRET", secret)],
        [("PM_API_TOKEN_ID", "me@pve!tf"), ("PM_API_TOKEN_SECRET", &whole)],
        [("PM_USER", secret), ("PM_PASS", "x")],
        [("PM_USER", &whole), ("PM_PASS", "x")],
        [("PM_USER", "me@pve!tf"), ("PM_PASS", secret)],
    ] {
        let error = Home::with("")
            .resolve(&[("PM_API_URL", "pve"), wrong[0], wrong[1]])
            .await
            .err()
            .unwrap();
        assert!(
            error.starts_with("PM_") && error.contains("\nfix: ") && !error.contains(secret),
            "{error}"
        );
    }
}

#[test]
fn saving_keeps_other_profiles_the_users_comments_and_a_link() {
    let home = Home::with(&format!("# mine\n{PROFILE}subnets = [\"192.0.2.0/24\"] # lab\n"));
    let (profiles, real) = (home.profiles(), home.0.path().join("dotfile"));
    std::fs::rename(profiles.path(), &real).unwrap();
    std::os::unix::fs::symlink(&real, profiles.path()).unwrap();
    let before = std::fs::read_to_string(&real).unwrap();

    profiles.save("a.b", &[(SettingKey::SSH, "it's \"x\"".to_owned())]).unwrap();
    assert_eq!(
        profiles.get(Some("a.b")).unwrap().unwrap().text(SettingKey::SSH),
        Some("it's \"x\"")
    );
    profiles.remove("a.b").unwrap();

    assert_eq!(
        std::fs::read_to_string(&real).unwrap(),
        before.replace("version = 1\n", "version = 1\ndefault = \"home\"\n")
    );
    assert!(profiles.path().is_symlink() && !profiles.others_can_read());
}

#[test]
fn writers_at_the_same_time_lose_nothing() {
    let home = Home::with("");
    std::thread::scope(|threads| {
        for number in 0..8 {
            let profiles = home.profiles();
            threads.spawn(move || {
                profiles
                    .save(&format!("p{number}"), &[(SettingKey::SSH, "pve".to_owned())])
                    .unwrap();
            });
        }
    });
    assert_eq!(home.profiles().all().unwrap().len(), 8);
}
