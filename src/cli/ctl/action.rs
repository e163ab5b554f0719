//! What a row of the command table can say, and how it is carried out.

use serde_json::{Value, json};

use super::api::Reply;
use super::invocation::{Format, Invocation};
use super::listing::Listing;
use super::{Outcome, Status, output};

pub struct Command {
    /// Its name and its grammar; see [`Invocation`].
    pub usage: &'static str,
    pub banner: &'static str,
    /// What must exist, looked up before anything changes.
    pub needs: &'static [Need],
    pub action: Action,
    /// How it exits if the request finds nothing, and what it then says.
    pub if_absent: (Status, &'static str),
    pub farewell: &'static str,
}

/// A path, and how to exit and what to say if nothing is there.
pub type Need = (&'static str, Status, &'static str);

/// The words that go into a request's body, under their own names.
type Fields = &'static [&'static str];

pub enum Action {
    List(Listing),
    Get(&'static str),
    Put(&'static str, Fields),
    /// A PUT of this JSON.
    Set(&'static str, &'static str),
    Delete(&'static str),
    Run(fn(&Invocation) -> Outcome),
}

impl Command {
    pub const fn new(usage: &'static str, banner: &'static str, action: Action) -> Self {
        let if_absent = (Status::Unavailable, "virtual host '<vhost>' does not exist");
        Self { usage, banner, needs: &[], action, if_absent, farewell: "" }
    }

    pub const fn needing(self, needs: &'static [Need]) -> Self {
        Self { needs, ..self }
    }

    pub const fn if_absent(self, status: Status, reason: &'static str) -> Self {
        Self { if_absent: (status, reason), ..self }
    }

    pub const fn then(self, farewell: &'static str) -> Self {
        Self { farewell, ..self }
    }
}

pub fn perform(it: &Invocation) -> Outcome {
    it.announce(it.command.banner)?;
    for &(path, status, reason) in it.command.needs {
        it.ask("GET", path, &Value::Null)?.expect(|| status.because(it.fill(reason)))?;
    }
    match it.command.action {
        Action::List(ref listing) => return listing.print(it),
        Action::Run(run) => run(it)?,
        Action::Get(path) => drop(it.get(path)?),
        Action::Put(path, fields) => drop(it.call("PUT", path, &it.fields(fields)?)?),
        Action::Set(path, body) => {
            it.call("PUT", path, &body.parse().expect("JSON in the table"))?;
        }
        Action::Delete(path) => drop(it.call("DELETE", path, &Value::Null)?),
    }
    if it.format == Format::Json && !matches!(it.command.action, Action::Run(_)) {
        output::line(json!({"node": it.word("node"), "result": "ok"}).to_string())?;
    }
    it.announce(it.command.farewell)
}

/// Requests. A path is a template, and finding nothing ends the command as its row says.
impl Invocation {
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Outcome<Value> {
        let (status, reason) = self.command.if_absent;
        self.ask(method, path, body)?.expect(|| status.because(self.fill(reason)))
    }

    pub fn get(&self, path: &str) -> Outcome<Value> {
        self.call("GET", path, &Value::Null)
    }

    pub fn list(&self, path: &str) -> Outcome<Vec<Value>> {
        Ok(if let Value::Array(items) = self.get(path)? { items } else { Vec::new() })
    }

    /// Whatever the answer is.
    pub fn ask(&self, method: &str, path: &str, body: &Value) -> Outcome<Reply> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.api.request(method, &self.path(path)?, "", body.as_bytes())
    }

    pub fn fields(&self, names: Fields) -> Outcome<Value> {
        let mut fields = json!({});
        for &name in names {
            let Some(word) = self.word(name).or(self.word(&name.replace('_', "-"))) else {
                continue;
            };
            fields[name] = match name {
                "definition" | "value" | "priority" => self.json(name)?,
                "tags" => word.split(',').map(str::trim).filter(|tag| !tag.is_empty()).collect(),
                _ => word.into(),
            };
        }
        Ok(fields)
    }
}
