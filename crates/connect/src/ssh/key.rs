//! Private keys: reading one however it was pasted, and making one.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use pvelink_model::Invalid;
use pvelink_model::text::without_bom;
use secrecy::{ExposeSecret, SecretString};
use ssh_key::rand_core::OsRng;
use ssh_key::{Algorithm, LineEnding, PrivateKey};

/// The parts of an `authorized_keys` line after its options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    /// `TYPE BASE64`.
    pub key: String,
    pub comment: String,
}

/// A private key in PEM, with the line ends that OpenSSH insists on.
#[derive(Clone, Debug)]
pub struct SshKey(SecretString);

impl SshKey {
    /// Generous: an RSA key of 16,384 bits takes 13 kB, and it must fit in a pipe's buffer.
    const MAX_BYTES: usize = 32 << 10;

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// A new Ed25519 key, which exists only in memory.
    pub fn generate(comment: &str) -> Self {
        let mut key =
            PrivateKey::random(&mut OsRng, Algorithm::Ed25519).expect("Ed25519 is built in");
        key.set_comment(comment);
        key.to_openssh(LineEnding::LF).expect("a new key encodes").parse().expect("it is PEM")
    }

    /// `None` for a key that is not in OpenSSH's own format.
    pub fn public(&self) -> Option<PublicKey> {
        let private = PrivateKey::from_bytes(&self.bytes()?).ok()?;
        let key =
            ssh_key::PublicKey::from(private.public_key().key_data().clone()).to_openssh().ok()?;
        Some(PublicKey { key, comment: private.comment().to_owned() })
    }

    pub fn has_passphrase(&self) -> bool {
        // OpenSSH's own format starts with its name and then the cipher's. The others use words.
        let bytes = self.bytes().unwrap_or_default();
        let cipher = bytes.strip_prefix(b"openssh-key-v1\0");
        self.expose().contains("ENCRYPTED")
            || cipher.is_some_and(|it| !it.starts_with(b"\0\0\0\x04none"))
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        let body: String = self.expose().lines().filter(|line| !line.starts_with('-')).collect();
        STANDARD.decode(body).ok()
    }
}

impl FromStr for SshKey {
    type Err = Invalid;

    /// Takes the key's text, or base64 of it. Line ends may have become CRLF, `\n` or spaces on
    /// the way through a web form.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        const EXPECTED: &str = "a private key: give the text of the key's file, or base64 of it, not its path or its public half";
        let invalid = || Invalid::new("(hidden)", EXPECTED);
        let squeezed = |text: &str| text.split_whitespace().collect::<String>();
        if text.len() > Self::MAX_BYTES {
            return Err(invalid());
        }
        let text = if text.contains("-----BEGIN") {
            text.to_owned()
        } else {
            let bytes = STANDARD_NO_PAD.decode(squeezed(without_bom(text)).trim_end_matches('='));
            bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok()).ok_or_else(invalid)?
        };
        let text = text.replace("\\r", " ").replace("\\n", " ");
        match text.split("-----").collect::<Vec<_>>()[..] {
            [_, begin, body, end, _] if begin.ends_with("PRIVATE KEY") => {
                // LibreSSL, which macOS's ssh uses, takes no line of more than 80 characters.
                let body: Vec<char> = squeezed(body).chars().collect();
                let lines: String =
                    body.chunks(64).flat_map(|it| it.iter().chain(&['\n'])).collect();
                Ok(Self(format!("-----{begin}-----\n{lines}-----{end}-----\n").into()))
            }
            _ => Err(invalid()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEM: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNz\naC1rZXk=\n-----END OPENSSH PRIVATE KEY-----\n";

    #[test]
    fn a_key_reads_the_same_however_it_was_pasted() {
        let base64 = STANDARD.encode(PEM.replace('\n', "\r\n"));
        let wrapped = format!("{}\n{}\n", &base64[..76], &base64[76..]);
        let forms = ["\r\n", "\\n", " "].map(|end| PEM.replace('\n', end));
        for form in forms.into_iter().chain([format!("\u{feff}{}", PEM.trim()), base64, wrapped]) {
            assert_eq!(form.parse::<SshKey>().unwrap().expose(), PEM.replace("Nz\n", "Nz"));
        }
    }

    #[test]
    fn a_key_has_the_short_lines_of_pem() {
        let key = SshKey::generate("ci");
        assert_eq!(key.expose().lines().map(str::len).max(), Some(64));
        assert_eq!(key.public().unwrap().comment, "ci");
    }

    #[test]
    fn what_is_not_a_key_is_refused_without_being_shown() {
        for bad in [
            "/home/me/hunter2",
            "ssh-ed25519 hunter2",
            "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2",
        ] {
            assert!(!bad.parse::<SshKey>().unwrap_err().to_string().contains("hunter2"));
        }
    }
}
