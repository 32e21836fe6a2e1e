//! Compares the public interface with its record in `tests/interface`. A missing line is a breaking
//! change.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use pvelink_model::{AddressSource, GuestKind, PrimaryReason, ProblemCode};
use pvelink_tests::terraform::{Project, home};
use pvelink_tests::{Run, lab, program, repo_root};
use serde_json::{Value, from_value};

type Lines = BTreeSet<String>;

/// Compares `found` with `tests/interface/NAME.txt`. `PVELINK_TEST_UPDATE` records new lines.
#[track_caller]
fn assert_matches_record(name: &str, found: &Lines) {
    let file = repo_root().join(format!("tests/interface/{name}.txt"));
    let recorded: Lines = fs::read_to_string(&file).unwrap().lines().map(Into::into).collect();
    let gone: Vec<_> = recorded.difference(found).collect();
    assert!(gone.is_empty(), "this breaks a promise to users: {gone:#?}");
    let new: Vec<_> = found.difference(&recorded).collect();
    if std::env::var_os("PVELINK_TEST_UPDATE").is_some() {
        fs::write(file, found.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    } else {
        assert!(new.is_empty(), "{new:#?} are not recorded\nfix: set PVELINK_TEST_UPDATE=1");
    }
}

/// Hidden commands that are still public, because users' saved SSH configs call them.
const HIDDEN: [&str; 2] = ["pvelink ssh-proxy", "pvelink ssh-host-key"];

/// The short help, with no line wrapped.
fn help(command: &str) -> String {
    let mut help = Command::new(program("pvelink"));
    help.args(command.split(' ').skip(1)).arg("-h").env("COLUMNS", "9999").succeeds().stdout
}

fn subcommands(command: &str, help: &str) -> Vec<String> {
    let section = help.split_once("\nCommands:\n").map_or("", |(_, rest)| rest);
    let names = section.lines().map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    names
        .filter(|name| !["", "help"].contains(name))
        .map(|name| format!("{command} {name}"))
        .collect()
}

/// `command` and all its subcommands, each with its help text.
fn helps(command: &str) -> Vec<(String, String)> {
    let help = help(command);
    let below = subcommands(command, &help).into_iter().flat_map(|command| helps(&command));
    [(command.to_owned(), help)].into_iter().chain(below).collect()
}

/// The commands that have no subcommands.
pub fn leaf_commands() -> Lines {
    let all = helps("pvelink").into_iter();
    all.filter(|(command, help)| subcommands(command, help).is_empty()).map(|it| it.0).collect()
}

/// One line for each argument, flag, possible value, default and environment variable in a help
/// text.
fn interface_lines(help: &str) -> Lines {
    let mut lines = Lines::new();
    let entries = help.split("\nExample").next().unwrap().lines();
    let entries = entries.filter_map(|line| Some(line.strip_prefix("  ")?.trim_start()));
    let mut arguments = 0;
    for entry in entries.filter(|entry| entry.starts_with(['-', '<', '['])) {
        let form = entry.split("  ").next().unwrap();
        let flags = form.split(' ').take_while(|word| word.starts_with('-'));
        let mut names: Vec<_> =
            flags.map(|word| word.split(['[', ',', '.', '=']).next().unwrap().to_owned()).collect();
        if names.is_empty() {
            arguments += 1;
            names.push(format!("#{arguments}"));
            lines.extend(form.starts_with('[').then(|| format!("#{arguments} optional")));
            lines.extend(form.ends_with("...").then(|| format!("#{arguments} repeats")));
        }
        let name = names.last().unwrap();
        let after = |label: &str| Some(entry.split_once(label)?.1.split_once(']')?.0);
        let values = after("[possible values: ").into_iter().flat_map(|list| list.split(", "));
        lines.extend(values.map(|value| format!("{name}={value}")));
        // A default of several words is a description and not a value, so it may be reworded.
        let default = after("[default: ").filter(|default| !default.contains(' '));
        lines.extend(default.map(|default| format!("{name} defaults to {default}")));
        lines.extend(names);
    }
    let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_ours =
        |word: &&str| ["PM_", "PVELINK_", "CONTROLLER_"].iter().any(|it| word.starts_with(it));
    lines.extend(words.filter(is_ours).map(|name| format!("${name}")));
    lines
}

#[test]
fn no_command_argument_default_or_variable_is_removed() {
    let (mut lines, shared) = (Lines::new(), interface_lines(&help("pvelink")));
    let hidden = HIDDEN.map(|command| (command.to_owned(), help(command)));
    for (command, help) in helps("pvelink").into_iter().chain(hidden) {
        let own = interface_lines(&help).into_iter();
        let own = own.filter(|line| command == "pvelink" || !shared.contains(line));
        lines.extend(own.map(|line| format!("{command} {line}")));
        lines.insert(command);
    }
    assert_matches_record("commands", &lines);
}

#[test]
fn each_command_has_an_example_that_fits_in_80_columns() {
    for (command, help) in helps("pvelink") {
        let (_, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("{command}"));
        let lines: Vec<_> = examples.lines().skip(1).take_while(|line| !line.is_empty()).collect();
        let last = command.rsplit(' ').next().unwrap();
        assert!(lines.iter().any(|line| line.contains(last)), "{command}: {lines:#?}");
        assert!(lines.iter().all(|line| line.len() <= 80), "{command}: {lines:#?}");
    }
}

#[test]
fn no_enum_value_of_the_json_output_is_removed() {
    /// Gets an enum's variants from the error that serde gives for an unknown one.
    fn words<T>(field: &str, refusal: serde_json::Result<T>) -> Vec<String> {
        let refusal = refusal.err().unwrap().to_string();
        refusal.split('`').skip(3).step_by(2).map(|word| format!("{field} {word}")).collect()
    }
    let unknown = || Value::from("?");
    let all = [
        words("code", from_value::<ProblemCode>(unknown())),
        words("primary", from_value::<PrimaryReason>(unknown())),
        words("source", from_value::<AddressSource>(unknown())),
        words("type", from_value::<GuestKind>(unknown())),
    ];
    assert_matches_record("words", &all.into_iter().flatten().collect());
}

/// Adds a line for each attribute and block of a schema. Numbered siblings, such as `scsi0` to
/// `scsi30`, share one line.
fn flatten(path: &str, block: &Value, lines: &mut Lines) {
    let stem = |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
    for members in ["attributes", "block_types"].iter().filter_map(|it| block[it].as_object()) {
        for (name, member) in members {
            let path = match members.keys().filter(|other| stem(other) == stem(name)).count() {
                1 => format!("{path}.{name}"),
                count => format!("{path}.{}[{count}]", stem(name)),
            };
            let facts = ["required", "optional", "computed", "sensitive"];
            let facts = facts.iter().filter(|fact| member[fact] == true);
            let kind = member.get("type").unwrap_or(&member["nesting_mode"]).to_string();
            let words = [path.clone(), kind.replace('"', "")].into_iter();
            lines.insert(words.chain(facts.map(ToString::to_string)).collect::<Vec<_>>().join(" "));
            flatten(&path, &member["block"], lines);
        }
    }
}

#[test]
fn no_provider_argument_or_attribute_is_removed_or_changed() {
    lab(&[], |lab| {
        lab.pvelink(&["provider", "install"]).succeeds();
        let [current, older] = ["3.0.2", "2.9.14"].map(|version| {
            let project = Project::new("terraform", version);
            let pinned =
                format!(r#"proxmox = {{ source = "pvelink/proxmox", version = "{version}" }}"#);
            project.write_file(
                "versions.tf",
                &format!("terraform {{\nrequired_providers {{\n{pinned}\n}}\n}}\n"),
            );
            let schemas = project.command(&["providers", "schema", "-json"]).succeeds().json();
            let provider = &schemas["provider_schemas"]["registry.terraform.io/pvelink/proxmox"];
            let mut lines = Lines::new();
            flatten("provider", &provider["provider"]["block"], &mut lines);
            for (key, prefix) in [("resource_schemas", ""), ("data_source_schemas", "data.")] {
                for (name, schema) in provider[key].as_object().unwrap() {
                    flatten(&format!("{prefix}{name}"), &schema["block"], &mut lines);
                }
            }
            lines
        });
        let only = |one: &Lines, other, label| {
            one.difference(other).map(|line| format!("{line} ({label})")).collect::<Vec<_>>()
        };
        let mut lines: Lines = current.intersection(&older).cloned().collect();
        lines.extend([only(&current, &older, "current"), only(&older, &current, "older")].concat());
        assert_matches_record("provider", &lines);
    });
}

/// Adds a line for each leaf of a JSON value, with its path and its type.
fn shape(path: &str, value: &Value, lines: &mut Lines) {
    let kind = match value {
        Value::Array(items) => {
            return items.iter().for_each(|it| shape(&format!("{path}[]"), it, lines));
        }
        Value::Object(entries) => {
            return entries.iter().for_each(|(key, it)| shape(&format!("{path}.{key}"), it, lines));
        }
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    lines.insert(format!("{path} {kind}"));
}

#[test]
fn no_json_field_profile_key_or_exit_status_is_removed_or_changed() {
    lab(&["--guests", "2"], |lab| {
        lab.control(&["stop", "201"]);
        lab.pvelink(&["setup"]).succeeds();
        let snippet = home().join("a.yml");
        fs::write(&snippet, "#cloud-config\nhostname: a\n").unwrap();
        lab.pvelink(&["snippet", "put"]).arg(snippet).succeeds();
        let config = lab.file("pve", "/etc/pve/nodes/pve/qemu-server/201.conf");
        let more = "tags: web\ncicustom: vendor=local:snippets/a.yml\n";
        lab.define_vm("pve", 201, &(fs::read_to_string(config).unwrap() + more));
        let mut lines = Lines::new();
        for command in [
            "ip --format json",
            "ip --format map",
            "inventory --list",
            "snippet list --format json",
            "template list --format json",
        ] {
            let output = lab.pvelink(&command.split(' ').collect::<Vec<_>>()).succeeds();
            shape(&format!("{command}: "), &output.json(), &mut lines);
        }
        assert_matches_record("json", &lines);

        let profile = fs::read_to_string(home().join(".config/pvelink/config.toml")).unwrap();
        let keys = profile.lines().filter_map(|line| match line.split_once(" = ") {
            Some(("version", _)) => Some(line),
            Some((key, _)) => Some(key),
            None => line.starts_with('[').then_some(line),
        });
        assert_matches_record("profile", &keys.map(Into::into).collect());

        let exports = lab.pvelink(&["setup", "--name", "ci", "--export=env"]).succeeds().stdout;
        let names = exports.lines().filter_map(|line| Some(line.split_once('=')?.0.to_owned()));
        assert_matches_record("exports", &names.collect());

        let refusal = lab.pvelink(&["external"]).begin_with(r#"{"?": ""}"#).outcome().stderr;
        let keys = refusal.trim().split_once("\nfix: use ").unwrap().1.split(", ");
        assert_matches_record("query", &keys.map(Into::into).collect());

        let statuses = [
            "ip",
            "ip 200",
            "ip 201",
            "ip 999",
            "ip --no-such-flag",
            "ip --ssh root@pve:1",
            "inventory 201",
            "inventory 201 --list",
            "ssh 201",
            "snippet rm a.yml",
        ]
        .map(|command| {
            let outcome = lab.pvelink(&command.split(' ').collect::<Vec<_>>()).outcome();
            format!("{command}: {}", outcome.status.unwrap())
        });
        assert_matches_record("statuses", &statuses.into());
    });
}
