//! What `setup` grants and `doctor` prescribes, as Proxmox itself enforces it.

use std::collections::BTreeSet;

use pvelink_api::{Call, Cause, Client, Error};
use pvelink_connect::Environment;
use pvelink_model::Vmid;
use pvelink_tests::Run;
use secrecy::ExposeSecret;

use super::site::{Site, on_proxmox};
use crate::access::{fixes, vmids};

/// Users, tokens, roles, ACLs and keys, and that the keys are still behind their link.
fn records(site: &Site) -> String {
    site.shell(
        "cat /etc/pve/user.cfg /root/.ssh/authorized_keys; readlink /root/.ssh/authorized_keys",
    )
}

fn held_on(site: &Site, path: &str) -> BTreeSet<String> {
    let held = site.wait(site.holder().permissions()).unwrap();
    held.iter().filter(|(on, _)| *on == path).map(|(_, privilege)| privilege.to_owned()).collect()
}

#[track_caller]
fn is_denied<T>(outcome: Result<T, Error>) {
    assert_eq!(outcome.err().and_then(|error| error.cause()), Some(Cause::Denied));
}

pub fn template(site: &Site, client: &Client) -> Vmid {
    let storage = site.disk_storage();
    let make = |vmid| {
        let disks = site
            .create(vmid)
            .with("scsi0", format!("{storage}:1"))
            .with("ide2", format!("{storage}:cloudinit"));
        disks
            .with("net0", "virtio,bridge=vmbr0,link_down=1")
            .with("scsihw", "virtio-scsi-single")
            .with("serial0", "socket")
    };
    let vmid = site.make_vm(client, make).unwrap();
    site.run(client, Call::post(site.vm_path(vmid, "/template"))).unwrap();
    vmid
}

fn live_and_die(site: &Site, client: &Client, vmid: Vmid) {
    let settings = Call::put(site.vm_path(vmid, "/config"))
        .with("cores", 1)
        .with("memory", 96)
        .with("tags", "a");
    for call in [
        settings
            .with("ipconfig0", "ip=dhcp")
            .with("ciuser", "me")
            .with("net0", "virtio,bridge=vmbr0,link_down=1"),
        Call::put(site.vm_path(vmid, "/resize")).with("disk", "scsi0").with("size", "+1M"),
        Call::post(site.vm_path(vmid, "/status/start")),
        Call::post(site.vm_path(vmid, "/status/stop")),
        Call::delete(site.vm_path(vmid, "")),
    ] {
        site.run(client, call).unwrap();
    }
}

#[test]
fn setup_then_doctor_then_ip_work_and_removal_leaves_no_trace() {
    on_proxmox(|site| {
        let vmid = site
            .make_vm(&site.api, |vmid| site.create(vmid).with("net0", "virtio,bridge=vmbr0"))
            .unwrap();
        let before = records(site);
        site.set_up(&[]);

        let mut wanted = "Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit Pool.Audit SDN.Audit SDN.Use \
            Sys.AccessNetwork VM.Allocate VM.Audit VM.Clone VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk \
            VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options VM.Migrate VM.PowerMgmt".to_owned();
        wanted += if site.major >= 9 { " VM.GuestAgent.Audit" } else { "" };
        assert_eq!(held_on(site, "/"), wanted.split(' ').map(str::to_owned).collect());
        site.as_holder(&["doctor"]).succeeds();
        let report = site.as_holder(&["ip", &vmid.to_string(), "--format", "json"]).exits(3);
        assert_eq!(report.guest(vmid.get())["problem"]["code"], "stopped");

        let made = records(site);
        assert!(site.set_up(&[]).stderr.starts_with("Nothing to change"));
        assert_eq!(records(site), made);
        site.set_up(&["--remove", "--yes"]);
        assert_eq!(records(site), before);
    });
}

