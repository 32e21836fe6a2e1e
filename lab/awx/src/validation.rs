//! Imitates AWX's serializers, which validate and normalize input and mask secrets in output.

use serde_json::{Value, json};

use crate::inject::render;
use crate::inventory::parse_variables;
use crate::routes::{AwxErrorResponse, detail, field_error, html};
use crate::store::{AwxDatabase, id, text};

const ENCRYPTED: &str = "$encrypted$";

pub fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub fn type_of<'a>(store: &'a AwxDatabase, credential: &Value) -> &'a Value {
    let id = credential["credential_type"].as_u64().unwrap_or_default();
    store.get("credential_types", id).unwrap_or(&Value::Null)
}

pub fn fields(kind: &Value) -> impl Iterator<Item = &Value> {
    kind["inputs"]["fields"].as_array().into_iter().flatten()
}

pub fn is_in_use(store: &AwxDatabase, kind: &Value) -> bool {
    store.all("credentials").any(|credential| credential["credential_type"] == id(kind))
}

/// An object as the API returns it, with its secrets masked.
pub fn serialize(store: &AwxDatabase, object: &Value) -> Value {
    let mut shown = object.clone();
    if object["type"] == "credential" {
        let kind = type_of(store, object);
        shown["kind"] = kind["namespace"].clone();
        for field in fields(kind).filter(|field| field["secret"] == true) {
            if let Some(secret) = shown["inputs"].get_mut(text(field, "id")) {
                *secret = ENCRYPTED.into();
            }
        }
    }
    shown
}

pub fn check_attachable(
    store: &AwxDatabase,
    relation: &str,
    credential: &Value,
) -> Result<(), AwxErrorResponse> {
    let kind = type_of(store, credential);
    if store.linked(relation, "credentials").iter().any(|other| type_of(store, other) == kind) {
        let message = format!("Cannot assign multiple {} credentials.", text(kind, "name"));
        return Err((400, json!({"error": message})));
    }
    Ok(())
}

/// Validates and normalizes `new`, which is about to replace `old`. When an object is created,
/// `old` has the id 0.
pub fn validate(
    store: &AwxDatabase,
    old: &Value,
    new: &mut Value,
    body: &Value,
) -> Result<(), AwxErrorResponse> {
    for field in ["name", "variables", "extra_vars", "pod_spec_override"] {
        if let Some(value) = new.get_mut(field) {
            *value = value
                .as_str()
                .ok_or_else(|| field_error(field, "Not a valid string."))?
                .trim()
                .into();
        }
    }
    if parse_variables(text(new, "variables")).is_none() {
        return Err(field_error("variables", "Cannot parse as JSON or YAML."));
    }
    match text(old, "type") {
        "credential_type" => credential_type(store, old, new),
        "credential" => credential(store, old, new),
        "host" => host(new).and_then(|()| check_name_conflict(store, new, "groups", "Group")),
        "group" if ["all", "_meta"].contains(&text(new, "name")) => {
            Err(field_error("name", "Invalid group name."))
        }
        "group" => check_name_conflict(store, new, "hosts", "Host"),
        "ad_hoc_command" => ad_hoc_command(store, body),
        _ => Ok(()),
    }
}

fn check_name_conflict(
    store: &AwxDatabase,
    new: &Value,
    plural: &str,
    model: &str,
) -> Result<(), AwxErrorResponse> {
    let others = store.in_inventory(plural, new["inventory"].as_u64().unwrap_or_default());
    if others.iter().any(|other| other["name"] == new["name"]) {
        return Err(field_error("__all__", &format!("A {model} with that name already exists.")));
    }
    Ok(())
}

fn host(new: &mut Value) -> Result<(), AwxErrorResponse> {
    let name = text(new, "name").to_owned();
    if name.contains("{{") || name.contains("{%") {
        return Err(field_error(
            "name",
            &format!("Inline Jinja variables are not allowed.: {name}"),
        ));
    }
    if let Some((host, Ok(port))) = name.split_once(':').map(|(a, b)| (a, b.parse::<u16>())) {
        new["name"] = host.into();
        new["variables"] = format!("{{\"ansible_ssh_port\": {port}}}").into();
    }
    Ok(())
}

