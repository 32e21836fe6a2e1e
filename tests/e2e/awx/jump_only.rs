//! The jump part by itself, for hosts that Proxmox knows nothing of, and all that can go wrong.

use std::fs;
use std::process::Command;

use pvelink_lab_awx::{Fault, PASSWORD};
use pvelink_tests::sshd::Sshd;
use pvelink_tests::{Run, lab};
use serde_json::json;

use super::{CREDENTIAL, JUMP, Site, lines};

/// With no way to reach Proxmox.
fn sync(site: &Site, arguments: &[&str]) -> Command {
    let mut command = site.sync(&["--jump-only"]);
    command.args(arguments).env_remove("PVELINK_SSH").env_remove("PM_API_URL");
    command
}

#[test]
fn the_route_is_tried_before_anything_is_uploaded_and_each_hop_is_named() {
    lab(&["--guests", "2"], |lab| {
        let mut site = Site::with_closed_jump_host(lab);
        let (target, closed) = (lab.address(200), lab.address(201));
        let _server = site.serve(200, "target");
        let named = ["--host", &target];

        let key_file = format!("/run/lab/home/.config/pvelink/jump-keys/{JUMP}");
        let dry = sync(&site, &named).arg("--dry-run").succeeds();
        assert_eq!(lines(&dry.stdout)[0], format!("+ jump key {key_file}"));
        assert!(!fs::exists(&key_file).unwrap());

        let first = format!("first hop: the jump host {JUMP} does not accept the jump key");
        let error = site.refuses(&mut sync(&site, &named), 1, &first);
        let line = error.lines().last().unwrap().trim();
        let public = Command::new("ssh-keygen").args(["-yf", &key_file]).succeeds().stdout;
        assert_eq!(
            format!("{line}\n"),
            format!(
                "restrict,port-forwarding,command=\"/bin/false\",permitopen=\"{target}:22\",\
                 permitlisten=\"localhost:1\" {public}"
            )
        );
        site.admit(line);
        let login = |words: &[&str]| {
            let mut ssh = Command::new("ssh");
            ssh.args([
                "-oStrictHostKeyChecking=no",
                "-oUserKnownHostsFile=/dev/null",
                "-i",
                &key_file,
            ]);
            ssh.args(words).outcome()
        };

        let absent = ["--jump", "root@198.19.255.1:2222", "--jump-key", &key_file];
        site.refuses(
            &mut sync(&site, &absent),
            1,
            "first hop: cannot reach the jump host root@198.19.255.1:2222",
        );
        let other_key = fs::read_to_string(site.path("target.pub")).unwrap();
        let changed =
            format!("first hop: the host key of the jump host {JUMP} is not the expected one");
        site.refuses(sync(&site, &named).args(["--jump-host-key", &other_key]), 1, &changed);
        let second = format!("second hop: the jump host cannot reach {closed}");
        let error = site.refuses(sync(&site, &named).args(["--host", &closed]), 1, &second);
        assert!(error.contains("\nfix: let the jump host forward there"), "{error}");
        site.admit(&line.replace(&target, "*"));
        let error = site.refuses(&mut sync(&site, &["--host", &closed]), 1, &second);
        assert!(
            error.contains("Connection refused\nfix: check that the host runs an SSH server"),
            "{error}"
        );

        // An alias is looked up, and the connection that it keeps open is not used.
        let socket = site.path("master");
        let config = format!(
            "Host bastion\n HostName 198.19.255.1\n User root\nHost *\n ControlPath {}\n",
            socket.display()
        );
        fs::write(site.path("config"), config).unwrap();
        let config = site.path("config").display().to_string();
        login(&[
            "-F",
            &config,
            "-oControlMaster=yes",
            "-oControlPersist=600",
            "-E",
            "/dev/null",
            "bastion",
            "true",
        ]);
        assert!(socket.exists());
        let by_alias = |site: &Site| {
            sync(site, &["--jump", "bastion", "--ssh-config", &config, "--host", &target])
        };
        assert_eq!(lines(&by_alias(&site).succeeds().stdout)[1], format!("+ {CREDENTIAL}"));
        site.change_jump_host_key();
        site.refuses(&mut by_alias(&site), 1, &changed);
        let accepted = by_alias(&site).args(["--accept-new-key", "pvelink-jump"]).succeeds();
        assert_eq!(accepted.stdout, format!("~ {CREDENTIAL}: known_hosts\n"));
        site.changes_nothing(&mut sync(&site, &named));

        fs::remove_file(&key_file).unwrap();
        site.refuses(
            &mut sync(&site, &named),
            1,
            &format!("cannot use the jump key in {key_file}: there is none"),
        );
    });
}

