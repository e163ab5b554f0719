//! The type of a row in the command table, and running a command.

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
    pub prerequisites: &'static [Prerequisite],
    pub action: Action,
    /// How it exits if the request finds nothing, and what it then says.
    pub if_absent: (Status, &'static str),
    pub success_message: &'static str,
}

/// A path, and how to exit and what to say if nothing is there.
pub type Prerequisite = (&'static str, Status, &'static str);

/// The names of the arguments that go into a request's JSON body.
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
        Self { usage, banner, prerequisites: &[], action, if_absent, success_message: "" }
    }

    pub const fn requiring(self, prerequisites: &'static [Prerequisite]) -> Self {
        Self { prerequisites, ..self }
    }

    pub const fn if_absent(self, status: Status, reason: &'static str) -> Self {
        Self { if_absent: (status, reason), ..self }
    }

    pub const fn on_success(self, success_message: &'static str) -> Self {
        Self { success_message, ..self }
    }
}

pub fn perform(ctl: &Invocation) -> Outcome {
    ctl.announce(ctl.command.banner)?;
    for &(path, status, reason) in ctl.command.prerequisites {
        ctl.try_call("GET", path, &Value::Null)?.into_body(|| status.because(ctl.fill(reason)))?;
    }
    match ctl.command.action {
        Action::List(ref listing) => return listing.print(ctl),
        Action::Run(run) => run(ctl)?,
        Action::Get(path) => drop(ctl.get(path)?),
        Action::Put(path, fields) => drop(ctl.call("PUT", path, &ctl.fields(fields)?)?),
        Action::Set(path, body) => {
            ctl.call("PUT", path, &body.parse().expect("JSON in the table"))?;
        }
        Action::Delete(path) => drop(ctl.call("DELETE", path, &Value::Null)?),
    }
    if ctl.format == Format::Json && !matches!(ctl.command.action, Action::Run(_)) {
        output::line(json!({"node": ctl.argument("node"), "result": "ok"}).to_string())?;
    }
    ctl.announce(ctl.command.success_message)
}

/// Requests to the API. Each `path` is a template. A 404 fails with the command's `if_absent`.
impl Invocation {
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Outcome<Value> {
        self.body_of(self.try_call(method, path, body)?)
    }

    pub fn body_of(&self, reply: Reply) -> Outcome<Value> {
        let (status, reason) = self.command.if_absent;
        reply.into_body(|| status.because(self.fill(reason)))
    }

    pub fn get(&self, path: &str) -> Outcome<Value> {
        self.call("GET", path, &Value::Null)
    }

    pub fn list(&self, path: &str) -> Outcome<Vec<Value>> {
        Ok(if let Value::Array(items) = self.get(path)? { items } else { Vec::new() })
    }

    /// Like `call`, but returns the reply whatever its status.
    pub fn try_call(&self, method: &str, path: &str, body: &Value) -> Outcome<Reply> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.api.request(method, &self.path(path)?, "", body.as_bytes())
    }

    pub fn fields(&self, names: Fields) -> Outcome<Value> {
        let mut fields = json!({});
        for &name in names {
            let Some(word) = self.argument(name).or(self.argument(&name.replace('_', "-"))) else {
                continue;
            };
            fields[name] = match name {
                "arguments" | "definition" | "value" | "priority" => self.json(name)?,
                "tags" => word.split(',').map(str::trim).filter(|tag| !tag.is_empty()).collect(),
                _ => word.into(),
            };
        }
        Ok(fields)
    }
}
