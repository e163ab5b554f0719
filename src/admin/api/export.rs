//! Exports a definitions file, of the whole broker or of one virtual host.
//!
//! Its sections are the API's own lists, cut down to the fields that define a thing.

use std::collections::VecDeque;

use super::{bindings, exchanges, node, parameters, permissions, policies, queues, users, vhosts};
use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Job, Outcome, Step};
use crate::admin::json::{self, Object};
use crate::admin::listing::Rows;
use crate::broker::definitions::Rank;
use crate::broker::keys::Destination;
use crate::protocols::Product;

type Section = (&'static str, fn(&Call) -> Result<Rows, Failure>, &'static str);

static OF_THE_BROKER: [Section; 5] = [
    ("users", users::rows, "name password_hash hashing_algorithm tags limits"),
    ("vhosts", vhosts::rows, "name description tags metadata"),
    ("permissions", permissions::rows, "user vhost configure write read"),
    ("topic_permissions", permissions::topic_rows, "user vhost exchange write read"),
    ("global_parameters", parameters::global_rows, "name value"),
];

static OF_A_VHOST: [Section; 5] = [
    ("parameters", parameters::rows_with_passwords, "component name value"),
    (
        "policies",
        |call| policies::rows(call, Rank::User),
        "name pattern apply-to definition priority",
    ),
    ("queues", queue_rows, "name durable auto_delete arguments"),
    ("exchanges", exchange_rows, "name type durable auto_delete internal arguments"),
    ("bindings", binding_rows, "source destination destination_type routing_key arguments"),
];

pub fn export(call: &mut Call) -> Outcome {
    let is_whole = !call.fields.has("vhost");
    let mut sections = VecDeque::new();
    for &(name, rows, columns) in OF_THE_BROKER.iter().filter(|_| is_whole).chain(&OF_A_VHOST) {
        let columns = columns.split(' ').chain(is_whole.then_some("vhost")).map(String::from);
        sections.push_back((name, rows(call)?, columns.collect()));
    }
    job::later(Export { sections, next: 0, is_whole })
}

/// An exclusive queue belongs to its connection, so it is not exported.
fn queue_rows(call: &Call) -> Result<Rows, Failure> {
    let mut keys = queues::keys(&call.vhosts()?);
    keys.retain(|&key| call.broker().topology().queues[key].owner.is_none());
    Ok(Rows::new(keys, queues::describe))
}

fn exchange_rows(call: &Call) -> Result<Rows, Failure> {
    let mut keys = exchanges::keys(&call.vhosts()?);
    keys.retain(|&key| !exchanges::is_standard(&call.broker().topology().exchanges[key].name));
    Ok(Rows::new(keys, exchanges::describe))
}

fn binding_rows(call: &Call) -> Result<Rows, Failure> {
    let topology = &call.broker().topology();
    let sources = exchanges::keys(&call.vhosts()?).into_iter();
    let sources = sources.filter(|&key| !topology.exchanges[key].name.is_empty());
    let all = sources.flat_map(|key| bindings::from_exchange(topology, key)).filter(|binding| {
        !matches!(binding.destination, Destination::Queue(it) if topology.queues[it].owner.is_some())
    });
    Ok(Rows::new(all, bindings::describe))
}

struct Export {
    /// Those still to be written, with their columns. `next` is the first one's next row.
    sections: VecDeque<(&'static str, Rows, Vec<String>)>,
    next: usize,
    is_whole: bool,
}

impl Job for Export {
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure> {
        if output.is_empty() {
            Object::open(output, |object| {
                let format = if self.is_whole { "cluster" } else { "single_virtual_host" };
                node::describe_product(Product::LEVERET, object);
                object
                    .field("rabbit_version", node::RABBITMQ_VERSION)
                    .field("rabbitmq_definition_format", format)
                    .field("original_cluster_name", node::cluster_name(backend.broker));
            });
        }
        let Some((name, rows, columns)) = self.sections.front() else {
            output.push(b'}');
            return Ok(Step::done_with_json(output));
        };
        if self.next == 0 {
            json::write_key(output, name);
            output.push(b'[');
        }
        if self.next < rows.count {
            rows.write(self.next, columns, backend, output)?;
            self.next += 1;
        } else {
            output.push(b']');
            (_, self.next) = (self.sections.pop_front(), 0);
        }
        Ok(Step::Again)
    }
}
