//! Getting a file onto a storage, after pve-storage's `upload` and `download-url`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::{NamedTempFile, TempPath};

use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result, die};
use crate::files::sections::Section;
use crate::params::{Format, boolean, matches, text};
use crate::tasks::Task;

const ALGORITHMS: [&str; 6] = ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"];

pub fn endpoints() -> Vec<Endpoint> {
    let file = [
        text("content").format(Format::Content).one_of(&["iso", "vztmpl", "import"]).required(),
        text("filename").length(0, 255).required(),
        text("checksum").requires("checksum-algorithm"),
        text("checksum-algorithm").one_of(&ALGORITHMS).requires("checksum"),
    ];
    vec![
        Endpoint::new("POST /nodes/{node}/storage/{storage}/upload", upload)
            .rule(Rule::Holds("/storage/{storage}", &["Datastore.AllocateTemplate"]))
            .params(file.clone())
            .params([text("tmpfilename").pattern("/var/tmp/pveupload-[0-9a-f]+")]),
        Endpoint::new("POST /nodes/{node}/storage/{storage}/download-url", download)
            .rule(Rule::Custom(may_download))
            .params(file)
            .params([
                text("url").pattern("https?://.*").required(),
                boolean("verify-certificates"),
            ]),
    ]
}

fn may_download(call: &Call) -> Result<()> {
    call.require(&format!("/storage/{}", call.text("storage")), &["Datastore.AllocateTemplate"])?;
    if call.may("/", &["Sys.Audit"]) && call.may("/", &["Sys.Modify"])
        || call.may(&format!("/nodes/{}", call.text("node")), &["Sys.AccessNetwork"])
    {
        return Ok(());
    }
    Err(Failure::denied_silently())
}

/// Where a request's file is to go.
struct Target {
    name: String,
    /// As the node calls it.
    shown: String,
    path: PathBuf,
}

impl Target {
    fn new(call: &Call, storage: &Section) -> Result<Self> {
        let last = call.text("filename").rsplit(['/', '\\']).next().unwrap_or_default();
        let name = last.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_");
        let content = call.text("content");
        let (pattern, why) = match content {
            "iso" => (r"(?i).+\.(iso|img)", "wrong file extension"),
            "vztmpl" => (r"(?i).+\.tar(\.(gz|xz|zst|bz2))?", "wrong file extension"),
            _ => (r".+\.(ova|qcow2|raw|vmdk)", "invalid filename or wrong extension"),
        };
        if !matches(pattern, &name) {
            return Err(Failure::parameter("filename", why));
        }
        let shown = format!("{}/{}/{name}", storage.get("path"), super::volumes::folder(content));
        let path = call.cluster.content_folder(storage, &call.node, content).join(&name);
        Ok(Self { name, shown, path })
    }

    /// A file beside it, so that a disk imported from an older file keeps its bytes.
    fn draft(&self) -> Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(&self.path);
        fs::create_dir_all(folder)?;
        Ok(NamedTempFile::new_in(folder)?)
    }

    /// What `qemu-img info` would object to. `shown` is the file as the node calls it.
    fn check_image(&self, file: &Path, shown: &str) -> Result<()> {
        match Qcow2::read(file) {
            None if matches(r".*\.qcow2", &self.name) => {
                die!("qemu-img: Could not open '{shown}': Image is not in qcow2 format")
            }
            Some(Qcow2 { has_backing_file: true, .. }) => {
                die!("backing file not allowed for untrusted image '{shown}'!")
            }
            _ => Ok(()),
        }
    }
}

pub struct Qcow2 {
    pub size: u64,
    has_backing_file: bool,
}

impl Qcow2 {
    pub fn read(file: &Path) -> Option<Self> {
        let mut head = [0; 32];
        File::open(file).ok()?.read_exact(&mut head).ok()?;
        let size = u64::from_be_bytes(head[24..].try_into().ok()?);
        head.starts_with(b"QFI\xfb").then(|| Self { size, has_backing_file: head[8..16] != [0; 8] })
    }
}

