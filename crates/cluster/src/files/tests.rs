//! Tests of checksums, image formats, decompression and errors.

use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;

use super::checksum::find;
use super::*;

struct Quiet;

impl ProgressSink for Quiet {
    fn warning(&self, message: Message) {
        panic!("{message:?}");
    }
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn local(bytes: &[u8]) -> LocalFile {
    wait(LocalFile::from_bytes("it", bytes, &Quiet)).unwrap()
}

fn compressed(tool: &str, bytes: &[u8]) -> Vec<u8> {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(bytes).unwrap();
    let output =
        Command::new(tool).stdin(input.reopen().unwrap()).stderr(Stdio::inherit()).output();
    output.unwrap_or_else(|error| panic!("{tool}: {error}")).stdout
}

#[test]
fn a_checksum_is_told_from_the_name_of_a_list() {
    let hex = "aB".repeat(32);
    let given = ChecksumSource::Given(Checksum { algorithm: "sha256", hex: hex.to_lowercase() });
    for text in [format!(" {hex}\r\n"), format!("sha256:{hex}"), format!("SHA-256={hex}")] {
        assert_eq!(text.parse(), Ok(given.clone()));
    }
    assert_eq!("SHA256SUMS".parse(), Ok(ChecksumSource::File("SHA256SUMS".into())));
    for bad in [hex[1..].to_owned(), format!("sha512:{hex}"), String::new(), "ftp://a/b".into()] {
        assert!(bad.parse::<ChecksumSource>().is_err(), "{bad}");
    }
}

#[test]
fn every_distributions_list_gives_the_strongest_checksum_of_the_file() {
    let (ours, other, weak) = ("1f".repeat(32), "22".repeat(32), "33".repeat(16));
    for list in [
        format!("{other} *x-a b.img\n{ours} *a b.img\n{other} *a b.img.manifest\n"),
        format!("\u{feff}{}  ./a b.img\r\n\r\n", ours.to_uppercase()),
        format!("{other}\tb.img\r{ours}\t_out/a b.img"),
        format!("# a b.img: 5 bytes\nMD5 (a b.img) = {weak}\nSHA256 (a b.img) = {ours}\n"),
        format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nSHA2-256(a b.img)= {ours}\n"),
        format!("{ours}\n"),
    ] {
        assert_eq!(find(&list, "a b.img").map(|found| found.hex), Ok(ours.clone()), "{list}");
    }
    for (list, why) in [
        ("<html>".to_owned(), "holds no checksum"),
        (format!("{ours}  b.img\n{other}  c.img"), "does not list a.img\nIt has: b.img, c.img"),
        (format!("{ours}  x/a.img\n{other}  y/a.img"), "has several checksums for a.img"),
    ] {
        assert_eq!(find(&list, "a.img").unwrap_err(), why);
    }
}

#[test]
fn an_image_is_known_by_its_bytes() {
    let with = |at: usize, magic: &[u8]| {
        let mut bytes = vec![0; 64 << 10];
        bytes[at..][..magic.len()].copy_from_slice(magic);
        local(&bytes).format().map_err(|error| error.to_string())
    };
    assert_eq!(with(0, b"QFI\xfb"), Ok(ImageFormat::Qcow2));
    assert_eq!(with(0, b"KDMV"), Ok(ImageFormat::Vmdk));
    assert_eq!(with(510, b"\x55\xaa"), Ok(ImageFormat::Raw));
    assert_eq!(with(257, b"ustar").unwrap_err(), "it is a tar archive, not a disk image");
    assert_eq!(with(32769, b"CD001").unwrap_err(), "it is an ISO, not a disk image");
    assert!(local(b"").format().is_err() && local(b"Not Found").format().is_err());
}

#[test]
fn every_stream_of_a_file_is_decompressed_and_damage_is_noticed() {
    let first: Vec<u8> = (0..5000u32).flat_map(u32::to_le_bytes).collect();
    // It ends in a hole.
    let second = vec![0; (1 << 20) + 7];
    let whole = local(&[&first[..], &second].concat());
    for tool in ["gzip", "xz", "zstd"] {
        let bytes = [compressed(tool, &first), compressed(tool, &second)].concat();
        let decompressed = wait(local(&bytes).decompressed(&Quiet)).unwrap().unwrap();
        assert_eq!(
            (decompressed.size, &decompressed.sha256),
            (whole.size, &whole.sha256),
            "{tool}"
        );
        assert_eq!(decompressed.file.metadata().unwrap().len(), whole.size);

        let mut flipped = bytes.clone();
        flipped[compressed(tool, &first).len() / 2] ^= 1;
        for damaged in [&flipped, &bytes[..bytes.len() - 3]] {
            let outcome = wait(local(damaged).decompressed(&Quiet));
            assert!(matches!(outcome, Err(FileError::Damaged(..))), "{tool}");
        }
    }
    assert!(wait(whole.decompressed(&Quiet)).unwrap().is_none());
}

#[test]
fn a_failed_download_does_not_repeat_the_secrets_in_its_url() {
    let url: DownloadUrl = "https://me:hunter2@example.org/a.img?key=secret".parse().unwrap();
    let (node, storage) = ("pve".parse().unwrap(), "local".parse().unwrap());
    let file = FilePath { node, storage, content: "import", name: "a.qcow2".into() };
    let failure = pvelink_api::TaskFailure {
        upid: "UPID:pve:0:0:0:download:a.qcow2:root@pam:".parse().unwrap(),
        message: "download failed: exit code 8".into(),
        log: vec!["ERROR 404: Not Found.".into(), format!("Location: {}", url.expose())],
    };
    let message = FileError::from_download(&url, &file, &failure).to_string();
    assert_eq!(
        message,
        "pve cannot download https://example.org/a.img\nERROR 404: Not Found.\ndownload failed: exit code 8"
    );
}

#[test]
fn a_node_that_imports_only_appliances_is_reported_as_too_old() {
    let (node, storage) = ("pve".parse().unwrap(), "local".parse().unwrap());
    let file = FilePath { node, storage, content: "import", name: "a.qcow2".into() };
    let refusal = pvelink_api::Refusal {
        request: "POST /nodes/pve/storage/local/upload".into(),
        login: pvelink_api::LoginId::User(pvelink_api::UserId::root()),
        status: 400,
        message: "Parameter verification failed.".into(),
        parameters: [("filename".into(), "invalid filename or wrong extension".into())].into(),
        grant_advice: None,
    };
    let error = FileError::from_refusal(&file, pvelink_api::ApiError::Refused(refusal.into()));
    assert!(error.to_string().contains("That needs Proxmox 8.4 or later."), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
    #[test]
    fn other_lines_never_change_what_a_list_says(noise in "([a-f0-9]{64}|SHA256|[ ()=*é#\n]|b.img){0,12}") {
        let hex = "5".repeat(64);
        let found = find(&format!("{noise}\n{hex}  a.img\n{noise}"), "a.img");
        prop_assert_eq!(found.map(|found| found.hex), Ok(hex));
    }
}
