//! A client's packets, in the order in which they came.
//!
//! An error is a value that comes back here and closes the connection. An MQTT 5 client is first
//! told the reason.

use super::Mqtt;
use super::output::WaitFor;
use super::publish::NotPublished;
use crate::broker::Published;
use crate::broker::memory::LARGE_MESSAGE;
use crate::protocols::mqtt::codec::*;
use crate::protocols::mqtt::settings::RECEIVE_MAXIMUM;
use crate::protocols::mqtt::state::PACKET_ID_MEMORY;
use crate::protocols::mqtt::topic;
use crate::protocols::{Context, Status};
use crate::transport::{Consumed, Next};

/// The most of a reason's text that a client is sent.
const MAX_REASON_SIZE: usize = 512;

/// Whether a packet has been dealt with.
#[derive(PartialEq, Eq)]
enum Progress {
    Done,
    /// It must be offered again once memory or disk is no longer short.
    Blocked,
}

impl Mqtt {
    pub(super) fn handle_packets(&mut self, input: &[u8], context: &mut Context) -> Consumed {
        let mut rest = input;
        if context.connection.status() == Status::Handshake {
            self.handle_first_packet(&mut rest, context);
        }
        let max_size = self.max_packet_size(context);
        let next = loop {
            let Some(version) =
                self.connected.get(context.client).map(|connected| connected.version)
            else {
                let bytes =
                    if context.connection.status() == Status::Handshake { 0 } else { input.len() };
                return Consumed { bytes, next: Next::MoreInput };
            };
            let outcome = match (Frame::parse(rest, max_size), context.must_wait()) {
                (_, Some(Next::Resumed)) => break Next::Resumed,
                (Ok(None), _) if must_wait_for_memory(rest, context) => break Next::Resumed,
                (Ok(None), _) => break Next::MoreInput,
                (_, Some(next)) => break next,
                (Ok(Some(frame)), None) => {
                    self.handle_frame(frame, version, context).map(|it| (it, frame.size))
                }
                (Err(error), None) => Err(error),
            };
            match outcome {
                Ok((Progress::Done, size)) => rest = &rest[size..],
                Ok((Progress::Blocked, _)) => break context.block(),
                Err(error) => self.fail(&error, context),
            }
        };
        self.report_changes(context);
        Consumed { bytes: input.len() - rest.len(), next }
    }

    pub(super) fn max_packet_size(&self, context: &Context) -> usize {
        let usual = context.broker.limits().message_size as usize;
        self.state.settings.max_packet_size.unwrap_or(usual).min(MAX_PACKET_SIZE)
    }

    /// Closes the connection because of an error.
    pub(super) fn fail(&mut self, error: &Error, context: &mut Context) {
        context.log_failure(format_args!("closing the MQTT connection: {error}"));
        self.close(Some(error), context);
    }

    /// Replies that wait for a sync are dropped: the client must take them for lost anyway.
    pub(super) fn close(&mut self, error: Option<&Error>, context: &mut Context) {
        let mut max_size = usize::MAX;
        if let Some(connected) = self.connected.get_mut(context.client) {
            connected.deferred.release(context.connection, context.broker);
            max_size = connected.max_packet_size as usize;
        }
        // Nothing may come before the CONNACK, which may have been among those replies.
        let may_tell =
            context.connection.details.protocol.ends_with("5-0") && context.connection.has_sent();
        if let Some(error) = error.filter(|_| may_tell) {
            let properties = reason_string(error, max_size);
            let disconnect = Disconnect { reason: error.reason(), properties: properties.view() };
            Packet::Disconnect(disconnect).write(Version::V5, context.connection.outbox.buffer());
        }
        (context.connection.deferred_output, context.connection.wants_flush_after_sync) =
            (0, false);
        self.detach(context.client, context.broker);
        context.close(Status::Closed);
    }

    fn handle_first_packet(&mut self, input: &mut &[u8], context: &mut Context) {
        let frame = match Frame::may_be_connect(input) {
            true => Frame::parse(input, self.state.settings.max_connect_size),
            false => Err(Error::protocol("the first packet is not a CONNECT")),
        };
        let frame = match frame {
            Ok(Some(frame)) => frame,
            Ok(None) => return,
            Err(error) => return self.fail(&error, context),
        };
        *input = &input[frame.size..];
        context.broker.budget().spend_on_operation();
        let version = frame.connect_version().unwrap_or_default();
        let outcome = frame.decode(version).and_then(|packet| match packet {
            Packet::Connect(connect) => self.handle_connect(connect, context),
            _ => Ok(()),
        });
        let Err(error) = outcome else { return };
        let is_answered = self.connected.get(context.client).is_some();
        if !is_answered && (version == Version::V5 || error.reason().return_code().is_some()) {
            let properties = reason_string(&error, usize::MAX);
            let ack = ConnAck {
                session_present: false,
                reason: error.reason(),
                properties: properties.view(),
            };
            Packet::ConnAck(ack).write(version, context.connection.outbox.buffer());
        }
        context.log_failure(format_args!("refusing the MQTT connection: {error}"));
        self.close(Some(&error).filter(|_| is_answered), context);
    }

