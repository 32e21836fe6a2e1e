//! Reads and writes files made of `type: id` sections, such as `storage.cfg` and `sdn/zones.cfg`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;

use serde_json::{Value, json};

use super::{PveFolder, digest_of};

pub struct SectionFile {
    pub sections: Vec<ConfigSection>,
    pub digest: String,
}

pub struct ConfigSection {
    pub kind: String,
    pub id: String,
    pub values: BTreeMap<String, String>,
}

impl SectionFile {
    pub fn read(folder: &PveFolder, name: &str) -> io::Result<Self> {
        let text = folder.read(name)?.unwrap_or_default();
        let mut sections = Vec::<ConfigSection>::new();
        for line in text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
            if !line.starts_with(char::is_whitespace) {
                let (kind, id) = line.split_once(':').unwrap_or_default();
                let values = BTreeMap::new();
                sections.push(ConfigSection { kind: kind.into(), id: id.trim().into(), values });
            } else if let Some(section) = sections.last_mut() {
                // A key without a value is a flag that is set.
                let (key, value) = line.trim().split_once(' ').unwrap_or((line.trim(), "1"));
                section.values.insert(key.into(), value.trim().into());
            }
        }
        Ok(Self { sections, digest: digest_of(&text) })
    }

    pub fn write(&self, folder: &PveFolder, name: &str) -> io::Result<()> {
        let mut text = String::new();
        for ConfigSection { kind, id, values } in &self.sections {
            let _ = writeln!(text, "{kind}: {id}");
            // Proxmox writes the keys that a section must have before the others.
            let mut values: Vec<_> = values.iter().collect();
            values.sort_by_key(|(key, _)| !["path", "thinpool", "vgname"].contains(&key.as_str()));
            for (key, value) in values {
                let _ = writeln!(text, "\t{key} {value}");
            }
            text.push('\n');
        }
        folder.write(name, &text)
    }

    pub fn find(&self, id: &str) -> Option<&ConfigSection> {
        self.sections.iter().find(|section| section.id == id)
    }

    /// A section as the API shows it, with its id under `id_key`.
    pub fn show(&self, section: &ConfigSection, id_key: &str) -> Value {
        let mut shown = json!({id_key: section.id, "type": section.kind, "digest": self.digest});
        for (key, value) in &section.values {
            let is_number = ["disable", "shared", "sparse", "tag", "vlanaware"].contains(&&**key);
            let number = value.parse::<u64>().ok().filter(|_| is_number);
            shown[key] = number.map_or_else(|| json!(value), Value::from);
        }
        shown
    }
}

impl ConfigSection {
    pub fn get(&self, key: &str) -> &str {
        self.values.get(key).map_or("", String::as_str)
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.get("nodes").is_empty() || super::split_list(self.get("nodes")).any(|it| it == node)
    }
}
