//! A list from the API, as rabbitmqctl prints it: a table, JSON or CSV.

use serde_json::{Value, json};

use super::invocation::{Format, Invocation};
use super::output::{self, escape, text};
use super::{Outcome, Status};

/// Column names are separated by spaces. `name=a/b` shows the field `b` of the object `a` as `name`.
pub struct Listing {
    pub path: &'static str,
    /// Shown if none is asked for.
    pub default_columns: &'static str,
    pub other_columns: &'static str,
}

/// The columns that hold an AMQP table.
const TABLES: [&str; 3] = ["arguments", "client_properties", "effective_policy_definition"];

type Column = (&'static str, &'static str);

fn columns(words: &'static str) -> impl Iterator<Item = Column> {
    words.split_whitespace().map(|word| word.split_once('=').unwrap_or((word, word)))
}

impl Listing {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        columns(self.default_columns).chain(columns(self.other_columns)).map(|(name, _)| name)
    }

    pub fn print(&self, ctl: &Invocation) -> Outcome {
        let chosen = self.choose(&ctl.rest)?;
        let fields: Vec<_> = chosen.iter().map(|(_, field)| field.replace('/', ".")).collect();
        print_rows(ctl, &chosen, &ctl.list(&format!("{}?columns={}", self.path, fields.join(",")))?)
    }

    fn choose(&self, asked: &[String]) -> Outcome<Vec<Column>> {
        if asked.is_empty() {
            return Ok(columns(self.default_columns).collect());
        }
        let names = asked.iter().flat_map(|word| word.split(',')).filter(|name| !name.is_empty());
        let find = |name: &str| {
            let mut known = columns(self.default_columns).chain(columns(self.other_columns));
            known.find(|column| column.0 == name).ok_or_else(|| {
                let known = self.names().collect::<Vec<_>>().join(" ");
                Status::Usage.because(format!("there is no column '{name}'; there are: {known}"))
            })
        };
        names.map(find).collect()
    }
}

pub fn print_columns(ctl: &Invocation, words: &'static str, rows: &[Value]) -> Outcome {
    print_rows(ctl, &columns(words).collect::<Vec<_>>(), rows)
}

fn print_rows(ctl: &Invocation, columns: &[Column], rows: &[Value]) -> Outcome {
    let mut out = String::new();
    if ctl.format == Format::Json {
        for (index, row) in rows.iter().enumerate() {
            let pair = |&(name, field): &Column| {
                format!("\"{name}\":{}", json_cell(name, cell(row, name, field)))
            };
            let object = escape(&columns.iter().map(pair).collect::<Vec<_>>().join(","));
            out += &format!("\n{}{{{object}}}", if index == 0 { "" } else { "," });
        }
        return output::write(format!("[{out}{}]\n", if rows.is_empty() { "" } else { "\n" }));
    }
    let mut add_line = |cells: &mut dyn Iterator<Item = String>| {
        let cells = cells.map(|cell| escape(&cell));
        let (cells, separator): (Vec<_>, _) = match ctl.format {
            Format::Csv => (cells.map(|cell| csv_cell(&cell)).collect(), ","),
            _ => (cells.collect(), "\t"),
        };
        out += &(cells.join(separator) + "\n");
    };
    if !(rows.is_empty() || ctl.has("silent") || ctl.has("no-table-headers")) {
        add_line(&mut columns.iter().map(|(name, _)| name.to_string()));
    }
    for row in rows {
        add_line(&mut columns.iter().map(|(name, field)| text_cell(name, &cell(row, name, field))));
    }
    output::write(out)
}

/// Quotes a cell. A spreadsheet would run text such as `=1+1` as a formula even so, unless it
/// starts with an apostrophe. A negative number is left as it is.
fn csv_cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        && !text.parse::<i64>().is_ok_and(i64::is_negative);
    format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
}

/// Stands in for an Erlang process id: the name of a connection or channel, without spaces.
pub fn pid(name: &Value) -> String {
    format!("<{}>", text(name).replace(' ', ""))
}

fn cell(row: &Value, name: &str, field: &str) -> Value {
    match (name, field.split('/').fold(row, |value, key| &value[key])) {
        ("source_kind", _) => "exchange".into(),
        (_, Value::Null) => "".into(),
        ("pid" | "channel_pid" | "connection", value) => pid(value).into(),
        (_, value) => value.clone(),
    }
}

fn text_cell(name: &str, value: &Value) -> String {
    match value {
        Value::Array(tags) if name == "tags" => {
            format!("[{}]", tags.iter().map(text).collect::<Vec<_>>().join(", "))
        }
        _ if TABLES.contains(&name) => erlang_term(value),
        _ if name == "value" => value.to_string(),
        _ => text(value),
    }
}

fn erlang_term(value: &Value) -> String {
    let items: Vec<_> = match value {
        Value::Array(items) => items.iter().map(erlang_term).collect(),
        Value::Object(table) => table
            .iter()
            .map(|(key, value)| format!("{{{},{}}}", json!(key), erlang_term(value)))
            .collect(),
        _ => return value.to_string(),
    };
    format!("[{}]", items.join(","))
}

fn json_cell(name: &str, value: Value) -> Value {
    match value {
        Value::Object(_) if name == "definition" => value.to_string().into(),
        Value::Object(table) if TABLES.contains(&name) => {
            table.iter().map(|(key, value)| json!([key, amqp_type(value), value])).collect()
        }
        _ => value,
    }
}

fn amqp_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "void",
        Value::Bool(_) => "bool",
        Value::Number(number) if number.is_f64() => "double",
        Value::Number(_) => "long",
        Value::String(_) => "longstr",
        Value::Array(_) => "array",
        Value::Object(_) => "table",
    }
}
