//! Editing configuration files. They are parsed only to find the place, so that every
//! other byte stays.

use std::ops::Range;

use hcl_edit::Span;
use hcl_edit::expr::{Expression, ObjectKey};
use hcl_edit::parser::{Error, parse_body, parse_expr};

use super::{MigrationDirection, is_address_of};

/// An entry of `required_providers`: where the insides of its strings are.
struct Requirement {
    source: Range<usize>,
    version: Option<Range<usize>>,
}

/// As long as `text`, but with no byte order mark for the parser to stumble on.
pub fn parsable(text: &str) -> String {
    text.strip_prefix('\u{feff}').map_or(text.to_owned(), |rest| format!("   {rest}"))
}

/// The entries of an object, or of a list of objects, as JSON has blocks.
fn entries(object: &Expression) -> Vec<(&str, &Expression)> {
    fn name(key: &ObjectKey) -> Option<&str> {
        key.as_ident().map(hcl_edit::Ident::as_str).or(key.as_expr().and_then(Expression::as_str))
    }
    match object {
        Expression::Array(items) => items.iter().flat_map(entries).collect(),
        Expression::Object(object) => {
            object.iter().filter_map(|(key, value)| Some((name(key)?, value.expr()))).collect()
        }
        _ => Vec::new(),
    }
}

fn below<'a>(object: &'a Expression, key: &'a str) -> impl Iterator<Item = &'a Expression> {
    entries(object).into_iter().filter(move |(name, _)| *name == key).map(|(_, value)| value)
}

fn requirements(text: &str, is_json: bool, provider: &str) -> Result<Vec<Requirement>, Error> {
    // JSON is an HCL expression, which may have no space around it.
    let parsed = parsable(text);
    let skipped = if is_json { parsed.len() - parsed.trim_start().len() } else { 0 };
    let requirement = |(name, entry): (&str, &Expression)| {
        let string = |key| {
            let span = below(entry, key).find(|it| it.is_str())?.span()?;
            Some(skipped + span.start + 1..skipped + span.end - 1)
        };
        let source =
            string("source").filter(|source| is_address_of(&text[source.clone()], provider))?;
        // Under this name ours stands beside another provider, and has always been there.
        (name != "pvelink" || provider == MigrationDirection::ToTelmate.to())
            .then(|| Requirement { source, version: string("version") })
    };
    if is_json {
        let root = parse_expr(parsed.trim())?;
        let blocks = below(&root, "terraform").flat_map(|it| below(it, "required_providers"));
        return Ok(blocks.flat_map(entries).filter_map(requirement).collect());
    }
    let body = parse_body(&parsed)?;
    let blocks =
        body.get_blocks("terraform").flat_map(|it| it.body.get_blocks("required_providers"));
    let entries = blocks.flat_map(|it| it.body.attributes()).map(|it| (it.key.as_str(), &it.value));
    Ok(entries.filter_map(requirement).collect())
}

/// `text` with the other provider as its `source`, and kept below version 3 if a `pin` is given.
pub fn moved(
    text: &str,
    is_json: bool,
    direction: MigrationDirection,
    pin: Option<&str>,
) -> Result<String, Error> {
    let mut edits = Vec::new();
    if text.to_lowercase().contains(direction.from()) {
        for Requirement { source, version } in requirements(text, is_json, direction.from())? {
            edits
                .push((source.end - direction.from().len()..source.end, direction.to().to_owned()));
            match (pin, version) {
                (Some(_), Some(version)) => {
                    edits.push((version.end..version.end, ", < 3.0.0".to_owned()));
                }
                (Some(pin), None) => edits.extend(version_beside(text, &source, is_json, pin)),
                (None, _) => {}
            }
        }
    }
    Ok(spliced(text, edits))
}

/// `text` with each range replaced. The ranges do not overlap.
pub fn spliced(text: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut text = text.to_owned();
    for (range, new) in edits {
        text.replace_range(range, &new);
    }
    text
}

/// On a line of its own, laid out as `fmt` would, if `source` has one.
fn version_beside(
    text: &str,
    source: &Range<usize>,
    is_json: bool,
    pin: &str,
) -> Vec<(Range<usize>, String)> {
    let (start, after) = (text[..source.start].rfind('\n').map_or(0, |at| at + 1), source.end + 1);
    let end = text[after..].find(['\r', '\n']).map_or(text.len(), |at| after + at);
    let (before, rest) =
        (&text[start..source.start], text[after..end].trim_start_matches([' ', '\t', ',']));
    let indent = &before[..before.len() - before.trim_start().len()];
    if is_json {
        return vec![(after..after, format!(", \"version\": \"{pin}\""))];
    } else if !before.trim_start().starts_with("source")
        || !(rest.is_empty() || rest.starts_with('#') || rest.starts_with("//"))
    {
        return vec![(after..after, format!(", version = \"{pin}\""))];
    }
    let newline = if text[end..].starts_with('\r') { "\r\n" } else { "\n" };
    let gap = start + indent.len() + "source".len();
    let aligned = text[gap..].starts_with(" =").then(|| (gap..gap, " ".to_owned()));
    aligned
        .into_iter()
        .chain([(end..end, format!("{newline}{indent}version = \"{pin}\""))])
        .collect()
}

