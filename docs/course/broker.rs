//! The broker of "Build your own broker": `course PORT LOG_FILE`.
//!
//! A comment that begins with "Step" marks the item below it as new in that step of the course.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::error::Error;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};

use leveret::message::{LongString, Properties, Reader, TableBuf, Writer};
use leveret::outbox::Outbox;
use leveret::protocols::amqp::codec::method::*;
use leveret::protocols::amqp::codec::{Content, ContentHeader, Frame, frame};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const LISTENER: Token = Token(usize::MAX);
// Step 2
const FRAME_MAX: u32 = 8192;

#[derive(Default)]
struct Broker {
    connections: Slab<Connection>,
    // Step 3: by the connection's key and the channel's number.
    channels: HashMap<ChannelKey, Channel>,
    // Step 4
    queues: HashMap<String, Queue>,
    // Step 4
    last_message_id: u64,
    // Step 8
    log: Log,
}

struct Connection {
    socket: TcpStream,
    /// What has been read and not yet handled.
    input: Vec<u8>,
    output: Outbox,
    has_sent_header: bool,
    /// The socket is closed as soon as `output` is written.
    is_closing: bool,
}

// Step 3
type ChannelKey = (usize, u16);

// Step 3
#[derive(Default)]
struct Channel {
    // Step 4: the message whose frames are arriving.
    incoming: Option<Incoming>,
    // Step 4
    last_delivery_tag: u64,
    // Step 6: the queue and the message id of each delivery, by its tag.
    unacked: BTreeMap<u64, (String, u64)>,
    // Step 7: zero is no limit.
    prefetch: usize,
    // Step 8: the number of publishes so far, once the client has asked for confirms.
    publish_count: Option<u64>,
}

// Step 4
#[derive(Default)]
struct Incoming {
    queue: String,
    body_size: u64,
    message: Message,
}

// Step 4
#[derive(Clone, Default)]
struct Message {
    properties: Vec<u8>,
    body: Vec<u8>,
    redelivered: bool,
}

// Step 4
#[derive(Default)]
struct Queue {
    /// By message id, which is the order of publishing.
    ready: BTreeMap<u64, Message>,
    // Step 5: the one in front is next.
    consumers: VecDeque<Consumer>,
    // Step 6
    unacked: HashMap<u64, Message>,
    // Step 8
    is_durable: bool,
}

// Step 5
#[derive(Clone)]
struct Consumer {
    channel: ChannelKey,
    tag: String,
    no_ack: bool,
}

fn main() -> Result {
    let argument = |index| std::env::args().nth(index).ok_or("usage: course PORT LOG_FILE");
    let mut listener = TcpListener::bind(([127, 0, 0, 1], argument(1)?.parse()?).into())?;
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(256));
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let mut broker = Broker::default();
    // Step 8
    broker.recover(&argument(2)?)?;

    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            match event.token() {
                LISTENER => broker.accept(&listener, &poll)?,
                Token(key) => broker.read(key),
            }
        }
        // Step 5
        broker.dispatch();
        // Step 8: before the writes, so that no confirm leaves until its message is on the disk.
        broker.log.sync()?;
        broker.write();
    }
}

/// Sockets.
impl Broker {
    fn accept(&mut self, listener: &TcpListener, poll: &Poll) -> Result {
        while let Ok((mut socket, _)) = listener.accept() {
            let token = Token(self.connections.vacant_key());
            poll.registry().register(
                &mut socket,
                token,
                Interest::READABLE | Interest::WRITABLE,
            )?;
            self.connections.insert(Connection {
                socket,
                input: Vec::new(),
                output: Outbox::default(),
                has_sent_header: false,
                is_closing: false,
            });
        }
        Ok(())
    }

    fn read(&mut self, key: usize) {
        let Some(connection) = self.connections.get_mut(key) else { return };
        // mio reports new bytes only once, so read until there are no more.
        let result = connection.socket.read_to_end(&mut connection.input);
        let is_open = result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let mut input = std::mem::take(&mut connection.input);
        match self.handle_input(key, &input) {
            Ok(used) if is_open => self.connections[key].input = input.split_off(used),
            Ok(_) => self.close(key),
            Err(error) => {
                eprintln!("closing connection {key}: {error}");
                self.close(key);
            }
        }
    }

    fn write(&mut self) {
        self.connections.retain(|_, Connection { socket, output, is_closing, .. }| {
            while !output.is_empty() {
                let result = socket.write_vectored(&output.slices().collect::<Vec<_>>());
                match result {
                    Ok(count) => output.advance(count),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
                    // The socket is broken. Its next read will say so, and close it.
                    Err(_) => *output = Outbox::default(),
                }
            }
            !*is_closing
        });
    }

