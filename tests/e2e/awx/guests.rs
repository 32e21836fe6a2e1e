//! Tests that `pvelink awx sync` keeps an AWX inventory in step with the guests.

use std::fs;
use std::process::Command;

use pvelink_lab_awx::{AwxFault, TOKEN};
use pvelink_tests::sshd::keygen;
use pvelink_tests::{Lab, Run, lab, program, repo_root};
use serde_json::{Value, json};

use super::{AwxFixture, CREDENTIAL, JUMP, lines};

const DEPLOY: [&str; 2] = ["--job-template", "deploy"];

fn edit_config(lab: &Lab, vmid: u32, edit: impl FnOnce(String) -> String) {
    let file = lab.vm_config("pve", vmid);
    fs::write(&file, edit(fs::read_to_string(&file).unwrap())).unwrap();
}

fn destroy(lab: &Lab, vmids: impl IntoIterator<Item = u32>) {
    for vmid in vmids {
        let file = lab.vm_config("pve", vmid);
        fs::remove_file(file).unwrap();
    }
    lab.control(&["refresh"]);
}

fn known_hosts(fixture: &AwxFixture) -> String {
    let credential = fixture.get("credentials/?credential_type=31");
    credential["results"][0]["inputs"]["known_hosts"].as_str().unwrap().to_owned()
}

#[test]
fn the_inventory_follows_the_guests_and_keeps_what_people_added() {
    lab(&["--guests", "3", "--nodes", "2"], |lab| {
        let fixture = AwxFixture::new(lab);
        fixture.create_deploy_template();
        let _servers = [fixture.start_sshd(200, "web"), fixture.start_sshd(201, "db")];
        edit_config(lab, 200, |it| format!("#{{{{ lookup('pipe', 'id') }}}}\ntags: web\n{it}"));
        first_runs(&fixture);

        let post = |path: &str, body: Value| fixture.awx.call("POST", path, &body);
        let mut variables = fixture.host_variables("vm-200");
        variables["role"] = "front".into();
        fixture.awx.call("PATCH", "hosts/1/", &json!({"variables": variables.to_string()}));
        post(
            "inventories/1/hosts/",
            json!({"name": "own", "variables": "ansible_connection: local"}),
        );
        let group = post("inventories/1/groups/", json!({"name": "front"}));
        post(&format!("groups/{}/hosts/", group["id"]), json!({"id": 1}));
        let mut inputs = fixture.get("credentials/2/")["inputs"].take();
        inputs["known_hosts"] =
            format!("{}old.example.com ssh-ed25519 AAAA", known_hosts(&fixture)).into();
        fixture.awx.call("PATCH", "credentials/2/", &json!({"inputs": inputs}));
        fixture.assert_no_change(&mut fixture.sync(&DEPLOY));
        fixture.assert_no_change(&mut fixture.sync(&["vm-202"]));

        let before = fixture.inventory();
        lab.control(&["reboot", "200", "--stack=bare"]);
        lab.control(&["node", "pve2", "down"]);
        let warnings = fixture.assert_no_change(&mut fixture.sync(&DEPLOY)).stderr;
        assert!(
            warnings.contains("silent: ") && warnings.contains("node-unreachable: "),
            "{warnings}"
        );
        assert_eq!(fixture.inventory(), before);
        lab.control(&["node", "pve2", "up"]);

        // 200 is rebuilt with no tag, and 202 is destroyed.
        edit_config(lab, 200, |it| it.replace("tags: web\n", "").replace("-4000-", "-4111-"));
        lab.control(&["reboot", "200"]);
        let _rebuilt = fixture.start_sshd(200, "rebuilt");
        lab.control(&["stop", "202"]);
        destroy(lab, [202]);
        assert_eq!(
            lines(&fixture.sync(&DEPLOY).succeeds().stdout),
            [
                &format!("~ {CREDENTIAL}: known_hosts"),
                "- host vm-202",
                "~ group proxmox_tag_web: without vm-200",
                "~ host vm-200: new identity, ansible_scp_extra_args, ansible_sftp_extra_args, \
                 ansible_ssh_extra_args, proxmox_tags, proxmox_tags_parsed, pvelink_identity, pvelink_sync",
                "- group proxmox_tag_web",
            ]
        );
        let script = fixture.inventory();
        assert_eq!(
            (&script["front"]["hosts"], &script["all"]["hosts"]),
            (&json!(["vm-200"]), &json!(["own"]))
        );
        assert_eq!(fixture.host_variables("vm-200")["role"], "front");
        let known = known_hosts(&fixture);
        assert_eq!(
            known.lines().skip(1).filter_map(|line| line.split(' ').next()).collect::<Vec<_>>(),
            [
                "pvelink-200-00000000-0000-4111-8000-000000000200",
                "pvelink-201-00000000-0000-4000-8000-000000000201",
                "pvelink-jump",
                "old.example.com"
            ]
        );
    });
}

