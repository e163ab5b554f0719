//! The queues, exchange and bindings of a run, and how a message finds its way through them.
//!
//! Every name begins with one that is new for the run, so nothing of anyone else's is touched.

use super::Result;
use super::network::{CHANNEL, LinkKey, Network};
use super::workload::{Exchange, Workload};
use crate::message::TableBuf;
use crate::protocols::amqp::codec::method::*;

pub struct Topology<'a> {
    pub name: String,
    workload: &'a Workload,
}

/// What a message must carry to match one binding and no other.
pub struct Address {
    pub routing_key: String,
    pub headers: TableBuf,
}

impl<'a> Topology<'a> {
    pub fn new(workload: &'a Workload) -> Result<Self> {
        let mut random = [0; 4];
        getrandom::getrandom(&mut random)?;
        Ok(Self { name: format!("bench-{:08x}", u32::from_be_bytes(random)), workload })
    }

    pub fn exchange(&self) -> &str {
        if self.workload.exchange == Exchange::Default { "" } else { &self.name }
    }

    pub fn queue(&self, index: usize) -> String {
        format!("{}-{index}", self.name)
    }

    pub fn address(&self, queue: usize, binding: usize) -> Address {
        let key = format!("q{queue}.b{binding}");
        let (routing_key, headers) = match self.workload.exchange {
            Exchange::Default => (self.queue(queue), TableBuf::default()),
            Exchange::Direct | Exchange::Fanout => (key, TableBuf::default()),
            Exchange::Topic => (key + ".any.thing.else", TableBuf::default()),
            Exchange::Headers => (String::new(), TableBuf::default().with("route", key.as_str())),
        };
        Address { routing_key, headers }
    }

    pub fn declare(&self, network: &mut Network, link: LinkKey) -> Result<()> {
        let exchange = self.exchange();
        if !exchange.is_empty() {
            let kind = &format!("{:?}", self.workload.exchange).to_lowercase();
            let durable = self.workload.is_durable();
            network.call(
                link,
                CHANNEL,
                ExchangeDeclare { exchange, kind, durable, ..Default::default() },
            )?;
        }
        for index in 0..self.workload.queues {
            self.declare_queue(network, link, index)?;
            let queue = &self.queue(index);
            for binding in (0..self.workload.bindings).filter(|_| !exchange.is_empty()) {
                let Address { routing_key, headers } = self.address(index, binding);
                let routing_key = &routing_key.replace("any.thing.else", "*.#");
                let arguments = headers.as_table();
                let bind =
                    QueueBind { queue, exchange, routing_key, arguments, ..Default::default() };
                network.call(link, CHANNEL, bind)?;
            }
        }
        Ok(())
    }

    pub fn declare_queue(&self, network: &mut Network, link: LinkKey, index: usize) -> Result<()> {
        let (queue, durable) = (&self.queue(index), self.workload.is_durable());
        let arguments = self.workload.queue_arguments.as_table();
        network.call(
            link,
            CHANNEL,
            QueueDeclare { queue, durable, arguments, ..Default::default() },
        )
    }

    pub fn delete_queue(&self, network: &mut Network, link: LinkKey, index: usize) -> Result<()> {
        network.call(link, CHANNEL, QueueDelete { queue: &self.queue(index), ..Default::default() })
    }

    /// Deleting what is not there is no error, so this also follows a declaration that failed.
    pub fn remove(&self, network: &mut Network) -> Result<()> {
        let link = network.open()?;
        for index in 0..self.workload.queues {
            self.delete_queue(network, link, index)?;
        }
        let exchange = self.exchange();
        if !exchange.is_empty() {
            network.call(link, CHANNEL, ExchangeDelete { exchange, ..Default::default() })?;
        }
        network.close(link)
    }
}
