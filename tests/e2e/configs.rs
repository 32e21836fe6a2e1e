//! Tests how `pvelink ip` reads guests' `.conf` files, both valid and broken.

use std::fmt::Write;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use pvelink_tests::{Lab, Run, lab, repo_root};
use serde_json::{Value, json};

fn file(lab: &Lab, vmid: u32) -> std::path::PathBuf {
    lab.vm_config("pve", vmid)
}

fn map(lab: &Lab, options: &[&str]) -> Value {
    let outcome = lab.pvelink(&["ip", "--format", "map"]).args(options).succeeds();
    eprint!("{}", outcome.stderr);
    outcome.json()
}

#[test]
fn macs_in_descriptions_snapshots_and_pending_changes_are_ignored() {
    lab(&["--guests", "2"], |lab| {
        let others = "net0: virtio=BC:24:11:00:00:C9,bridge=vmbr0";
        let own = fs::read_to_string(file(lab, 200)).unwrap();
        let config = format!(
            "#moved from vmbr1\n#{others}\n{own}parent: old\n\n[PENDING]\n{others}\n\n\
             [special:cloudinit]\n{others}\n\n[old]\n#before\nname: vm-201\n{others}\ntemplate: 1\n"
        );
        lab.define_vm("pve", 200, &config);
        assert_eq!(map(lab, &[]), lab.real_addresses());
        assert_eq!(map(lab, &["vm-201"]), json!({"201": lab.address(201)}));
    });
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    lab(&["--guests", "1"], |lab| {
        let clean = lab.pvelink(&["ip", "--format", "json"]).succeeds().json();
        let config = fs::read_to_string(file(lab, 200)).unwrap().to_lowercase();
        lab.define_vm("pve", 200, &format!("\u{feff}{}", config.replace('\n', " \r\n\r\n")));
        assert_eq!(lab.pvelink(&["ip", "--format", "json"]).succeeds().json(), clean);
    });
}

#[test]
fn every_nic_model_is_read() {
    lab(&[], |lab| {
        let models = "e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er \
                      ne2k_isa ne2k_pci pcnet rtl8139 virtio vmxnet3 model=virtio,macaddr";
        for (vmid, model) in (200..).zip(models.split(' ')) {
            let nic =
                format!("{model}=BC:24:11:00:00:{vmid:02X},bridge=vmbr0,mtu=1,queues=2,rate=12.5");
            lab.define_vm("pve", vmid, &format!("net0: {nic}\nostype: l26\n"));
            lab.control(&["start", &vmid.to_string()]);
        }
        assert_eq!(lab.real_addresses().as_object().unwrap().len(), 15);
        assert_eq!(map(lab, &[]), lab.real_addresses());
    });
}

#[test]
fn each_of_32_nics_has_its_own_address() {
    lab(&[], |lab| {
        let mut config = String::from("ostype: l26\n");
        for nic in (0..32).rev() {
            let down = u8::from(nic < 2);
            writeln!(
                config,
                "net{nic}: virtio=BC:24:11:{nic:02X}:00:C8,bridge=vmbr0,link_down={down}"
            )
            .unwrap();
            writeln!(config, "ipconfig{nic}: ip=198.18.0.{}/24", 100 + nic).unwrap();
        }
        lab.define_vm("pve", 200, &config);
        lab.control(&["start", "200"]);

        let guest = lab.pvelink(&["ip", "--format", "json"]).succeeds().guest(200);
        let ids: Vec<_> =
            guest["nics"].as_array().unwrap().iter().map(|nic| nic["id"].clone()).collect();
        assert_eq!(ids, (0..32).map(|nic| format!("net{nic}")).collect::<Vec<_>>());
        assert_eq!(guest["ipv4"], "198.18.0.102", "net2 is the lowest that is connected");
        assert_eq!(map(lab, &["--nic", "net10"]), json!({"200": "198.18.0.110"}));
        assert_eq!(map(lab, &["--nic", "net31"]), json!({"200": "198.18.0.131"}));
    });
}

#[test]
fn a_broken_config_affects_only_its_own_guest() {
    lab(&["--guests", "7"], |lab| {
        fs::write(file(lab, 201), "name: a\nnet0 virtio\n").unwrap();
        fs::write(file(lab, 202), "net0: virtio=BC:24:11,bridge=vmbr0\n").unwrap();
        fs::write(file(lab, 203), b"\xff\xfe\0\x01binary").unwrap();
        fs::write(file(lab, 204), "#\n".repeat(1 << 20)).unwrap();
        // Root can read any file, so these two are made unreadable as a folder and as a symlink
        // loop.
        for vmid in [205, 206] {
            fs::remove_file(file(lab, vmid)).unwrap();
        }
        fs::create_dir(file(lab, 205)).unwrap();
        std::os::unix::fs::symlink("206.conf", file(lab, 206)).unwrap();

        assert_eq!(map(lab, &[]), json!({"200": lab.address(200)}));
        let outcome = lab.pvelink(&["ip", "--format", "json"]).succeeds();
        for (vmid, cause) in [
            (201, "line 2 is not 'key: value'"),
            (202, "net0 has no valid MAC address"),
            (203, "not UTF-8 text"),
            (204, "larger than 1 MiB"),
            (205, "not a plain file"),
        ] {
            let message =
                format!("/etc/pve/nodes/pve/qemu-server/{vmid}.conf: {cause}; correct that file");
            assert_eq!(
                outcome.guest(vmid)["problem"],
                json!({"code": "bad-config", "message": message})
            );
        }
        // The message for a symlink loop depends on the C library that the node program was built
        // with.
        let message = outcome.guest(206)["problem"]["message"].to_string();
        assert!(
            message.contains("/206.conf: ") && message.contains("(os error 40); correct that file")
        );
        lab.pvelink(&["ip", "201"]).exits(3);
    });
}

