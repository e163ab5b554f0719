//! How a client arrives: it connects, logs in, opens a virtual host, and opens sessions.

use super::Broker;
use crate::broker::definitions::access::{Identity, Refusal, Source};
use crate::broker::delivery::{Client, Session};
use crate::broker::error::Error;
use crate::broker::keys::{ClientKey, SessionKey, VhostKey};
use crate::broker::memory::Charges;
use crate::broker::name::Name;
use crate::broker::schedule::Timer;
use crate::broker_error;
use crate::time::Moment;
use crate::transport::Peer;

/// Who asks for something, and in which virtual host.
#[derive(Clone)]
pub struct Caller {
    pub identity: Identity,
    pub vhost: VhostKey,
    /// `None` for an operator, who has no connection and so can own no exclusive queue.
    pub client: Option<ClientKey>,
}

impl Broker {
    /// Every client must end with [`disconnect`](Self::disconnect).
    pub fn connect(&mut self, peer: Peer) -> ClientKey {
        self.clients.clients.insert(Client::new(peer, self.context.now))
    }

    /// Notes the name in the client's verified TLS certificate.
    pub fn set_certificate_name(&mut self, client: ClientKey, name: String) {
        self.clients.clients[client].peer.certificate_name = Some(name);
    }

    pub fn set_given_name(&mut self, client: ClientKey, name: Option<&str>) {
        self.clients.clients[client].given_name = name.map(Name::from);
    }

    /// Checks a user's password. With no password, the caller vouches that a certificate has proved
    /// the name.
    pub fn authenticate(
        &mut self,
        name: &[u8],
        password: Option<&[u8]>,
        source: Source,
    ) -> Result<Identity, Refusal> {
        self.access.log_in(name, password, source, self.context.now.moment)
    }

    /// The same for a client, which then has that identity.
    pub fn log_in(
        &mut self,
        client: ClientKey,
        name: &[u8],
        password: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        self.log_in_with(client, |broker, source| broker.authenticate(name, password, source))
    }

    /// For a client that gives no user name.
    pub fn log_in_anonymously(&mut self, client: ClientKey) -> Result<(), Refusal> {
        self.log_in_with(client, |broker, source| broker.access.log_in_anonymously(source))
    }

    /// A client in the broker's own process is trusted, whatever name it gives.
    fn log_in_with(
        &mut self,
        key: ClientKey,
        check: impl FnOnce(&mut Self, Source) -> Result<Identity, Refusal>,
    ) -> Result<(), Refusal> {
        let peer = &self.clients.clients[key].peer;
        let is_local = peer.is_loopback();
        let login = match peer.addresses {
            Some((remote, _)) => check(self, Source { address: Some(remote.ip()), is_local }),
            None => Ok(Identity::Host),
        };
        let client = &mut self.clients.clients[key];
        let identity = login.inspect_err(|it| client.refusal_delayed_until = it.delayed_until)?;
        client.identity = Some(identity);
        Ok(())
    }

    /// Lets a client that has logged in into a virtual host.
    pub fn open_vhost(&mut self, key: ClientKey, name: &str) -> Result<(), Error> {
        let vhost_key = self
            .topology
            .vhost(name)
            .ok_or_else(|| broker_error!(NotAllowed, "vhost {name} not found"))?;
        let (vhost, client) = (&mut self.topology.vhosts[vhost_key], &self.clients.clients[key]);
        let user = client.user();
        let refused = |why: &str| {
            Err(broker_error!(
                NotAllowed,
                "access to vhost '{name}' refused for user '{user}'{why}"
            ))
        };
        if !client.identity.as_ref().is_some_and(|who| self.access.may_enter(who, name)) {
            return refused("");
        }
        if let Some(limit) = vhost.settings.max_connections.filter(|&it| vhost.connections >= it) {
            return refused(&format!(": connection limit ({limit}) is reached"));
        }
        let limit = self.access.user(user).and_then(|user| user.max_connections);
        if let Some(limit) = limit.filter(|&it| self.clients.usage_of(user).connections >= it) {
            return refused(&format!(": user connection limit ({limit}) is reached"));
        }
        log::debug!("{client}: user '{user}' has opened vhost '{name}'");
        vhost.connections += 1;
        self.clients.count_usage(key, 1, 0);

        let client = &mut self.clients.clients[key];
        self.context.memory.change(None, client.charged.1, Charges::default());
        (client.vhost, client.charged) = (Some(vhost_key), (Some(vhost_key), Charges::default()));
        Ok(())
    }

    /// `token` is a number of the protocol's own, which comes back with every delivery and event.
    pub fn open_session(&mut self, client: ClientKey, token: u64) -> Result<SessionKey, Error> {
        self.caller(client)?;
        // One consumer that never acks then waits, long before it would have to be closed.
        let unacked_memory_limit = self.context.limits.memory / 16;
        let key = self.clients.sessions.insert(Session::new(client, token, unacked_memory_limit));
        self.clients.clients[client].sessions.insert(key);
        self.clients.count_usage(client, 0, 1);
        self.clients.update_session_memory(key);
        Ok(key)
    }

    /// Who the client is, for the verbs that take a [`Caller`].
    pub fn caller(&self, key: ClientKey) -> Result<Caller, Error> {
        match self.clients.clients.get(key) {
            Some(Client { identity: Some(identity), vhost: Some(vhost), .. }) => {
                Ok(Caller { identity: identity.clone(), vhost: *vhost, client: Some(key) })
            }
            _ => Err(closed()),
        }
    }

    /// Asks for an [`Event::ClientTimer`](crate::broker::delivery::Event) at `moment`. A timer that
    /// is already set for sooner stays as it is.
    pub fn set_client_timer(&mut self, client: ClientKey, moment: Moment) {
        self.context.schedule.set(Timer::Client(client), moment);
    }

    /// The same for an `Event::ProtocolTimer`, which is tied to no client.
    pub fn set_protocol_timer(&mut self, token: u64, moment: Moment) {
        self.context.schedule.set(Timer::Protocol(token), moment);
    }

    pub fn cancel_client_timer(&mut self, client: ClientKey) {
        self.context.schedule.cancel(Timer::Client(client));
    }

    /// The session, unless it has been closed.
    #[inline]
    pub(super) fn live_session(&mut self, key: SessionKey) -> Result<&mut Session, Error> {
        self.clients.sessions.get_mut(key).filter(|it| it.close_reason.is_none()).ok_or_else(closed)
    }
}

fn closed() -> Error {
    broker_error!(Forced, "the broker has closed the session or its connection")
}
