//! Imports a definitions file. Nothing is deleted, and nothing changes unless every entry is valid.
//!
//! Each entry goes to the handler that a PUT of it would reach. That is done twice: first as a
//! dry run, on a scratch broker that has the real one's names and limits, and then for real.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde_json::json;
use serde_json::value::RawValue;

use super::limits::NewLimits;
use super::{
    bindings, exchanges, import_entry, parameters, permissions, policies, queues, users, vhosts,
};
use crate::admin::Backend;
use crate::admin::auth::Caller;
use crate::admin::call::{Call, Handler};
use crate::admin::http::{Failure, Request, Response};
use crate::admin::job::{self, Job, Outcome, Step};
use crate::broker::Broker;
use crate::broker::definitions::Rank;
use crate::broker::definitions::access::{Hashing, Identity};
use crate::broker::keys::Destination;
use crate::fields::{Fields, without_byte_order_mark};

/// In the order in which they depend on each other. A virtual host's own file has the last six.
const SECTIONS: [(&str, Handler); 11] = [
    ("users", users::put),
    ("vhosts", vhosts::put),
    ("permissions", permissions::put),
    ("topic_permissions", permissions::put_topic),
    ("global_parameters", parameters::put_global),
    ("policies", |call| policies::put(call, Rank::User)),
    ("parameters", put_parameter),
    ("queues", queues::put),
    ("exchanges", exchanges::put),
    ("bindings", bindings::put),
    ("parameters", put_vhost_limits),
];

const MAX_WARNINGS: usize = 100;

pub fn import(call: &mut Call) -> Outcome {
    let vhost = call.fields.has("vhost").then(|| call.vhost()).transpose()?;
    let vhost = vhost.map(|vhost| vhost.name.to_string());
    let text = without_byte_order_mark(file_in(call.request)?).to_vec();
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(&text).map_err(|error| {
        Failure::bad(format!("not_json: the definitions are not an object: {error}"))
    })?;
    if vhost.is_some() && members.contains_key("vhosts") {
        return Err(Failure::bad(
            "this file defines a whole broker, so it cannot be imported into one vhost",
        ));
    }
    let version = members.get("rabbit_version").map_or("", |it| it.get().trim_matches('"'));
    let has_md5_hashes = matches!(version.as_bytes(), [b'3', b'.', b'0'..=b'5', b'.', ..]);
    let mut sections = VecDeque::new();
    for &(name, handler) in &SECTIONS[if vhost.is_some() { 5 } else { 0 }..] {
        let Some(list) = members.get(name).map(|it| it.get()).filter(|&it| it != "null") else {
            continue;
        };
        let entries = list.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let entries = entries.ok_or_else(|| Failure::bad(format!("'{name}' must be a list")))?;
        let start = entries.as_ptr().addr() - text.as_ptr().addr();
        sections.push_back(Section { name, handler, rest: start..start + entries.len(), done: 0 });
    }
    let dry_run = DryRun::new(call.backend.broker, sections.clone());
    let file = File { text, vhost, has_md5_hashes, warnings: Vec::new() };
    job::later(Import { file, dry_run: Some(dry_run), sections })
}

/// A virtual host may hold more queues than its limit, so that is lifted until they are declared.
fn put_parameter(call: &mut Call) -> Outcome {
    let mut value = call.fields.object("value")?;
    if call.fields.text("component")? == parameters::VHOST_LIMITS && value.has("max-queues") {
        value.set("max-queues", -1);
        return vhosts::set_limits(call, NewLimits::read(&value, vhosts::LIMITS)?);
    }
    parameters::put(call)
}

fn put_vhost_limits(call: &mut Call) -> Outcome {
    match call.fields.text("component")? {
        parameters::VHOST_LIMITS => parameters::put(call),
        _ => job::no_content(),
    }
}

/// The body itself, or the part of a form that is called `file`.
fn file_in(request: &Request) -> Result<&[u8], Failure> {
    let kind = request.header("content-type").unwrap_or("application/json");
    if kind.starts_with("application/json") {
        return Ok(&request.body);
    }
    let boundary =
        kind.strip_prefix("multipart/form-data").and_then(|it| it.split_once("boundary="));
    let (_, boundary) = boundary.ok_or_else(|| {
        Failure::new(415, "unsupported_media_type", "send application/json, or a form with a file")
    })?;
    let form = str::from_utf8(&request.body).map_err(|_| Failure::bad("the form is not UTF-8"))?;
    let delimiter = format!("--{}", boundary.trim_matches('"'));
    let mut parts = form.split(&delimiter).filter_map(|part| part.split_once("\r\n\r\n"));
    let file = parts.find(|(head, _)| head.contains(" name=\"file\""));
    Ok(file.ok_or_else(|| Failure::bad("the form has no field 'file'"))?.1.as_bytes())
}

struct Import {
    file: File,
    dry_run: Option<DryRun>,
    sections: VecDeque<Section>,
}

