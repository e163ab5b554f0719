//! MQTT sessions and retained messages.
//!
//! Retained messages are for administrators alone, since a list would get round topic permissions.

use crate::admin::Backend;
use crate::admin::auth::Role;
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};
use crate::admin::json::Object;
use crate::admin::listing::Rows;
use crate::broker::name::Name;
use crate::protocols::mqtt::state::{RetainedMessage, SessionId, VhostState};

/// How much of a payload a list shows.
const PREVIEW_SIZE: usize = 256;

/// The MQTT state of the virtual host in the path, or else of all that the caller may see.
fn vhost_states<'a>(call: &'a Call) -> Result<Vec<(&'a Name, &'a VhostState)>, Failure> {
    let (topology, state) = (call.broker().topology(), &call.backend.protocols.mqtt().state);
    let vhost_state = |name: &Name| state.vhost_states.get(&topology.vhost(name)?);
    Ok(call
        .vhosts()?
        .into_iter()
        .filter_map(|it| Some((&it.name, vhost_state(&it.name)?)))
        .collect())
}

/// Users without the monitoring tag see only their own.
pub fn list_sessions(call: &mut Call) -> Outcome {
    let (sessions, sees_all) =
        (&call.backend.protocols.mqtt().state.sessions, call.caller_is(Role::Monitoring));
    let all = vhost_states(call)?
        .into_iter()
        .flat_map(|(_, vhost_state)| vhost_state.sessions.iter().map(|it| it.id));
    Rows::new(all.filter(|&id| sees_all || sessions[id].owner == call.caller.0), describe_session)
        .list(call)
}

pub fn delete_session(call: &mut Call) -> Outcome {
    let (vhost, client_id) = (call.vhost_key()?, call.fields.text("client_id")?);
    let mqtt = call.backend.protocols.mqtt_mut();
    let session = mqtt.state.find_session(vhost, client_id);
    job::deleted(session.map(|id| mqtt.delete_session(id, call.backend.broker)).is_some())
}

pub fn list_retained(call: &mut Call) -> Outcome {
    let vhost_states = vhost_states(call)?.into_iter();
    let all = vhost_states.flat_map(|(vhost, vhost_state)| {
        vhost_state.retained.iter().map(|it| (vhost.clone(), it.clone()))
    });
    Rows::new(all, describe_retained).list(call)
}

pub fn delete_retained(call: &mut Call) -> Outcome {
    let (vhost, topic) = (call.vhost_key()?, call.fields.text("topic")?);
    job::deleted(call.backend.protocols.mqtt_mut().state.remove_retained(
        vhost,
        topic,
        call.backend.broker,
    ))
}

fn describe_session(backend: &mut Backend, &id: &SessionId, object: &mut Object) -> Option<()> {
    let (broker, session) = (&*backend.broker, backend.protocols.mqtt().state.sessions.get(id)?);
    let queue = session.queue.and_then(|key| broker.topology().queues.get(key));
    let counts = queue.map(|queue| queue.counts(broker.store())).unwrap_or_default();
    object
        .field("client_id", &session.client_id)
        .field("vhost", &broker.topology().vhosts.get(session.vhost)?.name)
        .field("user", session.owner.name())
        .field("connected", session.client.is_some())
        .field("connection", session.client.map(|client| broker.client(client).to_string()))
        .field("persistent", session.is_persistent())
        .field("expires_in", session.expires_at().map(|time| seconds_until(time, backend)))
        .field("queue", queue.map(|queue| &queue.name))
        .field("messages", counts.ready + counts.held)
        .field("will_topic", session.will.as_ref().map(|will| &*will.topic))
        .field("subscription_count", session.subscriptions.len())
        .objects("subscriptions", &session.subscriptions, |subscription, object| {
            object
                .field("filter", &*subscription.filter)
                .field("qos", subscription.options.qos as u64);
        });
    Some(())
}

fn describe_retained(
    backend: &mut Backend,
    (vhost, message): &(Name, RetainedMessage),
    object: &mut Object,
) -> Option<()> {
    let publish = message.publish();
    let preview =
        String::from_utf8_lossy(&publish.payload[..publish.payload.len().min(PREVIEW_SIZE)]);
    object
        .field("topic", publish.topic)
        .field("vhost", vhost)
        .field("qos", publish.qos as u64)
        .field("payload_bytes", publish.payload.len())
        .field("payload", &*preview)
        .field("expires_in", message.expires_at().map(|time| seconds_until(time, backend)));
    Some(())
}

fn seconds_until(broker_time: u64, backend: &Backend) -> u64 {
    broker_time.saturating_sub(backend.broker.broker_time()).div_ceil(1000)
}
