//! Tests snippets on the command line and in Terraform, with the key that `setup` creates.

mod command;
mod resource;

use std::fs;
use std::path::PathBuf;

use pvelink_tests::Lab;

const ONE: &str = "#cloud-config\nruncmd: [one]\n";
const TWO: &str = "#cloud-config\nruncmd: [two]\n";

fn file(lab: &Lab, node: &str, name: &str) -> PathBuf {
    lab.file(node, &format!("/var/lib/vz/snippets/{name}"))
}

/// The content of a snippet on `local` of `pve` and of `pve2`. `-` stands for a missing file.
fn copies(lab: &Lab, name: &str) -> [String; 2] {
    ["pve", "pve2"].map(|node| fs::read_to_string(file(lab, node, name)).unwrap_or("-".into()))
}

/// Adds the storage `nas`, and returns its snippets' folder, which does not exist yet.
fn add_share(lab: &Lab) -> PathBuf {
    let config = lab.file("pve", "/etc/pve/storage.cfg");
    let nas = "\ndir: nas\n\tpath /run/lab/nas\n\tcontent snippets\n\tshared 1\n";
    fs::write(&config, fs::read_to_string(&config).unwrap() + nas).unwrap();
    fs::create_dir("/run/lab/nas").unwrap();
    "/run/lab/nas/snippets".into()
}
