//! The resource `proxmox_lxc`, and the data source `proxmox_ha_groups`.

use std::os::unix::process::CommandExt;

use pvelink_tests::{Run, wait_until};
use serde_json::json;

use super::story::{
    KEY, Story, api, config, config_text, count, disk, disks, guests, has, hcl, requests, story,
    writes,
};

const FRESH: &str = r#"ostemplate = "local:vztmpl/debian.tar.zst"; unprivileged = true
    rootfs { storage = "local-lvm"; size = "4G" }"#;
const DHCP: &str = r#"network { name = "eth0"; bridge = "vmbr0"; ip = "dhcp" }"#;

impl Story<'_> {
    /// A container on `pve` that has its resource's name.
    fn container(&self, name: &str, more: &str) {
        let body = format!(r#"hostname = "{name}"; target_node = "pve"; {more}"#);
        let text = hcl(&format!("resource \"proxmox_lxc\" \"{name}\" {{ {body} }}"));
        self.project.write_file(&format!("{name}.tf"), &text);
    }

    /// Makes a container that is not the project's, with `|` between the lines of its config.
    fn strange_container(&self, vmid: u64, lines: &str) {
        let config = format!("{lines}|arch: amd64|rootfs: vmdata:vm-{vmid}-disk-7,size=2G|");
        let file = self.lab.file("pve", &format!("/etc/pve/nodes/pve/lxc/{vmid}.conf"));
        std::fs::write(file, config.replace('|', "\n")).unwrap();
        self.lab.control(&["refresh"]);
        self.strangers.borrow_mut().insert(vmid);
    }

    fn read_ha_group(&self) {
        self.project.write_file(
            "group.tf",
            "data \"proxmox_ha_groups\" \"it\" { group_name = \"fast\" }\n\
             output \"group\" { value = data.proxmox_ha_groups.it }\n",
        );
    }

    #[track_caller]
    fn has_read_ha_group(&self) {
        let group = json!({
            "id": "fast", "group_name": "fast", "nodes": ["pve2", "pve:2"], "type": "group",
            "restricted": true, "nofailback": true, "comment": "",
        });
        assert_eq!(self.project.output("group"), group);
    }
}

fn vmids() -> Vec<u64> {
    guests().into_keys().collect()
}

fn mount(slot: u8, path: &str, size: &str) -> String {
    format!(
        r#"mountpoint {{ key = "{slot}"; slot = {slot}; mp = "{path}"; storage = "local-lvm"; size = "{size}" }}"#
    )
}

