//! What VMs are made from: templates, ISOs and cloud-init disks.

mod file;
mod file_kinds;
mod recipe;
mod template;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;

use pvelink_cluster::files::ProgressSink;
use pvelink_tfplugin::{Call, Diagnostic, Path, Plugin, Type, Value};
use tokio::sync::Mutex;

use crate::{Context, wording};
use file::File;
use file_kinds::Kind;

pub fn add_resources(plugin: Plugin, context: &Context) -> Plugin {
    plugin
        .resource("proxmox_cloud_init_disk", File::new(Kind::CloudInitDisk, context))
        .resource("proxmox_storage_iso", File::new(Kind::Iso, context))
        .resource("proxmox_template", template::Template::new(context))
}

/// Terraform shows no progress, so that goes to the log.
struct Reporter<'a>(&'a Call);

impl ProgressSink for Reporter<'_> {
    fn step(&self, what: &str, _: Option<u64>) {
        tracing::info!("{what}");
    }

    fn warning(&self, message: pvelink_model::advice::Message) {
        self.0.report(wording::warning(message));
    }
}

/// Makes the resources of one apply take turns at one thing, and keeps a note of it.
struct Turns<K, V>(RefCell<BTreeMap<K, Rc<Mutex<V>>>>);

impl<K: Ord, V: Default> Turns<K, V> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn at(&self, key: K) -> Rc<Mutex<V>> {
        Rc::clone(self.0.borrow_mut().entry(key).or_default())
    }
}

/// Parses an argument. One that is unknown or empty counts as unset.
fn given<T, Why: Display>(
    value: &Value,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, Why>,
) -> Result<Option<T>, Diagnostic> {
    let text = Type::String.conform(value[name].clone());
    let parsed = text.as_str().filter(|text| !text.is_empty()).map(parse).transpose();
    parsed.map_err(|why| Diagnostic::error(format!("`{name}`: {why}")).at(name))
}

fn needed<T, Why: Display>(
    value: &Value,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, Why>,
) -> Result<T, Diagnostic> {
    given(value, name, parse)?
        .ok_or_else(|| Diagnostic::error(format!("`{name}` is empty")).at(name))
}

/// Reports what is wrong with `config`, but for the absence of an argument that is unknown.
fn check<T>(config: &Value, parsed: Result<T, Diagnostic>, call: &Call) {
    let is_unknown = |path: &Path| config[path.to_string().as_str()].is_unknown();
    if let Some(error) = parsed.err().filter(|error| !is_unknown(&error.path)) {
        call.report(error);
    }
}