#[test]
fn the_token_takes_a_vm_from_template_to_destruction_and_no_further() {
    on_proxmox(|site| {
        site.set_up(&[]);
        let holder = site.holder();
        let template = template(site, &holder);
        let clone = site
            .make_vm(&holder, |vmid| {
                Call::post(site.vm_path(template, "/clone")).with("newid", vmid)
            })
            .unwrap();
        let startup = || {
            site.run(&holder, Call::put(site.vm_path(clone, "/config")).with("startup", "order=1"))
        };
        is_denied(startup());
        is_denied(site.run(&holder, Call::post("/pools").with("poolid", &site.name)));
        is_denied(site.run(&holder, Call::post("/access/roles").with("roleid", &site.name)));

        let told = site.set_up(&["--allow", "ha,startup,delete-files,agent"]).stderr;
        assert_eq!(told.matches("warning: --allow ").count(), 4, "{told}");
        assert_eq!(told.contains("as root in every guest"), site.major < 9, "{told}");
        startup().unwrap();
        let added = |path| {
            held_on(site, path)
                .into_iter()
                .filter(|name| {
                    ["Sys.Console", "Sys.Modify", "Datastore.Allocate"].contains(&&**name)
                })
                .collect::<Vec<_>>()
        };
        assert_eq!(added("/"), ["Sys.Console", "Sys.Modify"]);
        assert_eq!([added("/nodes"), added("/access"), added("/storage")].concat(), [""; 0]);
        assert_eq!(added("/storage/local"), ["Datastore.Allocate"]);
        assert_eq!(
            site.wait(holder.agent_interfaces(&site.node, clone)).unwrap(),
            pvelink_api::Agent::NotConfigured
        );
        live_and_die(site, &holder, clone);
    });
}

