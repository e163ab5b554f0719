//! A connection's subscriptions, and the queues that it declares for them.
//!
//! Each subscription is one of the core's consumers. Its tag is `T_` and the subscription's id, or
//! `Q_` and the destination if it has no id. A message's id is `TAG@@SESSION@@DELIVERY`, so an `ACK`
//! says all that is needed to settle it.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use md5::{Digest, Md5};

use super::destination::{Destination, MAX_NAME, destination_header};
use super::error::Error;
use super::frame::Frame;
use super::headers::{consumer_arguments, queue_arguments};
use crate::broker::definitions::{BindingDefinition, DestinationName, QueueDefinition};
use crate::broker::delivery::{Credit, Deliveries, Subscription as Options};
use crate::broker::keys::{ConsumerKey, QueueKey, SessionKey};
use crate::broker::name::Name;
use crate::broker::outcome::{Outcome, RequeueReason};
use crate::broker::routing::DeleteIf;
use crate::broker_error;
use crate::protocols::protocol::Context;

pub struct Subscriptions {
    session: SessionKey,
    by_tag: BTreeMap<String, Subscription>,
    /// The `/queue/` destinations that have been declared. Later frames need not repeat the arguments.
    declared: BTreeSet<QueueKey>,
}

struct Subscription {
    consumer: ConsumerKey,
    queue: Name,
    /// With `ack:client`, an `ACK` or `NACK` also covers the subscription's earlier messages.
    is_cumulative: bool,
    is_topic: bool,
}

impl Subscriptions {
    pub fn new(session: SessionKey) -> Self {
        Self { session, by_tag: BTreeMap::new(), declared: BTreeSet::new() }
    }

    /// The core counts its consumers, and this is what is kept besides.
    pub fn memory(&self) -> usize {
        self.by_tag.len() * 2 * size_of::<(String, Subscription)>()
            + self.declared.len() * 2 * size_of::<QueueKey>()
    }

    pub fn subscribe(&mut self, frame: &Frame, context: &mut Context) -> Result<(), Error> {
        context.broker.budget().spend_on_operation();
        let header = destination_header(frame)?;
        let (destination, tag) = (Destination::parse(header, "SUBSCRIBE")?, tag_of(frame)?);
        if self.by_tag.contains_key(&tag) {
            let detail = format!("A subscription identified by '{tag}' already exists.");
            return Err(Error::new("Duplicated subscription identifier", detail).into_fatal());
        }
        let (auto_ack, is_cumulative) = match frame.header("ack") {
            None | Some("auto") => (true, false),
            Some("client") => (false, true),
            Some("client-individual") => (false, false),
            Some(other) => {
                return Err(Error::invalid_header(
                    "ack",
                    other,
                    "auto, client or client-individual",
                ));
            }
        };
        let credit = Credit::prefetch(frame.number("prefetch-count")?.unwrap_or(0));
        let arguments = consumer_arguments(frame)?;
        let queue = match &destination {
            Destination::Queue(name) => {
                self.declare_once(name, frame, context).map(|()| Name::from(&**name))?
            }
            Destination::ExistingQueue(name) => Name::from(&**name),
            Destination::Topic(_) | Destination::Exchange(..) => {
                declare_and_bind(&destination, frame, context)?
            }
        };
        let options = Options {
            tag: &tag,
            credit,
            auto_ack,
            arguments: arguments.as_table(),
            ..Default::default()
        };
        let consumer = context.broker.subscribe(self.session, &queue, &options)?;
        let is_topic = matches!(destination, Destination::Topic(_));
        self.by_tag.insert(tag, Subscription { consumer, queue, is_cumulative, is_topic });
        Ok(())
    }

    /// As in RabbitMQ, its unacked messages are requeued only when the connection ends.
    pub fn unsubscribe(&mut self, frame: &Frame, context: &mut Context) -> Result<(), Error> {
        context.broker.budget().spend_on_operation();
        let (tag, ends_durable) = (tag_of(frame)?, is_durable(frame)? == Some(true));
        let subscription = self.by_tag.remove(&tag).ok_or_else(|| {
            let detail = format!("UNSUBSCRIBE must refer to an existing subscription.\nSubscription to {} not found.\n", describe(&tag));
            Error::new("No subscription found", detail)
        })?;
        let broker = &mut *context.broker;
        if ends_durable && subscription.is_topic {
            broker.delete_queue(
                &broker.caller(context.client)?,
                &subscription.queue,
                DeleteIf::default(),
            )?;
        }
        broker.cancel(subscription.consumer);
        Ok(())
    }