/// Whether a file may have a `module` block of that name.
pub fn may_call(text: &str, is_json: bool, module: &str) -> bool {
    let calls = |body: hcl_edit::structure::Body| {
        body.get_blocks("module").any(|it| it.has_labels(&[module]))
    };
    text.contains(module) && (is_json || parse_body(&parsable(text)).ok().is_none_or(calls))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn over(text: &str, pin: Option<&str>) -> String {
        moved(text, text.contains("\"terraform\""), MigrationDirection::FromTelmate, pin).unwrap()
    }

    fn required(entry: &str) -> String {
        format!("terraform {{\n  required_providers {{\n    proxmox = {entry}\n  }}\n}}\n")
    }

    #[test]
    fn only_a_required_source_changes_however_the_file_was_saved() {
        let text = "# source = \"telmate/proxmox\" é\nlocals {\n  source = \"telmate/proxmox\"\n  \
            note = <<-EOT\n    source = \"telmate/proxmox\"\n  EOT\n}\n"
            .to_owned()
            + &required("{ /* x */ source=\"SOURCE\" , version = \"2.9.14\" } // telmate/proxmox");
        let forms = [
            text.clone(),
            text.replace('\n', "\r\n"),
            format!("\u{feff}{text}"),
            text.trim_end().to_owned(),
        ];
        for text in forms {
            for host in ["", "Registry.terraform.io/"] {
                let with = |source: &str| text.replace("SOURCE", &format!("{host}{source}"));
                assert_eq!(over(&with("Telmate/proxmox"), None), with("pvelink/proxmox"));
            }
            let mirror = text.replace("SOURCE", "mirror.example/telmate/proxmox");
            assert_eq!(over(&mirror, None), mirror);
        }
    }

    #[test]
    fn json_is_edited_in_place() {
        let json = |entry: &str| {
            format!(
                "\u{feff}\n{{\n \"terraform\": [{{\"required_providers\": {{\n  \"pve\": {{{entry}}}\n }}}}],\n \"locals\": {{\"a\": \"${{var.b}}\", \"c\": null}}\n}}\n"
            )
        };
        assert_eq!(
            over(&json(r#""source": "telmate/proxmox""#), Some("2.9.14")),
            json(r#""source": "pvelink/proxmox", "version": "2.9.14""#)
        );
    }

    #[test]
    fn a_pin_is_added_in_the_style_of_its_entry() {
        let pinned = |entry: &str| over(&required(entry), Some("2.9.14"));
        assert_eq!(
            pinned("{\n      source = \"telmate/proxmox\" # why\n    }"),
            required(
                "{\n      source  = \"pvelink/proxmox\" # why\n      version = \"2.9.14\"\n    }"
            )
        );
        assert_eq!(
            pinned(r#"{ source = "telmate/proxmox" }"#),
            required(r#"{ source = "pvelink/proxmox", version = "2.9.14" }"#)
        );
        assert_eq!(
            pinned(r#"{ version = ">= 2.9", source = "telmate/proxmox" }"#),
            required(r#"{ version = ">= 2.9, < 3.0.0", source = "pvelink/proxmox" }"#)
        );
    }

    #[test]
    fn ours_stays_on_the_way_back_where_it_stood_beside_telmates() {
        let both = |first: &str| {
            required(&format!(
                "{{ source = \"{first}\" }}\n    pvelink = {{ source = \"pvelink/proxmox\" }}"
            ))
        };
        assert_eq!(
            moved(&both("pvelink/proxmox"), false, MigrationDirection::ToTelmate, None).unwrap(),
            both("telmate/proxmox")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn comments_survive_there_and_back(a in "[^\r\n]{0,20}", b in "[^*]{0,20}", gap in "[ \t]{0,3}") {
            let text = format!("#{a}\n") + &required(&format!("{{ /*{b}*/\n{gap}source{gap}={gap}\"telmate/proxmox\"{gap}//{a}\n}}"));
            let there = moved(&text, false, MigrationDirection::FromTelmate, None).unwrap();
            prop_assert_eq!(&there, &text.replace("telmate/", "pvelink/"));
            prop_assert_eq!(moved(&there, false, MigrationDirection::ToTelmate, None).unwrap(), text.clone());
            prop_assert!(parse_body(&moved(&text, false, MigrationDirection::FromTelmate, Some("2.9.14")).unwrap()).is_ok());
        }
    }
}