    fn close(&mut self, key: usize) {
        self.connections[key].is_closing = true;
        // Step 3
        for channel in self.channels.keys().filter(|it| it.0 == key).copied().collect::<Vec<_>>() {
            self.close_channel(channel);
        }
    }

    /// Returns how many bytes of `input` it has used.
    fn handle_input(&mut self, key: usize, input: &[u8]) -> Result<usize> {
        let (connection, mut used) = (&mut self.connections[key], 0);
        if !connection.has_sent_header {
            let Some(header) = input.first_chunk() else { return Ok(0) };
            if header != frame::PROTOCOL_HEADER {
                connection.output.raw(frame::PROTOCOL_HEADER);
                return Err("it does not speak AMQP 0-9-1".into());
            }
            connection.has_sent_header = true;
            used = header.len();
            // Step 3
            send_connection_start(&mut connection.output);
        }
        // Step 2
        while !self.connections[key].is_closing
            && let Some(frame) = Frame::parse(&input[used..], FRAME_MAX)?
        {
            used += frame.size();
            match frame.kind {
                frame::HEARTBEAT => self.connections[key].output.heartbeat(),
                // Step 3
                frame::METHOD => self.handle_method((key, frame.channel), frame.payload)?,
                // Step 4
                frame::HEADER | frame::BODY => self.handle_content((key, frame.channel), frame)?,
                kind => return Err(format!("a frame of unknown type {kind}").into()),
            }
        }
        Ok(used)
    }
}

// Step 3
fn send_connection_start(output: &mut Outbox) {
    // pika asks for confirms only if the broker says that it has these two.
    let capabilities =
        TableBuf::default().with("publisher_confirms", true).with("basic.nack", true);
    let properties = TableBuf::default().with("capabilities", capabilities.as_table());
    let start = ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties: properties.as_table(),
        mechanisms: LongString(b"PLAIN"),
        locales: LongString(b"en_US"),
    };
    output.method(0, start);
}

// Step 3
/// Methods.
impl Broker {
    fn handle_method(&mut self, at: ChannelKey, payload: &[u8]) -> Result {
        match Method::parse(payload)? {
            Method::ConnectionStartOk(_) => {
                self.send(at, ConnectionTune { channel_max: 0, frame_max: FRAME_MAX, heartbeat: 0 })
            }
            Method::ConnectionTuneOk(_) => {}
            Method::ConnectionOpen(_) => self.send(at, ConnectionOpenOk::default()),
            Method::ConnectionClose(_) => {
                self.send(at, ConnectionCloseOk {});
                self.close(at.0);
            }
            Method::ChannelOpen(_) => {
                self.channels.entry(at).or_default();
                self.send(at, ChannelOpenOk::default());
            }
            Method::ChannelClose(_) => {
                self.close_channel(at);
                self.send(at, ChannelCloseOk {});
            }
            // Step 4
            Method::QueueDeclare(QueueDeclare { queue: name, durable, .. }) => {
                let queue = self.queues.entry(name.into()).or_default();
                let message_count = queue.ready.len() as u32;
                // Step 8
                if durable && !queue.is_durable {
                    queue.is_durable = true;
                    self.log.append(DECLARED, name, 0, &Message::default());
                }
                self.send(at, QueueDeclareOk { queue: name, message_count, consumer_count: 0 });
            }
            // Step 4
            Method::QueueDelete(QueueDelete { queue: name, .. }) => {
                let queue = self.queues.remove(name).unwrap_or_default();
                // Step 8
                if queue.is_durable {
                    self.log.append(DELETED, name, 0, &Message::default());
                }
                self.send(at, QueueDeleteOk { message_count: queue.ready.len() as u32 });
            }
            // Step 4
            Method::BasicPublish(BasicPublish { exchange: b"", routing_key, .. }) => {
                let queue = String::from_utf8(routing_key.into())?;
                self.channel(at)?.incoming = Some(Incoming { queue, ..Default::default() });
            }
            // Step 4
            Method::BasicGet(BasicGet { queue, no_ack, .. }) => {
                self.channel(at)?;
                self.queue(queue)?;
                match self.take_message(at, queue, no_ack) {
                    Some((delivery_tag, message)) => {
                        let (routing_key, redelivered) = (queue.as_bytes(), message.redelivered);
                        let ok = BasicGetOk { delivery_tag, redelivered, ..Default::default() };
                        self.send_message(at, BasicGetOk { routing_key, ..ok }, &message);
                    }
                    None => self.send(at, BasicGetEmpty::default()),
                }
            }
            // Step 5
            Method::BasicConsume(BasicConsume { queue, consumer_tag, no_ack, .. }) => {
                self.channel(at)?;
                let consumer = Consumer { channel: at, tag: consumer_tag.into(), no_ack };
                self.queue(queue)?.consumers.push_back(consumer);
                self.send(at, BasicConsumeOk { consumer_tag });
            }
            // Step 5
            Method::BasicCancel(BasicCancel { consumer_tag, .. }) => {
                for queue in self.queues.values_mut() {
                    queue.consumers.retain(|it| it.channel != at || it.tag != consumer_tag);
                }
                self.send(at, BasicCancelOk { consumer_tag });
            }
            // Step 6
            Method::BasicAck(it) => self.settle(at, it.delivery_tag, it.multiple, false)?,
            // Step 6
            Method::BasicNack(it) => self.settle(at, it.delivery_tag, it.multiple, it.requeue)?,
            // Step 6
            Method::BasicReject(it) => self.settle(at, it.delivery_tag, false, it.requeue)?,
            // Step 7
            Method::BasicQos(qos) => {
                self.channel(at)?.prefetch = qos.prefetch_count.into();
                self.send(at, BasicQosOk {});
            }
            // Step 8
            Method::ConfirmSelect(_) => {
                self.channel(at)?.publish_count.get_or_insert(0);
                self.send(at, ConfirmSelectOk {});
            }
            _ => {
                return Err(
                    format!("this {} is not supported", MethodId::of(payload).name()).into()
                );
            }
        }
        Ok(())
    }

