//! Connections, channels and consumers. Without the `monitoring` tag, a user sees only its own
//! connections and channels.

use super::node;
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Job, Outcome, Step};
use crate::admin::json::Object;
use crate::admin::listing::{Describe, Rows};
use crate::admin::{Role, Scene};
use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::agenda::Budget;
use crate::broker::clients::{Channel, Connection, Consumer, Mode, Standing};
use crate::exception;
use crate::protocols::amqp::codec::MethodId;

/// The open connections that the path picks, of those that are the caller's or `role` may reach.
pub fn connections(call: &Call, role: Role) -> Result<Vec<Key<Connection>>, Failure> {
    let vhost = call.fields.has("vhost").then(|| call.vhost_key()).transpose()?;
    let (user, name) = (call.fields.text("user").ok(), call.fields.text("connection").ok());
    let reaches_all = call.caller_is(role);
    let picked = call.broker().clients.connections.iter().filter(|(_, connection)| {
        connection.vhost().is_some_and(|own| vhost.is_none_or(|vhost| vhost == own))
            && (reaches_all || connection.identity == call.caller.0)
            && user.is_none_or(|user| user == connection.identity.name())
            && name.is_none_or(|name| name == connection.to_string())
    });
    let mut keys: Vec<_> = picked.map(|(key, _)| key).collect();
    keys.sort_unstable();
    if keys.is_empty() && name.is_some() { Err(Failure::not_found()) } else { Ok(keys) }
}

fn describe_peer(connection: &Connection, object: &mut Object) {
    let remote = connection.peer.addresses.map(|(remote, _)| remote);
    object
        .field("peer_host", remote.map_or("in-process".into(), |it| it.ip().to_string()))
        .field("peer_port", remote.map_or(0, |it| it.port()));
}

fn state(connection: &Connection) -> &'static str {
    match connection {
        Connection { is_blocked: true, .. } => "blocked",
        Connection { is_paused: true, .. } => "flow",
        _ => "running",
    }
}

fn connection_rows(call: &Call) -> Result<Rows, Failure> {
    Ok(Rows::new(connections(call, Role::Monitoring)?, |scene, &key, object| {
        let connection = scene.broker.clients.connections.get(key)?;
        let channels = &scene.broker.clients.channels;
        let unacked = connection.open_channels().map(|key| channels[key].unacked.count() as u64);
        let local = connection.peer.addresses.map(|(_, local)| local);
        object
            .field("name", connection.to_string())
            .field("vhost", &scene.broker.topology.vhosts.get(connection.vhost()?)?.name)
            .field("user", connection.identity.name())
            .field("user_provided_name", connection.given_name())
            .field("node", node::NAME)
            .field("type", "network")
            .field("protocol", "AMQP 0-9-1")
            .field("state", state(connection))
            .field("connected_at", connection.connected_at.wall)
            .field("channels", connection.open_channels().count())
            .field("messages_unacknowledged", unacked.sum::<u64>())
            .field("channel_max", connection.channel_max)
            .field("frame_max", connection.frame_max)
            .field("timeout", connection.heartbeat)
            .field("ssl", connection.peer.is_tls)
            .field("host", local.map_or("in-process".into(), |it| it.ip().to_string()))
            .field("port", local.map_or(0, |it| it.port()))
            .field("client_properties", &connection.client_properties);
        describe_peer(connection, object);
        Some(())
    }))
}

pub fn list_connections(call: &mut Call) -> Outcome {
    connection_rows(call)?.list(call)
}

pub fn get_connection(call: &mut Call) -> Outcome {
    connection_rows(call)?.first(call)
}

pub fn close_connections(call: &mut Call) -> Outcome {
    let keys = connections(call, Role::Administrator)?;
    let reason = call.request.header("x-reason").unwrap_or("Closed via management plugin");
    job::later(Closing { connections: keys, reason: reason.into() })
}

/// Closes connections with 320, one at each step.
pub struct Closing {
    pub connections: Vec<Key<Connection>>,
    pub reason: String,
}

impl Job for Closing {
    fn step(&mut self, scene: &mut Scene, _: &mut Vec<u8>) -> Result<Step, Failure> {
        let Some(key) = self.connections.pop() else { return Ok(Step::Done(Response::empty(204))) };
        if scene.broker.clients.connections.get(key).is_some_and(|it| it.vhost().is_some()) {
            let exception = exception!(ConnectionForced, "{}", self.reason);
            scene.broker.teardown().fail_connection(key, &exception, MethodId::default());
            scene.broker.context.agenda.budget.spend(Budget::HEAVY * 8); // It is logged, too.
        }
        Ok(Step::Again)
    }
}

pub fn channels(call: &Call) -> Result<Vec<Key<Channel>>, Failure> {
    let (keys, all) = (connections(call, Role::Monitoring)?, &call.broker().clients.connections);
    Ok(keys.into_iter().flat_map(|key| all[key].open_channels()).collect())
}

