//! `proxmox_addresses`.

use pvelink_tests::terraform::under_both;

use super::ALL;

#[test]
fn after_setup_a_project_needs_no_provider_block() {
    under_both(&["--guests", "3"], |lab, project| {
        project.write(ALL);
        project.apply();
        assert_eq!(project.output("addresses"), lab.truth());
        project.destroy();
    });
}
