//! The queues, exchange and bindings of a run, and how a message finds its way through them.

use std::collections::VecDeque;

use crate::bench::client::Plan;
use crate::bench::workload::{Churn, Exchange};
use crate::message::TableBuf;
use crate::outbox::Outbox;
use crate::protocols::amqp::client::{Client, Reason};
use crate::protocols::amqp::codec::method::*;

/// The channel that each connection opens.
pub const CHANNEL: u16 = 1;

/// Encoded methods, each to be sent once the one before it is answered.
#[derive(Default)]
pub struct Requests(VecDeque<Outbox>);

impl Requests {
    pub fn push(&mut self, method: impl Encode) {
        self.push_on(CHANNEL, method);
    }

    fn push_on(&mut self, channel: u16, method: impl Encode) {
        let mut frame = Outbox::default();
        frame.method(channel, method);
        self.0.push_back(frame);
    }

    /// Returns false if none is left.
    pub fn send_next(&mut self, client: &mut Client) -> bool {
        self.0.pop_front().map(|frame| client.outbox.append(frame)).is_some()
    }
}

/// What a message must carry to match one binding and no other.
pub struct Address {
    pub routing_key: String,
    pub headers: TableBuf,
}

pub fn exchange(plan: &Plan) -> &str {
    if plan.workload.exchange == Exchange::Default { "" } else { &plan.name }
}

pub fn address(plan: &Plan, queue: usize, binding: usize) -> Address {
    let key = format!("q{queue}.b{binding}");
    let (routing_key, headers) = match plan.workload.exchange {
        Exchange::Default => (plan.queue(queue), TableBuf::default()),
        Exchange::Direct | Exchange::Fanout => (key, TableBuf::default()),
        Exchange::Topic => (key + ".any.thing.else", TableBuf::default()),
        Exchange::Headers => (String::new(), TableBuf::default().with("route", key.as_str())),
    };
    Address { routing_key, headers }
}

pub fn declare(plan: &Plan, requests: &mut Requests) {
    let (workload, exchange) = (&plan.workload, exchange(plan));
    if !exchange.is_empty() {
        let kind = &format!("{:?}", workload.exchange).to_lowercase();
        let durable = workload.is_durable();
        requests.push(ExchangeDeclare { exchange, kind, durable, ..Default::default() });
    }
    for index in 0..workload.queues {
        declare_queue(plan, index, requests);
        let queue = &plan.queue(index);
        for binding in (0..workload.bindings).filter(|_| !exchange.is_empty()) {
            let Address { routing_key, headers } = address(plan, index, binding);
            let routing_key = &routing_key.replace("any.thing.else", "*.#");
            let arguments = headers.as_table();
            requests.push(QueueBind {
                queue,
                exchange,
                routing_key,
                arguments,
                ..Default::default()
            });
        }
    }
}

/// Deleting what is not there is no error, so this also follows a declaration that failed.
pub fn remove(plan: &Plan, requests: &mut Requests) {
    (0..plan.workload.queues).for_each(|index| delete_queue(plan, index, requests));
    let exchange = exchange(plan);
    if !exchange.is_empty() {
        requests.push(ExchangeDelete { exchange, ..Default::default() });
    }
}

/// Makes and unmakes a channel, a queue or a binding.
pub fn churn(plan: &Plan, what: Churn) -> Requests {
    let mut requests = Requests::default();
    match what {
        Churn::Queue => {
            delete_queue(plan, 0, &mut requests);
            declare_queue(plan, 0, &mut requests);
        }
        Churn::Binding => {
            let (queue, exchange, routing_key) = (&plan.queue(0), exchange(plan), "churn.*");
            requests.push(QueueBind { queue, exchange, routing_key, ..Default::default() });
            requests.push(QueueUnbind { queue, exchange, routing_key, ..Default::default() });
        }
        _ => {
            requests.push_on(CHANNEL + 1, ChannelOpen::default());
            let close = ChannelClose { reply_code: Reason::SUCCESS, ..Default::default() };
            requests.push_on(CHANNEL + 1, close);
        }
    }
    requests
}

fn declare_queue(plan: &Plan, index: usize, requests: &mut Requests) {
    let (queue, durable) = (&plan.queue(index), plan.workload.is_durable());
    let arguments = plan.workload.queue_arguments.as_table();
    requests.push(QueueDeclare { queue, durable, arguments, ..Default::default() });
}

fn delete_queue(plan: &Plan, index: usize, requests: &mut Requests) {
    requests.push(QueueDelete { queue: &plan.queue(index), ..Default::default() });
}
