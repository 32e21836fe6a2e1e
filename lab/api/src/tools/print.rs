//! How the tools print a result.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::params::{Param, Params, boolean, text};

pub fn options() -> [Param; 5] {
    let format = text("output-format").one_of(&["text", "json", "json-pretty"]);
    [format, boolean("human-readable"), boolean("noborder"), boolean("noheader"), boolean("quiet")]
}

pub fn render(data: &Value, style: &Params) -> String {
    let is_set = |name: &str| style.get(name).is_some_and(|value| value == "1");
    let (header, rows) = match (style.get("output-format").map(String::as_str), data) {
        _ if is_set("quiet") || data.is_null() => return String::new(),
        (Some("json"), _) => return format!("{data}\n"),
        (Some("json-pretty"), _) => return pretty(data),
        (_, Value::Object(fields)) => {
            let fields = fields.iter().filter(|(_, value)| !value.is_null());
            let rows = fields.map(|(key, value)| vec![key.clone(), cell(value)]);
            (vec!["key".into(), "value".into()], rows.collect())
        }
        (_, Value::Array(items)) if items.is_empty() => return String::new(),
        (_, Value::Array(items)) => {
            let keys =
                items.iter().filter_map(Value::as_object).flat_map(|item| item.keys().cloned());
            let keys = Vec::from_iter(keys.collect::<BTreeSet<_>>());
            let rows = items
                .iter()
                .map(|item| keys.iter().map(|key| cell(&item[key])).collect())
                .collect();
            (keys, rows)
        }
        _ => return format!("{}\n", cell(data)),
    };
    table(Some(header).filter(|_| !is_set("noheader")), rows, !is_set("noborder"))
}

/// Perl's JSON indents by three and puts a space before the colon too.
fn pretty(data: &Value) -> String {
    let line = |line: &str| {
        let text = line.trim_start();
        let indent = " ".repeat((line.len() - text.len()) / 2 * 3);
        format!("{indent}{}\n", text.replacen("\": ", "\" : ", 1))
    };
    format!("{data:#}").lines().map(line).collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn table(header: Option<Vec<String>>, rows: Vec<Vec<String>>, has_border: bool) -> String {
    let has_header = header.is_some();
    let rows: Vec<_> = header.into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let rule = |[left, line, cross, right]: [&str; 4]| {
        let parts: Vec<_> = widths.iter().map(|width| line.repeat(width + 2)).collect();
        format!("{left}{}{right}\n", parts.join(cross))
    };
    let mut text = String::new();
    for (index, row) in rows.iter().enumerate() {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        if !has_border {
            text.extend([cells.join(" ").trim_end(), "\n"]);
            continue;
        }
        text += &rule(match index {
            0 => ["┌", "─", "┬", "┐"],
            1 if has_header => ["╞", "═", "╪", "╡"],
            _ => ["├", "─", "┼", "┤"],
        });
        text.extend(["│ ", &cells.join(" │ "), " │\n"]);
    }
    text.extend(has_border.then(|| rule(["└", "─", "┴", "┘"])));
    text
}