/// Checks a dry run, the first real sync, and a second sync that changes nothing.
fn first_runs(fixture: &AwxFixture) {
    let [web, db, talos] = [200, 201, 202].map(|vmid| fixture.lab.address(vmid));
    let changes = format!(
        "+ credential type 'pvelink SSH jump host v1'\n+ {CREDENTIAL}\n\
         + host vm-200: {web}\n+ host vm-201: {db}\n+ host vm-202: {talos}\n\
         + group proxmox_all_lxc\n\
         + group proxmox_all_qemu\n~ group proxmox_all_qemu: with vm-200, vm-201, vm-202\n\
         + group proxmox_all_running\n~ group proxmox_all_running: with vm-200, vm-201, vm-202\n\
         + group proxmox_all_stopped\n\
         + group proxmox_pve2_qemu\n~ group proxmox_pve2_qemu: with vm-201\n\
         + group proxmox_pve_qemu\n~ group proxmox_pve_qemu: with vm-200, vm-202\n\
         + group proxmox_tag_web\n~ group proxmox_tag_web: with vm-200\n\
         + group pvelink_no_address\n\
         ~ job template 'deploy': with the credential\n"
    );
    let [jump_key, web_key, db_key] =
        ["jump/host_key", "web", "db"].map(|it| fixture.fingerprint(it));
    let notes = format!(
        "New host key of the jump host {JUMP}: ssh-ed25519 {jump_key}\n\
         New host key of vm-200 ({web}): ssh-ed25519 {web_key}\n\
         New host key of vm-201 ({db}): ssh-ed25519 {db_key}\n\
         vm-202 ({talos}) has no SSH server, so jobs cannot reach it.\n"
    );
    let dry = fixture.sync(&DEPLOY).arg("--dry-run").succeeds();
    assert_eq!((&dry.stdout, fixture.writes()), (&changes, vec![]));
    assert_eq!(dry.stderr, notes.clone() + "Nothing was changed: this was a dry run.\n");
    let real = fixture.sync(&DEPLOY).succeeds();
    assert_eq!((real.stdout, real.stderr), (changes, notes));
    fixture.assert_no_change(&mut fixture.sync(&DEPLOY));

    let variables = fixture.host_variables("vm-200");
    assert_eq!(variables["ansible_host"], web);
    assert_eq!(
        variables["proxmox_description"],
        json!({"__ansible_unsafe": "{{ lookup('pipe', 'id') }}"})
    );
}

#[test]
fn the_scheduled_example_follows_a_new_lease_and_stops_at_a_changed_key() {
    lab(&["--guests", "1"], |lab| {
        let fixture = AwxFixture::new(lab);
        fixture.create_deploy_template();
        let _server = fixture.start_sshd(200, "web");
        let mut service = install_example(&fixture);
        service.succeeds();

        let (old, new) = (lab.address(200), "198.18.0.222");
        let leases = fs::read_to_string("/run/lab/leases").unwrap();
        fs::write("/run/lab/leases", leases.replace(&old, new)).unwrap();
        lab.sh("lan", "kill -HUP $(cat /run/lab/dnsmasq.pid)");
        lab.control(&["reboot", "200"]);
        let server = fixture.start_sshd(200, "web");
        fixture.writes();
        let run = service.succeeds();
        assert_eq!(
            (run.stdout, run.stderr),
            (format!("~ host vm-200: {old} -> {new}\n"), String::new())
        );
        assert_eq!(fixture.writes(), ["PATCH /api/v2/hosts/1/"]);
        assert_eq!(fixture.host_variables("vm-200")["ansible_host"], new);

        server.stop();
        let _server = fixture.start_sshd(200, "other");
        let [pinned, shown] = ["web", "other"].map(|key| fixture.fingerprint(key));
        assert_eq!(
            fixture.refuses(&mut service, 1, ""),
            format!(
                "second hop: a host key has changed, so this may be another machine\n  \
                 vm-200 ({new}) has {shown}, and the credential has {pinned}.\n  \
                 The usual cause on a VM is a changed cloud-init setting, which makes new host keys.\n\
                 fix: if you know why, add --accept-new-key vm-200\n"
            )
        );
        let accepted = fixture.sync(&["--accept-new-key", "vm-200"]).succeeds();
        assert_eq!(
            accepted.stderr,
            format!("New host key of vm-200 ({new}): ssh-ed25519 {shown}\n")
        );
        fixture.assert_no_change(&mut service);
    });
}

