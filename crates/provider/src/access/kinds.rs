//! The arguments of roles, users, tokens, ACLs and pools.

use std::time::{Duration, UNIX_EPOCH};

use pvelink_api::{Client, TokenId, UserId};
use pvelink_cluster::access::records::{
    Acl, AclId, AclPath, Error, GroupName, Pool, Privilege, Role, RoleName, Subject, Token, User,
    as_stored,
};
use pvelink_model::PoolName;
use pvelink_model::text::printable;
use pvelink_tfplugin::Mode::{Computed, Optional, OptionalComputed, Required};
use pvelink_tfplugin::{Attribute, Block, Call, Change, Diagnostic, Nested, Nesting, Type, Value};

use super::field::{Field, Fields, as_a, blame, is_on, parsed, shown, text};
use super::record::Kind;

/// The last second of the year 9999, after which RFC 3339 has no dates.
const END_OF_TIME: u64 = 253_402_300_799;
const SUBJECTS: [&str; 3] = ["user_id", "token_id", "group_id"];

impl Kind for Pool {
    const RESOURCE: &str = "proxmox_pool";
    const NOUN: &str = "pool";
    const ID_PREFIX: &str = "pools/";
    const ID_EXAMPLE: &str = "pools/ci";

    fn fields() -> Vec<Field> {
        vec![
            Field::text("poolid", Required, "Its name; `parent/child` for a nested pool.")
                .spelt(as_a::<PoolName>)
                .key(),
            Field::text("comment", OptionalComputed, "Default: `Managed by Terraform.`")
                .spelt(free_text)
                .or("Managed by Terraform."),
        ]
    }

    fn schema(fields: &Fields) -> Block {
        let ignored = Attribute::new(Type::String, Optional, "No effect.");
        let timeouts = ["create", "read", "update", "delete", "default"].into_iter().fold(
            Block::new("Accepted for Telmate's configurations. A pool takes no task to wait for."),
            |block, name| block.attribute(name, ignored.clone()),
        );
        fields
            .block("A pool. A VM joins it through its own `pool`. Only an empty pool is destroyed.")
            .block("timeouts", Nested::new(Nesting::Single, timeouts))
    }

    fn parse(value: &Value) -> Result<Self, Diagnostic> {
        Ok(Self { name: parsed(value, "poolid")?, comment: text(value, "comment") })
    }

    fn show(&self) -> Value {
        Value::object([("poolid", self.name.as_str().into()), ("comment", shown(&self.comment))])
    }

    /// Telmate 2.9 had no default comment, and its pools are not to change by moving here.
    fn amend_plan(planned: &mut Value, Change { prior, config, .. }: &Change) {
        if !prior.is_null() && config["comment"].is_null() && text(prior, "comment").is_empty() {
            planned.set("comment", prior["comment"].clone());
        }
    }
}

impl Kind for Role {
    const RESOURCE: &str = "proxmox_role";
    const NOUN: &str = "role";
    const ID_EXAMPLE: &str = "Provisioner";

    fn fields() -> Vec<Field> {
        vec![
            Field::text("role_id", Required, "Its name, which must not start with `PVE`.")
                .spelt(own_role)
                .key(),
            Field::new("privileges", Type::set(Type::String), Required, "Such as `VM.Audit`.")
                .spelt(as_a::<Privilege>),
        ]
    }

    fn schema(fields: &Fields) -> Block {
        fields.block("A role. Destroying it also ends every ACL that gives it.")
    }

    fn parse(value: &Value) -> Result<Self, Diagnostic> {
        let privileges = words(value, "privileges").map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { name: parsed(value, "role_id")?, privileges })
    }

    fn show(&self) -> Value {
        Value::object([
            ("role_id", self.name.as_str().into()),
            ("privileges", self.privileges.iter().map(Privilege::as_str).collect()),
        ])
    }
}

impl Kind for User {
    const RESOURCE: &str = "proxmox_user";
    const NOUN: &str = "user";
    const ID_EXAMPLE: &str = "terraform@pve";

