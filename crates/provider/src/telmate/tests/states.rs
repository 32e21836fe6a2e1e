//! Telmate's states and its older schema, taken through plans with no cluster.

use std::sync::LazyLock;

use pvelink_cluster::guest::{GuestState, GuestStep, qemu};
use pvelink_tfplugin::{Block, Value};
use serde_json::{Value as Json, json};

use crate::resources::qemu::import::import;
use crate::resources::qemu::plan::plan;
use crate::resources::qemu::tests::{findings, vm};
use crate::resources::qemu::{StateHistory, VmDialect, refresh};
use crate::telmate::Dialect::{self, Current, Telmate29, Telmate301};
use crate::telmate::{ImportedState, attr};

/// A VM under a pin, as Terraform would take it through the provider.
struct PinnedVm {
    dialect: Dialect,
    state: Value,
    private: Vec<u8>,
    vm: GuestState,
}

fn schema(dialect: Dialect) -> &'static Block {
    static BLOCKS: LazyLock<[Block; 2]> =
        LazyLock::new(|| [Telmate301, Current].map(|it| it.table().schema()));
    &BLOCKS[usize::from(dialect == Current)]
}

fn shaped(dialect: Dialect, value: impl Into<Value>) -> Value {
    schema(dialect).conform(value.into())
}

/// As Terraform hands a state over: without what the schema lacks.
fn stripped(block: &Block, state: &Value) -> Value {
    let kept = |(name, value): (&str, &Value)| {
        let value = match (block.blocks.get(name), value) {
            (Some(nested), Value::List(items)) => {
                items.iter().map(|item| stripped(&nested.block, item)).collect()
            }
            (None, _) if !block.attributes.contains_key(name) => return None,
            _ => value.clone(),
        };
        Some((name.to_owned(), value))
    };
    Value::object(state.entries().filter_map(kept))
}

fn joined(mut one: Json, other: &Json) -> Json {
    one.as_object_mut().unwrap().extend(other.as_object().unwrap().clone());
    one
}

impl PinnedVm {
    fn open(dialect: Dialect, state: impl Into<Value>, config: &str) -> Self {
        let vm = vm("pve/qemu/120", config);
        let opened = shaped(dialect, dialect.upgrade(stripped(schema(dialect), &state.into())));
        let state = shaped(dialect, refresh::refresh(dialect.table(), &opened, &vm));
        Self { dialect, state, private: b"null".to_vec(), vm }
    }

    /// A state of 2.9 that has `more`.
    fn of_2_9(dialect: Dialect, more: &Json, config: &str) -> Self {
        let state = json!({
            "id": "pve/qemu/120", "target_node": "pve", "cpu": "kvm64", "preprovision": true,
            "oncreate": true, "additional_wait": 15, "full_clone": true, "vlan": -1, "memory": 512,
        });
        Self::open(dialect, joined(state, more), config)
    }

    /// The steps, which are `None` for an empty plan. The state is then that of the plan.
    fn apply(&mut self, config: impl Into<Value>) -> Result<Option<Vec<GuestStep>>, String> {
        let (given, prior) = (shaped(self.dialect, config), &self.state);
        let stored = ImportedState::read(prior, &self.private);
        let config = self.dialect.normalize(&given, prior, &stored);
        let planned = plan(&self.dialect, &config, prior, &stored);
        assert_eq!(planned.replace, []);
        if planned.value == *prior {
            return Ok(None);
        }
        self.dialect.check_change(&given, &config, prior).map_err(|error| error.message.text)?;
        self.private = planned.history.to_private();
        let (wanted, before) =
            self.dialect.specs(&planned.value, prior, &ImportedState::read(prior, &self.private));
        let plan = qemu::plan(&wanted, Some(&before), &self.vm);
        self.state =
            shaped(self.dialect, refresh::complete(self.dialect.table(), &planned.value, &self.vm));
        Ok(Some(plan.map_err(|error| error.to_string())?.steps))
    }

    fn writes(&mut self, config: impl Into<Value>) -> String {
        let steps = self.apply(config).unwrap().unwrap_or_default();
        let is_power = |step: &&GuestStep| matches!(step, GuestStep::ShutDown | GuestStep::Start);
        format!("{:?}", steps.iter().filter(|step| !is_power(step)).collect::<Vec<_>>())
    }
}

#[test]
fn what_telmate_found_or_never_wrote_stays_through_a_change() {
    let config = "agent: 1|args: -no-hpet|startup: order=3|protection: 1|ciupgrade: 1|ciuser: tpl|\
        onboot: 1|tags: tpl|cicustom: user=a:snippets/x|scsi0: a:vm-120-disk-0,size=8G|description: T";
    let disk = json!({"type": "scsi", "storage": "a", "size": "8G", "backup": 0, "replicate": 0, "cache": "none"});
    let state = json!({
        "agent": 1, "args": "-no-hpet", "startup": "order=3", "ciuser": "tpl", "onboot": true, "desc": "T",
        "tags": "tpl", "cicustom": "user=a:snippets/x", "iso": "a:iso/ejected.iso", "disk": [disk],
    });
    let mut it = PinnedVm::of_2_9(Telmate29, &state, config);
    it.vm.running = false;
    it.state = shaped(Telmate29, refresh::refresh(Telmate29.table(), &it.state, &it.vm));
    let given = json!({"agent": 0, "ciuser": "", "iso": "a:iso/ejected.iso", "storage": "b", "disk": [disk]});
    assert_eq!(it.apply(given.clone()), Ok(None));
    let given = joined(given, &json!({"cores": 2}));
    let cores = GuestStep::Configure([("cores".to_owned(), "2".to_owned())].into());
    assert_eq!(it.apply(given.clone()), Ok(Some(vec![cores])));
    assert_eq!(it.apply(given), Ok(None));
}

