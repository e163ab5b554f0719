//! The sockets of the HTTP API: its ports, and the control socket that `leveret ctl` uses.

use std::net::SocketAddr;

use mio::Registry;

use super::control::ControlSocket;
use super::ports::Ports;
use super::sockets::Sockets;
use super::{Config, Error, HTTP_SET, Server};
use crate::admin::{Admin, MAX_SESSIONS, Node, Session};
use crate::broker::Broker;
use crate::shovel::Shovels;
use crate::time::Moment;

pub struct Console {
    pub admin: Admin,
    pub sockets: Sockets<Session>,
    pub ports: Ports,
    /// Kept so that its file goes when the server does.
    control: Option<ControlSocket>,
}

impl Console {
    pub fn new() -> Self {
        let (admin, ports) = Default::default();
        Self { admin, sockets: Sockets::new(HTTP_SET, MAX_SESSIONS), ports, control: None }
    }

    pub fn open(
        &mut self,
        config: &Config,
        registry: &Registry,
        amqp: &Ports,
        most_connections: usize,
    ) -> Result<(), Error> {
        let Self { admin, sockets, ports, control } = self;
        *ports = Ports::open("http", &config.http, &config.bind, sockets, registry)?;
        let directory = config.data_dir.as_ref().or(config.control_dir.as_ref());
        *control = directory.and_then(|directory| {
            let opened =
                ControlSocket::open(directory, config.data_dir.is_some(), sockets, registry);
            let place = directory.display();
            opened.inspect_err(|it| log::warn!("`leveret ctl` will not work in {place}: {it}")).ok()
        });
        let kinds = [
            ("amqp", &amqp.plain),
            ("amqp/ssl", &amqp.secure),
            ("http", &ports.plain),
            ("https", &ports.secure),
        ];
        let listeners =
            kinds.into_iter().flat_map(|(kind, all)| all.iter().map(move |&it| (kind, it)));
        admin.node = Node { listeners: listeners.collect(), most_connections, ..Node::default() };
        Ok(())
    }

    /// Its part of a turn. With no HTTP client, that is the one test at the top.
    #[inline]
    pub fn serve(
        &mut self,
        registry: &Registry,
        broker: &mut Broker,
        shovels: &Shovels,
        buffer: &mut Vec<u8>,
    ) {
        let now = broker.context.now.moment;
        if self.next_deadline(broker).is_none_or(|due| due > now) {
            return;
        }
        self.admin.node.shovels = shovels.statuses();
        let service = &mut self.admin.serving(broker);
        self.sockets.accept(registry, service, now);
        self.sockets.read(registry, service, buffer);
        service.advance();
        self.sockets.write(registry, service);
    }

    #[inline]
    pub fn next_deadline(&self, broker: &Broker) -> Option<Moment> {
        self.sockets.next_deadline().into_iter().chain(self.admin.next_deadline(broker)).min()
    }
}

impl Server {
    /// Where it listens for HTTP.
    pub fn http_addresses(&self) -> &[SocketAddr] {
        &self.console.ports.plain
    }

    /// Adds what a definitions file, Leveret's or RabbitMQ's, describes, and waits until that is on
    /// disk. It serves no client meanwhile. Returns a warning for each thing that it skipped.
    ///
    /// An error names the entry at fault, and nothing has been changed.
    pub fn import_definitions(&mut self, json: &[u8]) -> Result<Vec<String>, Error> {
        let import = self.console.admin.serving(&mut self.broker).begin_import(json);
        loop {
            self.broker.begin_turn(self.clock.now());
            self.broker.take_disk_completions()?;
            if let Some(outcome) = self.console.admin.serving(&mut self.broker).poll_import(import)
            {
                return outcome.map_err(Error::new);
            }
            self.broker.commit()?;
            self.broker.do_chores()?;
            self.wait_for_events(None)?;
        }
    }
}
