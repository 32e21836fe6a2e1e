//! Tests how pvelink installs and runs the node program.

use std::fs;

use pvelink_tests::lab;

use super::*;

/// The files in the node program's folder, apart from its address cache.
fn installed(lab: &Lab) -> Vec<String> {
    lab.sh("pve", "ls -A -I seen.json /var/lib/pvelink").lines().map(String::from).collect()
}

#[test]
fn the_node_program_is_a_small_static_root_only_file_named_by_its_hash() {
    lab(ONE_GUEST, |lab| {
        assert_finds_all(lab, &mut ip_command(lab, "root@pve"));
        let hash = lab.sh("pve", "cat /var/lib/pvelink/node-* | sha256sum");
        assert_eq!(installed(lab), [format!("node-{}", &hash[..64])]);
        assert_eq!(
            lab.sh("pve", "stat -c '%U %a' /var/lib/pvelink /var/lib/pvelink/node-*"),
            "root 700\nroot 700\n"
        );

        let elf = fs::read(lab.file("pve", "/var/lib/pvelink").join(&installed(lab)[0])).unwrap();
        assert!(elf.len() < 2_000_000, "it has {} bytes", elf.len());
        // A program that needs a loader names it in a segment of type 3, PT_INTERP.
        let number = |at: usize| usize::from(u16::from_le_bytes([elf[at], elf[at + 1]]));
        let (first, size, count) = (number(0x20), number(0x36), number(0x38));
        let types: Vec<_> = (0..count).map(|index| number(first + index * size)).collect();
        assert!(types.contains(&1) && !types.contains(&3), "its segments are of types {types:?}");
    });
}

#[test]
fn the_node_program_is_uploaded_once_and_again_when_missing() {
    lab(ONE_GUEST, |lab| {
        let file = || lab.sh("pve", "stat -c '%n %i %z' /var/lib/pvelink/node-*");
        assert_finds_all(lab, &mut ip_command(lab, "root@pve"));
        let (first, names) = (file(), installed(lab));
        assert_finds_all(lab, &mut ip_command(lab, "root@pve"));
        assert_eq!(file(), first);

        fs::remove_dir_all(lab.file("pve", "/var/lib/pvelink")).unwrap();
        assert_finds_all(lab, &mut ip_command(lab, "root@pve"));
        assert_eq!(installed(lab), names);
    });
}

#[test]
fn several_first_runs_at_once_all_succeed() {
    lab(ONE_GUEST, |lab| {
        for run in [(); 5].map(|()| ip_command(lab, "root@pve").begin()) {
            assert_eq!(run.outcome().exits(0).json(), lab.real_addresses());
        }
        assert_eq!(installed(lab).len(), 1);
    });
}

#[test]
fn a_truncated_upload_leaves_no_file() {
    lab(ONE_GUEST, |lab| {
        let head = lab.file("pve", "/usr/local/sbin/head");
        write_script(&head, "exec /usr/bin/head -c 100000");
        assert_fails(
            &mut ip_command(lab, "root@pve"),
            "the node program did not start on root@pve",
            NOT_STARTED_FIX,
        );
        assert_eq!(installed(lab), [""; 0]);

        fs::remove_file(head).unwrap();
        assert_finds_all(lab, &mut ip_command(lab, "root@pve"));
    });
}

#[test]
fn the_node_program_exits_with_its_connection_even_when_pvelink_is_killed() {
    lab(ONE_GUEST, |lab| {
        let waiting = start_endless_wait(lab, &mut ip_command(lab, "root@pve"));
        assert_eq!(processes("/var/lib/pvelink/node-").len(), 1);
        waiting.kill();
        wait_until("the node program ends", || processes("/var/lib/pvelink/node-").is_empty());
    });
}
