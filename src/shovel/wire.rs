//! A connection to this broker or to another, behind one type.

use super::local::Local;
use super::remote::{Remote, Remotes};
use crate::arena::Key;
use crate::broker::Broker;
use crate::protocols::amqp::client::{Client, Inbox, Url};
use crate::time::Moment;

/// All that a wire may lead to.
pub struct Wiring<'a> {
    pub broker: &'a mut Broker,
    pub remotes: &'a mut Remotes,
}

impl Wiring<'_> {
    pub fn now(&self) -> Moment {
        self.broker.context.now.moment
    }
}

pub enum Wire {
    Local(Box<Local>),
    Remote(Key<Remote>),
}

impl Wire {
    pub fn open(url: &Url, name: &str, wiring: &mut Wiring) -> Self {
        match url.host.is_empty() {
            true => Self::Local(Box::new(Local::connect(wiring.broker, &url.vhost, name))),
            false => Self::Remote(wiring.remotes.open(url, name)),
        }
    }

    pub fn client<'a>(&'a self, remotes: &'a Remotes) -> &'a Client {
        match self {
            Self::Local(local) => &local.client,
            Self::Remote(key) => &remotes.all[*key].client,
        }
    }

    pub fn parts<'a>(&'a mut self, remotes: &'a mut Remotes) -> (&'a mut Client, &'a mut Inbox) {
        match self {
            Self::Local(local) => (&mut local.client, &mut local.inbox),
            Self::Remote(key) => {
                let Remote { client, inbox, .. } = &mut remotes.all[*key];
                (client, inbox)
            }
        }
    }

    /// Lets more into the inbox. Until this is called, the other side is held back.
    pub fn receive(&mut self, wiring: &mut Wiring) {
        match self {
            Self::Local(local) => local.receive(wiring.broker),
            Self::Remote(key) => wiring.remotes.ask_for_input(*key),
        }
    }

    pub fn send(&mut self, wiring: &mut Wiring) {
        match self {
            Self::Local(local) => local.send(wiring.broker),
            Self::Remote(key) => wiring.remotes.with_output.push(*key),
        }
    }

    pub fn can_receive(&self, broker: &Broker, remotes: &Remotes) -> bool {
        match self {
            Self::Local(local) => local.can_receive(broker),
            Self::Remote(key) => remotes.all[*key].has_input,
        }
    }

    /// A socket needs no second call: it goes on sending by itself.
    pub fn can_send(&self, broker: &Broker) -> bool {
        matches!(self, Self::Local(local) if local.can_send(broker))
    }

    pub fn failure<'a>(&self, broker: &Broker, remotes: &'a Remotes) -> Option<&'a str> {
        match self {
            Self::Local(local) => local.is_finished(broker).then_some("the connection was closed"),
            Self::Remote(key) => remotes.all[*key].failure.as_deref(),
        }
    }

    pub fn close(self, wiring: &mut Wiring) {
        match self {
            Self::Local(local) => local.disconnect(wiring.broker),
            Self::Remote(key) => wiring.remotes.close(key),
        }
    }
}
