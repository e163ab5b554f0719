//! Connections, channels and consumers. Without the `monitoring` tag, a user sees only its own
//! connections and channels.

use super::node;
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Job, Outcome, Step};
use crate::admin::json::Object;
use crate::admin::listing::{Describe, Rows};
use crate::admin::{Backend, Role};
use crate::broker::Broker;
use crate::broker::delivery::{Client, ConsumerState, Session};
use crate::broker::keys::{ClientKey, ConsumerKey, SessionKey};
use crate::broker_error;
use crate::protocols::amqp::Mode;

/// The open connections that the path picks, of those that are the caller's or `role` may reach.
pub fn connections(call: &Call, role: Role) -> Result<Vec<ClientKey>, Failure> {
    let vhost = call.fields.has("vhost").then(|| call.vhost_key()).transpose()?;
    let (user, name) = (call.fields.text("user").ok(), call.fields.text("connection").ok());
    let reaches_all = call.caller_is(role);
    let picked = call.broker().clients().clients.iter().filter(|(_, connection)| {
        connection.vhost.is_some_and(|own| vhost.is_none_or(|vhost| vhost == own))
            && (reaches_all || connection.identity.as_ref() == Some(&call.caller.0))
            && user.is_none_or(|user| user == connection.user())
            && name.is_none_or(|name| name == connection.to_string())
    });
    let mut keys: Vec<_> = picked.map(|(key, _)| key).collect();
    keys.sort_unstable();
    if keys.is_empty() && name.is_some() { Err(Failure::not_found()) } else { Ok(keys) }
}

fn describe_peer(connection: &Client, object: &mut Object) {
    let remote = connection.peer.addresses.map(|(remote, _)| remote);
    object
        .field("peer_host", remote.map_or("in-process".into(), |it| it.ip().to_string()))
        .field("peer_port", remote.map_or(0, |it| it.port()));
}