    /// `ACK` and `NACK`. `id_header` is the header that has the message's id.
    pub fn settle(
        &mut self,
        frame: &Frame,
        id_header: &str,
        context: &mut Context,
    ) -> Result<(), Error> {
        let command = frame.command;
        let id = frame.header(id_header).ok_or_else(|| {
            Error::new(
                "Missing header",
                format!("{command:?} must include the {id_header:?} header\n"),
            )
        })?;
        let (tag, delivery) = parse_message_id(id).ok_or_else(|| {
            Error::new(
                "Invalid header",
                format!("{command:?} must include a valid {id_header:?} header\n"),
            )
        })?;
        let subscription = self.by_tag.get(tag).ok_or_else(|| {
            Error::new(
                "Subscription not found",
                format!("Message with id {id:?} has no subscription"),
            )
        })?;
        if !context.broker.is_unacked(self.session, delivery) {
            return Err(broker_error!(Invalid, "unknown delivery tag {delivery}").into());
        }
        let outcome = match command {
            "ACK" => Outcome::Acked,
            _ if frame.flag("requeue")?.unwrap_or(context.settings.stomp.nack_requeues) => {
                Outcome::Requeued(RequeueReason::Asked)
            }
            _ => Outcome::Rejected,
        };
        let which = match subscription.is_cumulative {
            true => Deliveries::OfConsumer(subscription.consumer, delivery),
            false => Deliveries::one(delivery),
        };
        context.broker.settle(self.session, &which, outcome);
        Ok(())
    }

    /// The consumer's queue has been deleted. Returns what the client is told.
    pub fn handle_cancelled(&mut self, tag: &str) -> Error {
        self.by_tag.remove(tag);
        let detail = format!(
            "The server has canceled a subscription.\nNo more messages will be delivered for {}.\n",
            describe(tag)
        );
        Error {
            subject: Some(("subscription", tag[2..].into())),
            ..Error::new("Server cancelled subscription", detail)
        }
    }

    /// Declares the queue of a `/queue/` destination, unless this connection has already done so.
    pub fn declare_once(
        &mut self,
        name: &str,
        frame: &Frame,
        context: &mut Context,
    ) -> Result<(), Error> {
        let (topology, vhost) =
            (context.broker.topology(), context.broker.client(context.client).vhost);
        let existing = vhost.and_then(|vhost| topology.vhosts[vhost].queue(name).ok());
        if existing.is_some_and(|key| self.declared.contains(&key)) {
            return Ok(());
        }
        if self.declared.len() > 2 * topology.queues.len() {
            self.declared.retain(|&key| topology.queues.contains(key));
        }
        let durable = is_durable(frame)?.unwrap_or(true);
        let defaults = QueueDefinition {
            name,
            durable,
            exclusive: !durable,
            auto_delete: !durable,
            ..Default::default()
        };
        self.declared.insert(declare(defaults, frame, context)?);
        Ok(())
    }

    /// The queue behind a `/temp-queue/` destination. The first use declares it and subscribes to it.
    pub fn temp_queue(&mut self, name: &str, context: &mut Context) -> Result<Name, Error> {
        let (tag, broker) = (check_tag(format!("T_{name}"))?, &mut *context.broker);
        if !self.by_tag.contains_key(&tag) {
            broker.budget().spend_on_operation();
            let definition =
                QueueDefinition { exclusive: true, auto_delete: true, ..Default::default() };
            let key = broker.declare_queue(&broker.caller(context.client)?, &definition)?;
            let queue = broker.topology().queues[key].name.clone();
            let consumer = broker.subscribe(
                self.session,
                &queue,
                &Options { tag: &tag, auto_ack: true, ..Default::default() },
            )?;
            self.by_tag.insert(
                tag.clone(),
                Subscription { consumer, queue, is_cumulative: false, is_topic: false },
            );
        }
        Ok(self.by_tag[&tag].queue.clone())
    }
}

