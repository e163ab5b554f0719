//! A consumer, and the prefetch window that says whether it has room.

use std::time::Duration;

use super::Channel;
use crate::arena::Key;
use crate::broker::name::Name;
use crate::broker::queue::Queue;
use crate::message::TableBuf;

/// Unacked deliveries, against the limit from `basic.qos`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// Zero means no limit.
    pub limit: u16,
    pub used: u64,
}

impl Window {
    #[inline]
    pub fn is_full(self) -> bool {
        self.limit != 0 && self.used >= self.limit.into()
    }
}

/// Why a consumer has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crowded {
    Prefetch,
    /// The limit that all consumers of its channel share.
    ChannelPrefetch,
    /// Its connection has not taken what was sent, or its channel waits for the disk.
    Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It takes its turns in the queue's rotation.
    InLine,
    /// Out of the rotation until whatever crowds it gives way.
    Parked(Crowded),
    /// The queue has a single active consumer, and this is not it.
    Standby,
}

pub struct Consumer {
    pub tag: Name,
    pub channel: Key<Channel>,
    pub queue: Key<Queue>,
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
    pub arguments: TableBuf,
    /// From its own `x-consumer-timeout`, which goes before the queue's.
    pub timeout: Option<Duration>,
    pub window: Window,
    pub standing: Standing,
}
