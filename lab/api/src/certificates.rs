//! Creates the cluster's CA and its nodes' certificates. Keys are P-256, because an RSA key takes
//! seconds to generate.

#![expect(clippy::redundant_closure_for_method_calls, reason = "yasna's lifetimes need closures")]

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use ring::digest;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};
use yasna::ASN1Result;

use crate::cluster::{NodeSettings, PveRelease, StandInCluster};
use crate::files::hex;

pub const CA_FILE: &str = "pve-root-ca.pem";
const CA_KEY_FILE: &str = "priv/pve-root-ca.key";
const PRODUCT: &str = "Proxmox Virtual Environment";

/// Like Proxmox's, each certificate is valid from the day before it was made.
fn certificate_params(
    names: Vec<String>,
    subject: [(DnType, &str); 3],
    days: i64,
) -> io::Result<CertificateParams> {
    let mut params = CertificateParams::new(names).map_err(io::Error::other)?;
    params.distinguished_name = DistinguishedName::new();
    for (kind, text) in subject {
        params.distinguished_name.push(kind, text);
    }
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = params.not_before + Duration::days(days);
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

fn ca_params(release: PveRelease, owner: &str) -> io::Result<CertificateParams> {
    let subject = [
        (DnType::CommonName, PRODUCT),
        (DnType::OrganizationalUnitName, "lab"),
        (DnType::OrganizationName, owner),
    ];
    let mut params = certificate_params(Vec::new(), subject, 3650)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    if release == PveRelease::Nine {
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    }
    Ok(params)
}

impl StandInCluster {
    fn cluster_ca_params(&self) -> io::Result<CertificateParams> {
        ca_params(self.release, "PVE Cluster Manager CA")
    }

    pub(crate) fn create_ca(&self) -> io::Result<()> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        let certificate = self.cluster_ca_params()?.self_signed(&key).map_err(io::Error::other)?;
        self.folder.write(CA_KEY_FILE, &key.serialize_pem())?;
        self.folder.write(CA_FILE, &certificate.pem())
    }

    pub(crate) fn renew_certificate(&self, node: &NodeSettings) -> io::Result<()> {
        let key = self.folder.read(CA_KEY_FILE)?.unwrap_or_default();
        let key = KeyPair::from_pem(&key).map_err(io::Error::other)?;
        self.issue(node, "pve-ssl", &Issuer::new(self.cluster_ca_params()?, key))
    }

    /// Gives a node a certificate from another CA, as ACME would. Returns that CA.
    pub(crate) fn add_foreign_certificate(&self, node: &NodeSettings) -> io::Result<String> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        let params = ca_params(PveRelease::Nine, "Another CA")?;
        let certificate = params.self_signed(&key).map_err(io::Error::other)?;
        self.issue(node, "pveproxy-ssl", &Issuer::new(params, key))?;
        Ok(certificate.pem())
    }

    fn issue(
        &self,
        node: &NodeSettings,
        stem: &str,
        issuer: &Issuer<'_, KeyPair>,
    ) -> io::Result<()> {
        let (address, full_name) =
            (node.address.to_string(), format!("{}.example.test", node.name));
        let names = ["127.0.0.1", "::1", "localhost", &address, &node.name, &full_name];
        let subject = [
            (DnType::OrganizationalUnitName, "PVE Cluster Node"),
            (DnType::OrganizationName, PRODUCT),
            (DnType::CommonName, &full_name),
        ];
        let mut params = certificate_params(names.map(String::from).into(), subject, 730)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        let certificate = params.signed_by(&key, issuer).map_err(io::Error::other)?;
        self.folder.write(&format!("nodes/{}/{stem}.key", node.name), &key.serialize_pem())?;
        self.folder.write(&format!("nodes/{}/{stem}.pem", node.name), &certificate.pem())
    }

    /// The paths of the certificate that a node presents, and of its key. As on Proxmox, the
    /// cluster's CA is not sent with it.
    fn served_files(&self, node: &str) -> [std::path::PathBuf; 2] {
        let pair = |stem| {
            ["pem", "key"].map(|end| self.folder.path(&format!("nodes/{node}/{stem}.{end}")))
        };
        Some(pair("pveproxy-ssl"))
            .filter(|pair| pair[0].exists())
            .unwrap_or_else(|| pair("pve-ssl"))
    }

    pub(crate) fn fingerprint(&self, node: &str) -> Option<String> {
        let [file, _] = self.served_files(node);
        Some(fingerprint(&CertificateDer::from_pem_file(file).ok()?))
    }

    pub(crate) fn tls(&self, node: &str) -> io::Result<Arc<ServerConfig>> {
        let [chain, key] = self.served_files(node);
        let chain = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
        let key = PrivateKeyDer::from_pem_file(key).map_err(io::Error::other)?;
        #[allow(deprecated, reason = "ring builds in seconds, and the lab has no secrets to keep")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(io::Error::other)?.with_no_client_auth();
        let config = builder.with_single_cert(chain.map_err(io::Error::other)?, key);
        config.map(Arc::new).map_err(io::Error::other)
    }
}

