//! The in-memory database: a table of JSON objects for each AWX model, and their relations.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::routes::{AwxErrorResponse, field_error};

/// An AWX model, with only the fields that the stand-in implements.
pub struct AwxModel {
    /// The name in URLs, such as `job_templates`.
    pub plural: &'static str,
    /// The value of the field `type`, such as `job_template`.
    pub name: &'static str,
    /// The name in error messages, such as `JobTemplate`.
    pub model: &'static str,
    /// The fields and their defaults, as a JSON object. Every model also has a `name`.
    fields: &'static str,
    /// The fields that must be unique together, then the field and the message of the error for a
    /// duplicate.
    unique: (&'static [&'static str], &'static str, &'static str),
}

const NOT_UNIQUE: (&[&str], &str, &str) = (&["id"], "", "");

pub const MODELS: [AwxModel; 9] = [
    AwxModel {
        plural: "organizations",
        name: "organization",
        model: "Organization",
        fields: r#"{"description": ""}"#,
        unique: (&["name"], "name", "Organization with this Name already exists."),
    },
    AwxModel {
        plural: "credential_types",
        name: "credential_type",
        model: "CredentialType",
        fields: r#"{"description": "", "kind": "", "namespace": null, "managed": false, "inputs": {}, "injectors": {}}"#,
        unique: (
            &["name", "kind"],
            "__all__",
            "Credential type with this Name and Kind already exists.",
        ),
    },
    AwxModel {
        plural: "credentials",
        name: "credential",
        model: "Credential",
        fields: r#"{"description": "", "organization": null, "credential_type": null, "inputs": {}}"#,
        unique: (
            &["organization", "name", "credential_type"],
            "__all__",
            "Credential with this Organization, Name and Credential type already exists.",
        ),
    },
    AwxModel {
        plural: "inventories",
        name: "inventory",
        model: "Inventory",
        fields: r#"{"description": "", "organization": null, "kind": "", "variables": ""}"#,
        unique: (
            &["name", "organization"],
            "__all__",
            "Inventory with this Name and Organization already exists.",
        ),
    },
    AwxModel {
        plural: "hosts",
        name: "host",
        model: "Host",
        fields: r#"{"description": "", "inventory": null, "enabled": true, "instance_id": "", "variables": ""}"#,
        unique: (
            &["name", "inventory"],
            "__all__",
            "Host with this Name and Inventory already exists.",
        ),
    },
    AwxModel {
        plural: "groups",
        name: "group",
        model: "Group",
        fields: r#"{"description": "", "inventory": null, "variables": ""}"#,
        unique: (
            &["name", "inventory"],
            "__all__",
            "Group with this Name and Inventory already exists.",
        ),
    },
    AwxModel {
        plural: "instance_groups",
        name: "instance_group",
        model: "InstanceGroup",
        fields: r#"{"is_container_group": false, "pod_spec_override": ""}"#,
        unique: (&["name"], "name", "Instance group with this Name already exists."),
    },
    AwxModel {
        plural: "job_templates",
        name: "job_template",
        model: "JobTemplate",
        fields: r#"{"description": "", "organization": 1, "inventory": null, "project": null, "playbook": "", "extra_vars": ""}"#,
        unique: NOT_UNIQUE,
    },
    AwxModel {
        plural: "ad_hoc_commands",
        name: "ad_hoc_command",
        model: "AdHocCommand",
        fields: "{}",
        unique: NOT_UNIQUE,
    },
];

impl AwxModel {
    pub fn of(plural: &str) -> Option<&'static Self> {
        MODELS.iter().find(|kind| kind.plural == plural)
    }

    pub fn blank(&self) -> Value {
        let mut object: Value = serde_json::from_str(self.fields).expect("the defaults are JSON");
        (object["name"], object["id"], object["type"]) = ("".into(), 0.into(), self.name.into());
        object
    }
}

pub fn id(object: &Value) -> u64 {
    object["id"].as_u64().unwrap_or_default()
}

pub fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

