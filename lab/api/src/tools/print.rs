//! Formats the results that the tools print.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::endpoint::ApiEndpoint;
use crate::params::{Param, Params, boolean, text};

/// The columns of the lists that `pveum` prints. Any other list shows the keys that it has.
const COLUMNS: [(&str, &str); 4] = [
    ("/access/acl", "path roleid type ugid propagate"),
    ("/access/roles", "roleid privs special"),
    (
        "/access/users",
        "userid comment email enable expire firstname groups keys lastname realm-type \
         tfa-locked-until tokens totp-locked",
    ),
    ("/access/users/{userid}/token", "tokenid comment expire privsep"),
];

pub fn options() -> [Param; 5] {
    let format = text("output-format").one_of(&["text", "json", "json-pretty"]);
    [format, boolean("human-readable"), boolean("noborder"), boolean("noheader"), boolean("quiet")]
}

pub fn render(endpoint: &ApiEndpoint, data: &Value, style: &Params) -> String {
    let is_set = |name: &str| style.get(name).is_some_and(|value| value == "1");
    let table = |header: &[&str], rows: Vec<Vec<String>>| {
        TextTable::new(header, rows).draw(!is_set("noheader"), !is_set("noborder"))
    };
    match (style.get("output-format").map(String::as_str), data) {
        _ if is_set("quiet") || data.is_null() && endpoint.method != "GET" => String::new(),
        (Some("json"), _) => format!("{data}\n"),
        (Some("json-pretty"), _) => pretty(data),
        (_, Value::Object(paths)) if endpoint.path == "/access/permissions" => {
            let rows = paths.iter().map(|(path, held)| vec![path.clone(), privileges(held)]);
            table(&["ACL path", "Permissions"], rows.collect())
                + "Permissions marked with '(*)' have the 'propagate' flag set.\n"
        }
        (_, Value::Object(fields)) => {
            let fields = fields.iter().filter(|(_, value)| !value.is_null());
            table(
                &["key", "value"],
                fields.map(|(key, value)| vec![key.clone(), cell(value)]).collect(),
            )
        }
        (_, Value::Array(items)) if items.is_empty() => String::new(),
        (_, Value::Array(items)) => {
            let keys = items
                .iter()
                .filter_map(Value::as_object)
                .flat_map(|item| item.keys().map(String::as_str));
            let columns: Vec<_> = match COLUMNS.iter().find(|(path, _)| *path == endpoint.path) {
                Some((_, columns)) => columns.split(' ').collect(),
                None => keys.collect::<BTreeSet<_>>().into_iter().collect(),
            };
            table(
                &columns,
                items
                    .iter()
                    .map(|item| columns.iter().map(|key| cell(&item[key])).collect())
                    .collect(),
            )
        }
        _ => format!("{}\n", cell(data)),
    }
}

/// Perl's JSON indents by three and puts a space before the colon too.
fn pretty(data: &Value) -> String {
    let mut text = String::new();
    for line in format!("{data:#}").lines() {
        let indent = (line.len() - line.trim_start().len()) / 2 * 3;
        text.extend([&" ".repeat(indent), &line.trim_start().replacen("\": ", "\" : ", 1), "\n"]);
    }
    text
}

fn privileges(held: &Value) -> String {
    let held = held.as_object().into_iter().flatten();
    held.flat_map(|(name, propagates)| {
        [name.as_str(), if *propagates == 1 { " (*)\n" } else { "\n" }]
    })
    .collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

struct TextTable {
    /// The rows, starting with the header.
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
}

impl TextTable {
    fn new(header: &[&str], mut rows: Vec<Vec<String>>) -> Self {
        rows.insert(0, header.iter().map(ToString::to_string).collect());
        let width = |column: usize| {
            rows.iter().flat_map(|row| row[column].lines()).map(|line| line.chars().count()).max()
        };
        let widths = (0..header.len()).filter_map(width).collect();
        Self { rows, widths }
    }

    /// The borders are those for a UTF-8 locale.
    fn draw(&self, has_header: bool, has_border: bool) -> String {
        let rule = |[left, line, cross, right]: [&str; 4]| {
            let parts: Vec<_> = self.widths.iter().map(|width| line.repeat(width + 2)).collect();
            has_border.then(|| format!("{left}{}{right}\n", parts.join(cross)))
        };
        let [left, between, right] =
            if has_border { ["│ ", " │ ", " │\n"] } else { ["", " ", "\n"] };
        let mut text = String::new();
        for (index, row) in self.rows.iter().skip(usize::from(!has_header)).enumerate() {
            text.extend(rule(match index {
                0 => ["┌", "─", "┬", "┐"],
                1 if has_header => ["╞", "═", "╪", "╡"],
                _ => ["├", "─", "┼", "┤"],
            }));
            for line in 0..row.iter().map(|cell| cell.lines().count()).max().unwrap_or(1) {
                let cells = row.iter().enumerate().map(|(column, cell)| {
                    let (cell, width) =
                        (cell.lines().nth(line).unwrap_or_default(), self.widths[column]);
                    match self.rows[0][column].as_str() {
                        "expire" => format!("{cell:>width$}"),
                        _ if !has_border && column + 1 == row.len() => cell.to_owned(),
                        _ => format!("{cell:width$}"),
                    }
                });
                text.extend([left, &cells.collect::<Vec<_>>().join(between), right]);
            }
        }
        text.extend(rule(["└", "─", "┴", "┘"]));
        text
    }
}
