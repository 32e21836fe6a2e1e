//! The resource `proxmox_snippet`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;

use pvelink_cluster::snippet::{
    PutSnippet, RemoveSnippet, SnippetContent, SnippetCopies, SnippetError, Snippets,
};
use pvelink_model::NodeName;
use pvelink_model::StorageId;
use pvelink_model::snippet::{OverwritePolicy, SnippetId, SnippetLookup, SnippetName, SnippetText};
use pvelink_tfplugin::{
    Attribute, Block, Call, Change, Diagnostic, Mode, Path, Plan, Resource, State, Type, Value,
};
use tokio::sync::Mutex;

use crate::{Context, wording};

const DEFAULT_STORAGE: &str = "local";

pub struct Snippet {
    context: Context,
    applied: Mutex<Applied>,
}

/// What this apply has done. A replacement that keeps its id is one file to Proxmox, and two
/// objects to Terraform, which creates and destroys them in either order.
#[derive(Default)]
struct Applied {
    /// Copies that a later destroy must leave.
    written: BTreeMap<SnippetId, Vec<NodeName>>,
    /// Files that a destroy has left, for their replacement to overwrite.
    spared: BTreeSet<SnippetId>,
}

impl Resource for Snippet {
    fn schema(&self) -> Block {
        let text = |mode, description| Attribute::new(Type::String, mode, description);
        let nodes = |mode, description| Attribute::new(Type::set(Type::String), mode, description);
        Block::new("A cloud-init snippet, written through the SSH key. Import it by its id.")
            .attribute("name", text(Mode::Required, "The file's name, such as `vendor.yml`. A change replaces the snippet."))
            .attribute("content", text(Mode::Required, "Its text, up to 1 MiB. A `#cloud-config` must be valid YAML. A byte order mark and CRLF are dropped. A change keeps the id."))
            .attribute("storage", text(Mode::OptionalComputed, "A storage that takes snippets. Default: `local`. A change replaces the snippet."))
            .attribute("nodes", nodes(Mode::Optional, "The nodes that get a copy. By default, all that have the storage. A shared storage has one copy for all."))
            .attribute("id", text(Mode::Computed, "Such as `local:snippets/vendor.yml`, for `cicustom`. It is known in the plan."))
            .attribute("stale_nodes", nodes(Mode::Computed, "The nodes whose copy is missing or has other content. An apply mends them."))
    }

    fn validate(&self, config: &Value, call: &Call) {
        call.check(parsed::<SnippetName>(config, "name"));
        call.check(parsed::<StorageId>(config, "storage"));
        call.check(parsed::<SnippetContent>(config, "content"));
        call.check(nodes(config));
    }

    async fn import(&self, id: &str, call: &Call) -> Result<State, Diagnostic> {
        let id: SnippetId = id.trim().parse()?;
        let SnippetCopies { found, .. } = self.copies(&id, &[], call).await?;
        if let Some(why) = found.iter().find_map(|(_, found)| refusal(found)) {
            return Err(Diagnostic::error(why));
        }
        let content = found.iter().find_map(|(_, found)| text(found)).ok_or_else(|| {
            Diagnostic::error(format!("there is no snippet {id}\nfix: see `pvelink snippet list`"))
        })?;
        let holders = found.iter().filter(|(_, found)| text(found).is_some());
        let holders: Value = holders.map(|(node, _)| node.as_str()).collect();
        let value = Value::object([
            ("id", id.to_string().into()),
            ("storage", id.storage.as_str().into()),
            ("name", id.name.as_str().into()),
            ("content", content.into()),
            ("nodes", (holders.items().len() < found.len()).then_some(holders).into()),
        ]);
        Ok(State { value, private: Vec::new() })
    }

