//! `attach`: finding what a new link's address stands for, and checking that the client may use it.
//!
//! A link is refused by answering without the terminus that was asked for, and detaching at once.

use super::address::{Address, MANAGEMENT, queue_address};
use super::codec::{
    Attach, Compound, DeliveryState, Descriptor, Flow, RECEIVER_SETTLES_FIRST, Released, Role,
    SENDER_SETTLED, SENDER_UNSETTLED, Source, Symbol, Target, TargetTerminus, Value, write_symbols,
};
use super::consuming::ConsumingLink;
use super::error::{Error, error};
use super::management::ResponseLink;
use super::message::push_entry;
use super::publishing::{Destination, PublishingLink};
use super::session::{Link, Session};
use crate::broker::definitions::QueueDefinition;
use crate::broker::delivery::{Credit, Subscription};
use crate::broker::name::Name;
use crate::message::TableBuf;
use crate::protocols::protocol::Context;

/// A dynamic terminus with this capability is a queue that lasts as long as its link.
const TEMPORARY_QUEUE: &str = "temporary-queue";
/// A dynamic source with this one receives direct replies.
const VOLATILE_QUEUE: &str = "rabbitmq:volatile-queue";

const MAX_LINK_NAME: usize = 512;

const OUTCOMES: [&str; 4] =
    ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];

/// The descriptors of the filters on a stream, and the consumer's argument that each becomes.
const STREAM_FILTERS: [(&str, &str); 3] = [
    ("rabbitmq:stream-offset-spec", "x-stream-offset"),
    ("rabbitmq:stream-filter", "x-stream-filter"),
    ("rabbitmq:stream-match-unfiltered", "x-stream-match-unfiltered"),
];

/// RabbitMQ applies these to streams, so to leave one out would deliver what was not asked for.
const FILTER_EXPRESSIONS: [(u64, &str); 3] = [
    (0x120, "amqp:sql-filter"),
    (0x173, "amqp:properties-filter"),
    (0x174, "amqp:application-properties-filter"),
];

impl Session {
    pub fn handle_attach(&mut self, attach: &Attach, context: &mut Context) -> Result<(), Error> {
        context.broker.budget().spend_on_operation();
        let (handle, limit) = (attach.handle, context.settings.amqp10.links_per_session);
        if self.links.contains_key(&handle) {
            return Err(error!(HANDLE_IN_USE, "link handle {handle} is already attached"));
        }
        if handle >= limit {
            return Err(error!(
                RESOURCE_LIMIT_EXCEEDED,
                "link handle {handle} exceeds the maximum of {}",
                limit - 1
            ));
        }
        let is_publisher = attach.role == Role::Sender;
        let answer = Attach {
            name: attach.name,
            handle,
            role: if is_publisher { Role::Receiver } else { Role::Sender },
            snd_settle_mode: attach.snd_settle_mode,
            source: attach.source.filter(|_| is_publisher),
            target: attach.target.filter(|_| !is_publisher),
            initial_delivery_count: (!is_publisher).then_some(0),
            ..Default::default()
        };
        let attached = match check_is_supported(attach) {
            Ok(()) if is_publisher => self.attach_publisher(attach, answer, context),
            Ok(()) => self.attach_consumer(attach, answer, context),
            Err(error) => Err(error),
        };
        match attached {
            Ok(link) => _ = self.links.insert(handle, link),
            Err(error) => {
                self.transfers.write(answer, &mut context.connection.outbox);
                self.fail_link(handle, &error, context);
            }
        }
        Ok(())
    }

