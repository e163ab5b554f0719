//! [`Broker`], and everything that can be asked of it: a file for each subject.
//!
//! A verb checks first and changes things second, so an error leaves nothing half done. No verb
//! calls back into a protocol. Deliveries come out of `dispatch`, and other news out of `poll_event`.

mod alter;
mod close;
mod connect;
mod consume;
mod declare;
mod drain;
mod dry_run;
mod get;
mod inspect;
mod manage;
mod memory;
mod own_routing;
mod properties;
mod publish;
mod records;
mod scan;
mod stream;
mod transaction;
mod turn;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use connect::Caller;
pub use get::{Fetched, Taken};
pub use manage::CLUSTER_ID;
pub use publish::Published;
pub use scan::{Found, NotMoved, Scan};

use super::context::Context;
use super::definitions::access::Access;
use super::delivery::{Clients, Commit, Event};
use super::keys::{ClientKey, ConsumerKey, QueueKey, VhostKey, key_type};
use super::limits::Limits;
use super::recovery::{self, UnreadableRecord};
use super::routing::{Router, Topology};
use crate::arena::RunQueue;
use crate::store::{RecordId, Recovered, Shortage, Store, SyncPoint};
use crate::time::Time;

/// Where RabbitMQ's tools expect the name of a node.
pub const NODE_NAME: &str = "leveret@localhost";

/// The first byte of a protocol's own record. Those of the core are tables, which begin otherwise.
pub const PROTOCOL_RECORD: u8 = 0;

/// One broker. The same calls in the same order always give the same results.
pub struct Broker {
    clients: Clients,
    topology: Topology,
    router: Router,
    access: Access,
    context: Context,
    /// News for the protocols.
    events: VecDeque<Event>,
    /// The transactions that are being applied, in order.
    commits: VecDeque<Commit>,
    /// Clients whose input waits for the store to catch up, and for a read from disk.
    paused_for_store: RunQueue<key_type::Client>,
    paused_for_disk: RunQueue<key_type::Client>,
    /// Clients that wait for memory, each with the size of the message that it is about to send.
    paused_for_memory: Vec<(ClientKey, usize)>,
    /// The consumers that wait for an `Event::Drained`, by their queues.
    draining: BTreeMap<QueueKey, BTreeSet<ConsumerKey>>,
    /// The virtual hosts whose firehose is on: each message is copied to `amq.rabbitmq.trace`, for
    /// debugging. RabbitMQ calls this `tracing`, but it is not the trace of `trace.rs`.
    firehose_vhosts: Vec<VhostKey>,
    /// The large output and the free memory when those who wait for memory were last checked.
    memory_when_checked: (usize, usize),
    /// What the store said when it was last asked.
    synced: SyncPoint,
    shortage: Option<Shortage>,
    /// The records of the protocols, from the start until they take them.
    recovered_records: Vec<(RecordId, Arc<[u8]>)>,
}

impl Broker {
    /// `seed` is for made-up names and password salts.
    pub fn new(store: Store, limits: Limits, seed: [u8; 32], now: Time) -> Self {
        Self {
            clients: Clients::default(),
            topology: Topology::default(),
            router: Router::default(),
            access: Access::new(seed),
            synced: store.synced(),
            context: Context::new(store, limits, seed, now),
            events: VecDeque::new(),
            commits: VecDeque::new(),
            paused_for_store: RunQueue::default(),
            paused_for_disk: RunQueue::default(),
            paused_for_memory: Vec::new(),
            draining: BTreeMap::new(),
            firehose_vhosts: Vec::new(),
            memory_when_checked: (0, 0),
            shortage: None,
            recovered_records: Vec::new(),
        }
    }

    /// Brings back the definitions and the queues that the store has recovered.
    pub fn restore(&mut self, mut recovered: Recovered) -> Result<(), UnreadableRecord> {
        let of_protocols =
            recovered.records.extract_if(.., |(_, bytes)| bytes.starts_with(&[PROTOCOL_RECORD]));
        self.recovered_records = of_protocols.collect();
        let is_damaged = recovered.losses.is_some();
        recovery::restore(&mut self.topology, &mut self.context, &mut self.access, recovered)?;
        if is_damaged && self.is_new() {
            // It only looks new. Setting it up again would bring back a deleted default user.
            self.set_cluster_id();
        }
        Ok(())
    }
}
