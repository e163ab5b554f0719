//! How a server is to be set up.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::memory_limit::default_memory_limit;
use super::{Binding, Exchange, Queue};
use crate::broker::definitions::access::{DefaultUser, LoginRules};
use crate::broker::limits::Limits;
use crate::broker::memory::MemoryAccount;
use crate::protocols;
use crate::server::{self, Endpoint, Service};

/// How a [`Server`](crate::Server) is to be set up.
///
/// Unless told otherwise it listens on loopback alone, on port 5672, serves no HTTP, and has the
/// virtual host `/` and the user `guest`, whose password is `guest`.
///
/// ```
/// use leveret::{Binding, Config, Exchange, Queue, Server};
///
/// let config = Config::in_memory()
///     .port(0)
///     .user("worker", "secret")
///     .exchange(Exchange::durable("events", "topic"))
///     .queue(Queue::durable("orders"))
///     .binding(Binding::new("events", "order.*", "orders"));
/// Server::bind(config)?;
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Config {
    /// None means 127.0.0.1, and ::1 where the machine has it.
    pub(crate) bind: Vec<IpAddr>,
    pub(crate) amqp: Service,
    pub(crate) http: Service,
    /// Its TLS settings are those of `amqp`.
    #[cfg(feature = "stomp")]
    pub(crate) stomp: Service,
    #[cfg(feature = "mqtt")]
    pub(crate) mqtt: Service,
    /// Ports for WebSocket alone, beside those of `http`.
    #[cfg(feature = "admin")]
    pub(crate) websocket: Service,
    /// A protocol that is not listed is offered in the usual way.
    #[cfg(feature = "admin")]
    pub(crate) websocket_offers: Vec<crate::admin::WebSocketOffer>,
    /// `None` keeps everything in memory.
    pub(crate) data_dir: Option<PathBuf>,
    /// Where a broker with no data directory has its control socket, if anywhere.
    #[cfg(feature = "admin")]
    pub(crate) control_dir: Option<PathBuf>,
    pub(crate) memory_limit: Option<usize>,
    pub(crate) memory_budget: Option<usize>,
    pub(crate) disk_free_limit: Option<u64>,
    pub(crate) sync_interval: Duration,
    pub(crate) busy_poll: bool,
    pub(crate) limits: Limits,
    pub(crate) connections: protocols::Settings,
    #[cfg(feature = "admin")]
    pub(crate) resolver: server::ResolverLocation,
    pub(crate) logins: LoginRules,
    /// These two seed a new broker.
    pub(crate) default_vhost: String,
    pub(crate) default_user: Option<DefaultUser>,
    /// These are made at every start, in the default virtual host. A user is a name and a password.
    pub(crate) users: Vec<(String, String)>,
    pub(crate) exchanges: Vec<Exchange>,
    pub(crate) queues: Vec<Queue>,
    pub(crate) bindings: Vec<Binding>,
}

impl Config {
    /// A broker that keeps nothing across a restart.
    pub fn in_memory() -> Self {
        Self {
            bind: Vec::new(),
            amqp: Service { plain: vec![5672.into()], ..Service::default() },
            http: Service::default(),
            #[cfg(feature = "stomp")]
            stomp: Service::default(),
            #[cfg(feature = "mqtt")]
            mqtt: Service::default(),
            #[cfg(feature = "admin")]
            websocket: Service::default(),
            #[cfg(feature = "admin")]
            websocket_offers: Vec::new(),
            data_dir: None,
            #[cfg(feature = "admin")]
            control_dir: None,
            memory_limit: None,
            memory_budget: None,
            disk_free_limit: None,
            sync_interval: Duration::ZERO,
            busy_poll: false,
            // As in RabbitMQ, a certificate is a login only where the operator says so.
            connections: protocols::Settings {
                mechanisms: vec!["PLAIN", "AMQPLAIN", "ANONYMOUS"],
                ..Default::default()
            },
            limits: Limits::default(),
            #[cfg(feature = "admin")]
            resolver: Default::default(),
            logins: LoginRules::default(),
            default_vhost: "/".into(),
            default_user: Some(DefaultUser::guest()),
            users: Vec::new(),
            exchanges: Vec::new(),
            queues: Vec::new(),
            bindings: Vec::new(),
        }
    }

