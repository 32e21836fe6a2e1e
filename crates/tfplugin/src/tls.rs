//! Mutual TLS with the one client that started us. The provider holds credentials, so it serves
//! nobody else.

use std::error::Error;
use std::sync::Arc;

use p521::ecdsa::signature::Verifier;
use p521::ecdsa::{Signature, VerifyingKey};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
};
use tokio_rustls::TlsAcceptor;

/// The length of an uncompressed P-521 point, with which a certificate's key info ends.
const POINT: usize = 133;

/// An acceptor for the holder of `client`, a PEM certificate, and our own new certificate.
pub fn acceptor(client: &str) -> Result<(TlsAcceptor, CertificateDer<'static>), Box<dyn Error>> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum exchange, which a local socket can spare"
    )]
    let provider = Arc::new(ring::default_provider());
    let pinned = PinnedClientVerifier {
        certificate: CertificateDer::from_pem_slice(client.as_bytes())?,
        algorithms: provider.signature_verification_algorithms,
    };
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(pinned))
        .with_single_cert(vec![own.cert.der().clone()], key.into())?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok((Arc::new(config).into(), own.cert.der().clone()))
}

/// Terraform's certificate is P-521, which ring cannot check, and is marked as a CA, which webpki
/// refuses in a client.
#[derive(Debug)]
struct PinnedClientVerifier {
    certificate: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for PinnedClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let is_pinned = *certificate == self.certificate;
        is_pinned.then(ClientCertVerified::assertion).ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if signed.scheme != SignatureScheme::ECDSA_NISTP521_SHA512 {
            return verify_tls13_signature(message, certificate, signed, &self.algorithms);
        }
        let info = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
        VerifyingKey::from_sec1_bytes(&info[info.len().saturating_sub(POINT)..])
            .and_then(|key| key.verify(message, &Signature::from_der(signed.signature())?))
            .map(|()| HandshakeSignatureValid::assertion())
            .map_err(|_| CertificateError::BadSignature.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertifiedKey, KeyPair};
    use rustls::sign::SingleCertAndKey;
    use rustls::{ClientConfig, RootCertStore};
    use tokio::net::UnixStream;
    use tokio_rustls::TlsConnector;

    use super::*;

    type TestCertificate = CertifiedKey<KeyPair>;

    /// `shown` is whose certificate the client shows, and whose key it signs with.
    async fn is_served(
        pinned: &TestCertificate,
        shown: Option<(&TestCertificate, &TestCertificate)>,
    ) -> bool {
        let (acceptor, own) = acceptor(&pinned.cert.pem()).unwrap();
        let provider = acceptor.config().crypto_provider().clone();
        let mut roots = RootCertStore::empty();
        roots.add(own).unwrap();
        let config = ClientConfig::builder_with_provider(provider.clone());
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match shown {
            None => config.with_no_client_auth(),
            Some((holder, signer)) => {
                let key = PrivatePkcs8KeyDer::from(signer.signing_key.serialize_der());
                let key = provider.key_provider.load_private_key(key.into()).unwrap();
                let key = rustls::sign::CertifiedKey::new(vec![holder.cert.der().clone()], key);
                config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
            }
        };
        let (near, far) = UnixStream::pair().unwrap();
        let client =
            TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), far);
        tokio::join!(acceptor.accept(near), client).0.is_ok()
    }

    #[tokio::test]
    async fn only_the_holder_of_the_pinned_certificate_is_served() {
        let [ours, other] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        assert!(is_served(&ours, Some((&ours, &ours))).await);
        assert!(!is_served(&ours, Some((&other, &other))).await);
        assert!(!is_served(&ours, Some((&ours, &other))).await);
        assert!(!is_served(&ours, None).await);
    }
}
