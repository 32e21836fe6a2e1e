//! The requests that an administrator's login sends to the node program, with typed replies.

use pvelink_connect::{ConnectError, NodeClient};
use pvelink_model::protocol::{AdminRequest, NodeReply, PveshMethod, TrustAnchors};
use serde::de::DeserializeOwned;

use super::AccessError;

/// Runs `pvesh get` on the node.
pub(super) async fn get<T: DeserializeOwned>(
    node: &NodeClient,
    path: &str,
    params: &[(&str, &str)],
) -> Result<T, AccessError> {
    let request = pvesh(PveshMethod::Get, path, params);
    decode(&text(node, request).await?, path)
}

pub(super) fn pvesh(method: PveshMethod, path: &str, params: &[(&str, &str)]) -> AdminRequest {
    let params = params.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    AdminRequest::Pvesh { method, path: path.to_owned(), params }
}

/// The error does not quote the text, which may hold a secret.
pub(super) fn decode<T: DeserializeOwned>(text: &str, path: &str) -> Result<T, AccessError> {
    serde_json::from_str(text).map_err(|_| AccessError::Unreadable(path.to_owned()))
}

pub(super) async fn text(node: &NodeClient, request: AdminRequest) -> Result<String, ConnectError> {
    match node.admin(request).await? {
        NodeReply::Text(text) => Ok(text),
        _ => Err(node.outdated()),
    }
}

pub(super) async fn changed(
    node: &NodeClient,
    request: AdminRequest,
) -> Result<bool, ConnectError> {
    match node.admin(request).await? {
        NodeReply::Changed(changed) => Ok(changed),
        _ => Err(node.outdated()),
    }
}

pub(super) async fn trust(node: &NodeClient) -> Result<TrustAnchors, ConnectError> {
    match node.admin(AdminRequest::Trust).await? {
        NodeReply::Trust(trust) => Ok(trust),
        _ => Err(node.outdated()),
    }
}
