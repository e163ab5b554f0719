//! The commands of a client that has logged in: sending, and transactions.

use std::collections::{BTreeMap, VecDeque};

use super::destination::{Destination, TEMP_QUEUE, destination_header};
use super::error::Error;
use super::frame::{Decoder, Frame};
use super::headers::encode_properties;
use super::replies::Replies;
use super::subscriptions::Subscriptions;
use crate::broker::Published;
use crate::broker::keys::SessionKey;
use crate::message::Draft;
use crate::protocols::connection::Status;
use crate::protocols::protocol::Context;

/// Roughly what an open transaction, or a frame in one, takes in memory besides its text.
const BOOKKEEPING_SIZE: usize = 128;

pub enum Progress {
    Done,
    /// The frame must be handled again, when the broker has time for it.
    Unfinished,
}

pub struct Session {
    key: SessionKey,
    /// Its name in the `CONNECTED` frame and in every message id.
    pub id: String,
    /// The header by which an `ACK` names its message. It differs between versions.
    pub ack_header: &'static str,
    /// Where `/topic/` destinations lead.
    pub topic_exchange: String,
    pub subscriptions: Subscriptions,
    transactions: BTreeMap<String, Transaction>,
    /// The memory of all `transactions`.
    transactions_size: usize,
}

/// The core allows a session one transaction at a time, and STOMP allows many. So frames are only
/// kept here, and are handled in one of the core's transactions when theirs is committed.
#[derive(Default)]
struct Transaction {
    frames: VecDeque<Vec<u8>>,
    /// The receipts that were asked for by the frames that have been handled.
    receipts: Vec<String>,
    size: usize,
}

impl Session {
    pub fn open(ack_header: &'static str, context: &mut Context) -> Result<Self, Error> {
        let key = context.open_session(1)?;
        Ok(Self {
            key,
            id: format!("session-{}", context.broker.random().text()),
            ack_header,
            topic_exchange: context.settings.stomp.topic_exchange.clone(),
            subscriptions: Subscriptions::new(key),
            transactions: BTreeMap::new(),
            transactions_size: 0,
        })
    }

    pub fn memory(&self) -> usize {
        self.subscriptions.memory()
    }

    pub fn handle_frame(
        &mut self,
        frame: &Frame,
        draft: &mut Draft,
        replies: &mut Replies,
        context: &mut Context,
    ) -> Result<Progress, Error> {
        match frame.command {
            "SEND" | "ACK" | "NACK" if frame.header("transaction").is_some() => {
                return self.add_to_transaction(frame, context).map(|()| Progress::Done);
            }
            "SEND" => match self.send(frame, draft, context)? {
                Published::AcceptedOnceSynced => replies.needs_sync = true,
                Published::Refused if frame.header("receipt").is_some() => {
                    return Err(refused());
                }
                Published::Refused | Published::Accepted | Published::Unroutable => {}
            },
            "ACK" | "NACK" => self.subscriptions.settle(frame, self.ack_header, context)?,
            "SUBSCRIBE" => self.subscriptions.subscribe(frame, context)?,
            "UNSUBSCRIBE" => self.subscriptions.unsubscribe(frame, context)?,
            "BEGIN" => self.begin(frame, context)?,
            "ABORT" => _ = self.remove_transaction(&transaction_name(frame)?, context)?,
            "COMMIT" => {
                if let Progress::Unfinished = self.commit(frame, draft, replies, context)? {
                    return Ok(Progress::Unfinished);
                }
            }
            "DISCONNECT" => context.close(Status::Closed),
            "CONNECT" | "STOMP" => {
                return Err(
                    Error::new("Illegal command", "You are already connected".into()).into_fatal()
                );
            }
            other => {
                return Err(Error::new(
                    "Bad command",
                    format!("Could not interpret command {other:?}\n"),
                ));
            }
        }
        if let Some(id) = frame.header("receipt") {
            replies.send_receipt(id, context);
        }
        Ok(Progress::Done)
    }

    fn send(
        &mut self,
        frame: &Frame,
        draft: &mut Draft,
        context: &mut Context,
    ) -> Result<Published, Error> {
        let header = destination_header(frame)?;
        let destination = Destination::parse(header, "SEND")?;
        if let Destination::Queue(name) = &destination {
            self.subscriptions.declare_once(name, frame, context)?;
        }
        let reply_to = match frame.header("reply-to").filter(|name| name.starts_with(TEMP_QUEUE)) {
            Some(name) => Some(self.subscriptions.temp_queue(name, context)?),
            None => None,
        };
        let (exchange, routing_key) = destination.route(&self.topic_exchange);
        draft.begin(exchange.as_bytes(), routing_key.as_bytes());
        draft.set_properties(&encode_properties(frame, reply_to.as_deref())?);
        draft.add_body(frame.body);
        Ok(context.broker.publish(self.key, draft)?)
    }

