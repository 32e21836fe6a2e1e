//! Lists the privileges of each release, and the built-in roles that Proxmox derives from them.

use std::collections::BTreeMap;

use crate::PveRelease;
use crate::files::user::NameSet;

/// The weakest built-in role that holds a privilege.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum RoleTier {
    Auditor,
    User,
    Admin,
    Root,
}

/// The family in a role's name (`PVEVMUser`), the tier, and the privileges.
type PrivilegeRow = (&'static str, RoleTier, &'static str);

const IN_BOTH_RELEASES: [PrivilegeRow; 21] = [
    ("VM", RoleTier::Auditor, "VM.Audit"),
    ("VM", RoleTier::User, "VM.Backup VM.Config.CDROM VM.Config.Cloudinit VM.Console VM.PowerMgmt"),
    ("VM", RoleTier::Admin, "VM.Allocate VM.Clone VM.Migrate VM.Snapshot VM.Snapshot.Rollback"),
    ("VM", RoleTier::Admin, "VM.Config.CPU VM.Config.Disk VM.Config.HWType VM.Config.Memory"),
    ("VM", RoleTier::Admin, "VM.Config.Network VM.Config.Options"),
    ("Sys", RoleTier::Auditor, "Sys.Audit"),
    ("Sys", RoleTier::Admin, "Sys.Console Sys.Syslog"),
    ("Sys", RoleTier::Root, "Sys.AccessNetwork Sys.Incoming Sys.Modify Sys.PowerMgmt"),
    ("Datastore", RoleTier::Auditor, "Datastore.Audit"),
    ("Datastore", RoleTier::User, "Datastore.AllocateSpace"),
    ("Datastore", RoleTier::Admin, "Datastore.Allocate Datastore.AllocateTemplate"),
    ("SDN", RoleTier::Auditor, "SDN.Audit"),
    ("SDN", RoleTier::User, "SDN.Use"),
    ("SDN", RoleTier::Admin, "SDN.Allocate"),
    ("User", RoleTier::Admin, "Group.Allocate Realm.AllocateUser User.Modify"),
    ("User", RoleTier::Root, "Permissions.Modify Realm.Allocate"),
    ("Pool", RoleTier::Auditor, "Pool.Audit"),
    ("Pool", RoleTier::Admin, "Pool.Allocate"),
    ("Mapping", RoleTier::Auditor, "Mapping.Audit"),
    ("Mapping", RoleTier::User, "Mapping.Use"),
    ("Mapping", RoleTier::Admin, "Mapping.Modify"),
];

const ONLY_IN_8: [PrivilegeRow; 1] = [("VM", RoleTier::Admin, "VM.Monitor")];

const ONLY_IN_9: [PrivilegeRow; 3] = [
    ("VM", RoleTier::Auditor, "VM.GuestAgent.Audit"),
    (
        "VM",
        RoleTier::User,
        "VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt VM.GuestAgent.FileWrite",
    ),
    ("VM", RoleTier::Admin, "VM.GuestAgent.Unrestricted VM.Replicate"),
];

/// The privileges up to a tier, of one family or of all.
fn privileges_up_to(release: PveRelease, top: RoleTier, family: Option<&str>) -> NameSet {
    let release_rows: &[PrivilegeRow] =
        if release == PveRelease::Eight { &ONLY_IN_8 } else { &ONLY_IN_9 };
    let rows = IN_BOTH_RELEASES.iter().chain(release_rows);
    let rows = rows.filter(|(name, tier, _)| *tier <= top && family.is_none_or(|it| it == *name));
    rows.flat_map(|(_, _, names)| names.split(' ')).map(String::from).collect()
}

pub fn all(release: PveRelease) -> NameSet {
    privileges_up_to(release, RoleTier::Root, None)
}

pub fn built_in_roles(release: PveRelease) -> BTreeMap<String, NameSet> {
    let mut admin = privileges_up_to(release, RoleTier::Admin, None);
    admin.remove("Mapping.Modify");
    let mut roles = BTreeMap::from([
        ("Administrator".into(), all(release)),
        ("NoAccess".into(), NameSet::new()),
        ("PVEAdmin".into(), admin),
        ("PVEAuditor".into(), privileges_up_to(release, RoleTier::Auditor, None)),
        ("PVETemplateUser".into(), ["VM.Audit".into(), "VM.Clone".into()].into()),
    ]);
    for (family, ..) in IN_BOTH_RELEASES {
        roles.insert(
            format!("PVE{family}Admin"),
            privileges_up_to(release, RoleTier::Admin, Some(family)),
        );
        if !["Sys", "User"].contains(&family) {
            roles.insert(
                format!("PVE{family}User"),
                privileges_up_to(release, RoleTier::User, Some(family)),
            );
        }
    }
    roles
}

pub fn is_built_in(role: &str) -> bool {
    built_in_roles(PveRelease::Nine).contains_key(role)
}