    fn attach_publisher<'a>(
        &mut self,
        attach: &Attach<'a>,
        mut answer: Attach<'a>,
        context: &mut Context,
    ) -> Result<Link, Error> {
        let Some(TargetTerminus::Target(target)) = attach.target else {
            return Err(error!(INVALID_FIELD, "a sending link needs a target"));
        };
        let made = target
            .dynamic
            .then(|| self.declare_temporary_queue(attach.handle, target.capabilities, context))
            .transpose()?;
        let made_address = made.map(|name| queue_address(&name));
        let address = made_address.as_deref().or(target.address);
        let destination = match address {
            Some(MANAGEMENT) => {
                answer.properties = attach.properties;
                Destination::Management(attach.name.into())
            }
            // Some clients can only leave an address out by making it empty.
            None | Some("") => Destination::InEachMessage,
            Some(address) => Destination::Fixed(find_target(address, context)?),
        };
        let link = PublishingLink::new(destination, attach.initial_delivery_count.unwrap_or(0));
        let capabilities = if target.dynamic { target.capabilities } else { Value::Null };
        let target = Target {
            address,
            expiry_policy: expiry_policy(target.dynamic),
            dynamic: target.dynamic,
            capabilities,
            ..Default::default()
        };
        let answer = Attach {
            rcv_settle_mode: Some(RECEIVER_SETTLES_FIRST),
            target: Some(TargetTerminus::Target(target)),
            max_message_size: Some(context.broker.limits().message_size),
            ..answer
        };
        self.transfers.write(answer, &mut context.connection.outbox);
        let credit = link.state(Flow { handle: Some(attach.handle), ..self.transfers.flow() });
        self.transfers.write(credit, &mut context.connection.outbox);
        Ok(Link::Publishing(link))
    }

    fn attach_consumer(
        &mut self,
        attach: &Attach,
        answer: Attach,
        context: &mut Context,
    ) -> Result<Link, Error> {
        let source = attach
            .source
            .ok_or_else(|| error!(INVALID_FIELD, "a receiving link needs a source"))?;
        if source.address == Some(MANAGEMENT) {
            let answer = Attach {
                snd_settle_mode: Some(SENDER_SETTLED),
                source: attach.source,
                properties: attach.properties,
                ..answer
            };
            self.transfers.write(answer, &mut context.connection.outbox);
            return Ok(Link::Responses(ResponseLink::new(attach.name)));
        }
        let (mut filter, mut outcomes) = (Vec::new(), Vec::new());
        let arguments = consumer_arguments(attach.properties, source.filter, &mut filter)?;
        let auto_ack = attach.snd_settle_mode == Some(SENDER_SETTLED);
        let tag = Name::from(attach.name);
        let subscription = Subscription {
            tag: &tag,
            token: attach.handle.into(),
            credit: Credit::Granted(0),
            auto_ack,
            exclusive: false,
            arguments: arguments.as_table(),
        };
        let (consumer, queue) = if source.dynamic && source.capabilities.has_symbol(VOLATILE_QUEUE)
        {
            if !auto_ack {
                return Err(error!(
                    INVALID_FIELD,
                    "a link for direct replies must have snd-settle-mode settled"
                ));
            }
            context.broker.subscribe_to_replies(self.key, &subscription)?
        } else {
            let queue = match source.dynamic {
                true => {
                    self.declare_temporary_queue(attach.handle, source.capabilities, context)?
                }
                false => find_source(source.address.unwrap_or_default())?,
            };
            (context.broker.subscribe(self.key, &queue, &subscription)?, queue)
        };

        write_symbols(&mut outcomes, &OUTCOMES);
        let made_address = queue_address(&queue);
        let source = Source {
            address: if source.dynamic { Some(&made_address) } else { source.address },
            expiry_policy: expiry_policy(source.dynamic),
            dynamic: source.dynamic,
            filter: Value::decode(&filter),
            default_outcome: Some(DeliveryState::Released(Released {})),
            outcomes: Value::decode(&outcomes),
            capabilities: if source.dynamic { source.capabilities } else { Value::Null },
            ..Default::default()
        };
        let snd_settle_mode = Some(if auto_ack { SENDER_SETTLED } else { SENDER_UNSETTLED });
        let answer = Attach {
            snd_settle_mode,
            source: Some(source),
            max_message_size: attach.max_message_size,
            ..answer
        };
        self.transfers.write(answer, &mut context.connection.outbox);
        Ok(Link::Consuming(ConsumingLink::new(consumer, attach.max_message_size)))
    }

    fn declare_temporary_queue(
        &mut self,
        handle: u32,
        capabilities: Value,
        context: &mut Context,
    ) -> Result<Name, Error> {
        if !capabilities.has_symbol(TEMPORARY_QUEUE) {
            return Err(error!(
                NOT_IMPLEMENTED,
                "a dynamic terminus needs the capability {TEMPORARY_QUEUE}, or {VOLATILE_QUEUE} for a source"
            ));
        }
        let broker = &mut *context.broker;
        let key = broker.declare_queue(
            &broker.caller(context.client)?,
            &QueueDefinition { exclusive: true, ..Default::default() },
        )?;
        let name = broker.topology().queues[key].name.clone();
        self.temporary_queues.insert(handle, name.clone());
        Ok(name)
    }
}