    fn begin(&mut self, frame: &Frame, context: &mut Context) -> Result<(), Error> {
        let name = transaction_name(frame)?;
        self.transactions.entry(name.clone()).or_default();
        self.charge(&name, name.len(), context).map(|_| ())
    }

    fn add_to_transaction(&mut self, frame: &Frame, context: &mut Context) -> Result<(), Error> {
        let transaction = self.charge(&transaction_name(frame)?, frame.bytes.len(), context)?;
        transaction.frames.push_back(frame.bytes.to_vec());
        Ok(())
    }

    /// A large transaction takes several turns, and this is called once in each.
    fn commit(
        &mut self,
        frame: &Frame,
        draft: &mut Draft,
        replies: &mut Replies,
        context: &mut Context,
    ) -> Result<Progress, Error> {
        let name = transaction_name(frame)?;
        context.broker.begin_transaction(self.key)?;
        while let Some(bytes) =
            self.transactions.get_mut(&name).and_then(|it| it.frames.pop_front())
        {
            // An error here ends the connection, and so nothing of the transaction takes effect.
            self.replay(&name, &bytes, draft, context).map_err(Error::into_fatal)?;
            if context.must_wait().is_some() {
                return Ok(Progress::Unfinished);
            }
        }
        let Some(committed) = context.broker.commit(self.key)? else {
            return Ok(Progress::Unfinished);
        };
        let transaction = self.remove_transaction(&name, context)?;
        if committed.was_refused {
            return Err(refused());
        }
        replies.needs_sync |= committed.sync_point > context.broker.synced();
        transaction.receipts.iter().for_each(|id| replies.send_receipt(id, context));
        Ok(Progress::Done)
    }

    fn replay(
        &mut self,
        name: &str,
        bytes: &[u8],
        draft: &mut Draft,
        context: &mut Context,
    ) -> Result<(), Error> {
        let frame =
            Decoder::default().decode(bytes, usize::MAX)?.expect("a frame that was whole before");
        context.broker.budget().spend(frame.cost());
        let transaction =
            self.transactions.get_mut(name).expect("the transaction that had the frame");
        transaction.receipts.extend(frame.header("receipt").map(String::from));
        // From here on the core counts the message's memory.
        transaction.size -= frame.body.len();
        self.transactions_size -= frame.body.len();
        context.broker.report_unfinished(self.key, self.transactions_size);
        match frame.command {
            "SEND" => self.send(&frame, draft, context).map(|_| ()),
            _ => self.subscriptions.settle(&frame, self.ack_header, context),
        }
    }

    /// Counts `size` more bytes against the memory limit for a transaction, and returns it.
    fn charge(
        &mut self,
        name: &str,
        size: usize,
        context: &mut Context,
    ) -> Result<&mut Transaction, Error> {
        let transaction =
            self.transactions.get_mut(name).ok_or_else(|| unknown_transaction(name))?;
        transaction.size += size + BOOKKEEPING_SIZE;
        self.transactions_size += size + BOOKKEEPING_SIZE;
        context.broker.report_unfinished(self.key, self.transactions_size);
        Ok(transaction)
    }

    fn remove_transaction(
        &mut self,
        name: &str,
        context: &mut Context,
    ) -> Result<Transaction, Error> {
        let transaction =
            self.transactions.remove(name).ok_or_else(|| unknown_transaction(name))?;
        self.transactions_size -= transaction.size;
        context.broker.report_unfinished(self.key, self.transactions_size);
        Ok(transaction)
    }
}

fn transaction_name(frame: &Frame) -> Result<String, Error> {
    frame.header("transaction").map(String::from).ok_or_else(|| {
        Error::new(
            "Missing transaction",
            format!("\"{}\" must include a 'transaction' header\n", frame.command),
        )
    })
}

fn unknown_transaction(name: &str) -> Error {
    Error::new("Bad transaction", format!("Invalid transaction identifier: {name:?}\n"))
}

/// Takes the place of the receipt, which would say that the message is safe.
fn refused() -> Error {
    Error::new("Message refused", "A queue is full, and rejects publishes.\n".into())
}
