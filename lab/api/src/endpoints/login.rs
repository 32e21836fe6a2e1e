//! The endpoints for logins, realms and passwords.

use serde_json::{Value, json};

use super::{JsonObject, users};
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult, die};
use crate::files::user::ROOT;
use crate::locks::lock_mutex;
use crate::params::{ParamFormat, boolean, standard, text};

const CHALLENGE: &str = r#"!tfa!{"totp":true}"#;

pub const REALMS: [(&str, &str); 2] =
    [("pam", "Linux PAM standard authentication"), ("pve", "Proxmox VE authentication server")];

pub fn endpoints() -> Vec<ApiEndpoint> {
    vec![
        ApiEndpoint::new("GET /access/domains", |_| Ok(realms())).rule(AccessRule::World),
        ApiEndpoint::new("GET /access/ticket", |_| Ok(Value::Null)).rule(AccessRule::World),
        ApiEndpoint::new("POST /access/ticket", log_in)
            .rule(AccessRule::World)
            .without_tokens()
            .params([
                text("username").length(0, 64).required(),
                text("password").required(),
                text("realm").format(ParamFormat::Realm).length(0, 32),
                text("otp"),
                text("tfa-challenge"),
                boolean("new-format"),
            ]),
        ApiEndpoint::new("PUT /access/password", change_password)
            .rule(AccessRule::Custom(|call| {
                users::require_self(call).or_else(|_| users::require_user_removal(call))
            }))
            .without_tokens()
            .params([
                standard("userid").required(),
                text("password").length(8, 64).required(),
                text("confirmation-password").length(5, 64),
            ]),
    ]
}

fn realms() -> Value {
    let show = |(realm, comment)| json!({"realm": realm, "type": realm, "comment": comment});
    REALMS.into_iter().map(show).collect()
}

fn log_in(call: &HandlerCall) -> PveResult<Value> {
    let realm = call.get("realm").map(|realm| format!("@{realm}")).unwrap_or_default();
    let user = format!("{}{realm}", call.text("username"));
    let Some(is_complete) = check_credentials(call, &user) else {
        return Err(PveError::new(401, "authentication failure"));
    };
    let secrets = lock_mutex(&call.cluster.secrets);
    let is_auditor = call.users.privileges(&user, "/").contains_key("Sys.Audit");
    let reply = json!({"username": user, "CSRFPreventionToken": secrets.csrf_token(&user)});
    Ok(reply.with("clustername", call.cluster.name().filter(|_| is_auditor)).with_all(
        if is_complete {
            json!({"ticket": secrets.ticket(&user, ""), "cap": capabilities(call, &user)})
        } else {
            json!({"ticket": secrets.ticket(CHALLENGE, &user), "NeedTFA": 1})
        },
    ))
}

/// Checks a login. Returns `None` if it is refused, and `Some(false)` if a second factor must
/// follow.
fn check_credentials(call: &HandlerCall, user: &str) -> Option<bool> {
    let (password, otp) = (call.text("password"), call.get("otp"));
    let mut secrets = lock_mutex(&call.cluster.secrets);
    if !call.users.may_log_in(user) {
        return None;
    }
    if let Some(challenge) = call.get("tfa-challenge") {
        secrets.subject_of(challenge, user).filter(|_| otp.is_none())?;
        return secrets.use_totp_code(user, password).then_some(true);
    }
    if secrets
        .subject_of(password, "")
        .is_some_and(|ticket_user| ticket_user == user || ticket_user == ROOT)
    {
        return Some(true);
    }
    // A valid `otp` is used up here, but Proxmox still sends its second-factor challenge.
    let is_known = secrets.passwords.get(user).is_some_and(|known| known == password)
        && otp.is_none_or(|otp| secrets.use_totp_code(user, otp));
    is_known.then(|| !secrets.totp.contains_key(user))
}

/// Which parts of the web interface to show.
fn capabilities(call: &HandlerCall, user: &str) -> Value {
    const PARTS: [(&str, &[&str]); 7] = [
        ("access", &["User.", "Group.", "Permissions."]),
        ("dc", &["Sys.Audit", "Sys.Modify", "SDN."]),
        ("mapping", &["Mapping.", "Permissions."]),
        ("nodes", &["Sys.", "Permissions."]),
        ("sdn", &["SDN.", "Permissions."]),
        ("storage", &["Datastore.", "Permissions."]),
        ("vms", &["VM.", "Permissions."]),
    ];
    let fixed = ["/", "/access/groups", "/mapping", "/nodes", "/sdn", "/storage", "/vms"];
    let part = |(part, prefixes): (&'static str, &[&str])| {
        let belongs = |path: &&str| match path.split('/').nth(1) {
            Some("") => part == "dc",
            Some("pool") => part == "vms" || part == "storage",
            top => top == Some(part),
        };
        let paths = fixed.into_iter().chain(call.users.acl_paths()).filter(belongs);
        let held = paths.flat_map(|path| call.users.privileges(user, path).into_keys());
        let held = held.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        (part, held.map(|name| (name, 1)).collect::<Value>())
    };
    PARTS.into_iter().map(part).collect()
}

fn change_password(call: &HandlerCall) -> PveResult<Value> {
    let user = call.text("userid");
    call.users.user(user)?;
    if call.user != ROOT {
        if user != call.user && users::realm_of(user) == "pam" {
            return Err(PveError::denied_without_detail());
        }
        let Some(confirmation) = call.get("confirmation-password") else {
            return Err(PveError::parameter(
                "confirmation-password",
                "password is required to modify user",
            ));
        };
        if lock_mutex(&call.cluster.secrets)
            .passwords
            .get(&call.user)
            .is_none_or(|it| it != confirmation)
        {
            die!("invalid credentials");
        }
    }
    set_password(call, user).map(|()| Value::Null)
}

pub fn set_password(call: &HandlerCall, user: &str) -> PveResult<()> {
    let realm = users::realm_of(user);
    if !REALMS.iter().any(|(known, _)| *known == realm) {
        die!("auth domain '{realm}' does not exist");
    }
    lock_mutex(&call.cluster.secrets).passwords.insert(user.into(), call.text("password").into());
    Ok(())
}
