//! Tickets, token secrets, passwords and one-time codes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use ring::rand::SystemRandom;

use crate::cluster::{StandInCluster, now};
use crate::files::hex;
use crate::files::user::{UserConfig, split_token};
use crate::slots::locked;

const TICKET_SECONDS: u64 = 2 * 3600;
const VNC_TICKET_SECONDS: u64 = 40;
const TOKEN_FILE: &str = "priv/token.cfg";

/// Proxmox keeps these in PAM and in files that no client reads, so here they stay in memory.
pub struct Secrets {
    signer: hmac::Key,
    pub passwords: BTreeMap<String, String>,
    /// The last time step whose code each enrolled user has spent.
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

fn new_signer() -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, &random::<32>())
}

impl Secrets {
    pub fn new() -> Self {
        Self { signer: new_signer(), passwords: BTreeMap::new(), totp: BTreeMap::new() }
    }

    pub fn expire_tickets(&mut self) {
        self.signer = new_signer();
    }

    fn sign(&self, text: &str) -> String {
        BASE64_STANDARD.encode(hmac::sign(&self.signer, text.as_bytes()))
    }

    /// A ticket for `subject`. Only a check with the same `bound_to` accepts it.
    pub fn ticket(&self, subject: &str, bound_to: &str) -> String {
        let plain = format!("PVE:{}:{:08X}", subject.replace(':', "%3A"), now());
        // Real signatures are full of the characters that a careless client forgets to encode.
        format!("{plain}::+/{}", self.sign(&format!("{plain}:{bound_to}")))
    }

    pub fn subject_of(&self, ticket: &str, bound_to: &str) -> Option<String> {
        let (plain, signature) = ticket.rsplit_once("::+/")?;
        let (subject, made) = plain.strip_prefix("PVE:")?.rsplit_once(':')?;
        let is_signed = signature == self.sign(&format!("{plain}:{bound_to}"));
        (is_signed && is_fresh(made)).then(|| subject.to_owned())
    }

    pub fn vnc_ticket(&self, bound_to: &str) -> String {
        self.vnc_ticket_at(now(), bound_to)
    }

    fn vnc_ticket_at(&self, made: u64, bound_to: &str) -> String {
        let plain = format!("PVEVNC:{made:08X}");
        format!("{plain}::+/{}", self.sign(&format!("{plain}:{bound_to}")))
    }

    pub fn is_vnc_ticket(&self, ticket: &str, bound_to: &str) -> bool {
        (now() - VNC_TICKET_SECONDS..=now())
            .any(|made| ticket == self.vnc_ticket_at(made, bound_to))
    }

    pub fn csrf_token(&self, user: &str) -> String {
        self.csrf_token_at(&format!("{:08X}", now()), user)
    }

    fn csrf_token_at(&self, made: &str, user: &str) -> String {
        format!("{made}:{}", self.sign(&format!("{made}:{user}")).trim_end_matches('='))
    }

    pub fn is_csrf_token(&self, token: &str, user: &str) -> bool {
        let (made, _) = token.split_once(':').unwrap_or_default();
        is_fresh(made) && token == self.csrf_token_at(made, user)
    }

    /// The time steps whose codes would be accepted: each only once, and only in order.
    pub fn open_steps(&self, user: &str) -> std::ops::RangeInclusive<u64> {
        let (step, spent) = (now() / 30, self.totp.get(user).copied().unwrap_or(u64::MAX));
        (step - 1).max(spent.saturating_add(1))..=step + 1
    }

    pub fn spend_code(&mut self, user: &str, response: &str) -> bool {
        let code = response.strip_prefix("totp:");
        let step = self.open_steps(user).find(|step| code == Some(&totp_code(*step)));
        step.map(|step| self.totp.insert(user.into(), step)).is_some()
    }
}

fn is_fresh(made: &str) -> bool {
    u64::from_str_radix(made, 16).is_ok_and(|made| now().saturating_sub(made) < TICKET_SECONDS)
}

/// RFC 6238, with the key of its test vectors.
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
    /// Whose ticket this is, if it is good.
    pub(crate) fn check_ticket(&self, users: &UserConfig, ticket: &str) -> Option<String> {
        locked(&self.secrets).subject_of(ticket, "").filter(|user| users.may_log_in(user))
    }

    /// The id in `user@realm!name=secret`, if the token is good.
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
        let made = |age: u64| format!("{:08X}", super::now() - age);
        assert!(super::is_fresh(&made(7000)));
        assert!(!super::is_fresh(&made(7200)));
    }
}
