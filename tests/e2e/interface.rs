//! The public interface, against its record in `tests/interface`. A line that is gone is a break.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use pvelink_tests::terraform::{Project, home};
use pvelink_tests::{Run, checkout, lab, program};
use serde_json::Value;

type Lines = BTreeSet<String>;

#[track_caller]
fn holds(name: &str, found: &Lines) {
    let file = checkout().join(format!("tests/interface/{name}.txt"));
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

/// The flags, their fixed values and the variables that the help of `command` names.
fn describe(command: &str, lines: &mut Lines) {
    let mut help = Command::new(program("pvelink"));
    let help = help.args(command.split(' ').skip(1)).arg("-h").succeeds().stdout;
    let section = help.split_once("\nCommands:\n").map_or("", |(_, rest)| rest);
    let entries = section.lines().take_while(|line| !line.is_empty());
    let names = entries.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(!names.is_empty() || help.contains("\nExample"), "`{command}` has no example");
    for name in names {
        describe(&format!("{command} {name}"), lines);
    }

    let (options, mut flag) = (help.split("\nExample").next().unwrap(), "");
    let mut own = vec![String::new()];
    for line in options.lines().skip_while(|line| !line.starts_with("Usage:")) {
        if line.starts_with("  -") || line.starts_with("      --") {
            let words = line.split_whitespace().take_while(|word| word.starts_with('-'));
            for word in words {
                flag = word.split(['[', ',', '.', '=']).next().unwrap();
                own.push(flag.into());
            }
        }
        let words = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_ours =
            |word: &&str| ["PM_", "PVELINK_", "CONTROLLER_"].iter().any(|it| word.starts_with(it));
        own.extend(
            words.filter(is_ours).filter(|_| !flag.is_empty()).map(|name| format!("${name}")),
        );
    }
    let unwrapped = options.split_whitespace().collect::<Vec<_>>().join(" ");
    for values in unwrapped.split("[possible values: ").skip(1) {
        own.extend(values.split(']').next().unwrap().split(", ").map(|value| format!("={value}")));
    }
    // Every command has the program's own.
    own.retain(|word| word.is_empty() || !lines.contains(&format!("pvelink {word}")));
    lines.extend(own.iter().map(|word| format!("{command} {word}").trim_end().to_owned()));
}

#[test]
fn no_command_flag_or_variable_has_gone_and_each_command_has_an_example() {
    let mut lines = Lines::new();
    // The first pass is only to learn the flags that every command shares.
    describe("pvelink", &mut lines);
    lines.retain(|line| line.split(' ').count() <= 2);
    describe("pvelink", &mut lines);
    holds("commands", &lines);
}

/// Numbered siblings, such as `scsi0` to `scsi30`, share their lines.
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
fn no_argument_or_attribute_of_the_provider_has_gone_or_changed() {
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
        holds("provider", &lines);
    });
}

/// Each path to a value, with that value's type.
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
fn no_field_of_the_json_or_of_a_profile_has_gone_or_changed() {
    lab(&["--guests", "2"], |lab| {
        lab.control(&["stop", "201"]);
        lab.pvelink(&["setup"]).succeeds();
        let snippet = home().join("a.yml");
        fs::write(&snippet, "#cloud-config\nhostname: a\n").unwrap();
        lab.pvelink(&["snippet", "put"]).arg(snippet).succeeds();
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
        holds("json", &lines);

        let profile = fs::read_to_string(home().join(".config/pvelink/config.toml")).unwrap();
        let keys = profile.lines().filter_map(|line| match line.split_once(" = ") {
            Some(("version", _)) => Some(line),
            Some((key, _)) => Some(key),
            None => line.starts_with('[').then_some(line),
        });
        holds("profile", &keys.map(Into::into).collect());
    });
}
