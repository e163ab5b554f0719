//! From a connection's first bytes to `connection.open-ok`.
//!
//! Until `connection.open` there is no way to say what went wrong, so like RabbitMQ the broker logs
//! the reason and closes the socket.

use std::time::Duration;

use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::agenda::Timer;
use crate::broker::clients::{Connection, Phase};
use crate::broker::definitions::access::Identity;
use crate::broker::limits::Limits;
use crate::exception;
use crate::message::{LongString, Table, TableBuf, Value};
use crate::protocols::amqp::codec::frame::{MIN_FRAME_MAX, PROTOCOL_HEADER};
use crate::protocols::amqp::codec::method::{
    ConnectionOpen, ConnectionOpenOk, ConnectionStart, ConnectionStartOk, ConnectionTune,
    ConnectionTuneOk, Encode,
};
use crate::protocols::amqp::codec::{Exception, Method, MethodId};

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

pub struct Handshake<'a> {
    pub broker: &'a mut Broker,
    pub key: Key<Connection>,
}

impl Handshake<'_> {
    pub fn handle_protocol_header(&mut self, header: &[u8; 8]) {
        if header != PROTOCOL_HEADER {
            self.broker.clients.outbox(self.key, 0).raw(PROTOCOL_HEADER);
            let hint = if header.starts_with(b"\x16\x03") {
                " (is this TLS on the plain port?)"
            } else {
                ""
            };
            return self.refuse(&format!("'{}' is not AMQP 0-9-1{hint}", header.escape_ascii()));
        }
        let capabilities: TableBuf = CAPABILITIES.into_iter().map(|name| (name, true)).collect();
        let properties = TableBuf::default()
            .with("capabilities", &capabilities)
            .with("product", "Leveret")
            .with("version", env!("CARGO_PKG_VERSION"))
            .with("platform", "Rust");
        let mechanisms = self.mechanisms().join(" ");
        self.advance(
            Phase::AwaitingStartOk,
            ConnectionStart {
                version_major: 0,
                version_minor: 9,
                server_properties: properties.as_table(),
                mechanisms: LongString(mechanisms.as_bytes()),
                locales: LongString(b"en_US"),
            },
        );
    }

    pub fn handle_method(&mut self, method: Method, id: MethodId) {
        match (self.connection().phase, method) {
            (Phase::AwaitingStartOk, Method::ConnectionStartOk(start_ok)) => self.log_in(start_ok),
            (Phase::AwaitingTuneOk, Method::ConnectionTuneOk(tune_ok)) => self.tune(tune_ok),
            (Phase::AwaitingOpen, Method::ConnectionOpen(open)) => {
                if let Err(exception) = self.open(open) {
                    self.broker.teardown().fail_connection(self.key, &exception, id);
                }
            }
            (phase, _) => self.refuse(&format!("{} came while {phase:?}", id.name())),
        }
    }

    pub fn refuse(&mut self, reason: &str) {
        log::warn!("{}: handshake failed: {reason}", self.connection());
        self.broker.teardown().end_connection(self.key, Phase::Closed);
    }

    fn mechanisms(&self) -> Vec<&'static str> {
        let peer = &self.broker.clients.connections[self.key].peer;
        let mut offered = self.broker.context.limits.mechanisms.clone();
        offered.retain(|&name| name != "EXTERNAL" || peer.certificate_name.is_some());
        if peer.is_trusted() && !offered.contains(&"PLAIN") {
            offered.push("PLAIN"); // The broker's own clients know no other.
        }
        offered
    }

    fn log_in(&mut self, start_ok: ConnectionStartOk) {
        if !self.mechanisms().contains(&start_ok.mechanism) {
            return self.refuse(&format!("mechanism '{}' was not offered", start_ok.mechanism));
        }
        self.connection().client_properties = start_ok.client_properties.to_buf();
        let Broker { clients, access, context, .. } = &mut *self.broker;
        let connection = &mut clients.connections[self.key];
        let (peer, mechanism) = (&connection.peer, start_ok.mechanism);
        let Some((name, password)) = credentials(start_ok, peer.certificate_name.as_deref()) else {
            return self.refuse(&format!("no user could be read with mechanism '{mechanism}'"));
        };
        connection.identity =
            match access.log_in(name, password, peer.is_loopback(), &context.limits) {
                _ if peer.is_trusted() => Identity::Host,
                Ok(user) => Identity::User(user.name.clone()),
                Err(refusal) => {
                    let name = String::from_utf8_lossy(&name[..name.len().min(255)]).into_owned();
                    if connection.has_capability("authentication_failure_close") {
                        let exception = exception!(
                            AccessRefused,
                            "Login was refused using authentication mechanism {mechanism}. \
                         For details see the broker logfile."
                        );
                        clients.send_close(self.key, &exception, MethodId::default());
                    }
                    return self.refuse(&format!("login refused for user '{name}': {refusal}"));
                }
            };
        let Limits { channel_max, frame_max, heartbeat, .. } = context.limits;
        self.advance(Phase::AwaitingTuneOk, ConnectionTune { channel_max, frame_max, heartbeat });
    }

    /// The client may ask for less than was offered, and for any heartbeat at all.
    fn tune(&mut self, tune_ok: ConnectionTuneOk) {
        let ConnectionTuneOk { channel_max, frame_max, heartbeat } = tune_ok;
        let Limits { channel_max: most_channels, frame_max: largest, .. } =
            self.broker.context.limits;
        if !(MIN_FRAME_MAX..=largest).contains(&frame_max) {
            return self.refuse(&format!(
                "frame_max {frame_max} is not from {MIN_FRAME_MAX} to {largest}"
            ));
        }
        if !(1..=most_channels).contains(&channel_max) {
            return self
                .refuse(&format!("channel_max {channel_max} is not from 1 to {most_channels}"));
        }
        let connection = self.connection();
        (connection.channel_max, connection.frame_max) = (channel_max, frame_max);
        (connection.heartbeat, connection.phase) = (heartbeat, Phase::AwaitingOpen);
    }

    fn open(&mut self, open: ConnectionOpen) -> Result<(), Exception> {
        let Broker { clients, topology, access, context, .. } = &mut *self.broker;
        let (connection, name) = (&clients.connections[self.key], open.virtual_host);
        let key =
            topology.vhost(name).ok_or_else(|| exception!(NotAllowed, "vhost {name} not found"))?;
        let (vhost, user) = (&mut topology.vhosts[key], connection.identity.name());
        let refused = |why: &str| {
            exception!(NotAllowed, "access to vhost '{name}' refused for user '{user}'{why}")
        };
        if !access.may_enter(&connection.identity, name) {
            return Err(refused(""));
        }
        if let Some(most) = vhost.settings.max_connections.filter(|&most| vhost.connections >= most)
        {
            return Err(refused(&format!(": connection limit ({most}) is reached")));
        }
        let own = clients.usage_by_user.get(user).map_or(0, |usage| usage.connections);
        if let Some(most) =
            access.user(user).and_then(|it| it.max_connections).filter(|&most| own >= most)
        {
            return Err(refused(&format!(": user connection limit ({most}) is reached")));
        }
        log::debug!("{connection}: user '{user}' has opened vhost '{name}'");
        vhost.connections += 1;
        context.agenda.timers.cancel(Timer::Connection(self.key));
        if connection.heartbeat != 0 {
            let first = context.now.moment + Duration::from_secs(connection.heartbeat.into()) / 2;
            context.agenda.timers.set(Timer::Connection(self.key), first);
        }
        clients.count_usage(self.key, 1, 0);
        self.advance(Phase::Open(key), ConnectionOpenOk::default());
        Ok(())
    }

    fn advance(&mut self, phase: Phase, method: impl Encode) {
        self.connection().phase = phase;
        self.broker.clients.send(self.key, 0, method);
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.broker.clients.connections[self.key]
    }
}

/// The user's name, and its password unless a certificate stands for that.
fn credentials<'a>(
    start_ok: ConnectionStartOk<'a>,
    certificate_name: Option<&'a str>,
) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    match start_ok.mechanism {
        "PLAIN" => {
            let mut parts = start_ok.response.0.splitn(3, |&byte| byte == 0).skip(1);
            Some((parts.next()?, Some(parts.next()?)))
        }
        "AMQPLAIN" => {
            let fields = Table::parse(start_ok.response.0).ok()?;
            let field = |name| fields.get(name).and_then(Value::as_bytes);
            Some((field("LOGIN")?, Some(field("PASSWORD")?)))
        }
        "EXTERNAL" => Some((certificate_name?.as_bytes(), None)),
        _ => None,
    }
}
