//! A connection's CONNECT: logging in, and starting or resuming a session.

use std::time::Duration;

use super::Mqtt;
use super::connected::ConnectedClient;
use super::output::WaitFor;
use crate::broker::budget::SLICE;
use crate::broker::definitions::access::Identity;
use crate::broker::limits::check_count;
use crate::broker::name::Name;
use crate::broker_error;
use crate::message::TableBuf;
use crate::protocols::mqtt::codec::*;
use crate::protocols::mqtt::settings::{MAX_CLIENT_ID_SIZE, RECEIVE_MAXIMUM};
use crate::protocols::mqtt::state::{Session, SessionId, Will};
use crate::protocols::mqtt::topic;
use crate::protocols::{Context, Heartbeat};

/// What a client whose session another has taken over is told.
pub const TAKEN_OVER: &str = "another connection has taken over its MQTT session";

impl Mqtt {
    /// An error is the reason for refusing the connection.
    pub(super) fn handle_connect(
        &mut self,
        connect: Connect,
        context: &mut Context,
    ) -> Result<(), Error> {
        check_connect(&connect)?;
        check_count(
            "MQTT connections",
            self.connection_count,
            self.state.settings.max_connections,
        )?;
        self.log_in(&connect, context)?;
        let caller = context.broker.caller(context.client)?;
        let assigned = connect
            .client_id
            .is_empty()
            .then(|| format!("auto-{}", context.broker.random().text()));
        let client_id = assigned.as_deref().unwrap_or(connect.client_id);
        let name = describe(client_id, connect.version, context);

        let asked = match connect.version {
            Version::V5 => connect.properties.number(Property::SessionExpiry).unwrap_or(0),
            _ if connect.clean_start => 0,
            _ => u32::MAX,
        };
        let mut new = Session::new(name, caller.vhost, caller.identity);
        (new.expiry, new.will) =
            (asked.min(self.state.settings.max_session_expiry), connect.will.map(will));
        self.state.check_will(&mut new, context.broker)?;

        let mut properties = self.broker_limits(context);
        if new.expiry != asked {
            properties.push(Property::SessionExpiry, Value::Number(new.expiry));
        }
        assigned
            .iter()
            .for_each(|id| properties.push(Property::AssignedClientIdentifier, Value::String(id)));
        let (resumed, was_persistent) = self.take_over(&new, connect.clean_start, context)?;
        let id = self.attach(new, resumed, &connect, context);

        let ack = ConnAck {
            session_present: resumed.is_some(),
            reason: Reason::SUCCESS,
            properties: properties.view(),
        };
        let wait =
            WaitFor::if_persistent(was_persistent || self.state.sessions[id].is_persistent());
        self.connected_mut(context.client).reply(Packet::ConnAck(ack), wait, context.connection);
        context.trace("mqtt", || {
            let verb = if resumed.is_some() { "resumed" } else { "started" };
            (
                format!("{verb} the MQTT session {client_id:?}"),
                TableBuf::default().with("client_id", client_id),
            )
        });
        resumed.map_or(Ok(()), |id| self.resume(id, context))
    }

    fn log_in(&self, connect: &Connect, context: &mut Context) -> Result<(), Error> {
        let (settings, client) = (&self.state.settings, context.client);
        let (vhost, user) = match connect.user.map(|name| name.rsplit_once(':').ok_or(name)) {
            Some(Ok((vhost, user))) => (vhost, Some(user)),
            Some(Err(user)) => (&*settings.vhost, Some(user).filter(|it| !it.is_empty())),
            None => (&*settings.vhost, None),
        };
        let certificate = context.broker.client(client).peer.certificate_name.clone();
        let outcome = match (user, certificate.filter(|_| settings.certificate_login)) {
            (Some(user), _) => context.broker.log_in(
                client,
                user.as_bytes(),
                Some(connect.password.unwrap_or_default()),
            ),
            (None, Some(name)) => context.broker.log_in(client, name.as_bytes(), None),
            (None, None) if settings.allows_anonymous => context.broker.log_in_anonymously(client),
            (None, None) => {
                return Err(Reason::BAD_USER_NAME_OR_PASSWORD.because("a user name is required"));
            }
        };
        if let Err(refusal) = outcome {
            let name: String = user.unwrap_or("(none)").chars().take(255).collect();
            context.log_failure(format_args!("MQTT login refused for user {name:?}: {refusal}"));
            return Err(Reason::BAD_USER_NAME_OR_PASSWORD.because("the login is refused"));
        }
        let timeout = (connect.keep_alive > 0)
            .then(|| Duration::from_millis(u64::from(connect.keep_alive) * 1500));
        Ok(context
            .open(vhost, Heartbeat { agreed: connect.keep_alive, send_after: None, timeout })?)
    }