/// Returns `object`, updated from `body`. Unknown and read-only fields are ignored, as in Django
/// REST framework.
pub fn merged(object: &Value, body: &Value) -> Value {
    let mut merged = object.clone();
    for (field, value) in body.as_object().into_iter().flatten() {
        if object.get(field).is_some()
            && !["id", "type", "url", "managed"].contains(&field.as_str())
        {
            merged[field] = value.clone();
        }
    }
    merged
}

#[derive(Clone, Default)]
pub struct AwxDatabase {
    tables: BTreeMap<&'static str, BTreeMap<u64, Value>>,
    last_ids: BTreeMap<&'static str, u64>,
    /// An index from a model and the values of its unique fields to an object's id.
    ids: BTreeMap<String, u64>,
    /// The related ids for each relation, such as `groups/1/hosts`, oldest first.
    pub links: BTreeMap<String, Vec<u64>>,
    /// Each token's user, and whether it may write.
    pub tokens: BTreeMap<String, (u64, bool)>,
}

impl AwxDatabase {
    pub fn new() -> Self {
        let mut store = Self::default();
        let field = |id: &str, secret: bool| json!({"id": id, "secret": secret});
        let fields =
            [field("username", false), field("password", true), field("ssh_key_data", true)];
        for (plural, body) in [
            ("organizations", json!({"name": "Default"})),
            ("instance_groups", json!({"name": "controlplane"})),
            ("instance_groups", json!({"name": "default", "is_container_group": true})),
            (
                "credential_types",
                json!({"name": "Machine", "kind": "ssh", "namespace": "ssh", "inputs": {"fields": fields}}),
            ),
        ] {
            let kind = AwxModel::of(plural).expect("it is listed");
            let mut object = merged(&kind.blank(), &body);
            if plural == "credential_types" {
                object["managed"] = true.into();
            }
            store.save(kind, object).expect("they differ");
        }
        // AWX has 30 types of its own, and numbers projects and templates together.
        store.last_ids.extend([("credential_types", 30), ("job_templates", 6)]);
        store
    }

    pub fn all(&self, plural: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.tables.get(plural).into_iter().flat_map(BTreeMap::values)
    }

    pub fn get(&self, plural: &str, id: u64) -> Option<&Value> {
        self.tables.get(plural)?.get(&id)
    }

    /// The hosts or the groups of an inventory.
    pub fn in_inventory(&self, plural: &str, inventory: u64) -> Vec<&Value> {
        self.all(plural).filter(|object| object["inventory"] == inventory).collect()
    }

    pub fn linked(&self, relation: &str, plural: &str) -> Vec<&Value> {
        let ids = self.links.get(relation).into_iter().flatten();
        ids.filter_map(|id| self.get(plural, *id)).collect()
    }

    /// Inserts or updates an object. A new object gets the next free id.
    pub fn save(
        &mut self,
        kind: &'static AwxModel,
        mut object: Value,
    ) -> Result<Value, AwxErrorResponse> {
        let (fields, error_field, message) = kind.unique;
        let key = |object: &Value| {
            json!([kind.plural, fields.iter().map(|it| &object[it]).collect::<Vec<_>>()])
                .to_string()
        };
        // The index may be stale, because the object may have been renamed or removed.
        let last = self.ids.get(&key(&object)).and_then(|id| self.get(kind.plural, *id));
        if last.is_some_and(|other| id(other) != id(&object) && key(other) == key(&object)) {
            return Err(field_error(error_field, message));
        }
        if id(&object) == 0 {
            let last = self.last_ids.entry(kind.plural).or_default();
            *last += 1;
            object["id"] = (*last).into();
            object["url"] = format!("/api/v2/{}/{last}/", kind.plural).into();
        }
        self.ids.insert(key(&object), id(&object));
        self.tables.entry(kind.plural).or_default().insert(id(&object), object.clone());
        Ok(object)
    }

    /// Removes an object. Its relations are left dangling, which is safe because ids are never
    /// reused.
    pub fn remove(&mut self, plural: &str, id: u64) -> Option<Value> {
        self.tables.get_mut(plural)?.remove(&id)
    }
}
