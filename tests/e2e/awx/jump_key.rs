//! Tests what sshd allows with the jump key's `authorized_keys` line, and where the key is stored.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use pvelink_lab_awx::TOKEN;
use pvelink_tests::sshd::Sshd;
use pvelink_tests::{Run, lab, wait_until};

use super::{AwxFixture, JUMP};

const KEYS: &str = "/run/lab/home/.config/pvelink/jump-keys";

/// `ssh` or `sftp`, with the jump key alone.
fn with_key(tool: &str, words: &[&str]) -> Command {
    let mut command = Command::new(tool);
    command.args(["-F", "none", "-i", &format!("{KEYS}/{JUMP}"), "-oExitOnForwardFailure=yes"]);
    command.args(["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]).args(words);
    command
}

#[track_caller]
fn assert_refused(words: &[&str], refusal: &str) {
    with_key("ssh", words).arg(JUMP).exits(255).says(refusal);
}

#[test]
fn the_jump_key_forwards_only_to_port_22_and_runs_no_command() {
    lab(&["--guests", "1"], |lab| {
        let mut fixture = AwxFixture::new(lab);
        let (guest, _server) = (lab.address(200), fixture.start_sshd(200, "web"));
        let (marker, socket) = (fixture.path("ran"), fixture.path("socket"));
        let touch = format!("touch {}\n", marker.display());
        let listen = format!("{}:{guest}:22", socket.display());

        // 127.0.0.1 is the jump host itself.
        for host in [guest.as_str(), "127.0.0.1"] {
            let mut tunnel = with_key("ssh", &["-W", &format!("{host}:22"), JUMP]);
            tunnel.begin_with("SSH-2.0-test\r\n").outcome().says("SSH-2.0-OpenSSH");
        }
        assert_refused(&["-W", &format!("{guest}:80")], "administratively prohibited");
        assert_refused(&["-N", "-R", &format!("2222:{guest}:22")], "remote port forwarding failed");
        assert_refused(&["-tt"], "PTY allocation request failed");
        with_key("ssh", &[JUMP, &touch]).exits(1);
        with_key("ssh", &["-T", JUMP]).begin_with(&touch).outcome().exits(1);
        let put = format!("put /dev/null {}\n", marker.display());
        with_key("sftp", &["-b", "-", JUMP]).begin_with(&put).outcome().says("Connection closed");
        assert!(!marker.exists());

        // No `authorized_keys` option can forbid listening on a Unix socket. Only sshd's config
        // can.
        let mut listener = with_key("ssh", &["-N", "-R", &listen, JUMP]).begin();
        wait_until("sshd listens", || listener.has_ended() || socket.exists());
        listener.kill();
        fs::remove_file(&socket).unwrap();
        let line = fs::read_to_string(fixture.path("jump/authorized_keys")).unwrap();
        fixture.jump.take().unwrap().stop();
        let config = "AllowTcpForwarding local\nAllowStreamLocalForwarding no";
        fixture.jump = Some(Sshd::start(lab, "lan", &fixture.path("jump"), &line, config));
        assert_refused(&["-N", "-R", &listen], "remote port forwarding failed");
        assert_refused(&["-N", "-R", &format!("localhost:1:{guest}:22")], "forwarding failed");

        fixture.authorize_jump_key(
            &lab.pvelink(&["awx", "key", "--jump", JUMP, "--host", &guest]).succeeds().stdout,
        );
        assert_refused(&["-W", "127.0.0.1:22"], "administratively prohibited");
        assert_only_awx_and_the_owner_get_the_key(&fixture);

        // Without the line's options, the same command does run.
        fixture.authorize_jump_key(&line[line.find("ssh-ed25519").unwrap()..]);
        with_key("ssh", &[JUMP, &touch]).succeeds();
        assert!(marker.exists());
    });
}

fn assert_only_awx_and_the_owner_get_the_key(fixture: &AwxFixture) {
    let file = format!("{KEYS}/{JUMP}");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let (key, template) = (fs::read_to_string(file).unwrap(), fixture.create_deploy_template());
    let logged = fixture.sync(&["--job-template", "deploy", "-vvv"]).succeeds().to_string();
    assert!(logged.contains("POST ") && !logged.contains(TOKEN), "{logged}");
    assert!(key.lines().filter(|it| it.len() == 64).all(|it| !logged.contains(it)), "{logged}");
    let job = fixture.awx.inject(template, "");
    assert_eq!(job.files[&job.environment["PVELINK_JUMP_KEY"]], key);
}
