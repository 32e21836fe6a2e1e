//! The mapping, with no cluster: what is planned, refreshed, imported and refused.

use pvelink_api::{ConfigWithPending, GuestPath};
use pvelink_cluster::guest::lxc::{self, ContainerIdentity};
use pvelink_cluster::guest::{GuestState, GuestStep};
use pvelink_model::GuestKind;
use pvelink_tfplugin::{Severity, Value};
use serde_json::{Value as Json, json};

use super::plan::{ContainerPlan, DeclaredArguments, plan};
use super::table::CONTAINER;
use super::{attr, refresh, spec, validate};
use crate::resources::guest::StoredIdentity;
use crate::schema::{Attributes, Operation, names};

names! { CONTAINER => MEMORY, SWAP }

fn shaped(json: &Json) -> Value {
    CONTAINER.schema().conform(json.clone().into())
}

fn with(base: &Json, more: &Json) -> Json {
    let mut all = base.clone();
    all.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    all
}

fn stopped(lines: &str) -> GuestState {
    let pairs = lines.split('|').filter_map(|line| line.split_once(": "));
    let keys = pairs.map(|(key, value)| (key.trim().to_owned(), value.to_owned())).collect();
    let path = GuestPath { node: "pve".parse().unwrap(), vmid: "100".parse().unwrap() };
    GuestState::stopped(GuestKind::Lxc, path, ConfigWithPending { keys, ..Default::default() })
}

/// What Telmate's provider makes of [`config`]. It writes no flag that is false.
const MADE: &str = "arch: amd64|cmode: tty|console: 1|cores: 1|cpulimit: 0|cpuunits: 1024|description: Web\n|\
    features: nesting=1|hostname: web|memory: 512|onboot: 0|ostype: debian|protection: 0|swap: 0|tags: a;b|\
    tty: 2|unprivileged: 1|rootfs: lvm:vm-100-disk-0,size=8G|mp1: lvm:vm-100-disk-1,mp=/data,backup=0,size=1G|\
    mp2: /srv/media,mp=/media,backup=0,size=0T|net0: name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:00:0A,ip=dhcp,type=veth";

fn config() -> Json {
    json!({
        "target_node": "pve", "hostname": "web", "ostemplate": "local:vztmpl/a.tar.zst", "password": "secret",
        "unprivileged": true, "description": "Web", "tags": "b,A", "force": true, "bwlimit": 100,
        "features": [{"nesting": true, "fuse": false}], "rootfs": [{"storage": "lvm", "size": "8192M"}],
        "network": [{"name": "eth0", "bridge": "vmbr0", "ip": "dhcp", "hwaddr": "bc:24:11:00:00:0a", "tag": 0, "gw": ""}],
        "mountpoint": [
            {"key": "1", "slot": 1, "mp": "/data", "storage": "lvm", "size": "1G", "replicate": false},
            {"key": "2", "slot": 2, "mp": "/media", "storage": "/srv/media", "volume": "/srv/media", "size": "0G"},
        ],
    })
}

/// As 2.9 stores it: `cores` has a default, and its loop over the slots misses the last mount point.
fn telmates_state() -> Value {
    let arguments = json!({
        "id": "pve/lxc/100", "vmid": 100, "target_node": "pve", "hostname": "web", "password": "secret",
        "ostemplate": "local:vztmpl/a.tar.zst", "arch": "amd64", "bwlimit": 0, "cmode": "tty", "console": true,
        "cores": 1, "cpulimit": 0, "cpuunits": 1024, "description": "Web\n", "force": false, "hagroup": "",
        "hastate": "", "hookscript": "", "ignore_unpack_errors": false, "lock": "", "memory": 512, "nameserver": "",
        "onboot": false, "ostype": "debian", "protection": false, "restore": false, "searchdomain": "",
        "start": false, "startup": "", "swap": 0, "tags": "a;b", "template": false, "tty": 2, "unique": false,
        "unprivileged": true, "unused": [],
    });
    shaped(&with(
        &arguments,
        &json!({
            "features": [{"fuse": false, "keyctl": false, "mknod": false, "mount": "", "nesting": true}],
            "rootfs": [{"storage": "lvm", "size": "8G", "volume": "lvm:vm-100-disk-0"}],
            "network": [{"name": "eth0", "bridge": "vmbr0", "firewall": false, "gw": "", "gw6": "", "ip": "dhcp", "ip6": "",
                "hwaddr": "BC:24:11:00:00:0A", "mtu": 0, "rate": 0, "tag": 0, "trunks": "", "type": "veth"}],
            "mountpoint": [{"key": "1", "slot": 1, "mp": "/data", "storage": "lvm", "size": "1G", "file": "vm-100-disk-1",
                "volume": "lvm:vm-100-disk-1", "acl": false, "backup": false, "quota": false, "replicate": false, "shared": false}],
        }),
    ))
}