    fn fields() -> Vec<Field> {
        let password = "Only for the realms `pve` and `pam`. A token can set it at creation, but not change it. \
            It cannot be read back, and stays when this is removed.";
        let groups = "All the groups that it is in. They must exist.";
        vec![
            Field::text("user_id", Required, "`name@realm`.").spelt(user).key(),
            Field::text("password", Optional, password).sensitive(),
            Field::switch("enabled", true, "Whether it and its tokens may log in."),
            Field::new("groups", Type::set(Type::String), Optional, groups)
                .spelt(as_a::<GroupName>),
            Field::text("email", Optional, "Its mail address."),
            Field::text("first_name", Optional, "Any text.").spelt(free_text),
            Field::text("last_name", Optional, "Any text.").spelt(free_text),
            comment(),
            expiration(),
        ]
    }

    fn schema(fields: &Fields) -> Block {
        fields.block("A user. Destroying it also removes all of its tokens and ACLs.")
    }

    fn parse(value: &Value) -> Result<Self, Diagnostic> {
        Ok(Self {
            id: parsed(value, "user_id")?,
            comment: text(value, "comment"),
            email: text(value, "email"),
            first_name: text(value, "first_name"),
            last_name: text(value, "last_name"),
            enabled: is_on(value, "enabled"),
            expire: expire(value)?,
            groups: words(value, "groups").map(str::to_owned).collect(),
            password: value["password"].as_str().map(str::to_owned),
        })
    }

    fn show(&self) -> Value {
        let groups: Value = self.groups.iter().map(String::as_str).collect();
        Value::object([
            ("user_id", self.id.to_string().into()),
            ("comment", shown(&self.comment)),
            ("email", shown(&self.email)),
            ("first_name", shown(&self.first_name)),
            ("last_name", shown(&self.last_name)),
            ("enabled", self.enabled.into()),
            ("expiration_date", shown(&date(self.expire))),
            ("groups", (!self.groups.is_empty()).then_some(groups).into()),
        ])
    }
}

impl Kind for Token {
    const RESOURCE: &str = "proxmox_user_token";
    const NOUN: &str = "token";
    const ID_EXAMPLE: &str = "terraform@pve!ci";

    fn fields() -> Vec<Field> {
        let separation = "Limits it to what is granted both to it and to its user.";
        vec![
            Field::text("user_id", Required, "Its user.").spelt(user).key(),
            Field::text("token_name", Required, "The part after the `!`.").spelt(token_name).key(),
            Field::switch("privileges_separation", true, separation),
            comment(),
            expiration(),
            Field::text("secret", Computed, "For `pm_api_token_secret`. Null after an import.")
                .sensitive(),
        ]
    }

    fn schema(fields: &Fields) -> Block {
        fields.block("An API token. It gets a new secret only when it is replaced.")
    }

    fn parse(value: &Value) -> Result<Self, Diagnostic> {
        let id = format!("{}!{}", text(value, "user_id"), text(value, "token_name"));
        Ok(Self {
            id: id.parse().map_err(|why| blame("token_name", why))?,
            comment: text(value, "comment"),
            separated: is_on(value, "privileges_separation"),
            expire: expire(value)?,
        })
    }

    fn show(&self) -> Value {
        Value::object([
            ("user_id", self.id.user().to_string().into()),
            ("token_name", self.id.name().into()),
            ("comment", shown(&self.comment)),
            ("privileges_separation", self.separated.into()),
            ("expiration_date", shown(&date(self.expire))),
        ])
    }

    /// Only a warning: whoever made the other secret is using it.
    async fn inspect(&self, api: &Client, stored: &Value, call: &Call) -> Result<(), Error> {
        if let Some(secret) = stored["secret"].as_str()
            && self.has_other_secret(api, secret).await?
        {
            call.report(Diagnostic::warning(format!(
                "the secret of the token {} no longer works\nThe token has been given another outside Terraform.\n\
                 fix: `apply -replace` on this resource makes a new one, and ends that other",
                printable(&self.id.to_string())
            )));
        }
        Ok(())
    }
}

impl Kind for Acl {
    const RESOURCE: &str = "proxmox_acl";
    const NOUN: &str = "ACL";
    const ID_EXAMPLE: &str = "/vms?terraform@pve?Provisioner";