#[test]
fn a_container_is_made_cloned_changed_and_imported_with_no_volume_lost() {
    story("terraform", "--pve 9 --nodes 2", "--allow ha", |s| {
        s.upload("template/cache/debian.tar.zst");
        let web = |more: &str| {
            let own = format!(
                r#"{FRESH}; {DHCP}; start = true; pool = "lab"; password = "hunter22"; tags = "b,A"
                ssh_public_keys = "  {KEY}\r\n"; description = "Two\nlines"; features {{ nesting = true }}"#
            );
            s.container("web", &format!("{own}; {more}"));
        };
        web(&[mount(0, "/old", "1G"), mount(1, "/data", "512M")].join("; "));
        s.container(
            "fixed",
            &format!(
                r#"{FRESH}; cores = 2; cpulimit = 1.5; swap = 64; onboot = true; protection = true; tty = 1
                network {{ name = "eth0"; bridge = "vmbr0"; ip = "198.18.0.21/24"; gw = "198.18.0.1"
                hwaddr = "02:ab:00:00:00:01"; firewall = true; mtu = 1400; rate = 10 }}
                network {{ name = "eth1"; bridge = "vmbr1" }}"#
            ),
        );
        s.container(
            "golden",
            &format!(r#"{FRESH}; {DHCP}; template = true; nameserver = "192.0.2.53""#),
        );
        s.container("linked", "clone = proxmox_lxc.golden.vmid; start = true");
        s.container(
            "far",
            r#"clone = proxmox_lxc.golden.hostname; rootfs { storage = "vmdata"; size = "6G" }"#,
        );
        s.edit("far", r#""pve""#, r#""pve2""#);
        s.clone("vm", "");
        let applied = s.apply();
        let [web_id, fixed, golden, linked, far] =
            ["web", "fixed", "golden", "linked", "far"].map(|it| s.vmid(it));
        for name in ["web", "linked"] {
            s.knows_address(name);
            applied.is_silent_on(name);
        }
        assert_eq!(s.get("web", "id"), format!("pve/lxc/{web_id}"));
        has(
            web_id,
            "#: lines|features: nesting=1|tags: a;b|swap: 0|unprivileged: 1|mp1: local-lvm:*,mp=/data,size=512M",
        );
        has(
            fixed,
            "#: -|cores: 2|cpulimit: 1.5|swap: 64|onboot: 1|protection: 1|tty: 1|net1: name=eth1,bridge=vmbr1,*|\
             net0: name=eth0,bridge=vmbr0,firewall=1,gw=198.18.0.1,hwaddr=02:ab:00:00:00:01,ip=198.18.0.21/24,mtu=1400,rate=10,type=veth",
        );
        assert_eq!((Story::is_running(fixed), s.get("fixed", "ssh_host")), (false, json!("")));
        has(golden, "template: 1");
        has(linked, "hostname: linked|nameserver: 192.0.2.53|template: -");
        has(far, "rootfs: vmdata:*,size=6G");
        assert_eq!(guests()[&far].0, "pve2");
        assert!(disk(far, "rootfs").data.starts_with(&format!("{}+", disk(golden, "rootfs").data)));
        let made = requests().into_iter().find(|it| it["params"]["hostname"] == "web").unwrap();
        assert_eq!(made["params"]["ssh-public-keys"], format!("{KEY}\n"));
        assert!(made["params"]["password"].is_string());
        s.plans_nothing();

        // The first mount point goes, and the second takes its slot.
        let [root, old, data] = ["rootfs", "mp0", "mp1"].map(|key| disk(web_id, key));
        let mac = config(web_id)["net0"].clone();
        web(&format!("{}; memory = 1024", mount(0, "/data", "2G")));
        s.edit(
            "web",
            "storage = \"local-lvm\"; size = \"4G\"",
            "storage = \"vmdata\"; size = \"4G\"",
        );
        s.edit("fixed", "cores = 2", "start = true");
        s.edit("fixed", "protection = true", "");
        s.edit("fixed", r#"network { name = "eth1"; bridge = "vmbr1" }"#, "");
        s.edit("linked", r#""pve""#, r#""pve2"; hastate = "started""#);
        let applied = s.apply();
        assert_eq!(applied.changes(), ["update fixed", "update linked", "update web"]);
        for words in [["rebooted", "rootfs"], ["detached", &old.volid], ["moved", "vmdata"]] {
            applied.warns("web", &words);
        }
        has(
            web_id,
            &format!("memory: 1024|mp1: -|rootfs: vmdata:*|unused0: {}|net0: {mac}", old.volid),
        );
        assert_eq!((disk(web_id, "mp0").data, disk(web_id, "mp0").size), (data.data, 2 << 30));
        assert_eq!(disk(web_id, "rootfs").data, root.data);
        assert!(disks().contains(&old));
        assert_eq!(
            (s.get("web", "unused"), count(&format!("{web_id}/status/shutdown"))),
            (json!(["unused0"]), 1)
        );
        has(fixed, "cores: -|protection: 0|net1: -");
        assert_eq!(s.get("linked", "id"), format!("pve2/lxc/{linked}"));
        for name in ["web", "fixed", "linked"] {
            s.knows_address(name);
        }

        a_plan_refuses_what_cannot_be_done(s);
        an_import_and_a_rule_are_only_read(s);
        an_unknown_value_may_turn_out_to_be_what_an_import_has(s);
    });
}

fn a_plan_refuses_what_cannot_be_done(s: &Story) {
    let mistakes =
        [("web", "\"2G\"", "\"1G\""), ("fixed", "unprivileged = true", "unprivileged = false")];
    for (name, old, new) in mistakes {
        s.edit(name, old, new);
    }
    let refused = s.run("plan").exits(1);
    refused.refuses_at("web", "size", &["mp0 cannot shrink from 2G to 1G"]);
    refused.refuses_at("fixed", "unprivileged", &["cannot change"]);
    for (name, old, new) in mistakes {
        s.edit(name, new, old);
    }
}

fn an_import_and_a_rule_are_only_read(s: &Story) {
    s.strange_container(300, "hostname: kept|memory: 2048|mp3: /srv,mp=/srv|net0: name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:03:00");
    s.strangers.borrow_mut().remove(&300);
    s.container("kept", r#"ostemplate = "local:vztmpl/lost.tar.zst""#);
    s.project.write("import {\n  to = proxmox_lxc.kept\n  id = \"pve/lxc/300\"\n}\n");
    // Proxmox 8 has no rules.
    api("unchecked");
    s.append("ha/resources.cfg", "vm: 9000\n\tfailback 0\n\tstate ignored\n\n");
    s.append(
            "ha/rules.cfg",
            "node-affinity: ha-group-fast\n\tnodes pve:2,pve2\n\tresources vm:9000\n\tstrict 1\n\t\
             comment Generated from HA group 'fast'.\n\nresource-affinity: fast\n\taffinity negative\n",
        );
    s.read_ha_group();
    let before = writes();
    assert_eq!(s.apply().changes(), ["import kept"]);
    assert_eq!((writes(), s.get("kept", "memory")), (before, json!(2048)));
    s.has_read_ha_group();
}

fn an_unknown_value_may_turn_out_to_be_what_an_import_has(s: &Story) {
    let more = r#"memory = terraform_data.late.output; timeouts { delete = "5m" }"#;
    s.container("kept", &format!(r#"ostemplate = "local:vztmpl/lost.tar.zst"; {more}"#));
    s.define("pve", 301, "name: found|memory: 2048|scsi0: local-lvm:vm-301-disk-0,size=1G");
    s.strangers.borrow_mut().remove(&301);
    s.clone("found", more);
    s.project.write(&hcl(r#"resource "terraform_data" "late" { input = 2048 }
        import { to = proxmox_vm_qemu.found; id = "pve/qemu/301" }"#));
    let before = writes();
    s.apply();
    assert_eq!((writes(), s.vmid("found")), (before, 301));
}

#[test]
fn a_container_is_made_once_and_a_strangers_is_never_touched() {
    story("tofu", "--pve 8", "--allow ha", |s| {
        s.upload("template/cache/debian.tar.zst");
        s.append(
            "ha/groups.cfg",
            "group: fast\n\tnodes pve:2,pve2\n\tnofailback 1\n\trestricted 1\n",
        );
        s.read_ha_group();
        s.container(
            "web",
            &format!(r#"{FRESH}; {DHCP}; vmid = 150; hastate = "started"; hagroup = "fast""#),
        );
        s.container("recycled", &format!("{FRESH}; {DHCP}; vmid = 151"));
        s.container("bare", &format!("{FRESH}; vmid = 152; start = true"));
        api("fault lose-reply --method POST --path /nodes/pve/lxc --times 3");
        s.apply().is_silent_on("bare");
        s.has_read_ha_group();
        s.knows_address("web");
        assert_eq!((vmids(), count("/lxc")), (vec![150, 151, 152, 9000], 3));
        let ha = std::fs::read_to_string("/run/lab/pve/ha/resources.cfg").unwrap();
        assert_eq!(ha, "ct: 150\n\tgroup fast\n\tstate started\n\n");

        // Another container takes the vmid, and even the name.
        s.lab.sh("pve", "pvesh delete /nodes/pve/lxc/151");
        wait_until("it is gone", || !guests().contains_key(&151));
        s.strange_container(
            151,
            "hostname: recycled|net0: name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:01:51",
        );
        s.strange_container(
            153,
            "#pvelink has not finished creating this VM. Attempt 1|hostname: killed",
        );
        let theirs = config_text(151);
        s.edit("recycled", "vmid = 151", "vmid = 151; force = true");
        s.container("killed", FRESH);
        s.container("lost", &FRESH.replace("debian", "absent"));
        s.container("dead", &format!("{FRESH}; vmid = 154; start = true"));
        s.container(
            "bound",
            &format!(
                r#"{FRESH}; mountpoint {{ key = "a"; slot = 0; mp = "/a"; storage = "/srv" }}"#
            ),
        );
        s.container("astray", &format!("{FRESH}; {}", DHCP.replace("vmbr0", "vmbr9")));
        s.edit("web", "vmid = 150", &format!("vmid = 150; {}", mount(0, "/data", "1G")));
        s.edit("bare", r#""bare"; target"#, r#""renamed"; target"#);
        api("fault lose-reply --method PUT --path /nodes/pve/lxc/150/config");
        api("fault failed-task --path /nodes/pve/lxc/154/status/start");
        let failed = s.apply_fails();
        failed.warns("recycled", &["151 now belongs to another guest"]);
        failed.refuses_at("recycled", "vmid", &["151 is taken"]);
        failed.refuses("killed", &["container 153", "unfinished"]);
        failed.refuses("lost", &["absent.tar.zst", "does not exist"]);
        failed.refuses("bound", &["only allowed for root@pam"]);
        failed.refuses_at("astray", "bridge", &["vmbr9"]);
        assert_eq!(s.instances("dead")[0]["status"], "tainted");
        assert_eq!((vmids(), config_text(151)), (vec![150, 151, 152, 153, 154, 9000], theirs));
        assert_eq!(disks().iter().filter(|it| it.owner() == 150).count(), 2);
        assert_eq!(
            (count("150/status/shutdown"), s.get("bare", "known_by")),
            (0, json!(["hostname renamed"]))
        );

        s.forget("recycled killed lost bound astray");
        assert_eq!(s.apply().changes(), ["replace dead"]);
        one_that_a_killed_run_began_is_finished(s);
    });
}

fn one_that_a_killed_run_began_is_finished(s: &Story) {
    s.container("late", &format!("{FRESH}; vmid = 155; start = true"));
    let kill_at = |method: &str, call: &str| {
        let before = count(call);
        api(&format!("fault hold --method {method} --path /nodes/pve/lxc/{call}"));
        let apply = s.command("apply -auto-approve").process_group(0).begin();
        wait_until(call, || count(call) > before);
        apply.signal("KILL");
        assert_eq!(apply.outcome().status, None);
        api("clear");
    };
    kill_at("POST", "155/status/start");
    wait_until("it runs", || {
        s.lab
            .sh("pve", "pvesh get /nodes/pve/lxc/155/status/current --output-format json")
            .contains("running")
    });
    // The next run is killed as it takes the mark off.
    kill_at("PUT", "155/config");
    wait_until("the mark is off", || {
        config(155).contains_key("hostname") && !config(155).contains_key("#")
    });
    let notes = s.project.folder.join(".terraform/pvelink-unfinished");
    let note = notes.read_dir().unwrap().next().unwrap().unwrap().path();
    let record = std::fs::read(&note).unwrap();
    s.apply().warns("late", &["guest 155", "killed run"]);
    has(155, "#: -|hostname: late");

    // As after an import: a container that is in the state is no other resource's to finish.
    std::fs::write(&note, record).unwrap();
    s.plans_nothing();
    assert!(!note.exists());
}
