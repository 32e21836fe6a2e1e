//! The resource `proxmox_user_token`.

use pvelink_api::{Client, TokenId};
use pvelink_cluster::access::records::{RecordError, TokenRecord};
use pvelink_model::text::printable;
use pvelink_tfplugin::Mode::{Computed, Required};
use pvelink_tfplugin::{Block, Call, Diagnostic, Value};

use super::{comment, date, expiration, expire, user};
use crate::resources::access::field::{Field, Fields, blame, is_on, shown, text};
use crate::resources::access::record::Kind;

impl Kind for TokenRecord {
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
    async fn inspect(&self, api: &Client, stored: &Value, call: &Call) -> Result<(), RecordError> {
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

fn token_name(text: &str) -> Result<String, String> {
    let id = format!("user@pve!{text}").parse::<TokenId>().ok().filter(|id| id.name() == text);
    let why = "it must be a letter, then one or more letters, digits, '-', '.' or '_'";
    id.map(|_| text.to_owned()).ok_or_else(|| why.into())
}