    #[inline(always)]
    fn handle_frame(
        &mut self,
        frame: Frame,
        version: Version,
        context: &mut Context,
    ) -> Result<Progress, Error> {
        context.broker.budget().spend(1);
        match frame.decode(version)? {
            Packet::Publish(publish) => return self.handle_publish(publish, context),
            Packet::PubAck(ack) => self.handle_pub_ack(ack, context)?,
            Packet::PubRec(ack) => self.handle_pub_rec(ack, context)?,
            Packet::PubRel(ack) => self.handle_pub_rel(ack, context),
            Packet::PubComp(ack) => self.handle_pub_comp(ack, context),
            Packet::Subscribe(subscribe) => self.handle_subscribe(subscribe, context)?,
            Packet::Unsubscribe(unsubscribe) => self.handle_unsubscribe(unsubscribe, context)?,
            Packet::PingReq => self.connected_mut(context.client).reply(
                Packet::PingResp,
                WaitFor::Nothing,
                context.connection,
            ),
            Packet::Disconnect(disconnect) => self.handle_disconnect(disconnect, context)?,
            Packet::Connect(_) => return Err(Error::protocol("CONNECT is sent twice")),
            _ => return Err(Error::protocol("only a broker may send this packet")),
        }
        Ok(Progress::Done)
    }

    /// Checks the properties, and puts the topic in the place of a topic alias.
    #[inline(always)]
    fn handle_publish(
        &mut self,
        publish: Publish,
        context: &mut Context,
    ) -> Result<Progress, Error> {
        if publish.properties.is_empty() {
            return self.accept_publish(&publish, context);
        }
        context.broker.budget().spend(publish.properties.0.len() / 32);
        check_properties(&publish)?;
        let Some(alias) = publish.properties.number(Property::TopicAlias).map(|it| it as u16)
        else {
            return self.accept_publish(&publish, context);
        };
        let max = self.state.settings.topic_alias_maximum;
        if !(1..=max).contains(&alias) {
            return Err(Reason::TOPIC_ALIAS_INVALID
                .because(format!("a topic alias must be from 1 to {max}")));
        }
        let aliases = self.connected_mut(context.client).aliases.get_or_insert_default();
        if !publish.topic.is_empty() {
            aliases.define_from_client(alias, publish.topic);
        }
        let topic = aliases.from_client.get(&alias).cloned();
        let topic =
            &topic.ok_or_else(|| Error::protocol("the topic alias has not been given a topic"))?;
        let properties = publish.properties.without(&[Property::TopicAlias]);
        self.accept_publish(&Publish { topic, properties: properties.view(), ..publish }, context)
    }

    #[inline(always)]
    fn accept_publish(
        &mut self,
        publish: &Publish,
        context: &mut Context,
    ) -> Result<Progress, Error> {
        let Publish { qos, packet_id, .. } = *publish;
        let (id, version) = self
            .connected
            .get(context.client)
            .map(|it| (it.session, it.version))
            .expect("a connected client");
        if publish.topic.is_empty() {
            return Err(Error::protocol("the topic is empty"));
        }
        let mut must_sync = publish.retain;
        if qos == Qos::ExactlyOnce {
            let session = &self.state.sessions[id];
            must_sync |= session.is_persistent();
            if session.unfinished().received.contains_key(&packet_id) {
                self.connected_mut(context.client).reply(
                    Packet::PubRec(Ack::success(packet_id)),
                    WaitFor::Sync,
                    context.connection,
                );
                return Ok(Progress::Done);
            } else if session.unfinished().received.len() >= RECEIVE_MAXIMUM.into() {
                if version == Version::V5 {
                    let text =
                        format!("{RECEIVE_MAXIMUM} messages at QoS 2 await their PUBREL already");
                    return Err(Reason::RECEIVE_MAXIMUM_EXCEEDED.because(text));
                }
                // MQTT 3 cannot be told the limit, so its clients may go on while there is memory.
                context.broker.check_memory(session.vhost, PACKET_ID_MEMORY)?;
            }
        }
        let reason =
            match self.publish(id, Some((context.client, version)), publish, context.broker) {
                Ok(Published::Unroutable) => Reason::NO_MATCHING_SUBSCRIBERS,
                Ok(Published::Accepted) => Reason::SUCCESS,
                Ok(Published::AcceptedOnceSynced) => {
                    must_sync = true;
                    Reason::SUCCESS
                }
                Ok(Published::Refused) if qos == Qos::AtMostOnce => Reason::QUOTA_EXCEEDED,
                Ok(Published::Refused) => {
                    self.refuse(Reason::QUOTA_EXCEEDED.because("a queue is full"), qos, context)?
                }
                Err(NotPublished::Refused(error)) => self.refuse(error, qos, context)?,
                Err(NotPublished::Invalid(error)) => return Err(error),
                Err(NotPublished::Shortage) => return Ok(Progress::Blocked),
            };
        let (ack, wait) =
            (Ack { packet_id, reason }, if must_sync { WaitFor::Sync } else { WaitFor::Nothing });
        match qos {
            Qos::AtMostOnce => {}
            Qos::AtLeastOnce => self.connected_mut(context.client).reply(
                Packet::PubAck(ack),
                wait,
                context.connection,
            ),
            Qos::ExactlyOnce => {
                if !reason.is_failure() {
                    self.state.note_received(id, packet_id, context.broker);
                }
                self.connected_mut(context.client).reply(
                    Packet::PubRec(ack),
                    wait,
                    context.connection,
                );
            }
        }
        Ok(Progress::Done)
    }

