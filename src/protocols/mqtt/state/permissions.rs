//! Checks what a session's user may publish and subscribe to.
//!
//! Nothing that is remembered here outlasts a change to any user or permission.

use crate::broker::definitions::access::{Identity, Right, TopicPermission};
use crate::broker::keys::{ExchangeKey, VhostKey};
use crate::broker::{Broker, Caller};
use crate::protocols::mqtt::codec::{Error, Reason};
use crate::protocols::mqtt::topic;

/// Who asks, and about which exchange.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub who: &'a Identity,
    pub vhost: VhostKey,
    pub client_id: &'a str,
    pub exchange: &'a str,
}

#[derive(Default)]
pub struct Permissions {
    access_version: u64,
    /// The exchange, once the user is known to have the right to write to it.
    writable: Option<ExchangeKey>,
    /// The user's topic permission, filled in with the client identifier if it mentions that.
    for_client: Option<Box<TopicPermission>>,
}

impl Permissions {
    /// Returns the exchange.
    pub fn check_publish(
        &mut self,
        requester: Requester,
        name: &str,
        broker: &Broker,
    ) -> Result<ExchangeKey, Error> {
        self.forget_if_stale(broker);
        let exists = |key: &ExchangeKey| {
            broker.topology().exchanges.get(*key).is_some_and(|it| !it.is_deleted)
        };
        let exchange = match self.writable.filter(exists) {
            Some(exchange) => exchange,
            None => *self
                .writable
                .insert(broker.find_writable_exchange(&requester.caller(), requester.exchange)?),
        };
        self.check_topic(requester, exchange, Right::Write, name, broker).map(|()| exchange)
    }

    pub fn check_subscribe(
        &mut self,
        requester: Requester,
        filter: &str,
        broker: &Broker,
    ) -> Result<(), Error> {
        self.forget_if_stale(broker);
        let exchange =
            broker.find_exchange(&requester.caller(), requester.exchange, Some(Right::Read))?;
        self.check_topic(requester, exchange, Right::Read, filter, broker)
    }

    fn forget_if_stale(&mut self, broker: &Broker) {
        let access_version = broker.access().version();
        if self.access_version != access_version {
            *self = Self { access_version, ..Self::default() };
        }
    }

    fn check_topic(
        &mut self,
        requester: Requester,
        exchange: ExchangeKey,
        right: Right,
        name: &str,
        broker: &Broker,
    ) -> Result<(), Error> {
        let exchange = broker.topology().exchanges[exchange].resource();
        let Some(general) = broker.access().topic_permission(requester.who, exchange) else {
            return Ok(());
        };
        if self.for_client.is_none() && general.mentions_client_id() {
            let filled =
                general.for_client(requester.who.name(), exchange.vhost, requester.client_id)?;
            self.for_client = Some(Box::new(filled));
        }
        // A client that calls itself `*` must not thereby be allowed to subscribe to `+`.
        let poses_as_wildcard = self.for_client.is_some()
            && right == Right::Read
            && requester.client_id.split('.').any(|word| word == "*" || word == "#");
        let key = topic::to_amqp(name);
        if !poses_as_wildcard && self.for_client.as_deref().unwrap_or(general).allows(right, &key) {
            return Ok(());
        }
        let (right, user) = (right.name(), requester.who.name());
        let key = key.chars().take(255).collect::<String>();
        let text =
            format!("{right} access to topic {key:?} in {exchange} refused for user '{user}'");
        Err(Reason::NOT_AUTHORIZED.because(text))
    }
}

impl Requester<'_> {
    fn caller(&self) -> Caller {
        Caller { identity: self.who.clone(), vhost: self.vhost, client: None }
    }
}