    async fn read(&self, mut state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.context.is_known() {
            return Ok(state);
        }
        let value = &mut state.value;
        let SnippetCopies { mut found, warnings } =
            self.copies(&id(value)?, &nodes(value)?, call).await?;
        if warnings.is_empty() && found.iter().all(|(_, found)| *found == SnippetLookup::Nothing) {
            return Ok(State::default());
        }
        warn(call, &warnings);
        // Another holder's key, such as a read-only one that plans in CI, cannot compare.
        if let Some(why) = found.iter().find_map(|(_, found)| refusal(found)) {
            call.report(Diagnostic::warning(why));
            found.retain(|(_, found)| refusal(found).is_none());
        }
        let stored = SnippetContent::normalised(value["content"].as_str().unwrap_or_default());
        let is_stale = |found: &SnippetLookup| text(found) != Some(stored.as_str());
        let behind = found.iter().filter(|(_, found)| is_stale(found));
        value.set("stale_nodes", behind.map(|(node, _)| node.as_str()).collect::<Value>());
        if found.iter().all(|(_, found)| is_stale(found))
            && let Some(other) = found.iter().find_map(|(_, found)| text(found))
        {
            value.set("content", other);
        }
        Ok(state)
    }

    async fn plan(&self, change: Change, _: &Call) -> Result<Plan, Diagnostic> {
        let Change { prior, config: mut value, .. } = change;
        if value["storage"].is_null() {
            value.set("storage", DEFAULT_STORAGE);
        }
        // Were the id unknown, so would `cicustom` be, and its VM would be replaced.
        let id = id(&value).ok();
        value.set("id", id.as_ref().map_or(Value::Unknown, |id| id.to_string().into()));
        value.set("stale_nodes", Value::List(Vec::new()));
        // A checkout with other line ends is no change.
        let stored = |value: &Value| value["content"].as_str().map(SnippetContent::normalised);
        if stored(&value).is_some() && stored(&value) == stored(&prior) {
            value.set("content", prior["content"].clone());
        }
        if let Some(id) = id.filter(|_| value != prior) {
            self.context.expect_snippet(id.to_string());
        }
        let changed = ["name", "storage"].into_iter().filter(|name| value[*name] != prior[*name]);
        let replace = changed.filter(|_| !prior.is_null()).map(Path::from).collect();
        // Terraform hands this to both halves of a replacement. The state never keeps it.
        let private = if prior.is_null() { place(&value) } else { Vec::new() };
        Ok(Plan { state: State { value, private }, replace })
    }

    async fn apply(&self, change: Change, call: &Call) -> State {
        let mut value = change.prior.clone();
        let work = async {
            let applied = &mut *self.applied.lock().await;
            if change.planned.is_null() {
                self.destroy(&change, applied, call).await?;
                value = Value::Null;
                Ok(())
            } else {
                self.write(&change, &mut value, applied, call).await
            }
        };
        let outcome = call.stop.or(Box::pin(work)).await;
        call.check(outcome.and_then(|outcome| outcome));
        State { value, private: Vec::new() }
    }
}

impl Snippet {
    pub fn new(context: Context) -> Self {
        Self { context, applied: Mutex::default() }
    }

    async fn snippets(&self) -> Result<Snippets, Diagnostic> {
        self.context.settings()?;
        let nodes =
            self.context.nodes().await.ok_or_else(|| wording::error(SnippetError::NoLogin))?;
        Ok(Snippets::new(nodes.map_err(wording::error)?))
    }

    async fn copies(
        &self,
        id: &SnippetId,
        nodes: &[NodeName],
        call: &Call,
    ) -> Result<SnippetCopies, Diagnostic> {
        let read = async { self.snippets().await?.read(id, nodes).await.map_err(pointed) };
        call.stop.or(Box::pin(read)).await?
    }

