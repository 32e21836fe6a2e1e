//! The privileges of each release, and the roles that Proxmox builds from them.

use std::collections::BTreeMap;

use crate::PveRelease;
use crate::files::user::Names;

/// The weakest built-in role that holds a privilege.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Tier {
    Auditor,
    User,
    Admin,
    Root,
}

/// The family in a role's name (`PVEVMUser`), the tier, and the privileges.
type Row = (&'static str, Tier, &'static str);

const BOTH: [Row; 21] = [
    ("VM", Tier::Auditor, "VM.Audit"),
    ("VM", Tier::User, "VM.Backup VM.Config.CDROM VM.Config.Cloudinit VM.Console VM.PowerMgmt"),
    ("VM", Tier::Admin, "VM.Allocate VM.Clone VM.Migrate VM.Snapshot VM.Snapshot.Rollback"),
    ("VM", Tier::Admin, "VM.Config.CPU VM.Config.Disk VM.Config.HWType VM.Config.Memory"),
    ("VM", Tier::Admin, "VM.Config.Network VM.Config.Options"),
    ("Sys", Tier::Auditor, "Sys.Audit"),
    ("Sys", Tier::Admin, "Sys.Console Sys.Syslog"),
    ("Sys", Tier::Root, "Sys.AccessNetwork Sys.Incoming Sys.Modify Sys.PowerMgmt"),
    ("Datastore", Tier::Auditor, "Datastore.Audit"),
    ("Datastore", Tier::User, "Datastore.AllocateSpace"),
    ("Datastore", Tier::Admin, "Datastore.Allocate Datastore.AllocateTemplate"),
    ("SDN", Tier::Auditor, "SDN.Audit"),
    ("SDN", Tier::User, "SDN.Use"),
    ("SDN", Tier::Admin, "SDN.Allocate"),
    ("User", Tier::Admin, "Group.Allocate Realm.AllocateUser User.Modify"),
    ("User", Tier::Root, "Permissions.Modify Realm.Allocate"),
    ("Pool", Tier::Auditor, "Pool.Audit"),
    ("Pool", Tier::Admin, "Pool.Allocate"),
    ("Mapping", Tier::Auditor, "Mapping.Audit"),
    ("Mapping", Tier::User, "Mapping.Use"),
    ("Mapping", Tier::Admin, "Mapping.Modify"),
];

const EIGHT: [Row; 1] = [("VM", Tier::Admin, "VM.Monitor")];

const NINE: [Row; 3] = [
    ("VM", Tier::Auditor, "VM.GuestAgent.Audit"),
    (
        "VM",
        Tier::User,
        "VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt VM.GuestAgent.FileWrite",
    ),
    ("VM", Tier::Admin, "VM.GuestAgent.Unrestricted VM.Replicate"),
];

/// The privileges up to a tier, of one family or of all.
fn up_to(release: PveRelease, top: Tier, family: Option<&str>) -> Names {
    let own: &[Row] = if release == PveRelease::Eight { &EIGHT } else { &NINE };
    let rows = BOTH.iter().chain(own);
    let rows = rows.filter(|(name, tier, _)| *tier <= top && family.is_none_or(|it| it == *name));
    rows.flat_map(|(_, _, names)| names.split(' ')).map(String::from).collect()
}

pub fn all(release: PveRelease) -> Names {
    up_to(release, Tier::Root, None)
}

pub fn built_in_roles(release: PveRelease) -> BTreeMap<String, Names> {
    let mut admin = up_to(release, Tier::Admin, None);
    admin.remove("Mapping.Modify");
    let mut roles = BTreeMap::from([
        ("Administrator".into(), all(release)),
        ("NoAccess".into(), Names::new()),
        ("PVEAdmin".into(), admin),
        ("PVEAuditor".into(), up_to(release, Tier::Auditor, None)),
        ("PVETemplateUser".into(), ["VM.Audit".into(), "VM.Clone".into()].into()),
    ]);
    for (family, ..) in BOTH {
        roles.insert(format!("PVE{family}Admin"), up_to(release, Tier::Admin, Some(family)));
        if !["Sys", "User"].contains(&family) {
            roles.insert(format!("PVE{family}User"), up_to(release, Tier::User, Some(family)));
        }
    }
    roles
}

pub fn is_built_in(role: &str) -> bool {
    built_in_roles(PveRelease::Nine).contains_key(role)
}