fn check_is_supported(attach: &Attach) -> Result<(), Error> {
    if let Some(TargetTerminus::Coordinator(_)) = attach.target {
        Err(error!(NOT_IMPLEMENTED, "Transactions not supported"))
    } else if attach.role == Role::Sender
        && attach.rcv_settle_mode.is_some_and(|mode| mode != RECEIVER_SETTLES_FIRST)
    {
        Err(error!(NOT_IMPLEMENTED, "rcv-settle-mode second not supported"))
    } else if matches!(attach.unsettled, Value::Map(map) if map.entries().next().is_some()) {
        Err(error!(NOT_IMPLEMENTED, "Link recovery not supported"))
    } else if attach.source.is_some_and(|source| source.distribution_mode == Some(Symbol("copy"))) {
        Err(error!(NOT_IMPLEMENTED, "browsing a queue (distribution-mode copy) is not supported"))
    } else if attach.name.len() > MAX_LINK_NAME {
        Err(error!(INVALID_FIELD, "a link's name must be at most {MAX_LINK_NAME} bytes"))
    } else {
        Ok(())
    }
}

fn expiry_policy(is_dynamic: bool) -> Option<Symbol<'static>> {
    is_dynamic.then_some(Symbol("link-detach"))
}

/// Checks that the address exists, and that the client may publish to it.
fn find_target(address: &str, context: &Context) -> Result<Address, Error> {
    let address = Address::parse(address)
        .map_err(|reason| error!(INVALID_FIELD, "Attach refused: {reason}"))?;
    let caller = context.broker.caller(context.client)?;
    context.broker.find_writable_exchange(&caller, &address.exchange)?;
    let vhost = &context.broker.topology().vhosts[caller.vhost];
    if let Some(queue) =
        address.queue().filter(|queue| !vhost.reply_queues.contains_key(queue.as_bytes()))
    {
        vhost.queue(queue)?;
    }
    Ok(address)
}

fn find_source(address: &str) -> Result<Name, Error> {
    let queue = Address::parse(address).ok().and_then(|address| address.queue().map(Name::from));
    queue.ok_or_else(|| {
        error!(INVALID_FIELD, "Attach refused: a source must be /queues/NAME (version 1 addresses are not supported), not '{address}'")
    })
}

/// The consumer's arguments, from the link's properties and its source's filters. The filters that
/// are in effect are written to `effective`, which tells the client that any others are not.
fn consumer_arguments(
    properties: Value,
    filters: Value,
    effective: &mut Vec<u8>,
) -> Result<TableBuf, Error> {
    let mut arguments = TableBuf::default();
    for (property, argument) in
        [("rabbitmq:priority", "x-priority"), ("rabbitmq:consumer-timeout", "x-consumer-timeout")]
    {
        if let Some(value) = properties.get(property) {
            push_entry(&mut arguments, argument.as_bytes(), value)?;
        }
    }
    let Value::Map(filters) = filters else { return Ok(arguments) };
    let mut effective = Compound::map(effective);
    for entry in filters.entries() {
        let (key, filter @ Value::Described(described)) = entry? else { continue };
        let (descriptor, value) = described.open()?;
        let is_named = |name: &str| {
            descriptor == Descriptor::Name(name.as_bytes())
                || key.as_text() == Some(name.as_bytes())
        };
        if let Some((_, argument)) = STREAM_FILTERS.iter().find(|(name, _)| is_named(name)) {
            push_entry(&mut arguments, argument.as_bytes(), value)?;
            effective.entry(key, filter);
        } else if let Some((_, name)) =
            FILTER_EXPRESSIONS.iter().find(|(code, name)| descriptor.is(*code, name))
        {
            return Err(error!(NOT_IMPLEMENTED, "{name} is not supported"));
        }
    }
    Ok(arguments)
}
