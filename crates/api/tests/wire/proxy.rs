//! Proxies that refuse a connection or a login.

use pvelink_api::{ApiError, Client};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::server::{ScriptedServer, data, token};

/// Asks for the version through a proxy that answers each message of a connection with its next
/// reply, and then connects the client to the API.
async fn version_through(scheme: &str, connections: &'static [&[&[u8]]]) -> Result<(), ApiError> {
    let mut server = ScriptedServer::play([data(r#"{"version":"9.2"}"#)]).await.server();
    let api = server.origin.to_string().replace("https://", "");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = format!("{scheme}://me:hunter2@{}", listener.local_addr().unwrap());
    server.proxy_config.proxy = Some(proxy.parse().unwrap());
    tokio::spawn(async move {
        for replies in connections {
            let (mut client, _) = listener.accept().await.unwrap();
            for reply in *replies {
                assert_ne!(client.read(&mut [0; 512]).await.unwrap(), 0);
                client.write_all(reply).await.unwrap();
            }
            let mut api = TcpStream::connect(&api).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut api).await });
        }
    });
    Client::new(vec![server], token()).version().await.map(drop)
}

#[tokio::test]
async fn a_socks_proxy_that_needs_no_login_works_although_one_is_given() {
    let connected: &[&[&[u8]]] = &[&[&[5, 0xff]], &[&[5, 0], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]]];
    version_through("socks5", connected).await.unwrap();
}

#[tokio::test]
async fn a_refused_proxy_login_is_named_without_its_password() {
    let http = version_through("http", &[&[b"HTTP/1.1 407 Who are you\r\n\r\n"]]).await;
    let socks = version_through("socks5", &[&[&[5, 2], &[1, 1]], &[&[5, 0xff]]]).await;
    for (outcome, why) in [(http, "proxy authorization required"), (socks, "not accepted")] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains("the proxy 127.0.0.1:") && error.contains(why), "{error}");
        assert!(!error.contains("hunter2"));
    }
}