    /// Returns the reason with which to answer a refused publish, or the error if the connection
    /// must close instead, because no answer could say it.
    #[cold]
    fn refuse(&mut self, error: Error, qos: Qos, context: &mut Context) -> Result<Reason, Error> {
        let is_silent =
            self.connected_mut(context.client).version != Version::V5 || qos == Qos::AtMostOnce;
        let choice = self
            .state
            .settings
            .disconnects_unauthorized
            .filter(|_| error.reason() == Reason::NOT_AUTHORIZED);
        if choice.unwrap_or(is_silent) {
            return Err(error);
        }
        // The connection stays open, so a warning for every publish could fill the log.
        let connected = self.connected_mut(context.client);
        if error.reason() == Reason::NOT_AUTHORIZED && !connected.has_logged_refusal {
            connected.has_logged_refusal = true;
            context.log_failure(format_args!("an MQTT publish is refused: {error}"));
        } else {
            log::debug!("{}: a publish is refused: {error}", context.broker.client(context.client));
        }
        Ok(error.reason())
    }

    fn handle_pub_rel(&mut self, Ack { packet_id, .. }: Ack, context: &mut Context) {
        let connected = self.connected.get_mut(context.client).expect("a connected client");
        let session = &mut self.state.sessions[connected.session];
        let record = session.unfinished_mut().received.remove(&packet_id);
        context.broker.erase_record(record.flatten());
        let reason =
            if record.is_some() { Reason::SUCCESS } else { Reason::PACKET_IDENTIFIER_NOT_FOUND };
        // The client may now use the identifier again, and a crash must not make that look like a repeat.
        let wait = if session.is_persistent() { WaitFor::Sync } else { WaitFor::Nothing };
        connected.reply(Packet::PubComp(Ack { packet_id, reason }), wait, context.connection);
    }

    fn handle_disconnect(
        &mut self,
        Disconnect { reason, properties }: Disconnect,
        context: &mut Context,
    ) -> Result<(), Error> {
        let id = self.connected_mut(context.client).session;
        let session = &mut self.state.sessions[id];
        match properties
            .number(Property::SessionExpiry)
            .map(|it| it.min(self.state.settings.max_session_expiry))
        {
            Some(1..) if session.expiry == 0 => {
                return Err(Error::protocol(
                    "a session that was to end with its connection cannot be prolonged",
                ));
            }
            expiry => session.expiry = expiry.unwrap_or(session.expiry),
        }
        session.will.take_if(|_| reason == Reason::SUCCESS);
        self.close(None, context);
        Ok(())
    }
}

/// Checks the properties of a message or a will.
pub fn check_properties(publish: &Publish) -> Result<(), Error> {
    publish.properties.iter().try_for_each(|entry| match entry {
        (Property::SubscriptionIdentifier, _) => {
            Err(Error::protocol("only a broker may send a subscription identifier"))
        }
        (Property::ResponseTopic, Value::String(name)) if !topic::is_valid_name(name) => {
            Err(Error::protocol("the response topic is empty or has a wildcard"))
        }
        (Property::PayloadFormat, Value::Number(1)) if str::from_utf8(publish.payload).is_err() => {
            Err(Reason::PAYLOAD_FORMAT_INVALID
                .because("the payload is not the UTF-8 that it claims to be"))
        }
        _ => Ok(()),
    })
}

/// Whether the packet that has begun to arrive is large, and must wait for memory to be freed.
fn must_wait_for_memory(start: &[u8], context: &mut Context) -> bool {
    let size = Frame::declared_size(start).ok().flatten().unwrap_or(0);
    start.len() <= 2 * LARGE_MESSAGE && context.broker.pause_for_memory(context.client, size)
}

/// The error's text, unless that might make the packet larger than `max_packet_size`.
fn reason_string(error: &Error, max_packet_size: usize) -> PropertiesBuf {
    let text = Some(error.text())
        .filter(|text| text.len() <= MAX_REASON_SIZE && text.len() + 16 <= max_packet_size);
    text.filter(|text| !text.contains('\0'))
        .map(|text| (Property::ReasonString, Value::String(text)))
        .into_iter()
        .collect()
}