impl Job for Import {
    fn step(&mut self, backend: &mut Backend, _: &mut Vec<u8>) -> Result<Step, Failure> {
        backend.broker.budget().spend(32 * 4);
        if let Some(dry_run) = &mut self.dry_run {
            if !dry_run.step(&mut self.file, backend)? {
                self.dry_run = None;
                self.file.warnings.clear(); // The real run gives them again.
            }
            return Ok(Step::Again);
        }
        if backend.broker.store().journal_is_behind() {
            return Ok(Step::Wait);
        }
        if self.file.apply_next(&mut self.sections, backend, None)? {
            return Ok(Step::Again);
        }
        Ok(Step::Done(match &self.file.warnings[..] {
            [] => Response::empty(204),
            warnings => Response::value(200, &json!({ "warnings": warnings })),
        }))
    }
}

struct DryRun {
    broker: Box<Broker>,
    /// The real broker's queues and exchanges that have not been copied to this one yet.
    missing: Vec<Destination>,
    sections: VecDeque<Section>,
}

impl DryRun {
    fn new(real: &Broker, sections: VecDeque<Section>) -> Self {
        let broker = Box::new(real.copy_for_dry_run());
        let missing = real.topology().vhosts.iter().flat_map(|(_, it)| it.contents()).collect();
        Self { broker, missing, sections }
    }

    /// Returns whether there is more to do.
    fn step(&mut self, file: &mut File, backend: &mut Backend) -> Result<bool, Failure> {
        if let Some(original) = self.missing.pop() {
            self.broker.copy_definition(backend.broker, original);
            return Ok(true);
        }
        let (broker, node, rates) = (&mut *self.broker, &mut *backend.node, &mut *backend.rates);
        let protocols = &mut *backend.protocols;
        let mut scratch = Backend { broker, protocols, node, rates, ..*backend };
        file.apply_next(&mut self.sections, &mut scratch, Some(backend.broker))
    }
}

#[derive(Clone)]
struct Section {
    name: &'static str,
    handler: Handler,
    /// Where its remaining entries are in the file's text.
    rest: Range<usize>,
    done: usize,
}

struct File {
    text: Vec<u8>,
    /// The virtual host to import into, if the file was exported from a single one.
    vhost: Option<String>,
    /// Before 3.6, RabbitMQ had only MD5 hashes, and did not say so in its files.
    has_md5_hashes: bool,
    warnings: Vec<String>,
}

impl File {
    /// Takes one entry from the first section. Returns whether there is more to do. In the
    /// dry run, `backend` has the scratch broker and `real` is given.
    fn apply_next(
        &mut self,
        sections: &mut VecDeque<Section>,
        backend: &mut Backend,
        real: Option<&Broker>,
    ) -> Result<bool, Failure> {
        let Some(section) = sections.front_mut() else { return Ok(false) };
        let reader = serde_json::Deserializer::from_slice(&self.text[section.rest.clone()]);
        let mut entries = reader.into_iter::<&RawValue>();
        let Some(Ok(entry)) = entries.next() else { return Ok(sections.pop_front().is_some()) };
        let after = &self.text[section.rest.start + entries.byte_offset()..section.rest.end];
        section.rest.start = section.rest.end - after.trim_ascii_start().len().saturating_sub(1);
        section.done += 1;
        backend.broker.budget().spend(entry.get().len() / 2);

        let place = format!("entry {} of '{}'", section.done, section.name);
        let fault = |place: &str, it: Failure| Failure::bad(format!("{place}: {}", it.reason));
        let fields =
            Fields::parse(entry.get().as_bytes()).map_err(|it| fault(&place, it.into()))?;
        let name = ["name", "user", "source"].into_iter().find_map(|it| fields.text(it).ok());
        let place = format!("{place} ({:?})", name.unwrap_or_default());
        self.apply(section, fields, &place, backend, real).map_err(|it| fault(&place, it))?;
        Ok(true)
    }

    fn apply(
        &mut self,
        section: &Section,
        mut fields: Fields,
        place: &str,
        backend: &mut Backend,
        real: Option<&Broker>,
    ) -> Result<(), Failure> {
        self.vhost.iter().for_each(|vhost| fields.set("vhost", vhost.as_str()));
        if !fields.has("durable") {
            fields.set("durable", true);
        }
        if self.has_md5_hashes && fields.has("password_hash") && !fields.has("hashing_algorithm") {
            fields.set("hashing_algorithm", Hashing::Md5.name());
        }
        if let Ok(vhost) = fields.text("vhost")
            && backend.broker.topology().vhost(vhost).is_none()
        {
            return Err(Failure::bad(format!("there is no vhost '{vhost}'")));
        }
        let warn = |text| {
            let warning = format!("{place}: {text}"); // The parameters are read twice.
            if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        };
        let brokers = (&*backend.broker, real.unwrap_or(backend.broker));
        if import_entry::is_wanted(section.name, &mut fields, brokers, warn)? {
            let backend = backend.reborrow();
            let (caller, request) = (Caller(Identity::Host), &Request::default());
            (section.handler)(&mut Call { backend, caller, request, fields: &fields })?;
        }
        Ok(())
    }
}
