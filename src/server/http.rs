//! The sockets of the HTTP API: its ports, and the control socket that `leveret ctl` uses.

use std::net::IpAddr;
use std::path::Path;

use mio::Registry;

use super::control::ControlSocket;
use super::ports::{Ports, Service};
use super::sockets::Sockets;
use super::stream::Stream;
use super::websocket::WebSocket;
use super::{Error, EventLoop, descriptors};
use crate::admin::{Admin, Command, MAX_SESSIONS, ProcessMemory, Session, WebSocketOffer};
use crate::broker::Broker;
use crate::protocols::Node;
use crate::shovel::Shovels;
use crate::time::Moment;
use crate::transport::Peer;

pub struct Http {
    pub admin: Admin,
    pub sockets: Sockets<Session>,
    /// Sockets that have become WebSockets in this turn.
    upgraded: Vec<(Stream, Peer)>,
    /// Kept so that its file is removed when the server stops.
    control: Option<ControlSocket>,
    /// Whether `leveret ctl stop` has been run.
    is_asked_to_stop: bool,
}

impl Http {
    pub fn new(set: usize) -> Self {
        let sockets = Sockets::new(set, MAX_SESSIONS.min(descriptors::room_for_http()));
        let mut admin = Admin::default();
        admin.node.measure_memory = Some(measure_memory);
        Self { admin, sockets, upgraded: Vec::new(), control: None, is_asked_to_stop: false }
    }

    /// The HTTP part of a turn. It returns at once unless a socket or a request needs attention.
    pub fn serve(
        &mut self,
        registry: &Registry,
        node: &mut Node,
        shovels: &mut Shovels,
        ports: &[Ports],
        buffer: &mut Vec<u8>,
    ) {
        let now = node.broker.now().moment;
        if self.next_deadline(&node.broker).is_none_or(|due| due > now) {
            return;
        }
        self.admin.node.shovels = shovels.statuses();
        let expiry = |ports: &Ports| Some((secure_name(ports), ports.certificate_expiry()?));
        self.admin.node.certificates = ports.iter().filter_map(expiry).collect();
        let mut service = self.admin.serving(node);
        self.sockets.accept(registry, &mut service, now);
        self.sockets.read(registry, &mut service, buffer);
        service.advance();
        self.sockets.write(registry, &mut service);
        while let Some((session, peer)) = service.poll_upgraded() {
            self.upgraded
                .extend(self.sockets.release(registry, &mut service, session).zip(Some(peer)));
        }
        drop(service);
        for command in self.admin.node.commands.drain(..) {
            match command {
                Command::Stop => self.is_asked_to_stop = true,
                Command::RestartShovel(name) => shovels.restart(&name, &node.broker),
            }
        }
    }

    /// From here on they count among the messaging clients, and not against the API's connections.
    pub fn hand_over_websockets<S>(&mut self, clients: &mut Sockets<S>) {
        for (stream, peer) in self.upgraded.drain(..) {
            clients.take_over(Stream::WebSocket(Box::new(WebSocket::new(stream))), peer);
        }
    }

    pub fn next_deadline(&self, broker: &Broker) -> Option<Moment> {
        self.sockets.next_deadline().into_iter().chain(self.admin.next_deadline(broker)).min()
    }
}

impl EventLoop {
    /// Offers each protocol that `listen` has opened a port for over WebSocket too: on the HTTP
    /// ports, and on those of `service`. With such ports, all of `settings` are offered.
    pub fn offer_websockets(
        &mut self,
        settings: &[WebSocketOffer],
        service: &Service,
        bind: &[IpAddr],
    ) -> Result<(), Error> {
        let ports = Ports::open("ws", service, bind, &mut self.http.sockets, self.poll.registry())?;
        let websockets = &mut self.http.admin.node.websockets;
        websockets.own_ports =
            ports.plain.iter().chain(&ports.secure).map(|it| it.port()).collect();
        for protocol in self.ports.iter().filter(|ports| ports.scheme != "amqp") {
            let given = settings.iter().find(|offer| offer.protocol == protocol.scheme);
            let has_port = !(protocol.plain.is_empty() && protocol.secure.is_empty());
            if has_port || (given.is_some() && !websockets.own_ports.is_empty()) {
                websockets
                    .offers
                    .push(given.cloned().unwrap_or(WebSocketOffer::new(protocol.scheme)));
            }
        }
        self.ports.push(ports);
        Ok(())
    }

    /// Opens the HTTP ports. Call it after `listen`, so that the API reports every listener.
    pub fn listen_for_http(&mut self, service: &Service, bind: &[IpAddr]) -> Result<(), Error> {
        let registry = self.poll.registry();
        self.ports.push(Ports::open("http", service, bind, &mut self.http.sockets, registry)?);
        let node = &mut self.http.admin.node;
        node.max_connections = self.max_connections;
        for ports in &self.ports {
            let secure = secure_name(ports);
            node.listeners.extend(ports.plain.iter().map(|&address| (ports.scheme, address)));
            node.listeners.extend(ports.secure.iter().map(|&address| (secure, address)));
        }
        Ok(())
    }

    /// Lets the API change the log level, by calling `set`.
    pub fn allow_setting_log_level(&mut self, set: fn(log::LevelFilter)) {
        self.http.admin.node.set_log_level = Some(set);
    }

    pub fn is_asked_to_stop(&self) -> bool {
        self.http.is_asked_to_stop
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
        let import = self.http.admin.serving(&mut self.node).begin_import(json);
        loop {
            self.node.turn(self.clock.now(), &mut ())?;
            if let Some(outcome) = self.http.admin.serving(&mut self.node).poll_import(import) {
                return Ok(outcome);
            }
            self.wait_for_events(None)?;
        }
    }
}

/// RabbitMQ's name for a protocol over TLS.
fn secure_name(ports: &Ports) -> &'static str {
    match ports.scheme {
        "amqp" => "amqp/ssl",
        "mqtt" => "mqtt/ssl",
        "stomp" => "stomp/ssl",
        "ws" => "wss",
        _ => "https",
    }
}

fn measure_memory() -> ProcessMemory {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bytes = |label| {
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
        kibibytes.and_then(|text| text.trim().parse::<u64>().ok()).unwrap_or_default() << 10
    };
    ProcessMemory { resident: bytes("VmRSS:"), code: bytes("RssFile:") }
}
