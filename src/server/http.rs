//! The sockets of the HTTP API: its ports, and the control socket that `leveret ctl` uses.

use std::net::IpAddr;
use std::path::Path;

use mio::Registry;

use super::control::ControlSocket;
use super::ports::{Ports, Service};
use super::sockets::Sockets;
use super::{Error, EventLoop, descriptors};
use crate::admin::{Admin, MAX_SESSIONS, Session};
use crate::broker::Broker;
use crate::shovel::Shovels;
use crate::time::Moment;

pub struct Http {
    pub admin: Admin,
    pub sockets: Sockets<Session>,
    /// Kept so that its file is removed when the server stops.
    control: Option<ControlSocket>,
}

impl Http {
    pub fn new(set: usize) -> Self {
        let sockets = Sockets::new(set, MAX_SESSIONS.min(descriptors::room_for_http()));
        Self { admin: Admin::default(), sockets, control: None }
    }

    /// The HTTP part of a turn. It returns at once unless a socket or a request needs attention.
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

    pub fn next_deadline(&self, broker: &Broker) -> Option<Moment> {
        self.sockets.next_deadline().into_iter().chain(self.admin.next_deadline(broker)).min()
    }
}

impl EventLoop {
    /// Opens the HTTP ports. Call it after `listen`, so that the API reports every listener.
    pub fn listen_for_http(&mut self, service: &Service, bind: &[IpAddr]) -> Result<(), Error> {
        let registry = self.poll.registry();
        self.ports.push(Ports::open("http", service, bind, &mut self.http.sockets, registry)?);
        let node = &mut self.http.admin.node;
        node.most_connections = self.max_connections;
        for ports in &self.ports {
            // These are RabbitMQ's names for a protocol over TLS.
            let secure = match ports.scheme {
                "amqp" => "amqp/ssl",
                "mqtt" => "mqtt/ssl",
                "stomp" => "stomp/ssl",
                _ => "https",
            };
            node.listeners.extend(ports.plain.iter().map(|&address| (ports.scheme, address)));
            node.listeners.extend(ports.secure.iter().map(|&address| (secure, address)));
        }
        Ok(())
    }

    /// Opens the control socket in `directory`. The broker can run without it, so a failure is
    /// only logged.
    pub fn listen_for_ctl(&mut self, directory: &Path, has_data_there: bool) {
        let (sockets, registry) = (&mut self.http.sockets, self.poll.registry());
        match ControlSocket::open(directory, has_data_there, sockets, registry) {
            Ok(control) => self.http.control = Some(control),
            Err(error) => {
                log::warn!("`leveret ctl` will not work in {}: {error}", directory.display())
            }
        }
    }

    /// Imports a definitions file, and serves no client meanwhile. The inner result holds the
    /// import's warnings, or why the file was refused.
    pub fn import_definitions(
        &mut self,
        json: &[u8],
    ) -> Result<Result<Vec<String>, String>, Error> {
        let import = self.http.admin.serving(&mut self.broker).begin_import(json);
        loop {
            self.broker.begin_turn(self.clock.now());
            self.broker.take_disk_completions()?;
            if let Some(outcome) = self.http.admin.serving(&mut self.broker).poll_import(import) {
                return Ok(outcome);
            }
            self.broker.commit()?;
            self.broker.do_chores()?;
            self.wait_for_events(None)?;
        }
    }
}
