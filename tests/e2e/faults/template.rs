//! `pvelink template create`.

use std::fs;

use super::{KINDS, PROXMOX, cases, log_in_for, report};
use crate::templates::images::qcow2;
use crate::templates::{create, has, imported, set_up, vmids};

#[test]
fn template_create_ends_with_one_whole_template() {
    set_up(&[], |lab| {
        fs::write("a.img", qcow2(1)).unwrap();
        let command = |kind: &str| {
            let mut command = create(lab, "noble --image a.img --disk-size 1G");
            log_in_for(kind, &mut command);
            command
        };
        let check = || {
            let [vmid] = vmids(lab)[..] else { panic!("there are {:?}", vmids(lab)) };
            has(
                lab,
                "pve",
                vmid,
                "name: noble|template: 1|scsi0: local-lvm:base-*size=1G|!unused|!lock",
            );
            assert_eq!(imported(vmid), qcow2(1));
            lab.sh(
                "pve",
                &format!("pvesh delete /nodes/pve/qemu/{vmid}; rm -f /var/lib/vz/import/*"),
            );
            assert_eq!(vmids(lab), [0; 0]);
        };
        let steps = PROXMOX.steps(command(""));
        check();
        let hits = cases(&steps, &KINDS).into_iter().map(|(kind, step)| {
            let was_hit = PROXMOX.suffer(kind, step, || command(kind));
            check();
            was_hit
        });
        report("template create", &steps, &hits.collect::<Vec<_>>());
    });
}