fn fingerprint(der: &[u8]) -> String {
    let digest = digest::digest(&digest::SHA256, der);
    digest.as_ref().chunks(1).map(hex).collect::<Vec<_>>().join(":").to_uppercase()
}

/// An entry of `certificates/info`.
pub fn describe(filename: &str, pem: &str) -> Option<Value> {
    let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
    let signed = parts(&der)?;
    let [_version, _serial, _algorithm, issuer, validity, subject, key, extensions] =
        &parts(signed.first()?)?[..]
    else {
        return None;
    };
    let time = |index: usize| {
        let time = yasna::parse_der(parts(validity)?.get(index)?, |it| it.read_utctime()).ok()?;
        Some(time.datetime().unix_timestamp())
    };
    let (key_type, key_bits) = match key.len() {
        91 => ("id-ecPublicKey", 256),
        // The encoded key is the modulus plus 38 bytes.
        length => ("rsaEncryption", length.saturating_sub(38) * 8),
    };
    Some(json!({
        "filename": filename, "pem": pem, "fingerprint": fingerprint(&der),
        "issuer": name(issuer)?, "subject": name(subject)?, "san": alternative_names(extensions)?,
        "notbefore": time(0)?, "notafter": time(1)?,
        "public-key-type": key_type, "public-key-bits": key_bits,
    }))
}

fn content(der: &[u8]) -> Option<Vec<u8>> {
    Some(yasna::parse_der(der, |it| it.read_tagged_der()).ok()?.value().to_vec())
}

/// The members of a DER sequence.
fn parts(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    let members: ASN1Result<_> =
        yasna::parse_der(der, |it| it.collect_sequence_of(|it| it.read_der()));
    members.ok()
}

/// Formats a distinguished name in OpenSSL's one-line form, `/O=.../CN=...`.
fn name(der: &[u8]) -> Option<String> {
    let attribute = |set: &Vec<u8>| {
        let [id, text] = &parts(&content(set)?)?[..] else { return None };
        let label = match id.last()? {
            3 => "CN",
            6 => "C",
            10 => "O",
            11 => "OU",
            _ => "UNDEF",
        };
        Some(format!("/{label}={}", String::from_utf8_lossy(&content(text)?)))
    };
    parts(der)?.iter().map(attribute).collect()
}

fn alternative_names(extensions: &[u8]) -> Option<Vec<String>> {
    const ID: [u8; 5] = [6, 3, 0x55, 0x1d, 17];
    const DNS_NAME: u8 = 0x82;
    let mut all = parts(&content(extensions)?)?.into_iter().filter_map(|it| parts(&it));
    let Some(extension) = all.find(|parts| parts.first().is_some_and(|id| *id == ID)) else {
        return Some(Vec::new());
    };
    let show = |name: &Vec<u8>| {
        let bytes = content(name)?;
        Some(match <[u8; 4]>::try_from(&bytes[..]) {
            _ if name[0] == DNS_NAME => String::from_utf8_lossy(&bytes).into_owned(),
            Ok(octets) => IpAddr::from(octets).to_string(),
            Err(_) => bytes.chunks(2).map(hex).collect::<Vec<_>>().join(":"),
        })
    };
    parts(&content(extension.last()?)?)?.iter().map(show).collect()
}