#[test]
fn a_pool_holds_for_the_token_and_the_key_and_so_does_read_only() {
    on_proxmox(|site| {
        let pool = site.pool();
        let template = template(site, &site.api);
        let outside = site.make_vm(&site.api, |vmid| site.create(vmid)).unwrap();
        let inside = site.make_vm(&site.api, |vmid| site.create(vmid).with("pool", pool)).unwrap();
        site.set_up(&["--pool", pool, "--template", &template.to_string()]);
        let holder = site.holder();
        let clone_of =
            |source| move |vmid| Call::post(site.vm_path(source, "/clone")).with("newid", vmid);
        let retag =
            |vmid| site.run(&holder, Call::put(site.vm_path(vmid, "/config")).with("tags", "x"));

        live_and_die(
            site,
            &holder,
            site.make_vm(&holder, |vmid| clone_of(template)(vmid).with("pool", pool)).unwrap(),
        );
        is_denied(site.make_vm(&holder, clone_of(template)));
        is_denied(site.make_vm(&holder, |vmid| clone_of(outside)(vmid).with("pool", pool)));
        is_denied(retag(outside));
        retag(inside).unwrap();
        site.as_holder(&["doctor"]).succeeds();

        site.set_up(&["--read-only"]);
        is_denied(retag(inside));
        assert_eq!(
            site.wait(holder.guests())
                .unwrap()
                .iter()
                .map(|listed| listed.guest.vmid)
                .collect::<Vec<_>>(),
            [inside]
        );
        assert_eq!(
            vmids(&site.as_holder(&["ip", "--format", "json"]).succeeds()),
            [u64::from(inside.get())]
        );
        let greeting = site.openssh("ssh", &site.profile()).arg("node").exits(1).stdout;
        assert!(greeting.contains(&format!(r#""read_only":true,"pool":"{pool}""#)), "{greeting}");
        site.as_holder(&["doctor"]).succeeds();
    });
}

#[test]
fn the_key_is_refused_a_shell_a_file_transfer_and_any_forwarding() {
    on_proxmox(|site| {
        site.set_up(&[]);
        let profile = site.profile();
        let target = format!("/run/{}", site.name);
        let try_with = |tool, arguments: &[&str], input: &str| {
            site.openssh(tool, &profile).args(arguments).begin_with(input).outcome()
        };

        let touch = format!("touch {target}\n");
        let no_shell = "it gives no shell and transfers no files";
        let remote = format!("node:{target}");
        for (tool, arguments, input, refusal) in [
            ("ssh", &["node", &touch][..], "", no_shell),
            ("ssh", &["-T", "node"], &touch, no_shell),
            ("ssh", &["-tt", "node"], "", "PTY allocation request failed"),
            ("ssh", &["-W", "127.0.0.1:22", "node"], "", "administratively prohibited"),
            (
                "ssh",
                &["-N", "-R", "127.0.0.1:0:127.0.0.1:22", "node"],
                "",
                "remote port forwarding failed",
            ),
            (
                "ssh",
                &["-N", "-R", &format!("{target}:127.0.0.1:22"), "node"],
                "",
                "remote port forwarding failed",
            ),
            // sshd discards what a subsystem says.
            ("scp", &["known", &remote], "", "Connection closed"),
            ("scp", &["-O", "known", &remote], "", no_shell),
            ("sftp", &["-b", "-", "node"], &format!("put known {target}\n"), "Connection closed"),
        ] {
            let outcome = try_with(tool, arguments, input);
            assert!(outcome.status != Some(0) && outcome.stderr.contains(refusal), "{outcome}");
        }
        site.shell(&format!("test ! -e {target}"));
        // The same transfer is no trouble for the administrator's key.
        site.openssh("scp", &Environment::current().values()).args(["known", &remote]).succeeds();
        site.shell(&format!("rm {target}"));
        // sshd says what it will allow: agent, X11 and port forwarding would be in this list.
        let told = try_with("ssh", &["-v", "node"], "").stderr;
        assert!(
            told.lines().any(|line| line.trim_end().ends_with("key options: command")),
            "{told}"
        );
    });
}

#[test]
fn a_dry_run_changes_nothing_and_its_commands_do_what_setup_does() {
    on_proxmox(|site| {
        let options = ["--pool", site.pool(), "--allow", "startup,delete-files"];
        let before = records(site);
        let script = site.set_up(&[&options[..], &["--dry-run"]].concat()).stdout;
        assert_eq!(records(site), before);

        site.shell(&format!("set -e\n{script}"));
        // All that is left to do is a token whose secret setup has seen.
        let rest =
            site.set_up(&[&options[..], &["--dry-run", "--rotate", "--keep-old"]].concat()).stdout;
        let is_about_new_token =
            |line: &str| line.starts_with('#') || line.contains("k2-") && !line.contains("--users");
        assert!(rest.lines().all(is_about_new_token), "{rest}");

        site.shell(&format!("set -e\n{}", site.set_up(&["--remove", "--dry-run"]).stdout));
        assert_eq!(records(site), before);
    });
}

#[test]
fn a_rotation_replaces_the_token_and_the_key() {
    on_proxmox(|site| {
        site.set_up(&["--read-only"]);
        let (old_token, old_profile, lines) =
            (site.holder(), site.profile(), records(site).lines().count());
        site.set_up(&["--rotate"]);
        assert!(matches!(site.wait(old_token.version()), Err(Error::NotAccepted(_))));
        assert!(
            site.openssh("ssh", &old_profile)
                .arg("node")
                .exits(255)
                .stderr
                .contains("Permission denied")
        );
        assert!(
            site.as_holder(&["doctor"])
                .succeeds()
                .stdout
                .contains("all that it takes to read every guest")
        );
        assert_eq!(records(site).lines().count(), lines);
    });
}

#[test]
fn doctor_tells_which_side_of_a_separated_token_has_no_acl_and_its_fix_works() {
    on_proxmox(|site| {
        let user = site.user(&site.name);
        let token = site.token(&user, "tf-token");
        let id = token.id.to_string();
        let role = format!("Link{}", site.name);
        site.own(format!("/access/roles/{role}"));
        let doctor = || {
            let mut doctor = site.pvelink(&["doctor"]);
            doctor
                .env("PM_API_TOKEN_ID", &id)
                .env("PM_API_TOKEN_SECRET", token.secret.expose_secret());
            doctor
        };
        let acl = |side, subject: &str, role: &str| {
            Call::put("/access/acl").with("path", "/").with("roles", role).with(side, subject)
        };

        for (granted, other, diagnosis) in [
            (
                ("users", &user),
                ("tokens", &id),
                format!("the token {id} has no permissions of its own\n"),
            ),
            (
                ("tokens", &id),
                ("users", &user),
                format!("has no permissions, because its user {user} has none\n"),
            ),
        ] {
            site.call(acl(granted.0, granted.1, "Administrator"));
            let found = doctor().exits(1);
            assert!(found.stdout.contains(&diagnosis), "{found}");
            // The role gets this test's name, in case the cluster has one of the usual name.
            site.shell(&fixes(&found, "privileges")[0].replace("LinkProvisioner", &role));
            assert!(doctor().succeeds().stdout.contains("all that it takes to manage every guest"));
            site.call(acl(granted.0, granted.1, "Administrator").flag("delete", true));
            site.call(acl(other.0, other.1, &role).flag("delete", true));
        }
    });
}
