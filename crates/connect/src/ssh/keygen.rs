//! Making a key, and reading its public half.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ssh_key::rand_core::OsRng;
use ssh_key::{Algorithm, LineEnding, PrivateKey};

use super::Key;

/// The parts of an `authorized_keys` line after its options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    /// `TYPE BASE64`.
    pub key: String,
    pub comment: String,
}

impl Key {
    /// A new Ed25519 key, which exists only in memory.
    pub fn generate(comment: &str) -> Self {
        let mut key =
            PrivateKey::random(&mut OsRng, Algorithm::Ed25519).expect("Ed25519 is built in");
        key.set_comment(comment);
        key.to_openssh(LineEnding::LF).expect("a new key encodes").parse().expect("it is PEM")
    }

    /// `None` for a key that is not in OpenSSH's own format.
    pub fn public(&self) -> Option<PublicKey> {
        let body: String = self.expose().lines().filter(|line| !line.starts_with('-')).collect();
        let private = PrivateKey::from_bytes(&STANDARD.decode(body).ok()?).ok()?;
        let key =
            ssh_key::PublicKey::from(private.public_key().key_data().clone()).to_openssh().ok()?;
        Some(PublicKey { key, comment: private.comment().to_owned() })
    }
}