    /// A broker that keeps what is durable in `data_dir`, which is made if need be.
    pub fn durable(data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(data_dir.into()), ..Self::in_memory() }
    }

    /// Listens on `address` in place of loopback. Each call adds one.
    pub fn bind(mut self, address: impl Into<IpAddr>) -> Self {
        self.bind.push(address.into());
        self
    }

    /// The AMQP port. Zero picks a free one, and `None` leaves only TLS and in-process links.
    pub fn port(mut self, port: impl Into<Option<u16>>) -> Self {
        self.amqp.plain = port.into().map(Endpoint::from).into_iter().collect();
        self
    }

    /// Serves the HTTP API, the metrics and the page on `port`. Zero picks a free one, which
    /// [`Server::http_addresses`](crate::Server::http_addresses) gives.
    #[cfg(feature = "admin")]
    pub fn http_port(mut self, port: u16) -> Self {
        self.http.plain = vec![port.into()];
        self
    }

    /// Also serves STOMP on `port`. Zero picks a free one, which
    /// [`Server::stomp_addresses`](crate::Server::stomp_addresses) gives.
    #[cfg(feature = "stomp")]
    pub fn stomp_port(mut self, port: u16) -> Self {
        self.stomp.plain = vec![port.into()];
        self
    }

    /// Also serves MQTT on `port`. Zero picks a free one, which
    /// [`Server::mqtt_addresses`](crate::Server::mqtt_addresses) gives.
    #[cfg(feature = "mqtt")]
    pub fn mqtt_port(mut self, port: u16) -> Self {
        self.mqtt.plain = vec![port.into()];
        self
    }

    /// Also serves AMQP over TLS on `port`, with these PEM files. Zero picks a free one.
    #[cfg(feature = "tls")]
    pub fn tls(
        mut self,
        port: u16,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.amqp.secure = vec![port.into()];
        (self.amqp.tls.certificate, self.amqp.tls.key) =
            (Some(certificate.into()), Some(key.into()));
        self
    }

    /// The bytes of memory for all that the broker holds. The host's own memory does not count.
    /// The default follows the process's control group and resource limits, and the machine.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// The bytes of memory for messages. Past it, a durable broker keeps them on disk alone (the
    /// default is 16 MiB), and one in memory blocks its publishers (512 MiB).
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: Some(bytes), ..self }
    }

    /// Syncs messages at most this often, which spares flash memory. A confirm still follows its
    /// sync, so it may take this long.
    pub fn sync_interval(self, interval: Duration) -> Self {
        Self { sync_interval: interval, ..self }
    }

    /// Never sleeps, which spends a whole core for a lower latency.
    pub fn busy_poll(self) -> Self {
        Self { busy_poll: true, ..self }
    }

    /// The administrator that a new broker starts with, in place of `guest`.
    pub fn default_user(self, name: &str, password: &str) -> Self {
        Self { default_user: Some(DefaultUser::administrator(name, Some(password))), ..self }
    }

    /// The virtual host that a new broker starts with, in place of `/`. The users and the topology
    /// given here belong to it.
    pub fn default_vhost(self, name: &str) -> Self {
        Self { default_vhost: name.into(), ..self }
    }

    /// Adds a user, or sets its password. It may use every queue and exchange of the default
    /// virtual host, from any machine, and is no administrator.
    pub fn user(mut self, name: &str, password: &str) -> Self {
        self.users.push((name.into(), password.into()));
        self
    }

    /// Declares an exchange before any client is let in.
    pub fn exchange(mut self, exchange: Exchange) -> Self {
        self.exchanges.push(exchange);
        self
    }

    /// Declares a queue before any client is let in.
    pub fn queue(mut self, queue: Queue) -> Self {
        self.queues.push(queue);
        self
    }

    /// Makes a binding, after the exchanges and queues.
    pub fn binding(mut self, binding: Binding) -> Self {
        self.bindings.push(binding);
        self
    }

    /// Where shovels find `hosts` and `resolv.conf`, in place of `/etc`, and the name servers' port.
    #[cfg(feature = "admin")]
    #[doc(hidden)]
    pub fn resolver(self, directory: impl Into<PathBuf>, port: u16) -> Self {
        Self { resolver: server::ResolverLocation { directory: directory.into(), port }, ..self }
    }

    /// Every protocol's ports and TLS settings.
    pub(crate) fn services_mut(&mut self) -> impl Iterator<Item = &mut Service> {
        [
            &mut self.amqp,
            &mut self.http,
            #[cfg(feature = "stomp")]
            &mut self.stomp,
            #[cfg(feature = "mqtt")]
            &mut self.mqtt,
            #[cfg(feature = "admin")]
            &mut self.websocket,
        ]
        .into_iter()
    }

    pub(super) fn loop_settings(&self) -> server::Settings {
        server::Settings {
            busy_poll: self.busy_poll,
            max_connections: self.limits.connections,
            #[cfg(feature = "admin")]
            resolver: self.resolver.clone(),
        }
    }

    /// The memory limit and the memory budget, with the defaults filled in.
    pub(crate) fn memory(&self) -> (usize, usize) {
        // A memory budget that was asked for is kept, unless a limit was asked for too.
        let for_budget = self.memory_budget.map_or(0, MemoryAccount::limit_for_store_budget);
        let limit = self.memory_limit.unwrap_or_else(|| default_memory_limit().max(for_budget));
        let share = MemoryAccount::store_share(limit);
        // With no disk to spill to, the memory budget is where publishers are blocked, so it is far
        // larger.
        let default =
            if self.data_dir.is_some() { share.min(16 << 20) } else { (2 * share).min(512 << 20) };
        (limit, self.memory_budget.unwrap_or(default))
    }
}

/// Shows no password.
impl fmt::Debug for Config {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Config")
            .field("bind", &self.bind)
            .field("amqp", &self.amqp)
            .field("http", &self.http)
            .field("data_dir", &self.data_dir)
            .finish_non_exhaustive()
    }
}
