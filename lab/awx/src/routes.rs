//! Routes a request to its endpoint, and implements the endpoints that all models share.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::store::{AwxModel, id, merged, text};
use crate::{AwxServer, PASSWORD, TOKEN, validation};

/// An HTTP status and a body. A string body is sent as HTML.
pub type AwxResponse = (u16, Value);
pub type AwxErrorResponse = AwxResponse;
pub type AwxResult = Result<AwxResponse, AwxErrorResponse>;
pub type QueryParams = BTreeMap<String, String>;

pub const ADMIN: u64 = 1;
const USERS: [(u64, &str); 2] = [(ADMIN, "admin"), (2, "orgadmin")];
const DENIED: &str = "You do not have permission to perform this action.";

pub fn field_error(field: &str, message: &str) -> AwxErrorResponse {
    (400, json!({field: [message]}))
}

pub fn detail(status: u16, message: &str) -> AwxErrorResponse {
    (status, json!({"detail": message}))
}

pub fn html(status: u16) -> AwxErrorResponse {
    (status, format!("<!doctype html>\n<h1>{status}</h1>\n").into())
}

impl AwxServer {
    /// Answers one request. `request` has the form `METHOD /path?query`.
    pub fn answer(&mut self, request: &str, authorization: &str, body: &Value) -> AwxResponse {
        let (method, target) = request.split_once(' ').unwrap_or_default();
        let root = if self.switches.gateway { "/api/controller/v2/" } else { "/api/v2/" };
        let index = json!({
            "description": "AWX REST API", "current_version": root, "available_versions": {"v2": root},
            "oauth2": "/api/o/", "custom_logo": "", "custom_login_info": "", "login_redirect_override": "",
        });
        match (target, target.strip_prefix(root)) {
            ("/api/", _) if self.switches.gateway => (
                200,
                json!({"apis": {"gateway": "/api/gateway/", "controller": "/api/controller/"}}),
            ),
            _ if root.strip_suffix("v2/") == Some(target) => (200, index),
            (_, None) => html(404),
            (_, Some(path)) if !path.split('?').next().unwrap_or(path).ends_with('/') => {
                (301, Value::Null)
            }
            (_, Some("ping/")) => (200, json!({"ha": false, "version": "24.6.1"})),
            (_, Some(path)) => match self.authenticate(authorization) {
                None => detail(
                    401,
                    "Authentication credentials were not provided. To establish a login session, visit /api/login/.",
                ),
                Some((_, false)) if method != "GET" => detail(403, DENIED),
                Some((user, _)) => self.endpoint(method, path, body, user).unwrap_or_else(|it| it),
            },
        }
    }

    fn authenticate(&self, authorization: &str) -> Option<(u64, bool)> {
        match authorization.split_once(' ')? {
            ("Bearer", TOKEN) => Some((ADMIN, true)),
            ("Bearer", token) => self.store.tokens.get(token).copied(),
            ("Basic", pair) => {
                let matches_user = |name| STANDARD.encode(format!("{name}:{PASSWORD}")) == pair;
                USERS.iter().find(|(_, name)| matches_user(name)).map(|(user, _)| (*user, true))
            }
            _ => None,
        }
    }

    pub fn endpoint(&mut self, method: &str, target: &str, body: &Value, user: u64) -> AwxResult {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query: QueryParams = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let parts: Vec<&str> = path.split_terminator('/').collect();
        let is_global = match parts[..] {
            // Using an instance group needs a role on it, which `orgadmin` lacks.
            ["credential_types" | "organizations" | "instance_groups", ..]
            | [_, _, "instance_groups"] => method != "GET",
            _ => path.starts_with("settings/"),
        };
        if is_global && user != ADMIN {
            return Err(detail(403, DENIED));
        }
        match (method, &parts[..]) {
            ("GET", ["me"]) => {
                let name = USERS.iter().find(|(own, _)| *own == user).map(|(_, name)| name);
                let me = json!({"id": user, "type": "user", "username": name, "is_superuser": user == ADMIN});
                Ok((200, json!({"count": 1, "next": null, "previous": null, "results": [me]})))
            }
            ("POST", ["tokens"]) => {
                let (id, scope) = (self.store.tokens.len() + 1, text(body, "scope"));
                let token = format!("{TOKEN}-{id}");
                self.store.tokens.insert(token.clone(), (user, scope != "read"));
                Ok((
                    201,
                    json!({"id": id, "type": "o_auth2_access_token", "user": user, "scope": scope, "token": token}),
                ))
            }
            (_, ["bulk" | "settings", call]) => self.bulk(call, body),
            (_, [plural, rest @ ..]) => {
                let kind = AwxModel::of(plural).ok_or(html(404))?;
                match (method, rest) {
                    ("GET", []) => self.list(kind, self.store.all(plural).collect(), path, query),
                    ("POST", []) => self.write(kind, &kind.blank(), body),
                    (_, [key]) => self.object(method, kind, &self.find(kind, key)?, body),
                    (_, [key, relation]) => {
                        let parent = id(&self.find(kind, key)?);
                        self.related(method, (plural, parent, relation), body, query)
                    }
                    _ => Err(html(404)),
                }
            }
            _ => Err(html(404)),
        }
    }

