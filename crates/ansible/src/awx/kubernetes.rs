//! The SSH route for ad hoc commands, which cannot use the jump credential: a Kubernetes Secret,
//! and a container group whose pods mount it.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvelink_model::Invalid;
use serde_json::json;

use super::{HostPatterns, JumpHost, KEY_FILE_ONLY};

const FOLDER: &str = "/etc/pvelink";

/// A name that is valid for every kind of Kubernetes object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubernetesName(String);

impl FromStr for KubernetesName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if (1..=63).contains(&text.len())
            && text.chars().all(is_allowed)
            && text.trim_matches('-') == text
        {
            return Ok(Self(text.to_owned()));
        }
        Err(Invalid::new(text, "a Kubernetes name: up to 63 small letters, digits and dashes"))
    }
}

#[derive(Clone, Debug)]
pub struct ContainerGroup {
    pub name: KubernetesName,
    /// Where job pods run.
    pub namespace: KubernetesName,
}

impl ContainerGroup {
    pub(super) fn name(&self) -> &str {
        &self.name.0
    }

    fn secret_name(&self) -> String {
        format!("{}-ssh", self.name.0)
    }

    /// The manifest, for `kubectl apply`.
    pub(super) fn secret(
        &self,
        jump: &JumpHost,
        targets: &HostPatterns,
        key: &str,
        known: &str,
    ) -> String {
        let login = format!("IdentityFile {FOLDER}/jump_key\n{KEY_FILE_ONLY}");
        let config = jump.config(targets, &login, &format!("{FOLDER}/known_hosts"));
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self.secret_name(), "namespace": self.namespace.0},
            "type": "Opaque",
            "data": {
                "jump_key": STANDARD.encode(key),
                "known_hosts": STANDARD.encode(known),
                "ssh_config": STANDARD.encode(config),
            },
        });
        format!("{secret:#}\n")
    }

    pub(super) fn pod(&self) -> String {
        include_str!("pod.yaml")
            .replace("FOLDER", FOLDER)
            .replace("NAMESPACE", &self.namespace.0)
            .replace("SECRET", &self.secret_name())
    }

    /// Whether `pod` is as sync wrote it, for whichever namespace.
    pub(super) fn wrote(&self, pod: &str) -> bool {
        let is_fixed = |line: &&str| !line.starts_with("  namespace: ");
        pod.trim().lines().filter(is_fixed).eq(self.pod().trim().lines().filter(is_fixed))
    }

    pub(super) fn is_mounted_by(&self, pod: &str) -> bool {
        pod.contains(&self.secret_name())
    }
}
