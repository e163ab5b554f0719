//! SUBSCRIBE and UNSUBSCRIBE.

use super::Mqtt;
use super::output::WaitFor;
use crate::protocols::Context;
use crate::protocols::mqtt::codec::*;
use crate::protocols::mqtt::settings::MAX_FILTERS_PER_PACKET;
use crate::protocols::mqtt::state::{Subscribed, Subscription};
use crate::protocols::mqtt::topic;

impl Mqtt {
    pub(super) fn handle_subscribe(
        &mut self,
        subscribe: Subscribe,
        context: &mut Context,
    ) -> Result<(), Error> {
        check_filter_count(subscribe.filters().count())?;
        if subscribe
            .filters()
            .any(|(filter, options)| options.no_local && topic::split_shared(filter).is_some())
        {
            return Err(Error::protocol("a shared subscription has No Local"));
        }
        let identifier = subscribe.properties.number(Property::SubscriptionIdentifier).unwrap_or(0);
        let (mut reasons, mut refusal) = (Vec::new(), None);
        for (filter, options) in subscribe.filters() {
            context.broker.budget().spend_on_operation();
            let subscription = Subscription {
                filter: filter.into(),
                options,
                identifier,
                record: None,
                consumer: None,
            };
            reasons.push(match self.add_subscription(subscription, context) {
                Ok(()) => options.qos as u8,
                Err(error) => refusal.insert(error).reason().0,
            });
        }
        let (packet_id, reasons) = (subscribe.packet_id, &reasons[..]);
        self.reply_for_session(Packet::SubAck(SubAck { packet_id, reasons }), context);
        self.replay(context);
        if let Some(error) = refusal {
            if reasons.contains(&Reason::NOT_AUTHORIZED.0)
                && self.state.settings.disconnects_unauthorized == Some(true)
            {
                return Err(Reason::NOT_AUTHORIZED.because(error.text().to_owned()));
            }
            context.log_failure(format_args!("an MQTT subscription is refused: {error}"));
        }
        Ok(())
    }

    fn add_subscription(
        &mut self,
        subscription: Subscription,
        context: &mut Context,
    ) -> Result<(), Error> {
        let (id, filter) =
            (self.connected_mut(context.client).session, subscription.filter.clone());
        let handling = subscription.options.retain_handling;
        let subscribed = self.state.subscribe(id, subscription, context.broker)?;
        let index = self.state.sessions[id].find_subscription(&filter).unwrap_or_default();
        if let Err(error) =
            self.consume_own_queue(context).and_then(|()| self.consume_shared(index, context))
        {
            self.state.unsubscribe(id, &filter, context.broker);
            return Err(error);
        }
        let wants_retained = handling == RetainHandling::Always
            || (handling, subscribed) == (RetainHandling::IfNew, Subscribed::New);
        if wants_retained && topic::split_shared(&filter).is_none() {
            self.state.start_replay(id, &filter, context.broker);
        }
        Ok(())
    }

    pub(super) fn handle_unsubscribe(
        &mut self,
        unsubscribe: Unsubscribe,
        context: &mut Context,
    ) -> Result<(), Error> {
        check_filter_count(unsubscribe.filters().count())?;
        let id = self.connected_mut(context.client).session;
        let reasons = unsubscribe.filters().map(|filter| {
            context.broker.budget().spend_on_operation();
            let existed = self.state.unsubscribe(id, filter, context.broker);
            if existed { Reason::SUCCESS.0 } else { Reason::NO_SUBSCRIPTION_EXISTED.0 }
        });
        let (packet_id, reasons) = (unsubscribe.packet_id, &reasons.collect::<Vec<_>>());
        self.reply_for_session(Packet::UnsubAck(SubAck { packet_id, reasons }), context);
        Ok(())
    }

    /// Sends a reply that confirms a change to the session.
    fn reply_for_session(&mut self, packet: Packet, context: &mut Context) {
        let connected = self.connected.get_mut(context.client).expect("a connected client");
        connected.reply(
            packet,
            WaitFor::if_persistent(self.state.sessions[connected.session].is_persistent()),
            context.connection,
        );
    }
}

fn check_filter_count(count: usize) -> Result<(), Error> {
    if count > MAX_FILTERS_PER_PACKET {
        return Err(Reason::QUOTA_EXCEEDED
            .because(format!("one packet may have {MAX_FILTERS_PER_PACKET} filters")));
    }
    Ok(())
}