    fn find(&self, kind: &AwxModel, key: &str) -> Result<Value, AwxErrorResponse> {
        let found = match key.parse() {
            Ok(id) => self.store.get(kind.plural, id),
            Err(_) => self.store.all(kind.plural).find(|object| object["name"] == key),
        };
        let message = format!("No {} matches the given query.", kind.model);
        found.cloned().ok_or_else(|| detail(404, &message))
    }

    fn object(
        &mut self,
        method: &str,
        kind: &'static AwxModel,
        old: &Value,
        body: &Value,
    ) -> AwxResult {
        match (method, kind.plural) {
            ("GET", _) => return Ok((200, validation::serialize(&self.store, old))),
            ("PATCH" | "PUT", _) => return self.write(kind, old, body),
            ("DELETE", "credential_types") if validation::is_in_use(&self.store, old) => {
                return Err(detail(403, "Credential types that are in use cannot be deleted"));
            }
            ("DELETE", "groups") => self.remove_group(old),
            ("DELETE", plural) => drop(self.store.remove(plural, id(old))),
            _ => return Err(detail(405, &format!("Method \"{method}\" not allowed."))),
        }
        Ok((204, Value::Null))
    }

    pub fn write(&mut self, kind: &'static AwxModel, old: &Value, body: &Value) -> AwxResult {
        let mut new = merged(old, body);
        validation::validate(&self.store, old, &mut new, body)?;
        let saved = self.store.save(kind, new)?;
        Ok((if id(old) == 0 { 201 } else { 200 }, validation::serialize(&self.store, &saved)))
    }

    fn related(
        &mut self,
        method: &str,
        relation_path: (&str, u64, &str),
        body: &Value,
        query: QueryParams,
    ) -> AwxResult {
        let (plural, parent, relation) = relation_path;
        if (method, plural, relation) == ("GET", "inventories", "script") {
            return Ok((200, self.script(parent, &query)));
        }
        let kind =
            AwxModel::of(relation.replace("children", "groups").as_str()).ok_or(html(404))?;
        let name = format!("{plural}/{parent}/{relation}");
        let is_owned = plural == "inventories" && relation != "instance_groups";
        match method {
            "GET" if is_owned => {
                self.list(kind, self.store.in_inventory(relation, parent), &(name + "/"), query)
            }
            "GET" => {
                let mut linked = self.store.linked(&name, kind.plural);
                if relation != "instance_groups" {
                    linked.sort_by_key(|object| id(object));
                }
                self.list(kind, linked, &(name + "/"), query)
            }
            "POST" if is_owned => {
                self.write(kind, &merged(&kind.blank(), &json!({"inventory": parent})), body)
            }
            _ => {
                let missing = format!("{} matching query does not exist.", kind.model);
                let other = self.store.get(kind.plural, id(body)).ok_or(detail(400, &missing))?;
                // AWX checks only that `disassociate` is present, and ignores its value.
                let is_removal = body.get("disassociate").is_some();
                if relation == "credentials" && !is_removal {
                    validation::check_attachable(&self.store, &name, other)?;
                }
                let (other, links) = (id(other), self.store.links.entry(name).or_default());
                if is_removal {
                    links.retain(|own| *own != other);
                } else if !links.contains(&other) {
                    links.push(other);
                }
                Ok((204, Value::Null))
            }
        }
    }

    fn list(
        &self,
        kind: &AwxModel,
        mut all: Vec<&Value>,
        path: &str,
        mut query: QueryParams,
    ) -> AwxResult {
        for (field, wanted) in &query {
            if ["page", "page_size", "order_by"].contains(&field.as_str()) {
                continue;
            }
            if kind.blank().get(field).is_none() {
                return Err(detail(400, &format!("{} has no field named '{field}'", kind.model)));
            }
            let parsed = serde_json::from_str::<Value>(wanted).ok();
            all.retain(|it| it[field] == *wanted || Some(&it[field]) == parsed.as_ref());
        }
        let number = |name: &str| query.get(name).and_then(|text| text.parse::<usize>().ok());
        let size = number("page_size").unwrap_or(25).clamp(1, self.switches.max_page_size);
        let (page, last) = (number("page").unwrap_or(1), all.len().div_ceil(size).max(1));
        if !(1..=last).contains(&page) {
            return Err(detail(404, "Invalid page."));
        }
        query.entry("page_size".into()).and_modify(|given| *given = size.to_string());
        let mut link = |page: usize| {
            query.insert("page".into(), page.to_string());
            let query =
                form_urlencoded::Serializer::new(String::new()).extend_pairs(&query).finish();
            (1..=last).contains(&page).then(|| format!("/api/v2/{path}?{query}"))
        };
        let shown = all.iter().skip((page - 1) * size).take(size);
        let results: Vec<_> =
            shown.map(|object| validation::serialize(&self.store, object)).collect();
        let (next, previous) = (link(page + 1), link(page - 1));
        Ok((
            200,
            json!({"count": all.len(), "next": next, "previous": previous, "results": results}),
        ))
    }
}
