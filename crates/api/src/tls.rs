//! Verifying a server's certificate against a CA, a fingerprint or the system's roots.

use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use derive_more::Display;
use itertools::Itertools;
use pvelink_model::advice::Advice;
use pvelink_model::serde_as_text;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use sha2::{Digest, Sha256};

/// Loaded on first use: the system has over a hundred roots, and a pinned CA needs none of them.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadCertificate(&'static str);

impl Advice for BadCertificate {}

/// One or more certificate authorities.
#[derive(Clone, Debug)]
pub struct Ca {
    pem: String,
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
}

impl Ca {
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// Whether all of `other`'s certificates are among these.
    pub fn includes(&self, other: &Self) -> bool {
        other.certificates.iter().all(|certificate| self.certificates.contains(certificate))
    }
}

impl FromStr for Ca {
    type Err = BadCertificate;

    fn from_str(text: &str) -> Result<Self, BadCertificate> {
        // Only certificates are kept: bundles often hold a private key too, and this text is saved.
        let mut pem = String::new();
        let mut inside = false;
        for line in text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()) {
            inside |= line == "-----BEGIN CERTIFICATE-----";
            if inside && !line.is_empty() {
                pem.extend([line, "\n"]);
            }
            inside &= line != "-----END CERTIFICATE-----";
        }
        let damaged = || BadCertificate("a certificate in it is damaged");
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).try_collect();
        let certificates: Vec<_> = certificates.map_err(|_| damaged())?;
        if certificates.is_empty() {
            return Err(BadCertificate("it holds no certificate in PEM format"));
        }
        let mut roots = RootCertStore::empty();
        for certificate in &certificates {
            roots.add(certificate.clone()).map_err(|_| damaged())?;
        }
        Ok(Self { pem, certificates, roots: Arc::new(roots) })
    }
}

/// The SHA-256 hash of a certificate. It prints as Proxmox shows it: `5C:F6:...`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{:02X}", _0.iter().format(":"))]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(der: &[u8]) -> Self {
        Self(Sha256::digest(der).into())
    }
}

impl FromStr for Fingerprint {
    type Err = BadCertificate;

    fn from_str(text: &str) -> Result<Self, BadCertificate> {
        let digits =
            text.trim().chars().filter(|c| *c != ':').map(|c| u8::try_from(c.to_digit(16)?).ok());
        let digits = digits.collect::<Option<Vec<_>>>().filter(|digits| digits.len() == 64);
        let digits =
            digits.ok_or(BadCertificate("a SHA-256 fingerprint is 32 pairs of hex digits"))?;
        Ok(Self(std::array::from_fn(|i| digits[2 * i] << 4 | digits[2 * i + 1])))
    }
}

serde_as_text!(Fingerprint);

/// One way to verify a server's certificate. A server has a list of them, and one must succeed.
#[derive(Clone, Debug)]
pub enum TlsTrust {
    /// Signed by one of the system's roots, for `name` or else for the host in the URL.
    System { name: Option<String> },
    /// Signed by this CA, for the host in the URL or for `name`. A node's certificate keeps the
    /// address that the node had at first, so its name is what still matches after a move.
    Ca { ca: Ca, name: Option<String> },
    /// Exactly this certificate, whatever its names and dates.
    Fingerprint(Fingerprint),
    /// Any certificate: nothing is verified.
    Insecure,
}

/// A client certificate with its key, for servers that ask for one.
#[derive(Clone)]
pub struct ClientCertificate(Arc<CertifiedKey>);

impl ClientCertificate {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, BadCertificate> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().ok();
        let pair = chain.zip(PrivateKeyDer::from_pem_slice(key).ok());
        pair.and_then(|(chain, key)| CertifiedKey::from_der(chain, key, &provider()).ok())
            .map(|key| Self(Arc::new(key)))
            .ok_or(BadCertificate("they are not a certificate and its key in PEM format"))
    }
}

/// Why a certificate was not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UntrustedReason {
    #[error("is not signed by a trusted CA")]
    UnknownIssuer,
    #[error("is for another name or address")]
    WrongName,
    #[error("has expired, or is not valid yet")]
    OutOfDate,
    #[error("is not the pinned one")]
    WrongFingerprint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its certificate {why} (SHA-256 {fingerprint})")]
pub struct UntrustedCertificate {
    pub why: UntrustedReason,
    pub fingerprint: Fingerprint,
}

impl UntrustedCertificate {
    /// Extracts the verifier's error from that of a failed handshake.
    pub(crate) fn within(error: &std::io::Error) -> Option<Self> {
        match error.get_ref()?.downcast_ref()? {
            rustls::Error::InvalidCertificate(CertificateError::Other(other)) => {
                other.0.downcast_ref().copied()
            }
            _ => None,
        }
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with no CMake")]
fn provider() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

pub(crate) fn config(
    trust: Vec<TlsTrust>,
    identity: Option<&ClientCertificate>,
) -> Arc<ClientConfig> {
    let provider = provider();
    let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default TLS versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Arc::new(match identity {
        Some(ClientCertificate(key)) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
        }
        None => builder.with_no_client_auth(),
    })
}

#[derive(Debug)]
struct Verifier {
    trust: Vec<TlsTrust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let fingerprint = Fingerprint::of(leaf);
        let signed = |roots: &RootCertStore, names: &[Option<&str>]| {
            let leaf =
                ParsedCertificate::try_from(leaf).map_err(|_| UntrustedReason::UnknownIssuer)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&leaf, roots, chain, now, algorithms)
                .map_err(|error| classify(&error))?;
            let mut names =
                names.iter().flatten().filter_map(|name| ServerName::try_from(*name).ok());
            let has_name = names.any(|name| verify_server_name(&leaf, &name).is_ok());
            if has_name { Ok(()) } else { Err(UntrustedReason::WrongName) }
        };
        let host = host.to_str();
        let mut first_refusal = None;
        for trust in &self.trust {
            let verdict = match trust {
                TlsTrust::System { name } => {
                    signed(&SYSTEM_ROOTS, &[name.as_deref().or(Some(&host))])
                }
                TlsTrust::Ca { ca, name } => signed(&ca.roots, &[Some(&host), name.as_deref()]),
                TlsTrust::Fingerprint(pinned) if *pinned != fingerprint => {
                    Err(UntrustedReason::WrongFingerprint)
                }
                TlsTrust::Fingerprint(_) | TlsTrust::Insecure => Ok(()),
            };
            match verdict {
                Ok(()) => return Ok(ServerCertVerified::assertion()),
                Err(why) => first_refusal = first_refusal.or(Some(why)),
            }
        }
        let why = first_refusal.unwrap_or(UntrustedReason::UnknownIssuer);
        let untrusted = UntrustedCertificate { why, fingerprint };
        Err(CertificateError::Other(rustls::OtherError(Arc::new(untrusted))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn classify(error: &rustls::Error) -> UntrustedReason {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    match error {
        rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        ) => UntrustedReason::OutOfDate,
        _ => UntrustedReason::UnknownIssuer,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_prints_as_pairs_of_capital_hex_digits() {
        let fingerprint: Fingerprint = "0a".repeat(32).parse().unwrap();
        assert_eq!(fingerprint.to_string(), ["0A"; 32].join(":"));
    }
}