    /// Deals with the session that has the same client identifier. Returns it if it is to be resumed,
    /// and whether it was persistent.
    fn take_over(
        &mut self,
        new: &Session,
        clean_start: bool,
        context: &mut Context,
    ) -> Result<(Option<SessionId>, bool), Error> {
        let broker = &mut *context.broker;
        let Some(id) = self.state.find_session(new.vhost, &new.client_id) else {
            return self.state.check_room_for(new, broker).map(|()| (None, false));
        };
        let old = &self.state.sessions[id];
        let (is_own, was_persistent) = (old.owner == new.owner, old.is_persistent());
        let owner_is_gone =
            matches!(&old.owner, Identity::User(name) if broker.access().user(name).is_none());
        if !is_own && !owner_is_gone {
            return Err(Reason::NOT_AUTHORIZED
                .because("the client identifier has a session of another user"));
        }
        if let Some(client) = old.client {
            broker.budget().begin_slice(SLICE); // Enough to requeue all that it had not acknowledged.
            self.detach(client, broker);
            broker.force_close(client, broker_error!(Forced, "{TAKEN_OVER}"));
        } else {
            self.check_session(id, broker); // Its timer may be due later in this very turn.
        }
        if self.state.sessions.contains(id) && (clean_start || !is_own) {
            self.end_session(id, broker);
        }
        Ok((self.state.sessions.contains(id).then_some(id), was_persistent))
    }

    fn attach(
        &mut self,
        new: Session,
        resumed: Option<SessionId>,
        connect: &Connect,
        context: &mut Context,
    ) -> SessionId {
        let id = match resumed {
            Some(id) => {
                let session = &mut self.state.sessions[id];
                (session.expiry, session.will) = (new.expiry, new.will);
                id
            }
            None => self.state.insert_session(new),
        };
        self.state.sessions[id].client = Some(context.client);
        self.state.update_session(id, context.broker);
        let settings = &self.state.settings;
        self.connected.insert(
            context.client,
            ConnectedClient::new(id, connect, settings.prefetch, settings.topic_alias_maximum),
        );
        self.connection_count += 1;
        id
    }

    /// Resumes what the last connection had left unfinished.
    fn resume(&mut self, id: SessionId, context: &mut Context) -> Result<(), Error> {
        let mut released: Vec<_> = self.state.sessions[id]
            .unfinished()
            .released
            .iter()
            .map(|(&id, &record)| (record, id))
            .collect();
        released.sort_unstable(); // By record, which is the order of their PUBRECs.
        for (_, packet_id) in released {
            self.connected_mut(context.client).reply(
                Packet::PubRel(Ack::success(packet_id)),
                WaitFor::Nothing,
                context.connection,
            );
        }
        self.consume_own_queue(context)?;
        (0..self.state.sessions[id].subscriptions.len())
            .try_for_each(|index| self.consume_shared(index, context))
    }

    fn broker_limits(&self, context: &Context) -> PropertiesBuf {
        let limits = [
            (Property::ReceiveMaximum, RECEIVE_MAXIMUM.into()),
            (Property::TopicAliasMaximum, self.state.settings.topic_alias_maximum.into()),
            (Property::MaximumPacketSize, self.max_packet_size(context) as u32),
        ];
        limits.into_iter().map(|(property, limit)| (property, Value::Number(limit))).collect()
    }
}

fn check_connect(connect: &Connect) -> Result<(), Error> {
    let needs_client_id = connect.version == Version::V3_1
        || (connect.version == Version::V3_1_1 && !connect.clean_start);
    if connect.properties.get(Property::AuthenticationMethod).is_some() {
        Err(Reason::BAD_AUTHENTICATION_METHOD.because("enhanced authentication is not supported"))
    } else if connect.client_id.is_empty() && needs_client_id {
        Err(Reason::CLIENT_IDENTIFIER_NOT_VALID.because("the client identifier is empty"))
    } else if connect.client_id.len() > MAX_CLIENT_ID_SIZE {
        let text = format!("a client identifier may have {MAX_CLIENT_ID_SIZE} bytes");
        Err(Reason::CLIENT_IDENTIFIER_NOT_VALID.because(text))
    } else if connect.will.is_some_and(|will| !topic::is_valid_name(will.topic)) {
        Err(Reason::TOPIC_NAME_INVALID.because("the will's topic is empty or has a wildcard"))
    } else {
        connect.will.as_ref().map_or(Ok(()), super::input::check_properties)
    }
}

fn will(publish: Publish) -> Box<Will> {
    Box::new(Will {
        qos: publish.qos,
        retain: publish.retain,
        topic: publish.topic.into(),
        properties: publish.properties.without(&[Property::WillDelay]).0,
        payload: publish.payload.into(),
        delay: publish.properties.number(Property::WillDelay).unwrap_or(0),
    })
}

/// Fills in what listings show of the connection. Returns its name, for the session to share.
fn describe(client_id: &str, version: Version, context: &mut Context) -> Name {
    let details = &mut context.connection.details;
    details.protocol = match (context.broker.client(context.client).peer.is_websocket, version) {
        (false, Version::V3_1) => "MQTT 3-1",
        (false, Version::V3_1_1) => "MQTT 3-1-1",
        (false, Version::V5) => "MQTT 5-0",
        (true, Version::V3_1) => "Web MQTT 3-1",
        (true, Version::V3_1_1) => "Web MQTT 3-1-1",
        (true, Version::V5) => "Web MQTT 5-0",
    };
    context.broker.set_given_name(context.client, Some(client_id));
    context.broker.client(context.client).given_name.clone().unwrap_or_default()
}