#[test]
fn neither_a_banner_nor_a_firewalls_limit_is_taken_for_another_fault() {
    lab(&["--guests", "1"], |lab| {
        let mut site = Site::new(lab);
        fs::write(site.path("banner"), "No line end follows.").unwrap();
        let banner = format!("Banner {}", site.path("banner").display());
        let line = fs::read_to_string(site.path("jump/authorized_keys")).unwrap();
        site.jump.take().unwrap().stop();
        site.jump = Some(Sshd::start(lab, "lan", &site.path("jump"), &line, &banner));
        let (address, _server) =
            (lab.address(200), Sshd::start(lab, "200", &site.path("200"), "", &banner));
        site.deploy();
        site.awx.create("inventories/1/hosts/", &json!({"name": address}));
        let deploy = || sync(&site, &["--job-template", "deploy"]);
        deploy().succeeds().says(&format!("New host key of {address}: "));

        let rules = "tcp dport 22 tcp flags syn limit rate 1/day burst 1 packets accept; \
                     tcp dport 22 tcp flags syn reject with tcp reset";
        let chain = format!("chain input {{ type filter hook input priority 0; {rules}; }}");
        lab.sh("lan", &format!("nft 'table ip one_login {{ {chain}; }}'"));
        let limited = format!("first hop: the jump host {JUMP} took no further connection");
        site.refuses(&mut deploy(), 1, &limited);
    });
}

#[test]
fn a_key_is_mended_or_refused_and_no_field_can_carry_more_into_the_config() {
    lab(&[], |lab| {
        let site = Site::with_closed_jump_host(lab);
        let template = site.deploy();
        let keygen = |name: &str, options: &[&str]| {
            Command::new("ssh-keygen")
                .args(["-q", "-f"])
                .arg(site.path(name))
                .args(options)
                .succeeds();
            fs::read_to_string(site.path(name)).unwrap()
        };
        let with_key = |name: &str| {
            let mut command = sync(&site, &["--job-template", "deploy", "--jump-key"]);
            command.arg(site.path(name));
            command
        };
        for (name, options) in [("new", ["-t", "ed25519"]), ("pem", ["-m", "PEM"])] {
            keygen(
                &format!("{name}-locked"),
                &[&["-t", "ecdsa", "-N", "a passphrase"], &options[..]].concat(),
            );
            let error = site.refuses(
                &mut with_key(&format!("{name}-locked")),
                1,
                "cannot use the jump key",
            );
            assert!(error.contains(": it has a passphrase, which a job cannot type\n"), "{error}");

            let key = keygen(name, &[&["-t", "ecdsa", "-N", ""], &options[..]].concat());
            site.admit(&fs::read_to_string(site.path(&format!("{name}.pub"))).unwrap());
            fs::write(site.path(name), format!("\u{feff}{}", key.replace('\n', "\r\n").trim()))
                .unwrap();
            let changes = with_key(name).succeeds().stdout;
            assert!(
                name == "new" || changes == format!("~ {CREDENTIAL}: known_hosts, jump_key\n"),
                "{changes}"
            );

            let job = site.awx.inject(template, "");
            let uploaded = &job.files[&job.environment["PVELINK_JUMP_KEY"]];
            assert!(
                uploaded.ends_with("KEY-----\n") && uploaded.is_ascii() && !uploaded.contains('\r')
            );
            fs::write(site.path(name), uploaded).unwrap();
            Command::new("ssh-keygen").arg("-yf").arg(site.path(name)).succeeds();
            site.changes_nothing(
                sync(&site, &[]).env("PVELINK_AWX_JUMP_KEY", key.replace('\n', "\\n")),
            );
        }
        let error = site.refuses(&mut with_key("pem.pub"), 1, "cannot use the jump key");
        assert!(error.contains(": it is not one private key\n"), "{error}");

        for bad in [
            ["--jump", "root@198.19.255.1\n ProxyCommand id"],
            ["--targets", "*\nMatch exec id"],
            ["--host", "$(id)"],
            ["--container-group", "a: b"],
        ] {
            site.refuses(&mut sync(&site, &bad), 2, "invalid value");
        }
        let chain = format!("{JUMP},{JUMP}");
        site.refuses(
            &mut sync(&site, &["--jump", &chain]),
            2,
            &format!("{chain} lies behind another jump host"),
        );
        let mut inputs = site.get("credentials/2/")["inputs"].take();
        inputs["targets"] = "*\nMatch exec id".into();
        site.awx.call("PATCH", "credentials/2/", &json!({"inputs": inputs}));
        site.refuses(
            &mut with_key("pem"),
            1,
            "in the credential, '*\\nMatch exec id' is not a list",
        );
    });
}

