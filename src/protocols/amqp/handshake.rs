//! From a connection's first bytes to `connection.open-ok`.
//!
//! Until `connection.open` there is no way to say what went wrong, so like RabbitMQ the broker logs
//! the reason and closes the socket.

use std::time::Duration;

use super::codec::frame::{MIN_FRAME_MAX, PROTOCOL_HEADER};
use super::codec::method::{
    ConnectionOpen, ConnectionOpenOk, ConnectionStart, ConnectionStartOk, ConnectionTune,
    ConnectionTuneOk, Encode,
};
use super::codec::{Method, MethodId};
use super::connection::{AmqpConnection, Phase, has_capability, send_close};
use crate::exception;
use crate::message::{LongString, TableBuf};
use crate::protocols::connection::{Heartbeat, Status};
use crate::protocols::protocol::Context;
use crate::protocols::sasl;
use crate::protocols::settings::{Product, Settings};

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

pub struct Handshake<'a, 'b> {
    pub state: &'a mut AmqpConnection,
    pub context: &'a mut Context<'b>,
}

impl Handshake<'_, '_> {
    pub fn handle_protocol_header(&mut self, header: &[u8; 8]) {
        if header != PROTOCOL_HEADER {
            self.context.connection.outbox.raw(PROTOCOL_HEADER);
            let hint = if header.starts_with(b"\x16\x03") {
                " (is this TLS on the plain port?)"
            } else {
                ""
            };
            return self.refuse(&format!("'{}' is not AMQP 0-9-1{hint}", header.escape_ascii()));
        }
        let capabilities: TableBuf = CAPABILITIES.into_iter().map(|name| (name, true)).collect();
        let Product { name, version } = self.context.settings.product;
        let properties = TableBuf::default()
            .with("capabilities", &capabilities)
            .with("product", name)
            .with("version", version)
            .with("platform", "Rust");
        let mechanisms = sasl::mechanisms(self.context).join(" ");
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
        match (self.state.phase, method) {
            (Phase::AwaitingStartOk, Method::ConnectionStartOk(start_ok)) => self.log_in(start_ok),
            (Phase::AwaitingTuneOk, Method::ConnectionTuneOk(tune_ok)) => self.tune(tune_ok),
            (Phase::AwaitingOpen(heartbeat), Method::ConnectionOpen(open)) => {
                self.open(open, heartbeat)
            }
            _ => self.refuse(&format!("{} came out of order", id.name())),
        }
    }

    pub fn refuse(&mut self, reason: &str) {
        self.context.log_failure(format_args!("handshake failed: {reason}"));
        self.state.end(Phase::Ended, Status::Closed, self.context);
    }

    fn log_in(&mut self, start_ok: ConnectionStartOk) {
        let ConnectionStartOk { mechanism, response, client_properties, .. } = start_ok;
        let context = &mut *self.context;
        context.connection.details.client_properties = client_properties.to_buf();
        context.broker.set_given_name(context.client, client_properties.text("connection_name"));
        if let Err(reason) = sasl::log_in(mechanism, response.0, context) {
            if has_capability(context.connection, "authentication_failure_close")
                && sasl::mechanisms(context).contains(&mechanism)
            {
                let exception = exception!(
                    AccessRefused,
                    "Login was refused using authentication mechanism {mechanism}. \
                     For details see the broker logfile."
                );
                send_close(&exception, MethodId::default(), context.connection);
            }
            return self.refuse(&reason);
        }
        let Settings { channel_max, frame_max, heartbeat, .. } = *context.settings;
        self.advance(Phase::AwaitingTuneOk, ConnectionTune { channel_max, frame_max, heartbeat });
    }

    /// The client may ask for less than was offered, and for any heartbeat at all.
    fn tune(&mut self, tune_ok: ConnectionTuneOk) {
        let ConnectionTuneOk { channel_max, frame_max, heartbeat } = tune_ok;
        let Settings { channel_max: most_channels, frame_max: largest, .. } =
            *self.context.settings;
        if !(MIN_FRAME_MAX..=largest).contains(&frame_max) {
            return self.refuse(&format!(
                "frame_max {frame_max} is not from {MIN_FRAME_MAX} to {largest}"
            ));
        }
        if !(1..=most_channels).contains(&channel_max) {
            return self
                .refuse(&format!("channel_max {channel_max} is not from 1 to {most_channels}"));
        }
        let details = &mut self.context.connection.details;
        (details.channel_max, details.frame_max) = (channel_max, frame_max);
        self.state.phase = Phase::AwaitingOpen(heartbeat);
    }

    /// As in RabbitMQ, heartbeats are sent twice in each interval, and two intervals of silence end
    /// the connection.
    fn open(&mut self, open: ConnectionOpen, agreed: u16) {
        let interval = (agreed != 0).then(|| Duration::from_secs(agreed.into()));
        let heartbeat = Heartbeat {
            agreed,
            send_after: interval.map(|it| it / 2),
            timeout: interval.map(|it| it * 2),
        };
        match self.context.open(open.virtual_host, heartbeat) {
            Ok(()) => self.advance(Phase::Open, ConnectionOpenOk::default()),
            Err(error) => self.state.fail(&error.into(), ConnectionOpen::ID, self.context),
        }
    }

    fn advance(&mut self, phase: Phase, method: impl Encode) {
        self.state.phase = phase;
        self.context.connection.outbox.method(0, method);
    }
}