/// Fails unless `file` has the request's checksum, if there is one. `end` ends the message.
fn verify(call: &Call, task: &Task, file: &Path, end: &str) -> Result<()> {
    let Some(expected) = call.get("checksum") else { return Ok(()) };
    task.log("calculating checksum...");
    let tool = format!("{}sum", call.text("checksum-algorithm"));
    let output = Command::new(tool).stdin(File::open(file)?).output()?.stdout;
    let output = String::from_utf8_lossy(&output);
    let got = output.split(' ').next().unwrap_or_default();
    if !got.eq_ignore_ascii_case(expected) {
        die!("checksum mismatch: got '{got}' != expect '{expected}'{end}");
    }
    Ok(())
}

/// It is not passed on: the node that was reached runs the task, and copies the file over.
fn upload(call: &Call) -> Result<Value> {
    let storage = call.cluster.enabled_storage(call.text("storage"), &call.node)?;
    if !storage.holds_files() {
        die!("can't upload to storage type '{}'", storage.kind);
    }
    let Some(received) = call.get("tmpfilename").map(String::from) else {
        die!("missing temporary file name");
    };
    let (target, content) = (Target::new(call, &storage)?, call.text("content"));
    if !storage.holds(content) {
        die!("storage '{}' does not support '{content}' content", storage.id);
    }
    let spooled = call.cluster.node_file(&call.reached, &received);
    let file = TempPath::try_from_path(spooled.with_extension("taken"))?;
    fs::rename(spooled, &file)?;
    let (here, call) = (Call { node: call.reached.clone(), ..call.clone() }, call.clone());
    Ok(here.start_task("imgcopy", "", move |task| {
        task.log(format!("starting file import from: {received}"));
        task.suffer()?;
        verify(&call, task, &file, "")?;
        target.check_image(&file, &received)?;
        task.log(format!("target file: {}", target.shown));
        let draft = target.draft()?;
        fs::rename(&file, &draft).or_else(|_| fs::copy(&file, &draft).map(drop))?;
        Ok(fs::rename(&draft, &target.path)?)
    }))
}

fn download(call: &Call) -> Result<Value> {
    let storage = call.cluster.enabled_storage(call.text("storage"), &call.node)?;
    let content = call.text("content");
    if !storage.holds_files() {
        die!("can't upload to storage type '{}', not a file based storage!", storage.kind);
    } else if !storage.holds(content) {
        die!("storage '{}' is not configured for content-type '{content}'", storage.id);
    }
    let (target, request) = (Target::new(call, &storage)?, call.clone());
    Ok(call.start_task("download", target.name.clone(), move |task| {
        task.log(format!("downloading {} to {}", request.text("url"), target.shown));
        task.suffer()?;
        if target.path.exists() {
            if request.get("checksum").is_none() {
                die!("refusing to override existing file '{}'", target.shown);
            }
            return verify(&request, task, &target.path, ", aborting");
        }
        let draft = target.draft()?;
        wget(&request, task, draft.reopen()?)?;
        verify(&request, task, draft.path(), "")?;
        let checked = target.check_image(draft.path(), &format!("{}.tmp_dwnl", target.shown));
        checked.map_err(|failure| failure.during("failed to verify file"))?;
        Ok(fs::rename(&draft, &target.path)?)
    }))
}

fn wget(call: &Call, task: &Task, into: File) -> Result<()> {
    let mut command = call.cluster.host.command(&call.node, "wget")?;
    command.args(["--no-config", "--no-hsts", "--no-proxy", "--progress=dot:giga", "-O", "-"]);
    let is_unchecked = call.flag("verify-certificates") == Some(false);
    command.args(is_unchecked.then_some("--no-check-certificate")).arg(call.text("url"));
    let mut child = command.env("LC_ALL", "C").stdout(into).stderr(Stdio::piped()).spawn()?;
    let said = child.stderr.take().into_iter().flat_map(|pipe| BufReader::new(pipe).lines());
    said.map_while(std::io::Result::ok).filter(|it| !it.is_empty()).for_each(|it| task.log(it));
    match child.wait()?.code().unwrap_or(1) {
        0 => Ok(()),
        code => die!("download failed: exit code {code}"),
    }
}
