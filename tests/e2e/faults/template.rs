//! Injects faults into `pvelink template create`.

use std::fs;

use super::step::FaultKind::{
    Drop, Error, ExpiredTicket, Interrupt, Kill, LockTimeout, LoseReply, Timeout,
};
use super::{FaultTest, remove_guests, stable_config};
use crate::guest_state::disks;
use crate::templates::images::qcow2;
use crate::templates::{assert_config, create, imported_image, set_up, vmids};

#[test]
fn template_create_ends_with_one_complete_template() {
    set_up(&[], |lab| {
        fs::write("a.img", qcow2(1)).unwrap();
        let test = FaultTest {
            name: "template create",
            prepare: &|| {
                remove_guests();
                let images = fs::read_dir(lab.file("pve", "/var/lib/vz/import"));
                images
                    .into_iter()
                    .flatten()
                    .for_each(|it| fs::remove_file(it.unwrap().path()).unwrap());
            },
            command: &|| create(lab, "noble --image a.img --disk-size 1G"),
            check_between_runs: &|| {},
            check: &|| {
                let [vmid] = vmids()[..] else { panic!("there are {:?}", vmids()) };
                let lines =
                    "name: noble|template: 1|scsi0: local-lvm:base-*size=1G|unused0: -|lock: -";
                assert_config("pve", vmid, lines);
                assert!(imported_image(vmid) == qcow2(1), "its disk is not the image");
                format!("{}\n{} disks", stable_config(vmid.into()), disks().len())
            },
            awx: None,
            sample: &[
                (Drop, "/template"),
                (LoseReply, "POST /nodes/pve/qemu/100/config"),
                (Error, "/resize"),
                (Timeout, "POST /nodes/pve/qemu after"),
                (LockTimeout, "/template"),
                (ExpiredTicket, "/upload"),
                (Interrupt, "POST /nodes/pve/qemu after"),
                (Kill, "POST /nodes/pve/qemu/100/config"),
            ],
        };
        test.run();
    });
}