    fn fields() -> Vec<Field> {
        vec![
            Field::text("path", Required, "Such as `/` or `/pool/ci`.")
                .spelt(as_a::<AclPath>)
                .key(),
            Field::text("role_id", Required, "The role to give.").spelt(as_a::<RoleName>).key(),
            Field::text("user_id", Optional, "The user to give it to.").spelt(one_user).key(),
            Field::text("token_id", Optional, "The token, as `name@realm!token`.")
                .spelt(one_token)
                .key(),
            Field::text("group_id", Optional, "The group.").spelt(as_a::<GroupName>).key(),
            Field::switch("propagate", true, "Whether it also holds below the path."),
        ]
    }

    fn schema(fields: &Fields) -> Block {
        fields.block("One role, given to one user, token or group on one path. Other ACLs on that path are left alone.")
    }

    fn validate(config: &Value) -> Result<(), Diagnostic> {
        let given = SUBJECTS.iter().filter(|name| !text(config, name).is_empty()).count();
        if given == 1 || given == 0 && SUBJECTS.iter().any(|name| config[*name].is_unknown()) {
            return Ok(());
        }
        Err(Diagnostic::error(
            "an ACL is for exactly one user, token or group\n\
             fix: set one of `user_id`, `token_id` and `group_id`; a token with privilege separation needs two ACLs",
        ))
    }

    fn parse(value: &Value) -> Result<Self, Diagnostic> {
        Self::validate(value)?;
        let subject = SUBJECTS.into_iter().find(|name| !value[*name].is_null());
        let id = AclId {
            path: parsed(value, "path")?,
            subject: parsed(value, subject.unwrap_or_default())?,
            role: parsed(value, "role_id")?,
        };
        Ok(Self { id, propagate: is_on(value, "propagate") })
    }

    fn show(&self) -> Value {
        let subject = match self.id.subject {
            Subject::User(_) => "user_id",
            Subject::Token(_) => "token_id",
            Subject::Group(_) => "group_id",
        };
        Value::object([
            ("path", self.id.path.to_string().into()),
            (subject, self.id.subject.to_string().into()),
            ("role_id", self.id.role.as_str().into()),
            ("propagate", self.propagate.into()),
        ])
    }
}

fn comment() -> Field {
    Field::text("comment", Optional, "Any text.").spelt(free_text)
}

fn expiration() -> Field {
    Field::text(
        "expiration_date",
        Optional,
        "In UTC, such as `2030-01-31T00:00:00Z`. Default: never.",
    )
    .spelt(|text| seconds(text).map(date))
}

fn expire(value: &Value) -> Result<u64, Diagnostic> {
    let given = value["expiration_date"].as_str();
    given.map_or(Ok(0), seconds).map_err(|why| blame("expiration_date", why))
}

fn seconds(date: &str) -> Result<u64, String> {
    let since =
        humantime::parse_rfc3339(date).ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    // To Proxmox, the first second of 1970 would be never.
    let seconds = since.map(|since| since.as_secs()).filter(|seconds| *seconds > 0);
    seconds.ok_or_else(|| "it is not a time in UTC after 1970, such as 2030-01-31T00:00:00Z".into())
}

/// Empty for never.
fn date(seconds: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(END_OF_TIME));
    if seconds == 0 { String::new() } else { humantime::format_rfc3339_seconds(time).to_string() }
}

fn words<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    value[name].items().iter().filter_map(Value::as_str)
}

#[expect(clippy::unnecessary_wraps, reason = "it is a Spelling")]
fn free_text(text: &str) -> Result<String, String> {
    Ok(as_stored(text).to_owned())
}

fn own_role(text: &str) -> Result<String, String> {
    if text.to_ascii_lowercase().starts_with("pve") {
        return Err("Proxmox keeps names that start with PVE, in any case, for its own roles\nfix: choose another".into());
    }
    as_a::<RoleName>(text)
}

fn user(text: &str) -> Result<String, String> {
    as_a::<UserId>(text).map_err(|why| format!("it {why}\nfix: give one such as terraform@pve"))
}

fn token_name(text: &str) -> Result<String, String> {
    let id = format!("user@pve!{text}").parse::<TokenId>().ok().filter(|id| id.name() == text);
    let why = "it must be a letter, then one or more letters, digits, '-', '.' or '_'";
    id.map(|_| text.to_owned()).ok_or_else(|| why.into())
}

fn one_user(text: &str) -> Result<String, String> {
    user(text).and_then(|_| as_a::<Subject>(text))
}