/// Gives a subscription to a topic or an exchange a queue of its own, and returns the queue's name.
fn declare_and_bind(
    destination: &Destination,
    frame: &Frame,
    context: &mut Context,
) -> Result<Name, Error> {
    let (source, key) = destination.route(&context.settings.stomp.topic_exchange);
    let durable = is_durable(frame)?.unwrap_or(false);
    let name = match (frame.header("x-queue-name"), frame.header("id")) {
        (_, None) if durable => {
            return Err(Error::new(
                "Missing Header",
                "Header 'id' is required for durable subscriptions".into(),
            ));
        }
        (Some(name), _) if name.len() > MAX_NAME => {
            return Err(Error::invalid_header("x-queue-name", name, "at most 255 bytes"));
        }
        (Some(name), _) => name.into(),
        (None, Some(id)) if durable => format!("stomp-subscription-{}", durable_token(key, id)),
        (None, _) => format!("stomp-subscription-{}", context.broker.random().text()),
    };
    let caller = context.broker.caller(context.client)?;
    context.broker.find_exchange(&caller, source, None)?;
    let is_new = context.broker.find_queue(&caller, &name, None).is_err();
    let exclusive = matches!(destination, Destination::Exchange(..));
    let queue = declare(
        QueueDefinition {
            name: &name,
            durable,
            exclusive,
            auto_delete: true,
            ..Default::default()
        },
        frame,
        context,
    )?;
    let name = context.broker.topology().queues[queue].name.clone();
    let binding = BindingDefinition {
        source,
        destination: DestinationName::Queue(&name),
        key,
        arguments: Default::default(),
    };
    if let Err(error) = context.broker.bind(&caller, &binding) {
        // No consumer will ever come, so nothing else would delete it.
        _ = is_new.then(|| context.broker.delete_queue(&caller, &name, DeleteIf::default()));
        return Err(error.into());
    }
    Ok(name)
}

/// Declares a queue like `defaults`, but as the frame's headers say where it has any.
fn declare(
    defaults: QueueDefinition,
    frame: &Frame,
    context: &mut Context,
) -> Result<QueueKey, Error> {
    let (arguments, broker) = (queue_arguments(frame)?, &mut *context.broker);
    let definition = QueueDefinition {
        exclusive: frame.flag("exclusive")?.unwrap_or(defaults.exclusive),
        auto_delete: frame.flag("auto-delete")?.unwrap_or(defaults.auto_delete),
        arguments: arguments.as_table(),
        ..defaults
    };
    broker.budget().spend_on_operation();
    Ok(broker.declare_queue(&broker.caller(context.client)?, &definition)?)
}

fn is_durable(frame: &Frame) -> Result<Option<bool>, Error> {
    Ok(frame.flag("durable")?.or(frame.flag("persistent")?))
}

/// What makes a durable subscription find its queue again. It is the same as on RabbitMQ, so that
/// queues imported from there are found too: the MD5 hash of both strings as an Erlang tuple.
fn durable_token(routing_key: &str, id: &str) -> String {
    let mut tuple = b"\x83h\x02".to_vec();
    for text in [routing_key, id] {
        match (text.len() as u16).to_be_bytes() {
            [0, 0] => tuple.push(b'j'),
            [high, low] => tuple.extend([b'k', high, low].iter().chain(text.as_bytes())),
        }
    }
    base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(Md5::digest(tuple))
}

fn tag_of(frame: &Frame) -> Result<String, Error> {
    match (frame.header("id"), frame.header("destination")) {
        (Some(id), _) => check_tag(format!("T_{id}")),
        (None, Some(destination)) => check_tag(format!("Q_{destination}")),
        (None, None) => {
            let detail = "UNSUBSCRIBE must include a 'destination' or 'id' header";
            Err(Error::new("Missing destination or id", detail.into()))
        }
    }
}

fn check_tag(tag: String) -> Result<String, Error> {
    if tag.len() > MAX_NAME {
        return Err(Error::invalid_header("id", &tag[2..], "at most 253 bytes"));
    }
    Ok(tag)
}

/// The id that the client gave the subscription with this tag, if it gave one.
pub fn id_in_tag(tag: &str) -> Option<&str> {
    tag.strip_prefix("T_")
}

fn describe(tag: &str) -> String {
    format!("\"{}='{}'\"", if id_in_tag(tag).is_some() { "id" } else { "destination" }, &tag[2..])
}

/// The consumer's tag and the delivery's number.
fn parse_message_id(id: &str) -> Option<(&str, u64)> {
    let (rest, delivery) = id.rsplit_once("@@")?;
    Some((rest.rsplit_once("@@")?.0, delivery.parse().ok()?))
}
