//! Measures the memory and the time that an image upload takes.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{Goal, print_result};
use crate::lab;
use crate::process::RunCommand;

const SIZES_IN_MIB: [u32; 2] = [64, 1024];

pub fn measure() -> Result<()> {
    let home = std::env::var("HOME")?;
    let image = Path::new(&home).join("image.raw");
    for mib in SIZES_IN_MIB {
        // The image is not filled with zeros, because some layer might skip those.
        let (mut file, piece) = (File::create(&image)?, vec![0xa5; 1 << 20]);
        (0..mib).try_for_each(|_| file.write_all(&piece))?;
        let mut create = lab::command_line(&format!(
            "time -f %M -o peak pvelink template create t{mib} --image image.raw"
        ));
        let start = Instant::now();
        let table = create.current_dir(&home).capture_stdout()?;
        let seconds = start.elapsed().as_secs_f64();
        let size = if mib < 1024 { format!(" {mib}M ") } else { format!(" {}G ", mib / 1024) };
        ensure!(table.contains(&size), "the template's disk is not the image:\n{table}");
        let peak: f64 = fs::read_to_string(Path::new(&home).join("peak"))?.trim().parse()?;
        print_result(
            &format!("{mib} MiB, most memory resident"),
            peak / 1000.0,
            "MB",
            Goal::AtMost(50.0),
        );
        print_result(&format!("{mib} MiB, from the file to a template"), seconds, "s", Goal::None);
        let start = Instant::now();
        curl(&home)?;
        print_result(
            &format!("{mib} MiB, only sha256sum and curl -F"),
            start.elapsed().as_secs_f64(),
            "s",
            Goal::None,
        );
    }
    Ok(())
}

/// Makes the same upload with curl. This does not wait for the node to verify the checksum.
fn curl(folder: &str) -> Result<()> {
    let script = r#"echo "Authorization: PVEAPIToken=$PM_API_TOKEN_ID=$PM_API_TOKEN_SECRET" |
        curl -sSf --cacert "$PVELINK_CA" -H @- -H Expect: -F content=import -F checksum-algorithm=sha256 \
        -F "checksum=$(sha256sum <image.raw | cut -c-64)" -F filename=@image.raw \
        "$PM_API_URL/nodes/pve/storage/local/upload""#;
    Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .capture_stdout()
        .map(drop)
        .context("curl's upload")
}
