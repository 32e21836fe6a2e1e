//! What a provider implements.
#![expect(async_fn_in_trait, reason = "calls stay on one thread, so no future has to be Send")]

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::{Block, Diagnostic, Path, Severity, Value};

pub trait Provider: 'static {
    fn schema(&self) -> Block;

    /// During a plan, any part of `config` may be unknown.
    async fn configure(&self, config: Value, call: &Call) -> Result<(), Diagnostic>;
}

pub trait Resource: 'static {
    fn schema(&self) -> Block;

    /// If true, Terraform treats the resource like one of its older SDK: it does not check that a
    /// plan agrees with the configuration, or a result with the plan.
    fn uses_legacy_type_system(&self) -> bool;

    /// Runs before the provider is configured, and again as unknown values become known.
    fn validate(&self, config: &Value, call: &Call);

    /// Converts a stored state of any shape, from which Terraform has removed the attributes that
    /// the schema lacks. [`Block::conform`] then does the rest.
    fn upgrade(&self, stored: Value) -> Value;

    /// Terraform reads what this returns before it plans.
    async fn import(&self, id: &str, call: &Call) -> Result<State, Diagnostic>;

    /// A null value says that the resource is gone. An error leaves the state as it was.
    async fn read(&self, state: State, call: &Call) -> Result<State, Diagnostic>;

    /// Not called to destroy. A replacement is planned a second time, with a null `prior` and the
    /// first plan's `private`. Terraform shows none of that second plan's warnings.
    async fn plan(&self, change: Change, call: &Call) -> Result<Plan, Diagnostic>;

    /// Returns what now exists, even after reporting an error to `call`: a new resource is then
    /// stored as tainted. Whatever is still unknown becomes null.
    async fn apply(&self, change: Change, call: &Call) -> State;
}

pub trait DataSource: 'static {
    fn schema(&self) -> Block;

    fn validate(&self, config: &Value, call: &Call);

    /// Returns `config`, with the computed attributes filled in.
    async fn read(&self, config: Value, call: &Call) -> Result<Value, Diagnostic>;
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub value: Value,
    /// Stored with the value, and hidden from the user.
    pub private: Vec<u8>,
}

impl From<Value> for State {
    fn from(value: Value) -> Self {
        Self { value, private: Vec::new() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Change {
    /// Null to create.
    pub prior: Value,
    /// To plan: `config`, with computed attributes from `prior`. To apply: the plan, or null to
    /// destroy.
    pub planned: Value,
    pub config: Value,
    /// To plan: the state's private data. To apply: the plan's. The destroy half of a replacement
    /// gets the private data of the new resource's plan.
    pub private: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub state: State,
    /// The attributes whose change replaces the resource.
    pub replace: Vec<Path>,
}

/// One call from Terraform: where its warnings and errors go, and whether the user has pressed Ctrl-C.
/// Clones share both.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub stop: Stop,
    diagnostics: Arc<Mutex<Vec<Diagnostic>>>,
}

impl Call {
    pub(crate) fn new(stop: Stop) -> Self {
        Self { stop, diagnostics: Arc::default() }
    }

    pub fn report(&self, diagnostic: Diagnostic) {
        self.diagnostics.lock().expect("never poisoned").push(diagnostic);
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        self.diagnostics.lock().expect("never poisoned").clone()
    }

    pub fn has_failed(&self) -> bool {
        self.diagnostics().iter().any(|diagnostic| diagnostic.severity == Severity::Error)
    }

    /// Reports the error, if there is one.
    pub(crate) fn check<T>(&self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|error| self.report(error)).ok()
    }

    /// Runs `work` until it ends or Ctrl-C, and reports the error, if there is one.
    pub(crate) async fn run<T>(
        &self,
        work: impl Future<Output = Result<T, Diagnostic>>,
    ) -> Option<T> {
        self.check(self.stop.or(work).await.and_then(|outcome| outcome))
    }
}

/// Ctrl-C. Nothing is cancelled by force, so that a resource can still return what it has made.
#[derive(Clone, Debug, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    pub(crate) fn request(&self) {
        self.0.send_replace(true);
    }

    pub async fn requested(&self) {
        let _ = self.0.subscribe().wait_for(|stop| *stop).await;
    }

    /// Runs `work`, or drops it when asked to stop.
    pub async fn or<T>(&self, work: impl Future<Output = T>) -> Result<T, Diagnostic> {
        tokio::select! {
            biased;
            () = self.requested() => Err(Diagnostic::error("interrupted")),
            done = work => Ok(done),
        }
    }
}
