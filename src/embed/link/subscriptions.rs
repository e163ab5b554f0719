//! A link's subscriptions, each on a channel of its own.
//!
//! A cancelled subscription keeps its channel until all its deliveries are settled, since closing
//! the channel would requeue them. The channel's number is then used again.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::protocols::amqp::client::{Client, Reason};
use crate::protocols::amqp::codec::method::ChannelClose;
use crate::server::{Error, ErrorKind};

/// Where a delivery came from. A channel's number alone could name a later subscription.
pub struct Origin {
    /// Only its address matters, which tells this link from every other.
    link: Arc<()>,
}

#[derive(Default)]
pub struct Subscriptions {
    link: Arc<()>,
    by_channel: BTreeMap<u16, Subscription>,
}

struct Subscription {
    queue: String,
    origin: Arc<Origin>,
    /// Deliveries that are neither acked nor rejected.
    unsettled: usize,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Active,
    Cancelled,
    /// The link has sent `channel.close`, and waits for the answer.
    Closing,
}

impl Subscriptions {
    /// Returns the first of `channels` that was free, or `None` if none is.
    pub fn add(&mut self, queue: &str, mut channels: RangeInclusive<u16>) -> Option<u16> {
        let channel = channels.find(|channel| !self.by_channel.contains_key(channel))?;
        let origin = Arc::new(Origin { link: self.link.clone() });
        let added =
            Subscription { queue: queue.into(), origin, unsettled: 0, stage: Stage::Active };
        self.by_channel.insert(channel, added);
        Some(channel)
    }

    /// The channel of an active subscription to `queue`.
    pub fn channel_of(&self, queue: &str) -> Option<u16> {
        let mut active = self.by_channel.iter().filter(|(_, it)| it.stage == Stage::Active);
        active.find(|(_, it)| it.queue == queue).map(|(&channel, _)| channel)
    }

    pub fn note_delivery(&mut self, channel: u16) -> Option<Arc<Origin>> {
        let subscription = self.by_channel.get_mut(&channel)?;
        subscription.unsettled += 1;
        Some(subscription.origin.clone())
    }

    /// Fails unless a delivery from `origin` can still be acked or rejected.
    pub fn check_origin(&self, channel: u16, origin: &Arc<Origin>) -> Result<(), Error> {
        if !Arc::ptr_eq(&origin.link, &self.link) {
            return Err(Error::new(ErrorKind::InvalidInput, "the message came over another link"));
        }
        match self.by_channel.get(&channel) {
            Some(it) if Arc::ptr_eq(&it.origin, origin) && it.stage != Stage::Closing => Ok(()),
            _ => {
                let message = "the subscription has ended, and the message is requeued";
                Err(Error::new(ErrorKind::SubscriptionEnded, message))
            }
        }
    }

    pub fn note_settled(&mut self, channel: u16, client: &mut Client) {
        if let Some(subscription) = self.by_channel.get_mut(&channel) {
            subscription.unsettled = subscription.unsettled.saturating_sub(1);
            subscription.close_if_done(channel, client);
        }
    }

    pub fn note_cancelled(&mut self, channel: u16, client: &mut Client) {
        if let Some(it) = self.by_channel.get_mut(&channel).filter(|it| it.stage == Stage::Active) {
            it.stage = Stage::Cancelled;
            it.close_if_done(channel, client);
        }
    }

    /// If the link was closing the channel too, the answer to that is still to come.
    pub fn note_closed_by_broker(&mut self, channel: u16) {
        if self.by_channel.get(&channel).is_some_and(|it| it.stage != Stage::Closing) {
            self.remove(channel);
        }
    }

    pub fn remove(&mut self, channel: u16) {
        self.by_channel.remove(&channel);
    }
}

impl Subscription {
    fn close_if_done(&mut self, channel: u16, client: &mut Client) {
        if self.stage == Stage::Cancelled && self.unsettled == 0 {
            client
                .send(channel, ChannelClose { reply_code: Reason::SUCCESS, ..Default::default() });
            self.stage = Stage::Closing;
        }
    }
}
