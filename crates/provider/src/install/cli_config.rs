//! The user's Terraform and OpenTofu settings, where they get in the way of an installation.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use pvelink_connect::{Environment, read_text};
use pvelink_model::advice::Message;

use super::versions::HOSTS;

/// A warning for each `provider_installation` block, which turns off the usual plugin folders.
pub fn overriding(plugins: &Path, environment: &Environment) -> Vec<Message> {
    let folder =
        format!("\"{}\"", plugins.display().to_string().replace('\\', r"\\").replace('"', "\\\""));
    let ours = HOSTS.map(|host| format!("\"{host}/pvelink/*\"")).join(", ");
    let warning = |file: PathBuf| {
        let text = without_comments(&read_text(&file).ok()?);
        (text.contains("provider_installation") && !text.contains(&folder)).then(|| {
            let (file, plugins) = (file.display(), plugins.display());
            let hint = format!(
                "add this to that block, and `exclude = [{ours}]` to its `direct`:\n  \
                 filesystem_mirror {{\n    path    = {folder}\n    include = [{ours}]\n  }}"
            );
            let text = format!(
                "{file} has a provider_installation block, so `init` will not look in {plugins}"
            );
            Message::new(text, hint)
        })
    };
    files(environment).into_iter().filter(|file| file.is_file()).filter_map(warning).collect()
}

/// OpenTofu keeps its settings below `XDG_CONFIG_HOME` only as long as `root` does not exist.
pub fn hidden_by(root: &Path, environment: &Environment) -> Option<Message> {
    let folder = tofu_folder(environment).filter(|_| !root.exists())?;
    let names = fragments(&folder).map(|file| file.display().to_string()).join(", ");
    let root = root.display();
    let text = format!("once {root} exists, OpenTofu no longer reads {names}");
    (!names.is_empty()).then(|| Message::new(text, format!("move that to {root}")))
}

fn tofu_folder(environment: &Environment) -> Option<PathBuf> {
    Some(Path::new(environment.get("XDG_CONFIG_HOME")?).join("opentofu"))
}

fn files(environment: &Environment) -> Vec<PathBuf> {
    if let Some(file) =
        environment.get("TF_CLI_CONFIG_FILE").or(environment.get("TERRAFORM_CONFIG"))
    {
        return vec![file.into()];
    }
    let Some(home) = environment.get("HOME").map(Path::new) else { return Vec::new() };
    let (mut files, folder) =
        (vec![home.join(".terraformrc"), home.join(".tofurc")], home.join(".terraform.d"));
    // OpenTofu looks below `XDG_CONFIG_HOME` only for what `HOME` lacks.
    let other = tofu_folder(environment);
    if !files.iter().any(|file| file.exists()) {
        files.extend(other.as_ref().map(|other| other.join("tofurc")));
    }
    files.extend(fragments(&other.filter(|_| !folder.exists()).unwrap_or(folder)));
    files
}

fn fragments(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| {
        [".tfrc", ".tfrc.json"].iter().any(|end| file.to_string_lossy().ends_with(end))
    })
}

/// Only comments that start a line: a pattern such as `"a/*/*"` is none.
fn without_comments(text: &str) -> String {
    let mut in_comment = false;
    let is_code = |line: &&str| {
        in_comment |= line.starts_with("/*");
        let skipped = in_comment || line.starts_with('#') || line.starts_with("//");
        in_comment &= !line.contains("*/");
        !skipped
    };
    text.lines().map(str::trim).filter(is_code).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings(name: &str, text: &str) -> usize {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".terraform.d")).unwrap();
        std::fs::write(home.path().join(name), text).unwrap();
        let environment = [("HOME", home.path().to_str().unwrap())].into_iter().collect();
        overriding(Path::new("/plugins"), &environment).len()
    }

    #[test]
    fn a_block_is_found_in_every_file_however_it_was_saved() {
        for name in [".terraformrc", ".tofurc", ".terraform.d/mirror.tfrc"] {
            assert_eq!(warnings(name, "\u{feff}/* a */\r\nprovider_installation {\r\n}"), 1);
        }
    }

    #[test]
    fn opentofus_own_folder_counts_only_while_home_has_no_settings() {
        let home = tempfile::tempdir().unwrap();
        let (at, path) = (|name| home.path().join(name), home.path().to_str().unwrap());
        std::fs::create_dir(at("opentofu")).unwrap();
        for name in ["opentofu/tofurc", "opentofu/mirror.tfrc"] {
            std::fs::write(at(name), "provider_installation {}").unwrap();
        }
        let environment = [("HOME", path), ("XDG_CONFIG_HOME", path)].into_iter().collect();
        let count = || overriding(Path::new("/plugins"), &environment).len();
        assert_eq!(count(), 2);
        std::fs::write(at(".terraformrc"), "").unwrap();
        assert_eq!(count(), 1);
        std::fs::create_dir(at(".terraform.d")).unwrap();
        assert_eq!(count(), 0);
    }

    #[test]
    fn a_block_that_is_commented_out_or_has_our_folder_is_no_obstacle() {
        assert_eq!(warnings(".terraformrc", "# provider_installation {}"), 0);
        assert_eq!(warnings(".terraformrc", "/*\nprovider_installation {}\n*/"), 0);
        assert_eq!(warnings(".tofurc", "provider_installation {\npath = \"/plugins\"\n}"), 0);
    }
}