fn connection_rows(call: &Call) -> Result<Rows, Failure> {
    Ok(Rows::new(connections(call, Role::Monitoring)?, |backend, &key, object| {
        let connection = backend.broker.clients().clients.get(key)?;
        let channels = &backend.broker.clients().sessions;
        let unacked = connection.sessions.iter().map(|&key| channels[key].unacked.count());
        let socket = backend.protocols.connection(key)?;
        let details = &socket.details;
        let state = match (socket.is_blocked(), connection.input_is_paused) {
            (true, _) => "blocked",
            (false, true) => "flow",
            (false, false) => "running",
        };
        let local = connection.peer.addresses.map(|(_, local)| local);
        object
            .field("name", connection.to_string())
            .field("vhost", &backend.broker.topology().vhosts.get(connection.vhost?)?.name)
            .field("user", connection.user())
            .field("user_provided_name", &connection.given_name)
            .field("node", node::NAME)
            .field("type", "network")
            .field("protocol", details.protocol)
            .field("state", state)
            .field("connected_at", connection.connected_at.wall)
            .field("channels", connection.sessions.len())
            .field("messages_unacknowledged", unacked.sum::<u64>())
            .field("channel_max", details.channel_max)
            .field("frame_max", details.frame_max)
            .field("timeout", socket.heartbeat().agreed)
            .field("ssl", connection.peer.is_tls)
            .field("host", local.map_or("in-process".into(), |it| it.ip().to_string()))
            .field("port", local.map_or(0, |it| it.port()))
            .field("client_properties", socket.client_properties(connection));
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
    pub connections: Vec<ClientKey>,
    pub reason: String,
}

impl Job for Closing {
    fn step(&mut self, backend: &mut Backend, _: &mut Vec<u8>) -> Result<Step, Failure> {
        let Some(key) = self.connections.pop() else { return Ok(Step::Done(Response::empty(204))) };
        backend.broker.force_close(key, broker_error!(Forced, "{}", self.reason));
        backend.broker.budget().spend(256); // It is logged, too.
        Ok(Step::Again)
    }
}

/// The API calls the sessions of every protocol channels.
pub fn channels(call: &Call) -> Result<Vec<SessionKey>, Failure> {
    let (keys, broker) = (connections(call, Role::Monitoring)?, call.broker());
    Ok(keys.into_iter().flat_map(|key| broker.client(key).sessions.iter()).copied().collect())
}

fn channel_name(broker: &Broker, session: &Session) -> String {
    format!("{} ({})", broker.client(session.client), session.token)
}

fn identify_channel(broker: &Broker, session: &Session, object: &mut Object) {
    object
        .field("name", channel_name(broker, session))
        .field("number", session.token)
        .field("node", node::NAME)
        .field("user", broker.client(session.client).user());
}

fn describe_channel(backend: &Backend, key: SessionKey, object: &mut Object) -> Option<()> {
    let broker = &*backend.broker;
    let session = broker.clients().sessions.get(key)?;
    let client = broker.client(session.client);
    let channel = backend.protocols.amqp().channel(session.client, session.token as u16);
    let (unconfirmed, uncommitted) = match channel.map(|channel| &channel.mode) {
        Some(Mode::Confirm(confirms)) => (Some(confirms.unconfirmed()), None),
        Some(Mode::Transaction(transaction)) => (None, Some(transaction.publishes)),
        Some(Mode::Plain) | None => (None, None),
    };
    let vhost = broker.topology().vhosts.get(client.vhost?)?;
    identify_channel(broker, session, object);
    object
        .field("vhost", &vhost.name)
        .field("state", if client.input_is_paused { "flow" } else { "running" })
        .field("confirm", unconfirmed.is_some())
        .field("transactional", uncommitted.is_some())
        .field("consumer_count", session.consumers.len())
        .field("prefetch_count", channel.map_or(0, |channel| channel.prefetch))
        .field("global_prefetch_count", session.shared_credit.prefetch_limit())
        .field("messages_unacknowledged", session.unacked.count())
        .field("messages_unconfirmed", unconfirmed.unwrap_or(0))
        .field("messages_uncommitted", uncommitted.unwrap_or(0))
        .object("connection_details", |details| {
            describe_peer(client, details.field("name", client.to_string()));
        });
    Some(())
}

pub fn list_channels(call: &mut Call) -> Outcome {
    let describe: Describe<_> = |backend, &key, object| describe_channel(backend, key, object);
    Rows::new(channels(call)?, describe).list(call)
}

pub fn get_channel(call: &mut Call) -> Outcome {
    let (broker, name) = (call.broker(), call.fields.text("name")?);
    let is_named = |&key: &_| channel_name(broker, &broker.clients().sessions[key]) == name;
    let rows = Rows::new(channels(call)?.into_iter().find(is_named), |backend, &key, object| {
        describe_channel(backend, key, object)?;
        let consumers = backend.broker.clients().sessions[key].consumers.iter();
        describe_consumers(backend.broker, consumers, object);
        Some(())
    });
    rows.first(call)
}

/// The most consumers shown inside their queue or channel. `/api/consumers` has them all.
const MOST_DETAILS: usize = 1000;

pub fn describe_consumers<'a>(
    broker: &Broker,
    keys: impl Iterator<Item = &'a ConsumerKey>,
    object: &mut Object,
) {
    let has_queue =
        |key: &&_| broker.topology().queues.contains(broker.clients().consumers[**key].queue);
    object.objects(
        "consumer_details",
        keys.filter(has_queue).take(MOST_DETAILS),
        |&key, object| {
            describe_consumer(broker, key, object);
        },
    );
}

fn describe_consumer(broker: &Broker, key: ConsumerKey, object: &mut Object) -> Option<()> {
    let consumer = broker.clients().consumers.get(key)?;
    let queue = broker.topology().queues.get(consumer.queue)?;
    let channel = &broker.clients().sessions[consumer.session];
    let connection = &broker.clients().clients[channel.client];
    let timeout = consumer.timeout.or(queue.settings.consumer_timeout);
    let timeout = timeout.or(broker.limits().consumer_timeout).unwrap_or_default();
    let status = match consumer.state {
        ConsumerState::Standby => "waiting",
        _ if queue.settings.single_active_consumer => "single_active",
        _ => "up",
    };
    if let Some((offset, lag)) = broker.reader_progress(key) {
        object.field("stream_offset", offset).field("stream_lag", lag);
    }
    object
        .field("consumer_tag", &consumer.tag)
        .field("active", consumer.state != ConsumerState::Standby)
        .field("activity_status", status)
        .field("ack_required", !consumer.auto_ack)
        .field("exclusive", consumer.exclusive)
        .field("prefetch_count", consumer.credit.prefetch_limit())
        .field("messages_unacknowledged", consumer.unacked)
        .field("consumer_timeout", timeout.as_millis() as u64)
        .field("arguments", &consumer.arguments)
        .object("queue", |it| _ = it.field("name", &queue.name).field("vhost", &queue.vhost_name))
        .object("channel_details", |details| {
            identify_channel(broker, channel, details);
            details.field("global_prefetch_count", channel.shared_credit.prefetch_limit());
            details.field("global_messages_unacknowledged", channel.shared_unacked);
            describe_peer(connection, details.field("connection_name", connection.to_string()));
        });
    Some(())
}

pub fn list_consumers(call: &mut Call) -> Outcome {
    let (keys, queues) = (super::queues::keys(&call.vhosts()?), &call.broker().topology().queues);
    let consumers =
        keys.into_iter().flat_map(|key| queues[key].consumers.members().iter()).copied();
    let describe: Describe<_> =
        |backend, &key, object| describe_consumer(backend.broker, key, object);
    Rows::new(consumers, describe).list(call)
}