    fn send(&mut self, (key, number): ChannelKey, method: impl Encode) {
        self.connections[key].output.method(number, method);
    }

    fn close_channel(&mut self, at: ChannelKey) {
        let Some(channel) = self.channels.remove(&at) else { return };
        // Step 5
        for queue in self.queues.values_mut() {
            queue.consumers.retain(|consumer| consumer.channel != at);
        }
        // Step 6
        for (queue, id) in channel.unacked.into_values() {
            self.settle_message(&queue, id, true);
        }
    }
}

// Step 4
/// Queues.
impl Broker {
    fn channel(&mut self, at: ChannelKey) -> Result<&mut Channel> {
        Ok(self.channels.get_mut(&at).ok_or("the channel is not open")?)
    }

    fn queue(&mut self, name: &str) -> Result<&mut Queue> {
        Ok(self.queues.get_mut(name).ok_or("there is no such queue")?)
    }

    fn handle_content(&mut self, at: ChannelKey, frame: Frame) -> Result {
        let channel = self.channel(at)?;
        let mut incoming = channel.incoming.take().ok_or("content without basic.publish")?;
        if frame.kind == frame::HEADER {
            let header = ContentHeader::parse(frame.payload)?;
            incoming.body_size = header.body_size;
            incoming.message.properties = header.properties.into();
        } else {
            incoming.message.body.extend(frame.payload);
        }
        if (incoming.message.body.len() as u64) < incoming.body_size {
            channel.incoming = Some(incoming);
            return Ok(());
        }
        // Step 8: the confirm waits in the output until the log is synced.
        if let Some(count) = &mut channel.publish_count {
            *count += 1;
            let confirm = BasicAck { delivery_tag: *count, multiple: false };
            self.send(at, confirm);
        }
        if let Some(queue) = self.queues.get_mut(&incoming.queue) {
            self.last_message_id += 1;
            // Step 8
            if queue.must_log(&incoming.message) {
                self.log.append(
                    PUBLISHED,
                    &incoming.queue,
                    self.last_message_id,
                    &incoming.message,
                );
            }
            queue.ready.insert(self.last_message_id, incoming.message);
        }
        Ok(())
    }

    /// Takes the queue's oldest message for a channel, and gives it a delivery tag.
    fn take_message(&mut self, at: ChannelKey, name: &str, no_ack: bool) -> Option<(u64, Message)> {
        let (channel, queue) = (self.channels.get_mut(&at)?, self.queues.get_mut(name)?);
        let (id, message) = queue.ready.pop_first()?;
        channel.last_delivery_tag += 1;
        // Step 6
        if !no_ack {
            channel.unacked.insert(channel.last_delivery_tag, (name.into(), id));
            queue.unacked.insert(id, message.clone());
        }
        // Step 8
        if no_ack && queue.must_log(&message) {
            self.log.append(REMOVED, name, id, &Message::default());
        }
        Some((channel.last_delivery_tag, message))
    }

    fn send_message(&mut self, at: ChannelKey, method: impl Encode, message: &Message) {
        self.send(at, method);
        let content =
            Content { properties: &message.properties, body: &message.body, shared: None };
        self.connections[at.0].output.content(at.1, content, FRAME_MAX);
    }

    // Step 5
    fn dispatch(&mut self) {
        for name in self.queues.keys().cloned().collect::<Vec<_>>() {
            while let Some(Consumer { channel, tag, no_ack }) = self.next_consumer(&name)
                && let Some((delivery_tag, message)) = self.take_message(channel, &name, no_ack)
            {
                let deliver = BasicDeliver {
                    consumer_tag: tag.as_bytes(),
                    delivery_tag,
                    redelivered: message.redelivered,
                    exchange: b"",
                    routing_key: name.as_bytes(),
                };
                self.send_message(channel, deliver, &message);
            }
        }
    }

