//! From a connection's first bytes to `open`. Each side sends these, in turn:
//!
//! ```text
//! client: SASL header             sasl-init               AMQP header   open
//! broker: SASL header, mechanisms            sasl-outcome AMQP header          open
//! ```

use std::time::Duration;

use super::codec::frame;
use super::codec::{Open, SaslInit, SaslMechanisms, SaslOutcome, Value, write_symbols};
use super::error::{Error, error};
use super::message::{to_table, write_table};
use crate::broker::NODE_NAME;
use crate::message::TableBuf;
use crate::protocols::connection::Heartbeat;
use crate::protocols::protocol::Context;
use crate::protocols::{Product, sasl};

/// The shortest idle time-out that a client may ask for.
const MIN_IDLE_TIME_OUT: Duration = Duration::from_secs(1);

/// What the broker waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Step {
    #[default]
    SaslHeader,
    SaslInit,
    AmqpHeader,
    Open,
    Done,
}

/// The broker answers with the header that it expects, also if the client has sent another.
pub fn handle_header(step: Step, header: &[u8], context: &mut Context) -> Result<Step, Error> {
    let expected = if step == Step::SaslHeader { frame::SASL_HEADER } else { frame::AMQP_HEADER };
    context.connection.outbox.raw(expected);
    if header != expected {
        let (header, expected) = (header.escape_ascii(), expected.escape_ascii());
        return Err(error!(
            FRAMING_ERROR,
            "the header is '{header}' and not '{expected}'; a client must log in with SASL"
        ));
    }
    if step == Step::AmqpHeader {
        return Ok(Step::Open);
    }
    let mut names = Vec::new();
    write_symbols(&mut names, &sasl::mechanisms(context));
    frame::write_sasl(
        context.connection.outbox.buffer(),
        SaslMechanisms { mechanisms: Value::decode(&names) },
    );
    Ok(Step::SaslInit)
}

pub fn log_in(init: &SaslInit, context: &mut Context) -> Result<Step, Error> {
    let result =
        sasl::log_in(init.mechanism.0, init.initial_response.unwrap_or_default().0, context);
    frame::write_sasl(
        context.connection.outbox.buffer(),
        SaslOutcome { code: result.is_err().into() },
    );
    result.map(|()| Step::AmqpHeader).map_err(|reason| error!(UNAUTHORIZED_ACCESS, "{reason}"))
}

/// Returns the size of the frames to send. The broker's own `open` goes out even if the client's is
/// refused, because the `close` that says why must follow one.
pub fn open(open: &Open, context: &mut Context) -> Result<u32, Error> {
    let settings = context.settings;
    let details = &mut context.connection.details;
    details.frame_max = settings.frame_max;
    details.channel_max =
        open.channel_max.unwrap_or(u16::MAX).min(settings.amqp10.sessions_per_connection - 1);
    send_open(context);

    let max_frame_size = open.max_frame_size.unwrap_or(u32::MAX);
    if max_frame_size < frame::MIN_MAX_SIZE {
        return Err(error!(
            INVALID_FIELD,
            "max-frame-size {max_frame_size} is less than {}",
            frame::MIN_MAX_SIZE
        ));
    }
    let idle_time_out =
        open.idle_time_out.filter(|&time| time > 0).map(|time| Duration::from_millis(time.into()));
    if idle_time_out.is_some_and(|time| time < MIN_IDLE_TIME_OUT) {
        return Err(error!(
            NOT_ALLOWED,
            "idle-time-out is less than {} ms",
            MIN_IDLE_TIME_OUT.as_millis()
        ));
    }
    let properties = to_table(open.properties)?;
    context.broker.set_given_name(
        context.client,
        properties.as_table().text("connection_name").or(Some(open.container_id)),
    );
    context.connection.details.client_properties = properties;

    let heartbeat = Heartbeat {
        agreed: settings.heartbeat,
        send_after: idle_time_out.map(|time| time / 2),
        timeout: (settings.heartbeat > 0).then(|| Duration::from_secs(settings.heartbeat.into())),
    };
    let vhost = open.hostname.and_then(|name| name.strip_prefix("vhost:"));
    context.open(vhost.unwrap_or(&settings.default_vhost), heartbeat)?;
    Ok(max_frame_size.min(settings.frame_max))
}

fn send_open(context: &mut Context) {
    let (mut capabilities, mut properties) = (Vec::new(), Vec::new());
    write_symbols(&mut capabilities, &["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"]);
    let Product { name, version } = context.settings.product;
    let about =
        [("product", name), ("version", version), ("platform", "Rust"), ("node", NODE_NAME)];
    write_table(&mut properties, TableBuf::from_iter(about).as_table(), Value::Symbol);
    let open = Open {
        container_id: NODE_NAME,
        max_frame_size: Some(context.connection.details.frame_max),
        channel_max: Some(context.connection.details.channel_max),
        // The specification advises giving half the real time-out.
        idle_time_out: Some(u32::from(context.settings.heartbeat) * 500).filter(|&time| time > 0),
        offered_capabilities: Value::decode(&capabilities),
        properties: Value::decode(&properties),
        ..Default::default()
    };
    frame::write(context.connection.outbox.buffer(), 0, open);
}