#[test]
fn a_state_of_3_0_2_loses_what_telmate_would_remove_and_no_more() {
    let state = json!({
        "id": "pve/qemu/120", "cpu": [], "cpu_type": "host", "args": "-no-hpet", "startup": "order=3",
        "ipconfig1": "ip=dhcp", "automatic_reboot_severity": "error", "bootdisk": "", "ci_wait": null,
        "network": [{"id": 0, "model": "virtio", "bridge": "vmbr0", "rate": 100_000}],
    });
    let config = "cpu: host|args: -no-hpet|startup: order=3|ipconfig1: ip=dhcp|\
        net0: virtio=BC:24:11:00:00:01,bridge=vmbr0,rate=0.1";
    let nic = json!({"id": 0, "model": "virtio", "bridge": "vmbr0", "rate": 100});
    let given = json!({"bootdisk": "scsi0", "ci_wait": 40, "network": [nic]});
    let mut it = PinnedVm::open(Current, state, config);
    assert_eq!(it.apply(joined(given.clone(), &json!({"ipconfig1": "ip=dhcp"}))), Ok(None));
    assert_eq!(it.writes(given), r#"[Configure({"ipconfig1": ""})]"#);
    assert!(serde_json::from_slice::<Json>(&it.private).unwrap().is_object());
}

#[test]
fn a_state_opens_under_the_other_dialect() {
    let config = "cpu: host|cores: 2|scsi0: a:vm-120-disk-0,discard=on,size=8G,ssd=1|\
        net0: virtio=BC:24:11:00:00:01,bridge=vmbr0";
    let disk = json!({"type": "scsi", "storage": "a", "size": "8G", "ssd": 1, "discard": "on"});
    let nic = json!({"model": "virtio", "bridge": "vmbr0", "tag": -1});
    let older = json!({"cpu": "host", "cores": 2, "disk": [disk], "network": [nic]});
    let disk = json!({"storage": "a", "size": "8G", "emulatessd": true, "discard": true});
    let current = json!({
        "cpu": [{"type": "host", "cores": 2}], "disks": [{"scsi": [{"scsi0": [{"disk": [disk]}]}]}],
        "network": [{"id": 0, "model": "virtio", "bridge": "vmbr0"}],
    });
    assert_eq!(PinnedVm::of_2_9(Current, &older, config).apply(current.clone()), Ok(None));
    let state = joined(current, &json!({"id": "pve/qemu/120"}));
    assert_eq!(PinnedVm::open(Telmate301, state, config).writes(older.clone()), "[]");

    let mut imported = PinnedVm::open(Telmate301, import(&vm("pve/qemu/120", config)), config);
    imported.private = ImportedState::just_imported().to_private();
    assert_eq!(imported.apply(older), Ok(None));
}

#[test]
fn a_state_of_2_9_is_known_by_what_the_current_schema_leaves_of_it() {
    let disk = json!({"type": "scsi", "slot": 1, "storage": "a", "size": "8G", "volume": "a:vm-120-disk-0"});
    let it = PinnedVm::of_2_9(Current, &json!({"disk": [disk]}), "scsi1: a:vm-120-disk-0,size=8G");
    assert_eq!(
        [&it.state[attr::MIGRATED_FROM], &it.state[attr::DISK].first()[attr::SLOT]]
            .map(Value::as_str),
        [Some("2.9"), Some("scsi1")]
    );
}

#[test]
fn a_disk_that_ignore_changes_carried_along_is_not_detached_later() {
    let disk = json!({"type": "scsi", "storage": "a", "size": "8G"});
    let mut it =
        PinnedVm::of_2_9(Telmate29, &json!({"disk": [disk]}), "scsi0: a:vm-120-disk-0,size=8G");
    let ignoring = Value::object([("disk", it.state[attr::DISK].clone()), ("name", "a".into())]);
    assert_eq!(it.writes(ignoring), r#"[Configure({"name": "a"})]"#);
    assert_eq!(it.apply(json!({"name": "a"})), Ok(None));
}

#[test]
fn a_new_cloud_init_drive_takes_no_other_drives_slot() {
    let mut it = PinnedVm::of_2_9(Telmate301, &json!({}), "ide2: a:vm-120-disk-0,size=8G");
    let given = json!({"cloudinit_cdrom_storage": "a", "cpu": "host,flags=+aes"});
    assert_eq!(
        it.writes(given),
        r#"[Configure({"cpu": "host,flags=+aes", "ide3": "a:cloudinit"})]"#
    );
}

#[test]
fn a_mistake_in_the_older_dialect_is_named_at_its_attribute() {
    let disk = |more| json!({"disk": [joined(json!({"storage": "a", "size": "1G"}), &more)]});
    let mistakes = [
        (disk(json!({})), "disk[0]: disk0 is not a slot"),
        (disk(json!({"type": "ide", "slot": 4})), "disk[0]: ide4 is not a slot"),
        (json!({"clone": "a", "iso": "a:iso/b.iso"}), "iso: iso conflicts with clone"),
        (json!({"cpu": "host", "cpu_type": "host"}), "cpu_type: cpu_type conflicts with cpu"),
        (
            joined(disk(json!({"type": "ide", "slot": 2})), &json!({"iso": "a:iso/b.iso"})),
            "iso: iso goes into ide2, which is declared too",
        ),
    ];
    for (config, expected) in mistakes {
        let config = Telmate301.normalize(
            &shaped(Telmate301, config),
            &Value::Null,
            &ImportedState::default(),
        );
        assert_eq!(findings(&Telmate301, &config), [expected]);
    }
}

/// Up to four drives, as 2.9 would have them: (slot, block, stored block, line of the config).
fn random_drives(random: &mut fastrand::Rng) -> Vec<(String, Json, Json, String)> {
    let mut sizes = [2, 4, 8, 16];
    random.shuffle(&mut sizes);
    let (first, is_unread) = (usize::from(random.u8(..5) == 0), random.u8(..5) == 0);
    let drive = |position: usize| {
        let bus = ["scsi", "virtio", "sata"][random.usize(..3)];
        let (storage, size) = (["a", "b"][random.usize(..2)], format!("{}G", sizes[position]));
        let number = position + if is_unread { 0 } else { first };
        let volume = match random.u8(..if is_unread { 1 } else { 8 }) {
            6 => format!("{storage}:vm-999-disk-{position}"),
            7 => format!("/dev/disk/by-id/{position}"),
            _ => format!("{storage}:vm-120-disk-{position}"),
        };
        let backup = [json!(0), json!(true), Json::Null][random.usize(..3)].clone();
        let block = json!({"type": bus, "storage": storage, "size": size, "backup": backup});
        let read = if is_unread {
            json!({"slot": 0, "volume": ""})
        } else {
            json!({"slot": number, "volume": volume})
        };
        let stored =
            joined(joined(block.clone(), &read), &json!({"replicate": 0, "cache": "none"}));
        (format!("{bus}{number}"), block, stored, format!("{bus}{number}: {volume},size={size}"))
    };
    let mut drives: Vec<_> = (0..4).map(drive).collect();
    // With its first slot empty, Telmate told disks apart only while there was one.
    drives.truncate(if first == 1 { 1 } else { random.usize(1..=4) });
    drives
}

#[test]
fn no_edit_of_a_positional_list_touches_a_disk_that_it_was_not_about() {
    let mut refused = 0;
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let drives = random_drives(&mut random);
        let stored: Vec<_> = drives.iter().map(|it| &it.2).collect();
        let lines: Vec<_> = drives.iter().map(|it| &*it.3).collect();
        let mut it = PinnedVm::of_2_9(Telmate29, &json!({"disk": stored}), &lines.join("|"));
        let mut blocks: Vec<Json> = drives.iter().map(|it| it.1.clone()).collect();
        assert_eq!(it.apply(json!({"disk": blocks})), Ok(None), "seed {seed}");
        // After a change the disks count as declared, and can be detached.
        if random.bool() {
            let writes = it.writes(json!({"disk": blocks, "name": "a"}));
            assert_eq!(writes, r#"[Configure({"name": "a"})]"#, "seed {seed}");
        }

        let at = random.usize(..blocks.len());
        let (edit, meant) = (random.u8(..5), &drives[at].0);
        match edit {
            0 => drop(blocks.remove(at)),
            1 => blocks.insert(at, json!({"type": "scsi", "storage": "b", "size": "64G"})),
            2 => blocks[at]["type"] = json!("ide"),
            3 => blocks[at]["size"] = json!("32G"),
            _ => blocks.swap(at, 0),
        }
        let Ok(steps) = it.apply(json!({"disk": blocks})) else {
            assert_ne!(edit, 3, "seed {seed}");
            refused += 1;
            continue;
        };
        for step in steps.unwrap_or_default() {
            let is_meant = match &step {
                GuestStep::Configure(keys) => {
                    keys.iter().all(|(key, value)| match it.vm.get(key) {
                        Some(_) => edit == 0 && key == meant && value.is_empty(),
                        None => edit == 1 && value.starts_with("b:64"),
                    })
                }
                GuestStep::Grow { key, .. } => edit == 3 && key == meant,
                GuestStep::Move { .. } => false,
                _ => true,
            };
            assert!(is_meant, "seed {seed}: edit {edit} of {meant} in {lines:?} gives {step:?}");
        }
    }
    assert!(refused > 20, "{refused}");
}
