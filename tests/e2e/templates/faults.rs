//! Tests that no unfinished VM remains, whatever goes wrong while a template is created.

use std::fs;

use pvelink_tests::{Run, wait_until};

use super::images::qcow2;
use super::{api, assert_config, count_writes, create, files, imported_image, set_up, vmids};

const LINE: &str = "noble --image a.img --disk-size 1G --nodes all";

#[test]
fn a_failure_at_any_step_on_the_second_node_leaves_no_vm_on_either() {
    set_up(&["--nodes", "2"], |lab| {
        fs::write("a.img", qcow2(1)).unwrap();
        for fault in [
            "failed-task --path /nodes/pve2/storage/local/upload",
            "lose-reply --path /nodes/pve2/storage/local/upload",
            "failed-task --method POST --path /nodes/pve2/qemu",
            "failed-task --path /nodes/pve2/qemu/*/config",
            "lose-reply --path /nodes/pve2/qemu/*/config",
            "failed-task --path /nodes/pve2/qemu/*/resize",
            "lose-reply --path /nodes/pve2/qemu/*/template",
            "error --path /nodes/pve2/qemu/*/config --skip 1",
        ] {
            api(&format!("fault {fault}"));
            create(lab, LINE).exits(1);
            assert_eq!(vmids(), [0; 0], "{fault}");
        }
        create(lab, "noble --image a.img --disk-size 1M").exits(1).says("the image's disk has 64M");
        assert_eq!(vmids(), [0; 0]);

        let uploads = count_writes("/upload");
        create(lab, LINE).succeeds();
        assert_eq!((vmids(), count_writes("/upload")), (vec![100, 101], uploads));
        assert_eq!(["pve", "pve2"].map(|node| files(lab, node, "import").len()), [1, 1]);
    });
}

#[test]
fn ctrl_c_removes_the_unfinished_vm_and_after_a_kill_the_next_run_does() {
    set_up(&[], |lab| {
        fs::write("a.img", qcow2(1)).unwrap();
        // An unfinished template is marked in both its name and its description. Each of these VMs
        // has only one of the marks, so it must be left alone.
        lab.define_vm("pve", 300, "name: noble.unfinished-on-pve\n");
        lab.define_vm(
            "pve",
            301,
            "#pvelink has not finished creating this VM. Attempt 1\nname: noble\n",
        );
        let begin = || {
            let imports = count_writes("/config");
            api("fault slow-task --seconds 3 --path /nodes/pve/qemu/*/config");
            // The delay keeps the run from ending before the signal arrives.
            api("fault delay --seconds 25 --path /nodes/pve/qemu/*/resize");
            let running = create(lab, LINE).begin();
            wait_until("the import has begun", || count_writes("/config") > imports);
            running
        };

        let running = begin();
        running.signal("INT");
        running.outcome().exits(1).says("error: interrupted");
        assert_eq!(vmids(), [300, 301]);

        api("clear");
        begin().kill();
        api("clear");
        assert_config("pve", 100, "name: noble.unfinished-on-pve|template: -");
        create(lab, &format!("{LINE} --dry-run"))
            .succeeds()
            .says("remove the unfinished VM 100 on pve");
        create(lab, LINE).succeeds();
        assert_eq!((vmids(), imported_image(100)), (vec![100, 300, 301], qcow2(1)));
        assert_config("pve", 100, "name: noble|template: 1");
    });
}