fn ad_hoc_command(store: &AwxDatabase, body: &Value) -> Result<(), AwxErrorResponse> {
    let credential = store.get("credentials", body["credential"].as_u64().unwrap_or_default());
    if credential.is_none_or(|it| type_of(store, it)["kind"] != "ssh") {
        return Err(field_error("credential", "You must provide a machine / SSH credential."));
    }
    let variables = parse_variables(text(body, "extra_vars")).unwrap_or_default();
    variables.keys().find(|name| name.starts_with("ansible_")).map_or(Ok(()), |name| {
        Err(field_error(
            "extra_vars",
            &format!("{name} are prohibited from use in ad hoc commands."),
        ))
    })
}

fn credential_type(store: &AwxDatabase, old: &Value, new: &Value) -> Result<(), AwxErrorResponse> {
    let kind = text(new, "kind");
    if !["cloud", "net"].contains(&kind) {
        return Err(field_error("kind", &format!("Must be 'cloud' or 'net', not {kind}")));
    }
    if old["inputs"] != new["inputs"] && is_in_use(store, old) {
        let message =
            "Modifications to inputs are not allowed for credential types that are in use";
        return Err(detail(403, message));
    }
    let refuse = |message: String| Err(field_error("injectors", &message));
    let files = &new["injectors"]["file"];
    if files.get("template").is_some() && entries(files).count() > 1 {
        return refuse("Must use multi-file syntax when injecting multiple files".into());
    }
    for (name, _) in entries(&new["injectors"]["env"]) {
        if name.starts_with("ANSIBLE_") {
            return refuse(format!(
                "Environment variable {name} may affect Ansible configuration so its use is not allowed in credentials."
            ));
        }
        if ["PATH", "PYTHONPATH", "VIRTUAL_ENV", "JOB_ID"].contains(&name.as_str()) {
            return refuse(format!(
                "Environment variable {name} is not allowed to be used in credentials."
            ));
        }
    }
    let example = |name: &str| {
        let file = name.strip_prefix("tower.filename").map(|label| format!("template{label}"));
        let is_known = file.is_some_and(|file| files.get(file).is_some())
            || fields(new).any(|field| field["id"] == name);
        is_known.then(|| "example".to_owned())
    };
    for (section, templates) in entries(&new["injectors"]) {
        for (name, template) in entries(templates) {
            let Some(template) = template.as_str() else {
                let value = template.to_string().replace("true", "True").replace("false", "False");
                return refuse(format!("{value} is not valid under any of the given schemas"));
            };
            match render(template, example) {
                Ok(_) => {}
                Err(Some(unknown)) => {
                    let unknown = unknown.split('.').next().unwrap_or_default();
                    return refuse(format!(
                        "{name} uses an undefined field ('{unknown}' is undefined)"
                    ));
                }
                Err(None) => {
                    return refuse(format!(
                        "Syntax error rendering template for {name} inside of {section} \
                         (unexpected end of template, expected 'end of print statement'.)"
                    ));
                }
            }
        }
    }
    Ok(())
}

/// Validates a credential. Like AWX, this accepts a missing required input and a key with a
/// passphrase, which fail only when a job runs.
fn credential(store: &AwxDatabase, old: &Value, new: &mut Value) -> Result<(), AwxErrorResponse> {
    if new["organization"].is_null() {
        return Err(field_error("detail", "Missing 'user', 'team', or 'organization'."));
    }
    let kind = type_of(store, new);
    for (name, value) in new["inputs"].as_object_mut().into_iter().flatten() {
        let refuse = |message: String| Err((400, json!({"inputs": {name: [message]}})));
        let Some(field) = fields(kind).find(|field| field["id"] == *name) else {
            let message =
                format!("Additional properties are not allowed ('{name}' was unexpected)");
            return Err(field_error("inputs", &message));
        };
        match value.as_str() {
            None => return refuse(format!("{value} is not of type 'string'")),
            Some(ENCRYPTED) if id(old) == 0 => {
                let message =
                    format!("{ENCRYPTED} is a reserved keyword, and cannot be used for {name}.");
                return Err(field_error("inputs", &message));
            }
            Some(ENCRYPTED) => *value = old["inputs"].get(name).ok_or(html(500))?.clone(),
            Some(key) if field["format"] == "ssh_private_key" && !is_private_key(key) => {
                let start: String = key.trim_start().chars().take(100).collect();
                return refuse(format!("Invalid certificate or key: {start}..."));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn is_private_key(text: &str) -> bool {
    text.trim().starts_with("-----BEGIN ") && text.trim().ends_with("PRIVATE KEY-----")
}
