//! Which certificates are trusted.

use pvelink_api::{ApiError, Ca, Client, TlsTrust, UntrustedReason, http::DialError};
use rcgen::CertificateParams;

use crate::server::{ScriptedServer, data, token};

async fn node_named(name: &str, last_year: i32) -> ScriptedServer {
    let mut leaf = CertificateParams::new([name.to_owned()]).unwrap();
    leaf.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    ScriptedServer::with_certificate(leaf, vec![data(r#"{"version":"9.2"}"#); 9]).await
}

async fn verdict(script: &ScriptedServer, trust: TlsTrust) -> Result<(), UntrustedReason> {
    let before = script.seen().len();
    match Client::new(vec![script.trusted_by(trust)], token()).version().await {
        Ok(_) => Ok(()),
        Err(ApiError::Unreachable(errors)) => {
            let DialError::Certificate(untrusted) = errors.0[0].1 else { panic!("{errors}") };
            assert_eq!(untrusted.fingerprint, script.fingerprint);
            assert_eq!(script.seen().len(), before, "the token was sent");
            Err(untrusted.why)
        }
        Err(error) => panic!("{error}"),
    }
}

fn pinned(ca: &Ca, name: Option<&str>) -> TlsTrust {
    TlsTrust::Ca { ca: ca.clone(), name: name.map(str::to_owned) }
}

#[tokio::test]
async fn only_the_pinned_ca_or_certificate_is_trusted() {
    let (ours, other) = (node_named("127.0.0.1", 4000).await, node_named("127.0.0.1", 4000).await);
    assert_eq!(verdict(&ours, pinned(&ours.ca, None)).await, Ok(()));
    assert_eq!(verdict(&ours, pinned(&other.ca, None)).await, Err(UntrustedReason::UnknownIssuer));
    assert_eq!(
        verdict(&ours, TlsTrust::System { name: None }).await,
        Err(UntrustedReason::UnknownIssuer)
    );
    let typed = ours.fingerprint.to_string().to_lowercase().replace(':', "");
    assert_eq!(verdict(&ours, TlsTrust::Fingerprint(typed.parse().unwrap())).await, Ok(()));
    assert_eq!(
        verdict(&ours, TlsTrust::Fingerprint(other.fingerprint)).await,
        Err(UntrustedReason::WrongFingerprint)
    );
    assert_eq!(verdict(&ours, TlsTrust::Insecure).await, Ok(()));
}

#[tokio::test]
async fn a_node_at_a_new_address_is_known_by_its_name() {
    let node = node_named("pve", 4000).await;
    assert_eq!(verdict(&node, pinned(&node.ca, None)).await, Err(UntrustedReason::WrongName));
    assert_eq!(
        verdict(&node, pinned(&node.ca, Some("pve2"))).await,
        Err(UntrustedReason::WrongName)
    );
    assert_eq!(verdict(&node, pinned(&node.ca, Some("pve"))).await, Ok(()));
}

#[tokio::test]
async fn an_expired_certificate_is_named_as_such() {
    let node = node_named("127.0.0.1", 2001).await;
    assert_eq!(verdict(&node, pinned(&node.ca, None)).await, Err(UntrustedReason::OutOfDate));
}

#[tokio::test]
async fn a_ca_file_keeps_only_its_certificates_however_it_was_saved() {
    let ca = node_named("pve", 4000).await.ca;
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let saved = format!("\u{feff}{}\r\n{key}", ca.pem().replace('\n', " \r\n  "));
    assert_eq!(saved.parse::<Ca>().unwrap().pem(), ca.pem());
    assert_eq!(key.parse::<Ca>().unwrap_err().to_string(), "it holds no certificate in PEM format");
}