fn one_token(text: &str) -> Result<String, String> {
    let fix = "fix: give a proxmox_user_token's `id`, such as terraform@pve!ci";
    as_a::<TokenId>(text).map_err(|why| format!("it {why}\n{fix}"))?;
    as_a::<Subject>(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn plan<K: Kind>(config: serde_json::Value, prior: serde_json::Value) -> (Value, Vec<String>) {
        let change = Change { config: config.into(), prior: prior.into(), ..Change::default() };
        let (mut planned, replace) = Fields(K::fields()).plan(&change.config, &change.prior);
        K::amend_plan(&mut planned, &change);
        (planned, replace.iter().map(ToString::to_string).collect())
    }

    fn complaints<K: Kind>(config: serde_json::Value) -> Vec<String> {
        let (config, call) = (config.into(), Call::default());
        Fields(K::fields()).validate(&config, &call);
        call.check(K::validate(&config));
        call.diagnostics().into_iter().map(|diagnostic| diagnostic.summary).collect()
    }

    #[test]
    fn a_pool_of_any_telmate_release_plans_no_change() {
        for (comment, stored) in [
            (None, Some("Managed by Terraform.")),
            (None, Some("")),
            (None, None),
            (Some(""), None),
            (Some("ours "), Some("ours")),
        ] {
            let prior = json!({"poolid": "ci", "comment": stored});
            let planned = plan::<Pool>(json!({"poolid": "ci", "comment": comment}), prior.clone());
            assert_eq!(planned, (prior.into(), Vec::new()));
        }
    }

    #[test]
    fn only_another_name_or_user_replaces_a_token() {
        let prior = json!({"user_id": "a@pve", "token_name": "ci", "privileges_separation": true, "secret": "s"});
        let changed = json!({
            "user_id": "a@pve", "token_name": "ci", "privileges_separation": false,
            "comment": "new", "expiration_date": "2030-01-31T00:00:00Z",
        });
        let (planned, replace) = plan::<Token>(changed, prior.clone());
        assert_eq!((planned["secret"].as_str(), replace.len()), (Some("s"), 0));
        let moved = json!({"user_id": "b@pve", "token_name": "cd"});
        assert_eq!(plan::<Token>(moved, prior).1, ["user_id", "token_name"]);
    }

    #[test]
    fn another_spelling_of_a_path_replaces_nothing() {
        let acl =
            |path| json!({"path": path, "role_id": "R", "user_id": "a@pve", "propagate": true});
        let (planned, replace) = plan::<Acl>(acl("//vms/"), acl("/vms"));
        assert_eq!((planned["path"].as_str(), replace.len()), (Some("/vms"), 0));
    }

    #[test]
    fn a_date_beyond_the_calendar_is_its_last_day() {
        assert_eq!(date(u64::MAX), "9999-12-31T23:59:59Z");
        assert_eq!(seconds("2030-01-31T00:00:00.5Z"), Ok(1_896_048_000));
    }

    #[test]
    fn mistakes_are_named_before_anything_is_sent() {
        assert_eq!(
            complaints::<Role>(json!({"role_id": "pvelink", "privileges": ["VM.Audit VM.Clone"]})),
            [
                "`role_id`: Proxmox keeps names that start with PVE, in any case, for its own roles",
                "`privileges`: 'VM.Audit VM.Clone' is not one privilege, such as VM.Audit",
            ]
        );
        assert_eq!(
            complaints::<Token>(
                json!({"user_id": "ci", "token_name": "a@pve!tf", "expiration_date": "2030-01-31"})
            ),
            [
                "`user_id`: it has no realm",
                "`token_name`: it must be a letter, then one or more letters, digits, '-', '.' or '_'",
                "`expiration_date`: it is not a time in UTC after 1970, such as 2030-01-31T00:00:00Z",
            ]
        );
        assert_eq!(
            complaints::<Acl>(
                json!({"path": "", "role_id": "R", "user_id": "a@pve", "token_id": "a@pve!tf=hunter2"})
            ),
            [
                "`path`: '' is not an ACL's path, such as /, /vms/100 or /pool/ci",
                "`token_id`: it is not of the form user@realm!name",
                "an ACL is for exactly one user, token or group",
            ]
        );
    }
}
