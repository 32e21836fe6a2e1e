//! The life cycle that roles, users, tokens, ACLs and pools share.

use std::marker::PhantomData;

use pvelink_api::Client;
use pvelink_cluster::access::records::{self, AccessRecord, RecordError};
use pvelink_model::text::{printable, quoted};
use pvelink_tfplugin::{Block, Call, Change, Diagnostic, Mode, Plan, Resource, State, Value};
use tokio::sync::Mutex;

use super::field::{Field, Fields, text};
use crate::{Context, wording};

/// A record as Terraform sees it.
pub trait Kind: AccessRecord + 'static {
    const RESOURCE: &str;
    /// What messages call it.
    const NOUN: &str;
    /// What stands before the record's own id in the attribute `id`.
    const ID_PREFIX: &str = "";
    const ID_EXAMPLE: &str;

    fn fields() -> Vec<Field>;

    fn schema(fields: &Fields) -> Block;

    /// Checks what no single attribute shows.
    fn validate(_config: &Value) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// `value` is in Proxmox's spelling.
    fn parse(value: &Value) -> Result<Self, Diagnostic>;

    /// The attributes that can be read from Proxmox.
    fn show(&self) -> Value;

    fn amend_plan(_planned: &mut Value, _change: &Change) {}

    /// Warns of drift in what cannot be read.
    async fn inspect(
        &self,
        _api: &Client,
        _stored: &Value,
        _call: &Call,
    ) -> Result<(), RecordError> {
        Ok(())
    }
}

pub struct Managed<K> {
    context: Context,
    fields: Fields,
    /// Two resources that declare one record must not both find it missing.
    creating: Mutex<()>,
    kind: PhantomData<K>,
}

impl<K: Kind> Resource for Managed<K> {
    fn schema(&self) -> Block {
        K::schema(&self.fields)
    }

    fn validate(&self, config: &Value, call: &Call) {
        self.fields.validate(config, call);
        call.check(K::validate(config));
    }

    async fn import(&self, id: &str, call: &Call) -> Result<State, Diagnostic> {
        let id = Self::id(id)?;
        let found = K::read(&self.context.api()?, &id).await.map_err(wording::error)?;
        let missing = || format!("there is no {}\nfix: check the id", Self::label(&id));
        let mut value = found.ok_or_else(|| Diagnostic::error(missing()))?.show();
        value.set("id", Self::written(&id));
        if K::HAS_SECRET {
            call.report(Diagnostic::warning(format!(
                "the {} is imported without its secret\nProxmox shows a secret only once. The token keeps working, and `secret` is null.\n\
                 fix: if you need a secret here, make a new one with `apply -replace`",
                Self::label(&id)
            )));
        }
        Ok(State { value, private: Vec::new() })
    }

    async fn read(&self, state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.context.is_known() {
            return Ok(state);
        }
        let (api, id) = (self.context.api()?, Self::id(&text(&state.value, "id"))?);
        let Some(found) = K::read(&api, &id).await.map_err(wording::error)? else {
            if K::HAS_SECRET {
                call.report(Diagnostic::warning(format!(
                    "the {} has been removed from Proxmox\nIf it is made again, it has a new secret.",
                    Self::label(&id)
                )));
            }
            return Ok(State::default());
        };
        found.inspect(&api, &state.value, call).await.map_err(wording::error)?;
        Ok(State { value: self.fields.refreshed(&state.value, &found.show()), ..state })
    }

    async fn plan(&self, change: Change, _: &Call) -> Result<Plan, Diagnostic> {
        let (mut value, replace) = self.fields.plan(&change.config, &change.prior);
        K::amend_plan(&mut value, &change);
        let is_update = !change.prior.is_null() && replace.is_empty() && value != change.prior;
        if is_update && value.is_wholly_known() && self.context.is_known() {
            let (before, wanted) = (self.record(&change.prior)?, self.record(&value)?);
            records::changes(&self.context.api()?, &before, &wanted)
                .map_err(|error| Self::explain(wanted.id(), error))?;
        }
        Ok(Plan { state: State { value, private: change.private }, replace })
    }

    /// Ctrl-C does not cut it short: it takes a moment, and a reply may hold a secret.
    async fn apply(&self, change: Change, call: &Call) -> State {
        let outcome = self.carry_out(&change).await;
        State { value: call.check(outcome).unwrap_or(change.prior), private: change.private }
    }
}

impl<K: Kind> Managed<K> {
    pub fn new(context: &Context) -> Self {
        let mut fields = K::fields();
        let id = format!("Such as `{}`. It is also the id to import.", K::ID_EXAMPLE);
        fields.push(Field::text("id", Mode::Computed, &id));
        let (context, fields) = (context.clone(), Fields(fields));
        Self { context, fields, creating: Mutex::default(), kind: PhantomData }
    }

    async fn carry_out(&self, Change { prior, planned, .. }: &Change) -> Result<Value, Diagnostic> {
        let (api, mut value) = (self.context.api()?, planned.clone());
        if planned.is_null() {
            let id = Self::id(&text(prior, "id"))?;
            records::delete::<K>(&api, &id).await.map_err(|error| Self::explain(&id, error))?;
            return Ok(value);
        }
        let wanted = self.record(planned)?;
        let explain = |error| Self::explain(wanted.id(), error);
        if prior.is_null() {
            let _turn = self.creating.lock().await;
            if let Some(secret) = records::create(&api, &wanted).await.map_err(explain)? {
                value.set("secret", secret);
            }
            value.set("id", Self::written(wanted.id()));
        } else {
            records::update(&api, &self.record(prior)?, &wanted).await.map_err(explain)?;
        }
        Ok(value)
    }

    fn record(&self, value: &Value) -> Result<K, Diagnostic> {
        K::parse(&self.fields.canonical(value))
    }

    fn id(text: &str) -> Result<K::Id, Diagnostic> {
        text.strip_prefix(K::ID_PREFIX).unwrap_or(text).parse().map_err(|why| {
            let (resource, example) = (K::RESOURCE, quoted(K::ID_EXAMPLE));
            Diagnostic::error(format!(
                "that is no id of a {resource}\n{why}\nfix: give one such as {example}"
            ))
        })
    }

    fn written(id: &K::Id) -> String {
        format!("{}{id}", K::ID_PREFIX)
    }

    fn label(id: &K::Id) -> String {
        printable(&format!("{} {id}", K::NOUN))
    }

    fn explain(id: &K::Id, error: RecordError) -> Diagnostic {
        let (label, resource) = (Self::label(id), K::RESOURCE);
        match error {
            RecordError::AlreadyExists => {
                let secret =
                    "\nIts secret cannot be read. If nobody has it, remove the token instead.";
                Diagnostic::error(format!(
                    "the {label} exists already, and is left as it is{}\n\
                     fix: to manage it here: terraform import {resource}.NAME {}",
                    if K::HAS_SECRET { secret } else { "" },
                    quoted(&Self::written(id))
                ))
            }
            RecordError::WouldLockOut => Diagnostic::error(format!(
                "the {label} is not removed: {error}\n\
                 fix: to stop managing it: terraform state rm {resource}.NAME"
            )),
            RecordError::PasswordByToken => wording::error(pvelink_model::advice::Message::new(
                error.to_string(),
                pvelink_model::advice::Advice::hint(&error)
                    .or("add lifecycle { ignore_changes = [password] }"),
            ))
            .at("password"),
            RecordError::Api(_) | RecordError::Hidden { .. } => wording::error(error),
        }
    }
}
