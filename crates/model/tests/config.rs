//! Reading guests' `.conf` files.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use pvelink_model::{GuestConfig, GuestKind, Segment};

const CONF: &str = "#moved from vmbr9, was BC%3A24%3A11%3A00%3A00%3A09\nagent: 1,fstrim_cloned_disks=1\n\
    ipconfig10: ip=192.0.2.60/24,gw=192.0.2.1,ip6=auto\nname: web\n\
    net10: e1000e=bc:24:11:00:00:0a,bridge=vmbr1,link_down=1\n\
    net2: virtio=BC:24:11:00:00:02,bridge=vmbr0,firewall=1,tag=20\nostype: win11\ntags: a;b\n\n\
    [PENDING]\nnet2: virtio=BC:24:11:00:00:FF,bridge=vmbr7\n\n[old]\nnet0: virtio=BC:24:11:00:00:FE\n";

fn qemu(text: &str) -> Result<GuestConfig, String> {
    GuestConfig::parse(GuestKind::Qemu, text).map_err(|error| error.to_string())
}

fn nics(config: &GuestConfig) -> Vec<String> {
    let place =
        |segment: &Option<Segment>| segment.as_ref().map_or("-".into(), ToString::to_string);
    let nics = config.nics.iter();
    nics.map(|n| {
        format!("{} {} {} {} {:?}", n.id, n.mac, place(&n.segment), n.link_down, n.configured)
    })
    .collect()
}

#[test]
fn only_the_current_section_counts_and_nics_sort_by_number() {
    let config = qemu(CONF).unwrap();
    assert_eq!(
        nics(&config),
        [
            "net2 BC:24:11:00:00:02 vmbr0.20 false []",
            "net10 BC:24:11:00:00:0A vmbr1 true [192.0.2.60/24]"
        ]
    );
    assert_eq!(config.name.as_deref(), Some("web"));
    assert_eq!(config.tags, ["a", "b"]);
    assert!(config.windows && config.agent && !config.template);
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let saved = format!("\u{feff}{}", CONF.replace("net2: ", " Net2 :").replace('\n', " \r\n\r\n"));
    assert_eq!(qemu(&saved), qemu(CONF));
    assert_eq!(qemu(&CONF.replace('\n', "\r")), qemu(CONF));
}

#[test]
fn the_details_are_decoded_and_hold_no_password_and_nothing_of_a_snapshot() {
    let text = "#a%3A 100% %C3%BC%+1%4\n#\n# b\ncipassword: $5$hash\nciuser: ubuntu\n\
        smbios1: uuid=0a-1b,serial=c2VjcmV0\n[old]\n#other\nciuser: debian\n";
    assert_eq!(
        serde_json::to_string(&qemu(text).unwrap().details).unwrap(),
        r#"{"user":"ubuntu","uuid":"0a-1b","mac":null,"description":"a: 100% ü%+1%4\n\n b"}"#
    );
}

#[test]
fn the_mac_is_found_in_every_spelling() {
    for nic in
        ["vmxnet3=MAC", "model=rtl8139,macaddr=MAC", "e1000,macaddr=MAC", "mtu=1, ne2k_pci=MAC"]
    {
        let text = format!("net0: {}", nic.replace("MAC", "bc:24:11:00:00:01"));
        assert_eq!(nics(&qemu(&text).unwrap()), ["net0 BC:24:11:00:00:01 - false []"]);
    }
}

#[test]
fn a_container_has_its_address_in_its_nic_and_raw_lxc_lines() {
    let text = "hostname: ct\nnet0: name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:00:01,ip=192.0.2.7/24,\
                ip6=2001:db8::7/64\nlxc.cgroup2.devices.allow: c 10:200 rwm\nlxc.cap.drop =\n";
    let config = GuestConfig::parse(GuestKind::Lxc, text).unwrap();
    assert_eq!(
        nics(&config),
        ["net0 BC:24:11:00:00:01 vmbr0 false [192.0.2.7/24, 2001:db8::7/64]"]
    );
    assert_eq!(config.name.as_deref(), Some("ct"));
}

#[test]
fn a_broken_nic_is_an_error_so_that_the_next_cannot_pass_for_it() {
    for (line, error) in [
        ("net0 virtio=BC:24:11:00:00:01", "line 1 is not 'key: value'"),
        ("net0: virtio=BC:24:11:00:00,bridge=vmbr0", "net0 has no valid MAC address"),
        ("net0: virtio=BC:24:11:00:00:+1", "net0 has no valid MAC address"),
        ("net0: virtio=BC:24:11:00:00:01,tag=0", "net0: '0' is not a VLAN tag (1 to 4094)"),
        ("net0: virtio=BC:24:11:00:00:01,bridge=../x", "net0: '../x' is not a bridge's name"),
        ("net00: virtio=BC:24:11:00:00:01", "'net00' is not a NIC's key"),
    ] {
        assert_eq!(qemu(&format!("{line}\nnet1: virtio=BC:24:11:00:00:02")), Err(error.to_owned()));
    }
}

#[test]
fn a_broken_file_still_gives_its_name_and_tags() {
    let config = GuestConfig::salvage(GuestKind::Qemu, &format!("rubbish\n{CONF}name: older\n"));
    assert_eq!((config.name.as_deref(), config.tags.len(), config.nics.len()), (Some("web"), 2, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn descriptions_and_later_sections_change_nothing_else(before in "[^\n]*", after in any::<String>()) {
        let mut found = qemu(&format!("#{before}\n{CONF}{after}")).unwrap();
        let expected = qemu(CONF).unwrap();
        found.details.description.clone_from(&expected.details.description);
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_in_printable_words(at in 0..CONF.len(), cut in 0..9usize, junk in "(?s).{0,9}") {
        let text = format!("{}{junk}{}", &CONF[..at], CONF.get(at + cut..).unwrap_or(""));
        match qemu(&text) {
            Ok(config) => prop_assert!(config.nics.is_sorted_by(|a, b| a.id < b.id)),
            Err(error) => prop_assert!(!error.contains(char::is_control)),
        }
    }
}

#[test]
#[ignore = "reads ../shared"]
fn shared_files_from_real_proxmox_give_the_running_macs() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/proxmox/conf");
    let mut read = 0;
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let Some(name) = name.strip_suffix(".conf") else { continue };
        let kind = if name.ends_with("lxc") { GuestKind::Lxc } else { GuestKind::Qemu };
        let config = GuestConfig::parse(kind, &std::fs::read_to_string(&path).unwrap()).unwrap();
        assert_eq!(config.template, name.ends_with("template"), "{name}");
        assert_eq!(config.nics[0].segment.as_ref().unwrap().bridge, "vmbr0", "{name}");
        if name.contains("pending") || name.contains("after-stop") {
            assert_eq!(config.nics[0].mac.to_string(), "BC:24:11:00:03:AA", "{name}");
        }
        read += 1;
    }
    assert_eq!(read, 20);
}
