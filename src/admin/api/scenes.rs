//! Recordings of scenes, for the page. A scene plays on a broker of its own, so it touches no real
//! queue. Only the built-in ones, which are short, are played in a serving process.

use serde_json::json;

use super::{bindings, clients, events, queues};
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Outcome, Reply};
use crate::admin::json::{self, Object};
use crate::broker::Broker;
use crate::demo::{self, BuiltIn, Line, Mistake, SCENES, Scene};

pub fn list(_: &mut Call) -> Outcome {
    job::value(SCENES.iter().map(|it| json!({ "name": it.name, "about": it.about() })).collect())
}

pub fn get(call: &mut Call) -> Outcome {
    let scene = BuiltIn::named(call.fields.text("name")?).ok_or_else(Failure::not_found)?.scene();
    let recording = record_scene(&scene).expect("the tests play every built-in scene");
    Ok(Reply::Now(Response::json(recording)))
}

/// JSON with a step for each command: its events, and the topology after them.
pub fn record_scene(scene: &Scene) -> Result<Vec<u8>, Mistake> {
    let (mut output, mut last_topology) = (b"{\"steps\":[".to_vec(), Vec::new());
    demo::play(scene, &mut |lines, broker| {
        let mut topology = Vec::new();
        Object::write(&mut topology, &[], |object| describe_topology(broker, object));
        if lines.is_empty() && topology == last_topology {
            return;
        }
        json::separate(&mut output);
        Object::write(&mut output, &[], |step| {
            step.objects("events", &lines, |line, object| describe_line(line, broker, object));
            step.field("topology", json::Raw(&String::from_utf8_lossy(&topology)));
        });
        last_topology = topology;
    })?;
    output.extend(b"]}");
    Ok(output)
}

fn describe_line(line: &Line, broker: &Broker, object: &mut Object) {
    let (kind, text) = match line {
        Line::Broker(event) => return events::describe(event, broker, object),
        Line::Narration(text) => ("narration", text.clone()),
        Line::Client { name, text } => ("client", format!("{name} {text}")),
    };
    object.field("type", kind).field("time", broker.now().wall).field("text", text);
}

/// The fields of the API's listings that the flow view draws.
fn describe_topology(broker: &Broker, object: &mut Object) {
    let topology = broker.topology();
    let Some(vhost) = topology.vhost("/").map(|key| &topology.vhosts[key]) else { return };
    object.objects("queues", vhost.queues.values(), |&key, object| {
        let queue = &topology.queues[key];
        object.field("name", &queue.name).field("type", queue.settings.kind.name());
        queues::describe_depth(queue.counts(broker.store()), object);
        object.field("arguments", &queue.arguments);
        clients::describe_consumers(broker, queue.consumers.members().iter(), object);
    });
    object.objects("exchanges", vhost.exchanges.values(), |&key, object| {
        let exchange = &topology.exchanges[key];
        object.field("name", &exchange.name).field("type", exchange.type_name());
        object.field("arguments", &exchange.arguments);
    });
    let all = vhost.exchanges.values().flat_map(|&key| bindings::from_exchange(topology, key));
    object.objects("bindings", all, |it, object| _ = bindings::describe_in(topology, &it, object));
}
