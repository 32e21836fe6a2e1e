//! Calls a handler from a command line, and implements `pvesh`, which can call any handler.

use std::fmt::Write;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::{ToolOutput, options, print};
use crate::call::HandlerCall;
use crate::cluster::StandInCluster;
use crate::endpoint::ApiEndpoint;
use crate::error::{PveError, PveResult};
use crate::faults::InjectedFaultKind;
use crate::files::user::ROOT;
use crate::locks::lock_mutex;
use crate::params::{self, Params};
use crate::request_log::LoggedRequest;

/// The exit code of a Perl program that dies.
pub const DIED: u8 = 255;

pub struct ToolInvocation<'a> {
    pub tool: &'static str,
    /// The words between the tool's name and its options, for the usage line.
    pub synopsis: String,
    pub endpoint: Arc<ApiEndpoint>,
    /// Parameters whose values the command sets itself.
    pub fixed: Params,
    pub positional: &'a [&'a str],
    pub prints: bool,
}

pub fn pvesh(cluster: &Arc<StandInCluster>, node: &str, words: &[&str]) -> ToolOutput {
    let methods = [("get", "GET"), ("create", "POST"), ("set", "PUT"), ("delete", "DELETE")];
    let (Some((verb, method)), Some(path)) =
        (methods.into_iter().find(|(verb, _)| words.first() == Some(verb)), words.get(1))
    else {
        return ToolOutput::failure(
            DIED,
            "USAGE: pvesh get|create|set|delete <api_path> [OPTIONS]\n".into(),
        );
    };
    let Some((endpoint, fixed)) = cluster.route(method, path) else {
        return ToolOutput::failure(1, format!("No '{verb}' handler defined for '{path}'\n"));
    };
    let synopsis = format!("{verb} <api_path>");
    ToolInvocation { tool: "pvesh", synopsis, endpoint, fixed, positional: &[], prints: true }.run(
        cluster,
        node,
        &words[2..],
    )
}

impl ToolInvocation<'_> {
    pub fn run(&self, cluster: &Arc<StandInCluster>, node: &str, words: &[&str]) -> ToolOutput {
        let mut declared = self.endpoint.params.clone();
        declared.retain(|param| !self.fixed.contains_key(param.name));
        let styles = print::options();
        declared.extend(styles.iter().filter(|_| self.prints).cloned());
        let params = match options::parse(&declared, self.positional, words) {
            Ok(params) => params,
            Err(usage_error) => {
                return ToolOutput::failure(
                    DIED,
                    usage_error.warnings + &self.error_text(&usage_error.failure),
                );
            }
        };
        let (style, mut params): (Params, Params) =
            params.into_iter().partition(|(name, _)| styles.iter().any(|style| style.name == name));
        params.extend(self.fixed.clone());
        let mut output = ToolOutput::default();
        let verified = params::verify(&styles, &style, cluster.release);
        match verified.and_then(|()| self.call(cluster, node, params, &mut output)) {
            Ok(data) if self.prints && output.code == 0 => {
                output.stdout += &print::render(&self.endpoint, &data, &style);
            }
            Ok(_) => {}
            Err(failure) => {
                output.code = exit_code(&failure);
                output.stderr += &self.error_text(&failure);
            }
        }
        output
    }

    fn call(
        &self,
        cluster: &Arc<StandInCluster>,
        node: &str,
        params: Params,
        output: &mut ToolOutput,
    ) -> PveResult<Value> {
        let (mut path, mut query) = (self.endpoint.path.to_owned(), params.clone());
        query.retain(|name, value| {
            let placeholder = format!("{{{name}}}");
            path = path.replace(&placeholder, value);
            !self.endpoint.path.contains(&placeholder)
        });
        let (via, method, user) = (self.tool, self.endpoint.method.into(), Some(ROOT.into()));
        let mut request = LoggedRequest {
            via,
            node: node.into(),
            user,
            method,
            path,
            params: query,
            ..LoggedRequest::default()
        };
        let (fault, entry) = (cluster.faults.take(&mut request), cluster.requests.add(&request));
        cluster.faults.wait_while_held(fault);
        let call = HandlerCall::new(cluster, self.endpoint.clone(), node, ROOT, params, fault)?;
        output.stderr.extend(call.users.warnings.iter().map(|warning| format!("{warning}\n")));
        let address = cluster.node(&call.node)?.address;
        if call.has_fault(InjectedFaultKind::Unreachable) || !cluster.backend.is_up(&call.node) {
            let _ =
                writeln!(output.stderr, "ssh: connect to host {address} port 22: No route to host");
            return Err(PveError::new(500, "proxy handler failed"));
        }
        let result = (!call.has_fault(InjectedFaultKind::Drop)).then(|| call.run());
        let is_cut_off = call.has_fault(InjectedFaultKind::LoseReply)
            || call.has_fault(InjectedFaultKind::Timeout);
        let Some(result) = result.filter(|_| !is_cut_off) else {
            output.code = DIED;
            return Ok(Value::Null);
        };
        let status = result.as_ref().map_or_else(|failure| failure.status, |_| 200);
        cluster.requests.update_entry(entry, |request| request.status = Some(status));
        follow_task(cluster, result.as_ref().ok(), output);
        result
    }

    fn error_text(&self, failure: &PveError) -> String {
        let mut text = failure.to_string();
        if failure.status == 400 {
            let _ = write!(text, "{} {}", self.tool, self.synopsis);
            let mut params: Vec<_> = self.endpoint.params.iter().collect();
            params.retain(|it| {
                !self.fixed.contains_key(it.name) && !self.positional.contains(&it.name)
            });
            params.sort_by_key(|param| param.name);
            for param in params.iter().filter(|param| param.is_required) {
                let _ = write!(text, " --{} <{}>", param.name, param.type_name());
            }
            let has_options = self.tool == "pvesh" || params.iter().any(|param| !param.is_required);
            text.extend(has_options.then_some(" [OPTIONS]"));
            text.extend(self.prints.then_some(" [FORMAT_OPTIONS]"));
            text.push('\n');
        }
        text
    }
}

/// Perl's `die` exits with `errno` if that is set, and these two failures leave `ENOENT` in it.
fn exit_code(failure: &PveError) -> u8 {
    let starts = ["Configuration file '", "create user failed: user '"];
    if starts.iter().any(|start| failure.message.starts_with(start)) { 2 } else { DIED }
}

/// On the command line a task runs in the foreground, and its log comes before its UPID.
fn follow_task(cluster: &StandInCluster, data: Option<&Value>, output: &mut ToolOutput) {
    let task =
        data.and_then(Value::as_str).and_then(|upid| lock_mutex(&cluster.tasks).get(upid).cloned());
    let Some(task) = task else { return };
    while task.exit_status.get().is_none() {
        thread::sleep(Duration::from_millis(10));
    }
    for line in task.lines() {
        let _ = match line.strip_prefix("TASK ") {
            None => writeln!(output.stdout, "{line}"),
            Some(end) => {
                end.strip_prefix("ERROR: ").map_or(Ok(()), |why| writeln!(output.stderr, "{why}"))
            }
        };
    }
}