/// The plan for `config`, and each key that applying it would write.
fn writes(
    config: &Json,
    prior: &Value,
    declared: &DeclaredArguments,
) -> (ContainerPlan, Vec<String>) {
    let planned = plan(&shaped(config), prior, declared);
    let steps =
        lxc::plan(&spec::changes(&planned.value, prior).spec, &stopped(MADE)).unwrap().steps;
    let lines = |step| match step {
        GuestStep::Configure(keys) => {
            keys.iter().map(|(key, text)| format!("{key}: {text}")).collect()
        }
        other => vec![format!("{other:?}")],
    };
    (planned, steps.into_iter().flat_map(lines).collect())
}

fn migrated() -> Value {
    CONTAINER.schema().conform(refresh::refresh(&telmates_state(), &stopped(MADE)))
}

#[test]
fn a_state_of_telmates_plans_no_change() {
    let (prior, declared) = (migrated(), DeclaredArguments::read(b"null"));
    let planned = plan(&shaped(&config()), &prior, &declared);
    assert_eq!((planned.value, planned.replace), (prior, Vec::new()));
    assert_eq!(
        ContainerIdentity::from_state(&telmates_state()).unwrap().identifiers,
        ["bc:24:11:00:00:0a".to_owned()].into()
    );
}

#[test]
fn an_update_of_a_migrated_container_writes_only_what_was_changed() {
    let (_, written) = writes(
        &with(&config(), &json!({"memory": 1024})),
        &migrated(),
        &DeclaredArguments::default(),
    );
    assert_eq!(written, ["memory: 1024"]);
}

#[test]
fn an_argument_that_was_named_is_cleared_when_it_is_removed() {
    let named = DeclaredArguments::default().only(&shaped(&with(&config(), &json!({"cores": 1}))));
    let config = with(&config(), &json!({"description": null, "tags": null, "features": []}));
    let (_, written) = writes(&config, &migrated(), &DeclaredArguments::read(&named.to_private()));
    assert_eq!(written, ["cores: ", "description: ", "features: ", "tags: "]);
}

#[test]
fn only_what_a_container_is_made_from_replaces_it() {
    let replaced = |more: Json| {
        let planned =
            plan(&shaped(&with(&config(), &more)), &migrated(), &DeclaredArguments::default());
        planned.replace.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    assert_eq!(replaced(json!({"vmid": 101, "password": "another"})), ["vmid", "password"]);
    let moved = json!({"vmid": 0, "clone": "", "target_node": "pve2", "rootfs": [{"storage": "zfs", "size": "9G"}]});
    assert_eq!(replaced(moved), [""; 0]);
}

#[test]
fn an_import_plans_no_change_for_all_of_its_configuration_or_none() {
    let prior = CONTAINER.schema().conform(refresh::import(&stopped(MADE)));
    let mut whole = config();
    whole["mountpoint"][0]["replicate"] = Json::Null;
    for config in [whole, json!({"clone": "golden"})] {
        let planned = plan(&shaped(&config), &prior, &DeclaredArguments::just_imported());
        assert_eq!((&planned.value, planned.replace), (&prior, Vec::new()));
    }
    assert_eq!(
        writes(&json!({"swap": 64}), &prior, &DeclaredArguments::just_imported()).1,
        ["swap: 64"]
    );
}

#[test]
fn a_plan_with_an_unknown_value_promises_only_what_holds_if_that_is_as_stored() {
    let planned = |more: Json| {
        let mut config = shaped(&with(&config(), &more));
        config.set(SWAP, Value::Unknown);
        let value = plan(&config, &migrated(), &DeclaredArguments::default()).value;
        [attr::FORCE, MEMORY, attr::HOSTNAME].map(|name| value[name].clone())
    };
    assert_eq!(planned(json!({})), [Value::Unknown, 512.into(), "web".into()]);
    assert_eq!(planned(json!({"memory": 64})), [true.into(), 64.into(), "web".into()]);
}

#[test]
fn a_value_cannot_add_a_part_and_an_argument_without_effect_is_pointed_out() {
    let findings = |config: &Json| {
        let found = Operation::collect(|call| {
            CONTAINER.validate(&shaped(config), call);
            validate::validate(&shaped(config), call);
        });
        let path = |text: String| text.split(':').next().unwrap().to_owned();
        found
            .into_iter()
            .map(|(severity, text)| (severity == Severity::Error, path(text)))
            .collect::<Vec<_>>()
    };
    assert_eq!(findings(&config()), [(false, "force".to_owned())]);
    let mount = json!({"key": "a", "slot": 0, "mp": "/a", "storage": "lvm", "size": "1G"});
    let wrong = json!({
        "clone": "900", "password": "four", "network": [{"name": "eth0,tag=9", "ip": "192.0.2.1"}],
        "mountpoint": [mount, mount, {"key": "b", "slot": 1, "mp": "/b"}],
    });
    let errors = ["password", "network[0].name", "network[0].ip", "mountpoint[1]", "mountpoint[2]"];
    let expected: Vec<_> = errors
        .map(|path| (true, path.to_owned()))
        .into_iter()
        .chain([(false, "password".to_owned())])
        .collect();
    assert_eq!(findings(&wrong), expected);
}
