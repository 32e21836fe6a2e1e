//! Receives an upload, which pveproxy writes to a file before any handler runs.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, SeekFrom};

use tempfile::TempPath;

use super::reply::OutgoingResponse;
use super::request::IncomingRequest;
use crate::auth::uuid;
use crate::cluster::StandInCluster;
use crate::files::user::UserConfig;
use crate::params::Params;
use crate::request_log::LoggedRequest;

/// How many bytes at the end of a body are searched for the closing boundary.
const BOUNDARY_SEARCH_LENGTH: u64 = 4096;

/// The storage, if this is an upload.
pub fn storage_of(request: &LoggedRequest) -> Option<&str> {
    match request.path.split('/').collect::<Vec<_>>()[..] {
        ["", "nodes", _, "storage", storage, "upload"] if request.method == "POST" => Some(storage),
        _ => None,
    }
}

/// Adds the form's fields to `request`. The uploaded file is deleted when the result is dropped.
pub fn receive(
    cluster: &StandInCluster,
    http: &IncomingRequest,
    request: &mut LoggedRequest,
    stream: &mut dyn BufRead,
) -> Result<TempPath, OutgoingResponse> {
    let upload_failed = |_| OutgoingResponse::plain(500, "upload failed");
    let path = format!("/storage/{}", storage_of(request).unwrap_or_default());
    let users = UserConfig::read(&cluster.folder, cluster.release);
    let user = request.user.as_deref().unwrap_or_default();
    let privilege = "Datastore.AllocateTemplate";
    if !users.is_ok_and(|users| users.privileges(user, &path).contains_key(privilege)) {
        return Err(OutgoingResponse::empty(
            403,
            &format!("Permission check failed ({path}, {privilege})"),
        ));
    }
    let kind = http.header("content-type").unwrap_or_default();
    let Some((_, boundary)) = kind.split_once("boundary=") else {
        return Err(OutgoingResponse::plain(
            500,
            &format!("upload 'Content-Type '{kind}' not implemented"),
        ));
    };
    let mut body = stream.take(http.length);
    let field = read_fields(&mut body, &mut request.params).map_err(upload_failed)?;
    if field != "filename" {
        let line = cluster.for_release(1281, 1325);
        let text = format!(
            "wrong field name '{field}' for file upload, expected 'filename' \
             at /usr/share/perl5/PVE/APIServer/AnyEvent.pm line {line}.\n"
        );
        return Err(OutgoingResponse::plain(500, &text));
    }
    let name = format!("/var/tmp/pveupload-{}", uuid().replace('-', ""));
    let file =
        TempPath::try_from_path(cluster.node_file(&request.node, &name)).map_err(upload_failed)?;
    spool(&mut body, &file, boundary).map_err(upload_failed)?;
    request.params.insert("tmpfilename".into(), name);
    Ok(file)
}

/// Reads up to the file's first byte, and returns the name of its field.
fn read_fields(body: &mut impl BufRead, params: &mut Params) -> io::Result<String> {
    let mut lines = body.lines();
    let mut next = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
    loop {
        let line = next()?;
        let Some(names) = line.strip_prefix("Content-Disposition: form-data; ") else { continue };
        while !next()?.is_empty() {}
        match names.split('"').collect::<Vec<_>>()[..] {
            ["name=", field, "; filename=", name, ""] => {
                params.insert("filename".into(), name.trim().into());
                return Ok(field.into());
            }
            ["name=", field @ ("content" | "checksum" | "checksum-algorithm"), ""] => {
                params.insert(field.into(), next()?.trim().into());
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

/// Writes everything up to the closing boundary to `path`. As in Proxmox, any fields after the file
/// become part of it.
fn spool(body: &mut impl Read, path: &std::path::Path, boundary: &str) -> io::Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::create_new(path)?;
    let start = io::copy(body, &mut file)?.saturating_sub(BOUNDARY_SEARCH_LENGTH);
    let (mut tail, end) = (Vec::new(), format!("\r\n--{boundary}--"));
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(&mut tail)?;
    let at = tail.windows(end.len()).position(|bytes| bytes == end.as_bytes());
    file.set_len(start + at.ok_or(io::ErrorKind::UnexpectedEof)? as u64)
}
