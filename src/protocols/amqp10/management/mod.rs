//! The `/management` node, through which clients declare queues, exchanges and bindings.
//!
//! A client attaches two links of the same name to it, one for requests and one for responses. A
//! request is a message that reads like HTTP: its `subject` is the method, and its `to` the path.

mod requests;

use std::collections::VecDeque;

use super::codec::{Compound, Field, Flow, MessageProperties, Value, write_descriptor};
use super::consuming::LinkCredit;
use super::error::{Error, error};
use super::message::{Outgoing, Section, Sections};
use super::session::{Link, Session};
use crate::protocols::protocol::Context;
use crate::store::SyncPoint;

/// How many responses may wait for the disk, or for the client's credit.
const MAX_WAITING: usize = 1024;

pub struct ResponseLink {
    name: Box<str>,
    credit: LinkCredit,
    /// Encoded messages, each with the sync that makes its change safe.
    waiting: VecDeque<(SyncPoint, Vec<u8>)>,
}

impl ResponseLink {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), credit: LinkCredit::default(), waiting: VecDeque::new() }
    }

    pub fn size(&self) -> usize {
        self.waiting.iter().map(|(_, response)| response.len()).sum()
    }

    /// Returns the answer, if one is due. `own` has the session's part of it.
    pub fn handle_flow<'a>(&mut self, flow: &Flow, own: Flow<'a>) -> Option<Flow<'a>> {
        self.credit.handle_flow(flow);
        if flow.drain {
            self.credit.use_up(self.credit.left);
        }
        (flow.echo || flow.drain).then(|| Flow { drain: flow.drain, ..self.credit.state(own) })
    }
}

impl Session {
    /// An error detaches the link on which the request came.
    pub fn handle_request(
        &mut self,
        link_name: &str,
        request: &Sections,
        context: &mut Context,
    ) -> Result<(), Error> {
        context.broker.budget().spend_on_operation();
        let link = self.links.values_mut().find_map(|link| match link {
            Link::Responses(link) if *link.name == *link_name => Some(link),
            _ => None,
        });
        let link = link.ok_or_else(|| {
            error!(PRECONDITION_FAILED, "no link named '{link_name}' receives from /management")
        })?;
        if link.waiting.len() >= MAX_WAITING {
            return Err(error!(
                RESOURCE_LIMIT_EXCEEDED,
                "{MAX_WAITING} responses are waiting to be received"
            ));
        }
        let (status, body) = requests::respond(request, context)?;

        let (status, mut response) = (status.to_string(), Vec::new());
        MessageProperties {
            subject: Some(&status),
            correlation_id: request.properties.message_id,
            ..Default::default()
        }
        .write(&mut response);
        write_descriptor(&mut response, Section::ApplicationProperties as u8);
        Compound::map(&mut response).entry(Value::string("http:response"), Value::string("1.1"));
        write_descriptor(&mut response, Section::Value as u8);
        Value::decode(&body).write(&mut response);
        self.responses_size += response.len();
        link.waiting.push_back((context.broker.definitions_saved(), response));
        context.connection.wants_flush = true;
        Ok(())
    }

    /// Sends the responses that are safe, as far as credit and the window allow.
    pub fn send_responses(&mut self, context: &mut Context) {
        for (&handle, link) in &mut self.links {
            let Link::Responses(link) = link else { continue };
            while let Some((point, response)) =
                link.waiting.front().filter(|_| link.credit.left > 0 && self.transfers.has_room())
            {
                if *point > context.broker.synced() {
                    context.connection.wants_flush_after_sync = true;
                    break;
                }
                let Ok(id) = context.broker.take_delivery_id(self.key) else { return };
                let message = Outgoing { before: response, body: &[], after: &[] };
                self.transfers.send(
                    (handle, id, true),
                    message,
                    None,
                    &mut context.connection.outbox,
                );
                self.responses_size -= response.len();
                link.credit.use_up(1);
                link.waiting.pop_front();
            }
        }
        if !self.transfers.has_room() {
            context.broker.pause_session(self.key);
        }
    }
}
