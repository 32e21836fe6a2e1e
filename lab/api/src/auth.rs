//! Issues and verifies tickets, token secrets, passwords and one-time codes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use ring::rand::SystemRandom;

use crate::cluster::{StandInCluster, now};
use crate::files::hex;
use crate::files::user::{UserConfig, split_token};
use crate::locks::lock_mutex;

const TICKET_SECONDS: u64 = 2 * 3600;
const VNC_TICKET_SECONDS: u64 = 40;
const TOKEN_FILE: &str = "priv/token.cfg";

/// The secrets behind logins. Proxmox keeps them in PAM and in files that no client reads, so the
/// stand-in keeps them in memory.
pub struct AuthSecrets {
    signing_key: hmac::Key,
    pub passwords: BTreeMap<String, String>,
    /// For each user with TOTP, the time step of the last code used.
    pub totp: BTreeMap<String, u64>,
}

fn random<const N: usize>() -> [u8; N]
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    ring::rand::generate(&SystemRandom::new()).expect("the system has no randomness").expose()
}

pub fn uuid() -> String {
    let mut bytes = random::<16>();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-")
}

fn new_signing_key() -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, &random::<32>())
}

impl AuthSecrets {
    pub fn new() -> Self {
        Self { signing_key: new_signing_key(), passwords: BTreeMap::new(), totp: BTreeMap::new() }
    }

    pub fn expire_tickets(&mut self) {
        self.signing_key = new_signing_key();
    }

    fn sign(&self, text: &str) -> String {
        BASE64_STANDARD.encode(hmac::sign(&self.signing_key, text.as_bytes()))
    }

    /// A ticket for `subject`. Only a check with the same `bound_to` accepts it.
    pub fn ticket(&self, subject: &str, bound_to: &str) -> String {
        let plain = format!("PVE:{}:{:08X}", subject.replace(':', "%3A"), now());
        // Real signatures are full of the characters that a careless client forgets to encode.
        format!("{plain}::+/{}", self.sign(&format!("{plain}:{bound_to}")))
    }

    pub fn subject_of(&self, ticket: &str, bound_to: &str) -> Option<String> {
        let (plain, signature) = ticket.rsplit_once("::+/")?;
        let (subject, issued_at) = plain.strip_prefix("PVE:")?.rsplit_once(':')?;
        let is_signed = signature == self.sign(&format!("{plain}:{bound_to}"));
        (is_signed && is_fresh(issued_at)).then(|| subject.to_owned())
    }

    pub fn vnc_ticket(&self, bound_to: &str) -> String {
        self.vnc_ticket_at(now(), bound_to)
    }

    fn vnc_ticket_at(&self, issued_at: u64, bound_to: &str) -> String {
        let plain = format!("PVEVNC:{issued_at:08X}");
        format!("{plain}::+/{}", self.sign(&format!("{plain}:{bound_to}")))
    }

    pub fn is_vnc_ticket(&self, ticket: &str, bound_to: &str) -> bool {
        (now() - VNC_TICKET_SECONDS..=now())
            .any(|issued_at| ticket == self.vnc_ticket_at(issued_at, bound_to))
    }

    pub fn csrf_token(&self, user: &str) -> String {
        self.csrf_token_at(&format!("{:08X}", now()), user)
    }

    fn csrf_token_at(&self, issued_at: &str, user: &str) -> String {
        format!("{issued_at}:{}", self.sign(&format!("{issued_at}:{user}")).trim_end_matches('='))
    }

    pub fn is_csrf_token(&self, token: &str, user: &str) -> bool {
        let (issued_at, _) = token.split_once(':').unwrap_or_default();
        is_fresh(issued_at) && token == self.csrf_token_at(issued_at, user)
    }

    /// The time steps whose TOTP codes are still valid. A code is invalid once it or a later code
    /// has been used.
    pub fn unused_totp_steps(&self, user: &str) -> std::ops::RangeInclusive<u64> {
        let (step, last_used) = (now() / 30, self.totp.get(user).copied().unwrap_or(u64::MAX));
        (step - 1).max(last_used.saturating_add(1))..=step + 1
    }

    pub fn use_totp_code(&mut self, user: &str, response: &str) -> bool {
        let code = response.strip_prefix("totp:");
        let step = self.unused_totp_steps(user).find(|step| code == Some(&totp_code(*step)));
        step.map(|step| self.totp.insert(user.into(), step)).is_some()
    }
}

fn is_fresh(issued_at: &str) -> bool {
    u64::from_str_radix(issued_at, 16)
        .is_ok_and(|issued_at| now().saturating_sub(issued_at) < TICKET_SECONDS)
}

/// The TOTP code for a time step. The key is the one from the test vectors of RFC 6238.
pub fn totp_code(step: u64) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, b"12345678901234567890");
    let tag = hmac::sign(&key, &step.to_be_bytes());
    let part = &tag.as_ref()[usize::from(tag.as_ref()[19] & 0x0f)..];
    let number = u32::from_be_bytes([part[0] & 0x7f, part[1], part[2], part[3]]);
    format!("{:06}", number % 1_000_000)
}

fn has_expired(expire: u64) -> bool {
    expire != 0 && expire < now()
}

impl UserConfig {
    pub fn may_log_in(&self, user: &str) -> bool {
        self.user(user).is_ok_and(|user| user.enable && !has_expired(user.expire))
    }
}

impl StandInCluster {
    /// Returns the ticket's user, if the ticket is valid.
    pub(crate) fn check_ticket(&self, users: &UserConfig, ticket: &str) -> Option<String> {
        lock_mutex(&self.secrets).subject_of(ticket, "").filter(|user| users.may_log_in(user))
    }

    /// Returns the token id in `user@realm!name=secret`, if the token is valid.
    pub(crate) fn check_token(&self, users: &UserConfig, credential: &str) -> Option<String> {
        let (id, secret) = credential.rsplit_once('=')?;
        let (user, name) = split_token(id)?;
        let is_live = users.may_log_in(user) && !has_expired(users.token(user, name).ok()?.expire);
        let known = self.folder.read(TOKEN_FILE).ok()??;
        (is_live && known.lines().any(|line| line == format!("{id} {secret}"))).then(|| id.into())
    }

    /// Sets or removes a token's secret. The caller holds the lock on `user.cfg`.
    pub(crate) fn store_token(&self, id: &str, secret: Option<&str>) -> io::Result<()> {
        let old = self.folder.read(TOKEN_FILE)?.unwrap_or_default();
        let mut secrets: BTreeMap<_, _> = old.lines().filter_map(|it| it.split_once(' ')).collect();
        secrets.remove(id);
        secrets.extend(secret.map(|secret| (id, secret)));
        let mut text = String::new();
        for (id, secret) in secrets {
            let _ = writeln!(text, "{id} {secret}");
        }
        self.folder.write(TOKEN_FILE, &text)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn codes_match_the_vectors_of_rfc_6238() {
        assert_eq!(super::totp_code(59 / 30), "287082");
        assert_eq!(super::totp_code(1_111_111_109 / 30), "081804");
    }

    #[test]
    fn a_ticket_lasts_two_hours() {
        let issued_at = |age: u64| format!("{:08X}", super::now() - age);
        assert!(super::is_fresh(&issued_at(7000)));
        assert!(!super::is_fresh(&issued_at(7200)));
    }
}
