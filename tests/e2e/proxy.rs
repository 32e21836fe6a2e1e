//! The command line and AWX sync behind a proxy. The provider's test is in `provider/block.rs`.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use pvelink_tests::{Run, lab};

use crate::awx::AwxFixture;

const API: &str = "198.18.0.2:8006";

/// An HTTP and SOCKS proxy on loopback. It connects every client to one server, whatever the
/// client asks for.
pub struct TestProxy {
    pub port: u16,
    handshakes: Receiver<Vec<u8>>,
}

impl TestProxy {
    pub fn start(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, (sender, handshakes)) = (listener.local_addr().unwrap().port(), channel());
        let server = server.to_owned();
        let serve = move |mut client: TcpStream| {
            let mut from = BufReader::new(client.try_clone()?);
            let mut server = TcpStream::connect(&server)?;
            let (mut handshake, mut is_forwarding) = (Vec::new(), false);
            if from.fill_buf()?.starts_with(&[5]) {
                // The method, the login `u:@p`, and an IPv4 destination.
                let steps: [(u64, &[u8]); 3] =
                    [(3, &[5, 2]), (6, &[1, 0]), (10, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])];
                for (length, reply) in steps {
                    from.by_ref().take(length).read_to_end(&mut handshake)?;
                    client.write_all(reply)?;
                }
            } else {
                while from.read_until(b'\n', &mut handshake)? > 2 {}
                if handshake.starts_with(b"CONNECT ") {
                    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
                } else {
                    let head = String::from_utf8_lossy(&handshake);
                    server.write_all(head.replacen("http://awx.invalid:80", "", 1).as_bytes())?;
                    is_forwarding = true;
                }
            }
            sender.send(handshake).unwrap();
            let mut to = server.try_clone()?;
            std::thread::spawn(move || io::copy(&mut from, &mut to));
            std::thread::spawn(move || {
                let mut server = BufReader::new(server);
                if is_forwarding {
                    // Only a connection's first request is rewritten, so it must be the last.
                    let mut status = String::new();
                    server.read_line(&mut status)?;
                    write!(client, "{status}connection: close\r\n")?;
                }
                io::copy(&mut server, &mut client)?;
                client.shutdown(std::net::Shutdown::Both)
            });
            io::Result::Ok(())
        };
        std::thread::spawn(move || listener.incoming().try_for_each(|client| serve(client?)));
        Self { port, handshakes }
    }

    /// What clients have sent to the proxy itself since the last call, without duplicates.
    pub fn take_handshakes(&self) -> BTreeSet<Vec<u8>> {
        self.handshakes.try_iter().collect()
    }

    fn take_request_heads(&self) -> Vec<String> {
        self.take_handshakes().into_iter().map(|it| String::from_utf8(it).unwrap()).collect()
    }
}

#[test]
fn setup_doctor_and_other_commands_reach_the_api_through_pm_proxy() {
    lab(&["--guests", "1"], |lab| {
        let proxy = TestProxy::start(API);
        let through_proxy = |arguments: &[&str]| {
            let mut command = lab.pvelink(arguments);
            command.env("PM_PROXY", format!("http://127.0.0.1:{}", proxy.port));
            command
        };
        // Nothing listens on port 1, so only the proxy can lead to the API.
        let api = "https://198.18.0.2:1";
        let setup = ["setup", "--export", "--api", api];
        for arguments in
            [&["doctor", "--api", api][..], &["template", "list", "--api", api], &setup]
        {
            through_proxy(arguments).succeeds();
            let connect = "CONNECT 198.18.0.2:1 HTTP/1.1\r\nHost: 198.18.0.2:1\r\n\r\n";
            assert_eq!(proxy.take_request_heads(), [connect], "{arguments:?}");
        }

        let down =
            lab.pvelink(&["doctor"]).env("PM_PROXY", "http://u:hunter2@127.0.0.1:1").exits(1);
        assert!(down.stdout.contains("the proxy 127.0.0.1:1: Connection refused"), "{down}");
        let bad = lab.pvelink(&["doctor"]).env("PM_HTTP_HEADERS", "hunter2").outcome();
        assert!(bad.to_string().contains("PM_HTTP_HEADERS: it is not up to 100 pairs"), "{bad}");
        assert!(!format!("{down}{bad}").contains("hunter2"));
    });
}

#[test]
fn awx_is_reached_through_http_proxy_unless_no_proxy_lists_it() {
    lab(&["--guests", "1"], |lab| {
        let fixture = AwxFixture::new(lab);
        let variables = fixture.awx.variables();
        let host = &variables.iter().find(|(name, _)| *name == "CONTROLLER_HOST").unwrap().1;
        let proxy = TestProxy::start(host.trim_start_matches("http://"));
        let sync = || {
            let mut command = fixture.sync(&[]);
            command.env("CONTROLLER_HOST", "http://awx.invalid");
            command.env("HTTP_PROXY", format!("u:%40p@127.0.0.1:{}", proxy.port));
            command
        };
        sync().succeeds();
        let heads = proxy.take_request_heads();
        assert!(heads.iter().any(|it| it.starts_with("POST http://awx.invalid:80/api/v2/")));
        assert!(heads.iter().all(|it| it.contains("proxy-authorization: Basic dTpAcA==\r\n")));

        sync().env("no_proxy", ".invalid").exits(1);
        sync().envs(fixture.awx.variables()).succeeds();
        assert_eq!(proxy.take_request_heads(), [""; 0]);
    });
}
