//! A list from the API, as rabbitmqctl prints it: a table, JSON or CSV.

use serde_json::{Value, json};

use super::invocation::{Format, Invocation};
use super::output::{self, plain, text};
use super::{Outcome, Status};

/// Columns are words. `name=a/b` is a column whose field has another name, or lies deeper.
pub struct Listing {
    pub path: &'static str,
    /// Shown if none is asked for.
    pub usual: &'static str,
    pub others: &'static str,
}

/// The columns that hold an AMQP table.
const TABLES: [&str; 3] = ["arguments", "client_properties", "effective_policy_definition"];

type Column = (&'static str, &'static str);

fn columns(words: &'static str) -> impl Iterator<Item = Column> {
    words.split_whitespace().map(|word| word.split_once('=').unwrap_or((word, word)))
}

impl Listing {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        columns(self.usual).chain(columns(self.others)).map(|(name, _)| name)
    }

    pub fn print(&self, it: &Invocation) -> Outcome {
        let chosen = self.choose(&it.rest)?;
        let fields: Vec<_> = chosen.iter().map(|(_, field)| field.replace('/', ".")).collect();
        print_rows(it, &chosen, &it.list(&format!("{}?columns={}", self.path, fields.join(",")))?)
    }

    fn choose(&self, asked: &[String]) -> Outcome<Vec<Column>> {
        if asked.is_empty() {
            return Ok(columns(self.usual).collect());
        }
        let names = asked.iter().flat_map(|word| word.split(',')).filter(|name| !name.is_empty());
        let find = |name: &str| {
            let mut known = columns(self.usual).chain(columns(self.others));
            known.find(|column| column.0 == name).ok_or_else(|| {
                let known = self.names().collect::<Vec<_>>().join(" ");
                Status::Usage.because(format!("there is no column '{name}'; there are: {known}"))
            })
        };
        names.map(find).collect()
    }
}

pub fn print_columns(it: &Invocation, words: &'static str, rows: &[Value]) -> Outcome {
    print_rows(it, &columns(words).collect::<Vec<_>>(), rows)
}

fn print_rows(it: &Invocation, columns: &[Column], rows: &[Value]) -> Outcome {
    let mut out = String::new();
    if it.format == Format::Json {
        for (index, row) in rows.iter().enumerate() {
            let pair = |&(name, field): &Column| {
                format!("\"{name}\":{}", json_cell(name, cell(row, name, field)))
            };
            let object = plain(&columns.iter().map(pair).collect::<Vec<_>>().join(","));
            out += &format!("\n{}{{{object}}}", if index == 0 { "" } else { "," });
        }
        return output::write(format!("[{out}{}]\n", if rows.is_empty() { "" } else { "\n" }));
    }
    let mut add_line = |cells: &mut dyn Iterator<Item = String>| {
        let cells = cells.map(|cell| plain(&cell));
        let (cells, separator): (Vec<_>, _) = match it.format {
            Format::Csv => {
                (cells.map(|it| format!("\"{}\"", it.replace('"', "\"\""))).collect(), ",")
            }
            _ => (cells.collect(), "\t"),
        };
        out += &(cells.join(separator) + "\n");
    };
    if !(rows.is_empty() || it.has("silent") || it.has("no-table-headers")) {
        add_line(&mut columns.iter().map(|(name, _)| name.to_string()));
    }
    for row in rows {
        add_line(&mut columns.iter().map(|(name, field)| text_cell(name, &cell(row, name, field))));
    }
    output::write(out)
}

/// What stands in for an Erlang process id: a name, as one word.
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
            .map(|(key, it)| format!("{{{},{}}}", json!(key), erlang_term(it)))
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
