//! A private key that reaches `ssh` without touching the disk or a command line.

use std::path::PathBuf;
use std::process::Stdio;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use pvelink_model::Invalid;
use pvelink_model::text::without_bom;
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;

use super::{Said, tool, without_prompts};
use crate::Error;

/// A private key in PEM, with the line ends that OpenSSH insists on.
#[derive(Clone, Debug)]
pub struct Key(SecretString);

impl Key {
    /// Generous: an RSA key of 16,384 bits takes 13 kB, and it must fit in a pipe's buffer.
    const MAX_BYTES: usize = 32 << 10;

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl FromStr for Key {
    type Err = Invalid;

    /// Takes the key's text, or base64 of it. Line ends may have become CRLF, `\n` or spaces on
    /// the way through a web form.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || {
            Invalid::new(
                "(hidden)",
                "a private key: give the text of the key's file, or base64 of it, not its path or its public half",
            )
        };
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
                Ok(Self(format!("-----{begin}-----\n{}\n-----{end}-----\n", squeezed(body)).into()))
            }
            _ => Err(invalid()),
        }
    }
}

/// An `ssh-agent` that holds one key, and ends when this is dropped or the process dies.
#[derive(Debug)]
pub struct Agent {
    pub socket: PathBuf,
    _keeper: Child,
}

impl Agent {
    pub async fn start(key: &Key) -> Result<Self, Error> {
        // The shell waits for its input to close, which even SIGKILL of pvelink brings about.
        const KEEPER: &str = r#"trap "" PIPE; echo; read -r _; kill "$SSH_AGENT_PID"; rm -rf "$0""#;
        let failed = |program: &str, cause: std::io::Error| Error::NoProgram {
            program: program.to_owned(),
            cause: cause.to_string(),
        };
        // Not TMPDIR: a socket's path is limited to about 100 bytes.
        let folder = tempfile::Builder::new().prefix("pvelink-").tempdir_in("/tmp");
        let folder = folder.map_err(|cause| failed("ssh-agent", cause))?;
        let socket = folder.path().join("agent");
        let mut agent = tool("ssh-agent");
        agent.arg("-a").arg(&socket).args(["sh", "-c", KEEPER]).arg(folder.path());
        // In a group of its own, so that Ctrl-C does not end it before it has cleaned up.
        let mut keeper = agent
            .process_group(0)
            .stderr(Stdio::null())
            .spawn()
            .map_err(|cause| failed("ssh-agent", cause))?;
        let mut ready = BufReader::new(keeper.stdout.take().expect("piped"));
        ready.read_line(&mut String::new()).await.map_err(|cause| failed("ssh-agent", cause))?;
        let _ = folder.keep();

        let mut add = tool("ssh-add");
        without_prompts(&mut add).args(["-q", "-"]).env("SSH_AUTH_SOCK", &socket);
        let added = async {
            let mut add = add.spawn()?;
            add.stdin.take().expect("piped").write_all(key.expose().as_bytes()).await?;
            add.wait_with_output().await
        };
        let added = added.await.map_err(|cause| failed("ssh-add", cause))?;
        if !added.status.success() {
            return Err(Error::BadKey { said: Said::of(&added.stderr).to_string() });
        }
        Ok(Self { socket, _keeper: keeper })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEM: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNz\naC1rZXk=\n-----END OPENSSH PRIVATE KEY-----\n";

    #[test]
    fn a_key_reads_the_same_however_it_was_pasted() {
        let base64 = base64::engine::general_purpose::STANDARD.encode(PEM.replace('\n', "\r\n"));
        let wrapped = format!("{}\n{}\n", &base64[..76], &base64[76..]);
        let forms = ["\r\n", "\\n", " "].map(|end| PEM.replace('\n', end));
        for form in forms.into_iter().chain([format!("\u{feff}{}", PEM.trim()), base64, wrapped]) {
            assert_eq!(form.parse::<Key>().unwrap().expose(), PEM.replace("Nz\n", "Nz"));
        }
    }

    #[test]
    fn what_is_not_a_key_is_refused_without_being_shown() {
        for bad in [
            "/home/me/hunter2",
            "ssh-ed25519 hunter2",
            "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2",
        ] {
            assert!(!bad.parse::<Key>().unwrap_err().to_string().contains("hunter2"));
        }
    }
}
