//! Computes the files and variables that a custom credential injects into a job, as AWX's
//! `CredentialType.inject_credential` does.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::store::{AwxDatabase, id, text};
use crate::validation::{entries, fields, type_of};

#[derive(Debug, Default)]
pub struct InjectedCredentials {
    /// The content of each file, by path. AWX creates these files with mode 0600.
    pub files: BTreeMap<String, String>,
    pub environment: BTreeMap<String, String>,
    pub extra_variables: BTreeMap<String, String>,
}

/// Renders a Jinja template. Only `{{ name }}` and `{{ name | default('text') }}` are supported. An
/// error holds the undefined name, or `None` for a syntax error.
pub fn render(
    template: &str,
    value: impl Fn(&str) -> Option<String>,
) -> Result<String, Option<String>> {
    let mut parts = template.strip_suffix('\n').unwrap_or(template).split("{{");
    let mut rendered = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (expression, rest) = part.split_once("}}").ok_or(None)?;
        let (name, filter) = expression.split_once('|').unwrap_or((expression, ""));
        let default = filter.trim().strip_prefix("default('").and_then(|it| it.strip_suffix("')"));
        let text = value(name.trim()).or(default.map(str::to_owned));
        rendered += &(text.ok_or(Some(name.trim().to_owned()))? + rest);
    }
    Ok(rendered)
}

pub fn inject(store: &AwxDatabase, template: u64, folder: &str) -> InjectedCredentials {
    let mut injected = InjectedCredentials::default();
    for credential in store.linked(&format!("job_templates/{template}/credentials"), "credentials")
    {
        let kind = type_of(store, credential);
        let mut values = BTreeMap::new();
        for field in fields(kind) {
            let mut value = text(&credential["inputs"], text(field, "id")).to_owned();
            if value.is_empty() {
                continue;
            }
            if field["format"] == "ssh_private_key" && !value.ends_with('\n') {
                value.push('\n');
            }
            values.insert(text(field, "id").to_owned(), value);
        }
        let fill = |template: &Value, values: &BTreeMap<String, String>| {
            let rendered =
                render(template.as_str().unwrap_or_default(), |it| values.get(it).cloned());
            rendered.unwrap_or_else(|name| panic!("an injector cannot have {name:?}"))
        };
        // A file's template cannot refer to another file's path, because some AWX releases do not
        // support that.
        let inputs = values.clone();
        for (number, (label, template)) in entries(&kind["injectors"]["file"]).enumerate() {
            let path = format!("{folder}/tmp{}x{number}", id(credential));
            injected.files.insert(path.clone(), fill(template, &inputs));
            values.insert(label.replacen("template", "tower.filename", 1), path);
        }
        let section = |name: &str| {
            let templates = entries(&kind["injectors"][name]);
            templates.map(|(name, it)| (name.clone(), fill(it, &values))).collect::<Vec<_>>()
        };
        injected.environment.extend(section("env"));
        injected.extra_variables.extend(section("extra_vars"));
    }
    injected
}