/// Installs the example's units, checks them with systemd, and returns the service's command.
fn install_example(fixture: &AwxFixture) -> Command {
    let read = |name: &str| {
        let text =
            fs::read_to_string(repo_root().join("examples/awx-schedule").join(name)).unwrap();
        text.replace("%h/.cargo/bin/pvelink", program("pvelink").to_str().unwrap())
    };
    let units = ["pvelink-awx.service", "pvelink-awx.timer"];
    for unit in units {
        fs::write(fixture.path(unit), read(unit)).unwrap();
    }
    let mut verify = Command::new("systemd-analyze");
    let verified =
        verify.args(["verify", "--man=no"]).args(units.map(|it| fixture.path(it))).succeeds();
    assert!(!verified.stderr.contains("pvelink-awx"), "{verified}");

    let (unit, variables) = (read(units[0]), read("awx.env"));
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let variables = variables
        .replace("https://awx.example.com", &fixture.awx.url)
        .replace("your-token", TOKEN)
        .replace("ops@bastion.example.com", JUMP);
    let mut command = Command::new("env");
    command.args(variables.lines().filter(|line| !line.starts_with('#'))).args(line.split(' '));
    command
}

#[test]
fn many_guests_are_synced_in_bulk_and_the_next_run_recovers_from_any_failure() {
    lab(&[], |lab| {
        let fixture = AwxFixture::with_closed_jump_host(lab);
        let sync = || {
            let mut command = fixture.sync(&[]);
            command.env_remove("PVELINK_JUMP");
            command
        };
        let define = |vmids: std::ops::Range<u32>| {
            for vmid in vmids {
                let file = lab.vm_config("pve", vmid);
                fs::write(file, format!("name: vm-{vmid}\ntags: t{}\n", vmid % 2)).unwrap();
            }
            lab.control(&["refresh"]);
        };
        let calls = |about: &str| fixture.writes().iter().filter(|it| it.contains(about)).count();
        let count = || fixture.get("inventories/1/hosts/")["count"].take();

        // In each run the first write succeeds but its reply is lost, so each run gets one write
        // further.
        define(300..302);
        let mut runs = 0;
        while {
            fixture.awx.fault(AwxFault::LoseReply, "POST ", 0);
            sync().outcome().status == Some(1)
        } {
            runs += 1;
            assert!(runs < 30, "it does not come to an end");
        }
        fixture.awx.clear();
        // The inventory, the hosts, 8 groups, and 5 memberships of each host.
        assert_eq!((runs, count()), (20, json!(2)));

        define(302..510);
        fixture.writes();
        // The second batch of 100 hosts is too large for a proxy, so the rest goes in batches of
        // 50.
        fixture.awx.fault(AwxFault::Status(413), "POST /api/v2/bulk/", 1);
        sync().succeeds();
        assert_eq!((calls("/bulk/host_create/"), count()), (5, json!(210)));
        assert_eq!(fixture.inventory()["proxmox_tag_t1"]["hosts"].as_array().unwrap().len(), 105);
        fixture.awx.fault(AwxFault::Status(502), "GET /api/v2/inventories/1/hosts/", 1);
        fixture.awx.fault(AwxFault::Drop, "GET /api/v2/inventories/1/script/", 0);
        fixture.awx.fault(AwxFault::Status(429), "GET /api/", 0);
        fixture.assert_no_change(&mut sync());

        fixture.awx.switch(|it| (it.bulk_limits, it.max_page_size) = (Some((60, 60)), 3));
        destroy(lab, 304..510);
        sync().succeeds();
        assert_eq!((calls("/bulk/host_delete/"), count()), (6, json!(4)));

        fixture.awx.switch(|it| it.bulk_limits = None);
        destroy(lab, [302, 303]);
        define(600..601);
        sync().succeeds();
        assert_eq!(
            fixture.inventory()["proxmox_all_qemu"]["hosts"],
            json!(["vm-300", "vm-301", "vm-600"])
        );
    });
}

#[test]
fn another_clusters_hosts_are_replaced_only_on_request() {
    lab(&["--guests", "1"], |lab| {
        let fixture = AwxFixture::with_closed_jump_host(lab);
        let sync = |arguments: &[&str]| {
            let mut command = fixture.sync(arguments);
            command.env_remove("PVELINK_JUMP");
            command
        };
        sync(&[]).succeeds();
        fixture.assert_no_change(sync(&[]).env_remove("PM_API_URL"));

        // This looks like a node of another cluster, with the same name, address and vmid.
        let key = format!("pve {}\n", keygen(&fixture.path("other")));
        fs::write(lab.file("pve", "/etc/pve/nodes/pve/ssh_known_hosts"), key).unwrap();
        edit_config(lab, 200, |it| it.replace("-4000-", "-4111-").replace("vm-200", "web"));
        let refusal = "the inventory 'proxmox' holds the guests of another cluster";
        fixture.refuses(&mut sync(&[]), 1, refusal);
        sync(&["--inventory", "second"]).succeeds();
        assert_eq!(lines(&sync(&["--replace-cluster"]).succeeds().stdout)[0], "- host vm-200");
        fixture.assert_no_change(&mut sync(&[]));
    });
}