    /// Creates or updates, and keeps in `state` what would be right if it were cut short.
    async fn write(
        &self,
        Change { prior, planned, .. }: &Change,
        state: &mut Value,
        applied: &mut Applied,
        call: &Call,
    ) -> Result<(), Diagnostic> {
        let (snippets, id) = (self.snippets().await?, id(planned)?);
        let content = planned["content"].as_str().unwrap_or_default().parse()?;
        // A file with other content may be another project's.
        let is_new = prior.is_null() && !applied.spared.contains(&id);
        let existing = if is_new { OverwritePolicy::Refuse } else { OverwritePolicy::ReplaceAny };
        let mut put = PutSnippet {
            nodes: nodes(planned)?,
            existing,
            dry_run: true,
            ..PutSnippet::new(id.clone(), content)
        };
        let wanted = snippets.put(&put).await.map_err(pointed)?.asked;
        if prior.is_null() {
            state.clone_from(planned);
        } else if !put.nodes.is_empty() && prior["nodes"] != planned["nodes"] {
            let mut keep = applied.written.get(&id).cloned().unwrap_or_default();
            keep.extend(wanted);
            let remove =
                RemoveSnippet { id: id.clone(), nodes: nodes(prior)?, keep, dry_run: false };
            warn(call, &snippets.remove(&remove).await.map_err(pointed)?.warnings);
        }
        put.dry_run = false;
        let done = snippets.put(&put).await.map_err(pointed)?;
        warn(call, &done.warnings);
        applied.written.entry(id).or_default().extend(done.asked);
        state.clone_from(planned);
        Ok(())
    }

    async fn destroy(
        &self,
        Change { prior, private, .. }: &Change,
        applied: &mut Applied,
        call: &Call,
    ) -> Result<(), Diagnostic> {
        let id = id(prior)?;
        if *private == place(prior) {
            applied.spared.insert(id);
            return Ok(());
        }
        let keep = applied.written.get(&id).cloned().unwrap_or_default();
        let remove = RemoveSnippet { id, nodes: nodes(prior)?, keep, dry_run: false };
        warn(call, &self.snippets().await?.remove(&remove).await.map_err(pointed)?.warnings);
        Ok(())
    }
}

/// `None` while it is unset or unknown.
fn parsed<T: FromStr<Err: Display>>(value: &Value, name: &str) -> Result<Option<T>, Diagnostic> {
    let parsed = value[name].as_str().map(str::parse).transpose();
    parsed.map_err(|why| Diagnostic::error(why).at(name))
}

fn id(value: &Value) -> Result<SnippetId, Diagnostic> {
    let parts = parsed(value, "storage")?.zip(parsed(value, "name")?);
    let (storage, name) = parts.ok_or_else(|| Diagnostic::error("the snippet has no name"))?;
    Ok(SnippetId { storage, name })
}

/// In order, and empty for all.
fn nodes(value: &Value) -> Result<Vec<NodeName>, Diagnostic> {
    let error = |why: &dyn Display| Diagnostic::error(why).at("nodes");
    // A list made from no resources must not turn into every node.
    if value["nodes"] == Value::List(Vec::new()) {
        return Err(error(&"`nodes` is empty\nfix: leave it out for every node"));
    }
    let known = value["nodes"].items().iter().filter(|node| !node.is_unknown());
    let names = known.map(|node| node.as_str().unwrap_or_default().parse());
    let names: BTreeSet<NodeName> = names.collect::<Result<_, _>>().map_err(|why| error(&why))?;
    Ok(names.into_iter().collect())
}

/// The same for two objects that are the same files.
fn place(value: &Value) -> Vec<u8> {
    let id = value["id"].as_str().unwrap_or_default();
    format!("{id} {}", pvelink_model::text::listed(nodes(value).unwrap_or_default())).into_bytes()
}

fn text(found: &SnippetLookup) -> Option<&str> {
    if let SnippetLookup::File(SnippetText(text)) = found { Some(text) } else { None }
}

fn refusal(found: &SnippetLookup) -> Option<String> {
    let SnippetLookup::Foreign(why) = found else { return None };
    Some(why.lines().map(pvelink_model::text::printable).collect::<Vec<_>>().join("\n"))
}

fn warn(call: &Call, warnings: &[pvelink_model::advice::Message]) {
    for warning in warnings {
        call.report(wording::warning(warning.clone()));
    }
}

fn pointed(error: SnippetError) -> Diagnostic {
    let path = match error {
        SnippetError::NoStorage { .. } => "storage".into(),
        SnippetError::NotOnNode { .. } => "nodes".into(),
        _ => Path::default(),
    };
    wording::error(error).at(path)
}
