//! Calling the API through `pvesh`, over an administrator's login.

use pvelink_connect::NodeClient;
use pvelink_model::protocol::{AdminRequest, PveshMethod};
use serde::de::DeserializeOwned;

use super::AccessError;

/// Runs `pvesh get` on the node.
pub(super) async fn get<T: DeserializeOwned>(
    node: &NodeClient,
    path: &str,
    params: &[(&str, &str)],
) -> Result<T, AccessError> {
    decode(&node.admin::<String>(request(PveshMethod::Get, path, params)).await?, path)
}

pub(super) fn request(method: PveshMethod, path: &str, params: &[(&str, &str)]) -> AdminRequest {
    let params = params.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    AdminRequest::Pvesh { method, path: path.to_owned(), params }
}

/// The error does not quote the text, which may hold a secret.
pub(super) fn decode<T: DeserializeOwned>(text: &str, path: &str) -> Result<T, AccessError> {
    serde_json::from_str(text).map_err(|_| AccessError::Unreadable(path.to_owned()))
}