    // Step 5
    /// Round robin: the consumer in front gets the next message, and goes to the back.
    fn next_consumer(&mut self, name: &str) -> Option<Consumer> {
        let queue = self.queues.get_mut(name).filter(|queue| !queue.ready.is_empty())?;
        for _ in 0..queue.consumers.len() {
            queue.consumers.rotate_left(1);
            let consumer = queue.consumers.back()?;
            // Step 7
            if !consumer.no_ack && self.channels[&consumer.channel].is_full() {
                continue;
            }
            return Some(consumer.clone());
        }
        None
    }

    // Step 6
    fn settle(&mut self, at: ChannelKey, tag: u64, multiple: bool, requeue: bool) -> Result {
        let tags = match (multiple, tag) {
            (true, 0) => 0..=u64::MAX,
            (true, _) => 0..=tag,
            (false, _) => tag..=tag,
        };
        let tags: Vec<u64> = self.channel(at)?.unacked.range(tags).map(|(&tag, _)| tag).collect();
        for tag in tags {
            if let Some((queue, id)) = self.channel(at)?.unacked.remove(&tag) {
                self.settle_message(&queue, id, requeue);
            }
        }
        Ok(())
    }

    // Step 6
    fn settle_message(&mut self, name: &str, id: u64, requeue: bool) {
        // The queue may have been deleted since the delivery.
        let Some(queue) = self.queues.get_mut(name) else { return };
        let Some(message) = queue.unacked.remove(&id) else { return };
        // Step 8
        if !requeue && queue.must_log(&message) {
            self.log.append(REMOVED, name, id, &Message::default());
        }
        if requeue {
            queue.ready.insert(id, Message { redelivered: true, ..message });
        }
    }
}

// Step 7
impl Channel {
    fn is_full(&self) -> bool {
        self.prefetch != 0 && self.unacked.len() >= self.prefetch
    }
}

// Step 8
impl Queue {
    fn must_log(&self, message: &Message) -> bool {
        self.is_durable && Properties::parse(&message.properties).is_ok_and(|it| it.is_persistent())
    }
}

// Step 8: the kinds of record in the log.
const DECLARED: u8 = 1;
// Step 8
const DELETED: u8 = 2;
// Step 8
const PUBLISHED: u8 = 3;
// Step 8
const REMOVED: u8 = 4;

// Step 8
#[derive(Default)]
struct Log {
    file: Option<File>,
    /// The records of this turn of the loop.
    unwritten: Vec<u8>,
}

// Step 8
impl Log {
    fn append(&mut self, kind: u8, queue: &str, id: u64, message: &Message) {
        Writer::new(&mut self.unwritten).sized(|record| {
            record.write(kind).write(queue).write(id);
            record.write(LongString(&message.properties)).write(LongString(&message.body));
        });
    }

    /// One sync covers every record of the turn, however many clients they came from.
    fn sync(&mut self) -> Result {
        if let Some(file) = self.file.as_mut().filter(|_| !self.unwritten.is_empty()) {
            file.write_all(&self.unwritten)?;
            file.sync_data()?;
            self.unwritten.clear();
        }
        Ok(())
    }
}

// Step 8
impl Broker {
    fn recover(&mut self, path: &str) -> Result {
        let file = File::options().create(true).append(true).open(path)?;
        let bytes = std::fs::read(path)?;
        let (mut reader, mut whole_size) = (Reader::new(&bytes), 0);
        while let Ok(LongString(record)) = reader.read() {
            self.replay(Reader::new(record))?;
            whole_size = bytes.len() - reader.rest().len();
        }
        // A crash can leave half a record at the end. It was never confirmed, so it may go.
        if whole_size < bytes.len() {
            file.set_len(whole_size as u64)?;
        }
        self.log.file = Some(file);
        Ok(())
    }

    fn replay(&mut self, mut record: Reader) -> Result {
        let (kind, name, id): (u8, &str, u64) = (record.read()?, record.read()?, record.read()?);
        let (LongString(properties), LongString(body)) = (record.read()?, record.read()?);
        // The log does not record deliveries, so some consumer may have seen the message.
        let message =
            Message { properties: properties.into(), body: body.into(), redelivered: true };
        self.last_message_id = self.last_message_id.max(id);
        match kind {
            DECLARED => self.queues.entry(name.into()).or_default().is_durable = true,
            DELETED => _ = self.queues.remove(name),
            PUBLISHED => _ = self.queue(name)?.ready.insert(id, message),
            REMOVED => _ = self.queue(name)?.ready.remove(&id),
            _ => return Err("the log is damaged".into()),
        }
        Ok(())
    }
}
