//! The generator's AMQP 0-9-1 connection.

mod consumer;
mod template;
mod topology;

use std::io::{self, Read};

use self::consumer::Consumer;
use self::template::{REPLY_QUEUE, Template};
use self::topology::{CHANNEL, Requests};
use super::Result;
use super::client::{Client, Event, Input, Plan, Role};
use super::ledger::Stamp;
use super::workload::Churn;
use crate::outbox::Outbox;
use crate::protocols::amqp::client::{self, Inbox, Reason};
use crate::protocols::amqp::codec::method::*;
use crate::time::Moment;

pub struct Amqp<'a> {
    plan: &'a Plan,
    role: Role,
    client: client::Client,
    /// What is still to be asked of the broker. `None` when no answer is awaited.
    requests: Option<Requests>,
    consumer: Option<Consumer<'a>>,
    template: Template,
    is_closing: bool,
}

impl Input for Inbox {
    fn read_from(&mut self, stream: &mut impl Read) -> io::Result<(usize, bool)> {
        Self::read_from(self, stream)
    }
}

impl<'a> Client<'a> for Amqp<'a> {
    type Inbox = Inbox;

    fn connect(plan: &'a Plan, role: Role, now: Moment) -> Result<Self> {
        let client = match plan.is_relay {
            true => client::Client::default(),
            false => client::Client::new(&plan.url, "leveret bench", now),
        };
        let template = Template::default();
        let (requests, consumer, is_closing) = (None, None, false);
        let mut amqp = Self { plan, role, client, requests, consumer, template, is_closing };
        match role {
            Role::Consumer { queue, .. } => {
                amqp.consumer = Some(Consumer::new(&plan.workload, plan.queue(queue)));
            }
            Role::Publisher { queue, .. } if plan.is_relay => {
                amqp.template = Template::new(plan, queue, amqp.client.frame_max())?;
            }
            _ => {}
        }
        Ok(amqp)
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.client.outbox
    }

    fn handle_input(
        &mut self,
        inbox: &mut Inbox,
        mut report: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        use client::Event::*;
        let Self { plan, role, client, requests, consumer, template, is_closing } = self;
        loop {
            // By reference, since moving an event costs as much as decoding it.
            let next = client.next_event(inbox);
            let event = match &next {
                Ok(Some(event)) => event,
                Ok(None) => return Ok(()),
                Err(error) => return Err((*error).into()),
            };
            match (event, &mut *consumer) {
                (Message(message), Some(consumer)) => {
                    if consumer.handle_message(client, message)? {
                        report(Event::Message(message.body))?;
                    }
                }
                (Message(reply), None) => report(Event::Message(reply.body))?,
                (Confirm { accepted: false, .. }, _) => Err("the broker refused a message")?,
                (Confirm { tag: 0, .. }, _) => Err("the broker confirmed tag 0")?,
                (&Confirm { tag, multiple, .. }, _) => {
                    report(Event::Confirmed(if multiple { 0 } else { tag - 1 }..tag))?;
                }
                (Opened, _) => {
                    if let Role::Publisher { queue, .. } = *role {
                        *template = Template::new(plan, queue, client.frame_max())?;
                    }
                    requests.insert(prepare(plan, *role)).send_next(client);
                }
                (Method(_, self::Method::ConnectionStart(start)), _) => {
                    let text = |name| start.server_properties.text(name).unwrap_or("unknown");
                    report(Event::Identified(&format!("{} {}", text("product"), text("version"))))?;
                }
                (Method(_, self::Method::BasicCancel(_)), _) => {
                    Err("the broker cancelled a consumer")?;
                }
                (Method(_, self::Method::TxCommitOk(_)), _) => report(Event::Committed)?,
                (Method(_, self::Method::BasicGetEmpty(_)), Some(consumer)) => consumer.ask(client),
                (Method(..), _) => {
                    if requests.take_if(|requests| !requests.send_next(client)).is_some() {
                        report(Event::Ready)?;
                    }
                }
                (Closed(Reason { code: Reason::SUCCESS, .. }), _) if *is_closing => {
                    return report(Event::Closed);
                }
                (Closed(reason) | ChannelClosed(_, reason), _) => {
                    Err(format!("the broker said: {reason}"))?;
                }
                (Blocked(reason), _) => report(Event::Blocked(Some(reason)))?,
                (Unblocked, _) => report(Event::Blocked(None))?,
                (Heartbeat, _) => {}
            }
        }
    }

    fn handle_timeout(&mut self, now: Moment) -> Result<()> {
        Ok(self.client.handle_timeout(now)?)
    }

    fn start_consuming(&mut self) -> bool {
        self.consumer.iter().for_each(|consumer| consumer.ask(&mut self.client));
        // With no request left to send, `consume-ok` is reported as `Ready`.
        self.requests = (!self.plan.workload.get).then(Requests::default);
        self.requests.is_some()
    }

    fn publish(&mut self, stamp: &[u8; Stamp::SIZE]) {
        self.template.write(stamp, &mut self.client.outbox);
    }

    fn commit(&mut self) -> Result<()> {
        self.client.send(CHANNEL, TxCommit {});
        Ok(())
    }

    fn churn(&mut self, what: Churn) -> Result<()> {
        self.requests.insert(topology::churn(self.plan, what)).send_next(&mut self.client);
        Ok(())
    }

    fn close(&mut self) -> bool {
        self.client.close();
        self.is_closing = true;
        true
    }
}

/// What a new connection asks of the broker before it can play its role.
fn prepare(plan: &Plan, role: Role) -> Requests {
    let (workload, mut requests) = (&plan.workload, Requests::default());
    requests.push(ChannelOpen::default());
    match role {
        Role::SetUp => topology::declare(plan, &mut requests),
        Role::CleanUp => topology::remove(plan, &mut requests),
        Role::Publisher { queue, .. } => {
            if workload.side.is_some() {
                // Without the other side's queue, every message would be dropped and confirmed.
                let queue = &plan.queue(queue);
                requests.push(QueueDeclare { queue, passive: true, ..Default::default() });
            }
            if workload.confirm > 0 {
                requests.push(ConfirmSelect::default());
            }
            if workload.transaction > 0 {
                requests.push(TxSelect {});
            }
            if workload.reply {
                let queue = REPLY_QUEUE;
                requests.push(BasicConsume { queue, no_ack: true, ..Default::default() });
            }
        }
        Role::Consumer { .. } if workload.prefetch > 0 => {
            requests.push(BasicQos { prefetch_count: workload.prefetch, ..Default::default() });
        }
        Role::Consumer { .. } | Role::Idle { .. } => {}
    }
    requests
}