#[test]
fn names_tags_and_descriptions_cannot_inject_terminal_escapes() {
    lab(&["--guests", "2"], |lab| {
        let evil = "a\x1b]0;title\x07\x1b[2J\x08\r\u{9b}31m\u{202e}\x7f\tb";
        for vmid in [200, 201] {
            let config = fs::read_to_string(file(lab, vmid)).unwrap();
            let config = config.replace(&format!("vm-{vmid}"), evil);
            lab.define_vm("pve", vmid, &format!("#{evil}%0A%1B[2J\ntags: {evil}\n{config}"));
        }
        lab.control(&["stop", "201"]);
        lab.define_vm(
            "pve",
            202,
            &format!("name: {evil}\nnet0: virtio=BC:24:11:00:00:CA,bridge={evil}\n"),
        );
        let unknown = format!("{evil}x");
        let formats = ["table", "json", "map", "hosts"]
            .map(|format| vec!["--format", format, "200", "201", "202"]);
        for words in formats.into_iter().chain([vec![evil], vec![&unknown]]) {
            let outcome = lab.pvelink(&["ip"]).args(&words).outcome();
            // The format `hosts` has a tab of its own.
            let shown = outcome.stdout.replace("\tguest-200\n", "\n") + &outcome.stderr;
            let drives = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
            assert!(!shown.is_empty() && !shown.contains(drives), "{words:?}: {shown:?}");
        }
        assert_eq!(lab.pvelink(&["ip", "--format", "json"]).succeeds().guest(200)["name"], evil);
    });
}

#[test]
#[ignore = "reads ../shared"]
fn every_shared_config_from_real_proxmox_gives_its_current_macs() {
    let folder = repo_root().join("../shared/proxmox/conf");
    lab(&[], |lab| {
        let mut checked = 0;
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let text = fs::read_to_string(&path).unwrap();
            if path.extension().is_none_or(|end| end != "conf") || text.contains("\ntemplate: 1") {
                continue;
            }
            let kind = if text.contains("\nrootfs:") { "lxc" } else { "qemu-server" };
            let installed = lab.file("pve", &format!("/etc/pve/nodes/pve/{kind}/200.conf"));
            fs::write(&installed, &text).unwrap();
            lab.control(&["refresh"]);
            let current = text.lines().take_while(|line| !line.starts_with('['));
            let nics = current.filter(|line| line.starts_with("net"));
            let macs = nics.filter_map(|line| {
                line.split([',', '=']).find(|word| word.matches(':').count() == 5)
            });
            let macs: Vec<_> = macs.map(str::to_uppercase).collect();

            let guest = lab.pvelink(&["ip", "--format", "json"]).succeeds().guest(200);
            let found: Vec<_> =
                guest["nics"].as_array().unwrap().iter().map(|nic| nic["mac"].clone()).collect();
            assert_eq!(found, macs, "{}", path.display());
            assert_eq!(guest["problem"]["code"], "stopped", "{}", path.display());
            fs::remove_file(installed).unwrap();
            checked += 1;
        }
        assert!(checked >= 16, "only {checked} configs were found");
    });
}

/// A Terraform refresh makes many searches on one connection, and they share cached data about the
/// node.
#[test]
fn a_search_sees_changes_made_since_the_previous_search() {
    lab(&["--guests", "2"], |lab| {
        map(lab, &[]);
        let mut node = lab.on("pve", &["sh", "-c", "exec /var/lib/pvelink/node-*"]);
        let mut node = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut calls = node.stdin.take().unwrap();
        let mut lines = BufReader::new(node.stdout.take().unwrap()).lines().skip(1);
        let mut find = |vmid: u32| {
            let call = json!({"id": 1, "request": {"find": {"vmids": [vmid], "question": {}}}});
            std::io::Write::write_all(&mut calls, format!("{call}\n").as_bytes()).unwrap();
            let answers = lines.by_ref().map(|line| line.unwrap().parse::<Value>().unwrap());
            let reports: Vec<Value> = answers.take_while(|it| it["reply"] != "done").collect();
            let report = &reports.first()?["reply"]["report"];
            report["ipv4"].as_str().or(report["problem"]["code"].as_str()).map(String::from)
        };
        let config = fs::read_to_string(file(lab, 201)).unwrap();
        assert_eq!(find(201), Some(lab.address(201)));
        fs::write(file(lab, 201), config.replace("vmbr0", "vmbr0,link_down=1")).unwrap();
        assert_eq!(find(201).unwrap(), "link-down");
        fs::remove_file(file(lab, 201)).unwrap();
        assert_eq!(find(201), None);
        fs::write(file(lab, 201), config).unwrap();
        assert_eq!(find(201), Some(lab.address(201)));

        // The search must also see another guest's new tap, and the address behind it.
        lab.control(&["reboot", "200"]);
        lab.sh("200", &format!("ip addr add {}/32 dev eth0", lab.address(201)));
        assert_eq!(find(201).unwrap(), "conflict");
        drop(calls);
        node.wait().unwrap();
    });
}