#[test]
fn a_template_gets_the_keys_of_its_own_inventory_whatever_the_login_and_the_api_root() {
    lab(&["--guests", "1"], |lab| {
        let site = Site::new(lab);
        let (address, _server) = (lab.address(200), site.serve(200, "target"));
        let inventory =
            site.awx.create("inventories/", &json!({"name": "class", "organization": 1}));
        let host = json!({"name": "data", "variables": format!("---\nansible_host: {address}")});
        site.awx.create("inventories/1/hosts/", &host);
        let template = site.awx.job_template("a & b", Some(inventory), None);
        let as_user = |user: &str, password: &str| {
            let mut command = sync(&site, &["--job-template", "a & b"]);
            command.env_remove("CONTROLLER_OAUTH_TOKEN");
            command.env("CONTROLLER_USERNAME", user).env("CONTROLLER_PASSWORD", password);
            command
        };
        let error = site.refuses(
            &mut as_user("admin", "hunter2"),
            1,
            "AWX does not accept the login in CONTROLLER_USERNAME",
        );
        assert!(!error.contains("hunter2"));
        site.refuses(&mut as_user("admin", ""), 2, "there is no login to AWX");
        site.refuses(
            &mut sync(&site, &["--job-template", "A & b"]),
            1,
            "AWX has no job template 'A & b'",
        );
        site.refuses(
            &mut sync(&site, &["--inventory", "Class"]),
            1,
            "AWX has no inventory 'Class'",
        );
        site.refuses(&mut sync(&site, &["--organization", "x"]), 1, "AWX has no organization 'x'");
        let proxmox = std::env::var("PM_API_URL").unwrap().replace("/api2/json", "");
        let mut elsewhere = sync(&site, &[]);
        site.refuses(elsewhere.env("CONTROLLER_HOST", &proxmox), 1, "cannot trust AWX");
        let not_awx = format!("{proxmox} does not answer as AWX does");
        site.refuses(
            elsewhere.env("PVELINK_AWX_CA", std::env::var("PVELINK_CA").unwrap()),
            1,
            &not_awx,
        );
        site.refuses(
            elsewhere.env_remove("PVELINK_AWX_CA").env("CONTROLLER_VERIFY_SSL", "False"),
            1,
            &not_awx,
        );
        let error = as_user("orgadmin", PASSWORD).exits(1).stderr;
        assert!(error.contains("\nfix: run this once as a system administrator"), "{error}");

        site.awx.switch(|it| it.gateway = true);
        site.awx.fault(Fault::LoseReply, "POST /api/controller/v2/credentials/", 0);
        as_user("admin", PASSWORD).exits(1);
        let rest = as_user("orgadmin", PASSWORD).succeeds();
        assert_eq!(rest.stdout, "~ job template 'a & b': with the credential\n");
        assert_eq!(
            lines(&rest.stderr)[0],
            "warning: the job template 'a & b' has no Machine credential"
        );
        let job = site.awx.inject(template, "");
        let key = fs::read_to_string(site.path("target.pub")).unwrap();
        let known = &job.files[&job.environment["PVELINK_JUMP_KNOWN_HOSTS"]];
        assert_eq!(lines(known)[1], format!("{address} {} by-pvelink:class", key.trim()));
        assert_eq!(site.get("hosts/1/")["variables"], host["variables"]);

        // An older pvelink's injectors, and a template that would undo the credential.
        site.awx.call("PATCH", "credential_types/31/", &json!({"injectors": {}}));
        let variables = json!({"extra_vars": "ansible_ssh_common_args: -C"});
        site.awx.call("PATCH", &format!("job_templates/{template}/"), &variables);
        let update = as_user("admin", PASSWORD).succeeds();
        assert_eq!(update.stdout, "~ credential type 'pvelink SSH jump host v1'\n");
        assert!(update.stderr.contains("'a & b' sets ansible_ssh_common_args"), "{update}");
        site.changes_nothing(&mut as_user("orgadmin", PASSWORD));
        let second = "the job template 'a & b' has the jump credential 'pvelink jump 198.19.255.1'";
        site.refuses(as_user("admin", PASSWORD).args(["--credential", "another"]), 1, second);
    });
}