fn channel_name(broker: &Broker, channel: &Channel) -> String {
    format!("{} ({})", broker.clients.connections[channel.connection], channel.number)
}

fn identify_channel(broker: &Broker, channel: &Channel, object: &mut Object) {
    object
        .field("name", channel_name(broker, channel))
        .field("number", channel.number)
        .field("node", node::NAME)
        .field("user", broker.clients.connections[channel.connection].identity.name());
}

fn describe_channel(broker: &Broker, key: Key<Channel>, object: &mut Object) -> Option<()> {
    let channel = broker.clients.channels.get(key)?;
    let connection = &broker.clients.connections[channel.connection];
    let (unconfirmed, uncommitted) = match &channel.mode {
        Mode::Plain => (None, None),
        Mode::Confirm(confirms) => (Some(confirms.unconfirmed()), None),
        Mode::Transaction(transaction) => (None, Some(transaction.publishes.len())),
    };
    identify_channel(broker, channel, object);
    object
        .field("vhost", &channel.vhost_name)
        .field("state", if connection.is_paused { "flow" } else { "running" })
        .field("confirm", unconfirmed.is_some())
        .field("transactional", uncommitted.is_some())
        .field("consumer_count", channel.consumers.len())
        .field("prefetch_count", channel.prefetch)
        .field("global_prefetch_count", channel.window.limit)
        .field("messages_unacknowledged", channel.unacked.count())
        .field("messages_unconfirmed", unconfirmed.unwrap_or(0))
        .field("messages_uncommitted", uncommitted.unwrap_or(0))
        .object("connection_details", |details| {
            describe_peer(connection, details.field("name", connection.to_string()));
        });
    Some(())
}

pub fn list_channels(call: &mut Call) -> Outcome {
    let describe: Describe<_> = |scene, &key, object| describe_channel(scene.broker, key, object);
    Rows::new(channels(call)?, describe).list(call)
}

pub fn get_channel(call: &mut Call) -> Outcome {
    let (broker, name) = (call.broker(), call.fields.text("name")?);
    let is_named = |&key: &_| channel_name(broker, &broker.clients.channels[key]) == name;
    let rows = Rows::new(channels(call)?.into_iter().find(is_named), |scene, &key, object| {
        describe_channel(scene.broker, key, object)?;
        let consumers = scene.broker.clients.channels[key].consumers.values();
        describe_consumers(scene.broker, consumers, object);
        Some(())
    });
    rows.first(call)
}

/// The most consumers shown inside their queue or channel. `/api/consumers` has them all.
const MOST_DETAILS: usize = 1000;

pub fn describe_consumers<'a>(
    broker: &Broker,
    keys: impl Iterator<Item = &'a Key<Consumer>>,
    object: &mut Object,
) {
    let has_queue =
        |key: &&_| broker.topology.queues.contains(broker.clients.consumers[**key].queue);
    object.objects(
        "consumer_details",
        keys.filter(has_queue).take(MOST_DETAILS),
        |&key, object| {
            describe_consumer(broker, key, object);
        },
    );
}

fn describe_consumer(broker: &Broker, key: Key<Consumer>, object: &mut Object) -> Option<()> {
    let consumer = broker.clients.consumers.get(key)?;
    let queue = broker.topology.queues.get(consumer.queue)?;
    let channel = &broker.clients.channels[consumer.channel];
    let connection = &broker.clients.connections[channel.connection];
    let timeout = consumer.timeout.or(queue.settings.consumer_timeout);
    let timeout = timeout.or(broker.context.limits.consumer_timeout).unwrap_or_default();
    let status = match consumer.standing {
        Standing::Standby => "waiting",
        _ if queue.settings.single_active_consumer => "single_active",
        _ => "up",
    };
    object
        .field("consumer_tag", &consumer.tag)
        .field("active", consumer.standing != Standing::Standby)
        .field("activity_status", status)
        .field("ack_required", !consumer.no_ack)
        .field("exclusive", consumer.exclusive)
        .field("prefetch_count", consumer.window.limit)
        .field("messages_unacknowledged", consumer.window.used)
        .field("consumer_timeout", timeout.as_millis() as u64)
        .field("arguments", &consumer.arguments)
        .object("queue", |it| _ = it.field("name", &queue.name).field("vhost", &queue.vhost_name))
        .object("channel_details", |details| {
            identify_channel(broker, channel, details);
            details.field("global_prefetch_count", channel.window.limit);
            details.field("global_messages_unacknowledged", channel.window.used);
            describe_peer(connection, details.field("connection_name", connection.to_string()));
        });
    Some(())
}

pub fn list_consumers(call: &mut Call) -> Outcome {
    let (keys, queues) = (super::queues::keys(&call.vhosts()?), &call.broker().topology.queues);
    let consumers = keys.into_iter().flat_map(|key| queues[key].consumers.members()).copied();
    let describe: Describe<_> = |scene, &key, object| describe_consumer(scene.broker, key, object);
    Rows::new(consumers, describe).list(call)
}
