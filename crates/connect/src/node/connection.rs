//! One connection to a node program, with many calls in flight.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use pvelink_model::NodeName;
use pvelink_model::protocol::{NodeRequest, ReplyEnvelope, RequestEnvelope, encode};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::process::{NodeProcess, ProcessInput};

/// Dropping it ends the connection.
pub(super) struct NodeConnection {
    lines: UnboundedSender<String>,
    state: Arc<Mutex<OpenCalls>>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct OpenCalls {
    last_id: u64,
    waiting: HashMap<u64, UnboundedSender<ReplyEnvelope>>,
    /// What was printed last, once the connection has ended.
    ended: Option<String>,
}

impl NodeConnection {
    pub fn new(mut process: NodeProcess, mut stdin: ProcessInput) -> Self {
        let (lines, mut outbox) = unbounded_channel::<String>();
        let state = Arc::<Mutex<OpenCalls>>::default();
        let shared = Arc::clone(&state);
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            while let Some(line) = outbox.recv().await
                && stdin.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        tasks.spawn(async move {
            process.clear_output();
            while let Some(line) = process.line().await {
                match ReplyEnvelope::decode(&line) {
                    Some(answer) => lock(&shared).deliver(answer),
                    // A cut-off answer may hold a secret.
                    None if line.starts_with(b"{") => {}
                    None => process.note(&String::from_utf8_lossy(&line)),
                }
            }
            let stderr = process.final_output().await;
            let mut state = lock(&shared);
            state.ended = Some(stderr.to_string());
            state.waiting.clear();
        });
        Self { lines, state, _tasks: tasks }
    }

    /// Sends a request. Its replies end early if the connection does.
    pub fn call(
        &self,
        relay: Option<NodeName>,
        request: NodeRequest,
    ) -> (u64, UnboundedReceiver<ReplyEnvelope>) {
        let (sender, replies) = unbounded_channel();
        let mut state = lock(&self.state);
        state.last_id += 1;
        let id = state.last_id;
        if state.ended.is_none() {
            state.waiting.insert(id, sender);
            let _ = self.lines.send(encode(&RequestEnvelope { id, relay, request }));
        }
        (id, replies)
    }

    /// Stops a call that is still under way.
    pub fn cancel(&self, id: u64, relay: Option<NodeName>) {
        if lock(&self.state).waiting.remove(&id).is_some() {
            let request = NodeRequest::Cancel;
            let _ = self.lines.send(encode(&RequestEnvelope { id, relay, request }));
        }
    }

    /// What was printed last, if the connection has ended.
    pub fn ended(&self) -> Option<String> {
        lock(&self.state).ended.clone()
    }
}

impl OpenCalls {
    fn deliver(&mut self, answer: ReplyEnvelope) {
        let sender = if answer.is_last() {
            self.waiting.remove(&answer.id)
        } else {
            self.waiting.get(&answer.id).cloned()
        };
        if let Some(sender) = sender {
            let _ = sender.send(answer);
        }
    }
}

fn lock(state: &Mutex<OpenCalls>) -> MutexGuard<'_, OpenCalls> {
    state.lock().expect("nothing panics while holding it")
}
