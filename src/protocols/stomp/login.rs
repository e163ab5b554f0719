//! `CONNECT`: the version, the user, the virtual host and heart-beats.

use std::time::Duration;

use super::error::Error;
use super::frame::{Frame, FrameWriter};
use super::session::Session;
use crate::protocols::Product;
use crate::protocols::connection::Heartbeat;
use crate::protocols::protocol::Context;

pub const VERSIONS: [&str; 3] = ["1.0", "1.1", "1.2"];

/// The shortest time between heart-beats, in milliseconds.
const MIN_HEART_BEAT: u32 = 1000;

pub fn log_in(frame: &Frame, context: &mut Context) -> Result<Session, Error> {
    let accepted = frame.header("accept-version").unwrap_or("1.0");
    let is_accepted = |version: &&str| accepted.split(',').any(|it| it.trim() == *version);
    let version = VERSIONS.into_iter().rfind(is_accepted).ok_or_else(|| {
        Error::new("Version mismatch", format!("Supported versions are {}\n", VERSIONS.join(",")))
    })?;
    let (receive, send) = heart_beat_intervals(frame)?;
    let interval =
        |milliseconds: u32| (milliseconds > 0).then(|| Duration::from_millis(milliseconds.into()));
    let heartbeat = Heartbeat {
        agreed: (receive.max(send) / 1000).try_into().unwrap_or(u16::MAX),
        send_after: interval(send).map(|it| it / 2),
        timeout: interval(receive).map(|it| it * 3),
    };

    // RabbitMQ takes a missing passcode to be the default user's.
    let passcode = frame.header("passcode").unwrap_or("guest");
    authenticate(frame.header("login").map(|login| (login, passcode)), context)?;
    let session = open(frame.header("host"), version, heartbeat, context)?;

    let mut connected = FrameWriter::new(context.connection.outbox.buffer(), "CONNECTED");
    if !context.settings.stomp.hide_server_info {
        let Product { name, version } = context.settings.product;
        connected.header("server", format!("{name}/{version}"));
    }
    connected.header("session", &session.id).header("heart-beat", format!("{send},{receive}"));
    connected.header("version", version).finish(b"");
    Ok(session)
}

/// For a client that starts without a `CONNECT`, where `stomp.implicit_connect` allows that.
pub fn log_in_implicitly(context: &mut Context) -> Result<Session, Error> {
    authenticate(None, context)?;
    open(None, VERSIONS[0], Heartbeat::default(), context)
}

/// How often the client will send a heart-beat, and how often it wants one. Zero means never.
fn heart_beat_intervals(frame: &Frame) -> Result<(u32, u32), Error> {
    let header = frame.header("heart-beat").unwrap_or("0,0");
    let expected = "two whole numbers of milliseconds, such as 10000,10000";
    let invalid = || Error::invalid_header("heart-beat", header, expected);
    let (sends, wants) = header.split_once(',').ok_or_else(invalid)?;
    let parse = |text: &str| match text.trim().parse() {
        Ok(0) => Ok(0),
        Ok(time) => Ok(MIN_HEART_BEAT.max(time)),
        Err(_) => Err(invalid()),
    };
    Ok((parse(sends)?, parse(wants)?))
}

/// Without a login, the user is the one in the client's certificate or else the anonymous user.
fn authenticate(login: Option<(&str, &str)>, context: &mut Context) -> Result<(), Error> {
    let (broker, client) = (&mut *context.broker, context.client);
    let certified = broker
        .client(client)
        .peer
        .certificate_name
        .clone()
        .filter(|_| context.settings.stomp.certificate_login);
    let (name, result) = match (login, &certified) {
        (Some((name, passcode)), _) => {
            (name, broker.log_in(client, name.as_bytes(), Some(passcode.as_bytes())))
        }
        (None, Some(name)) => (name.as_str(), broker.log_in(client, name.as_bytes(), None)),
        (None, None) => ("anonymous", broker.log_in_anonymously(client)),
    };
    result.map_err(|refusal| {
        context.log_failure(format_args!("login refused for user '{name:.255}': {refusal}"));
        Error::new("Bad CONNECT", format!("Access refused for user '{name}'"))
    })
}

fn open(
    vhost: Option<&str>,
    version: &str,
    heartbeat: Heartbeat,
    context: &mut Context,
) -> Result<Session, Error> {
    let vhost = vhost.unwrap_or(&context.settings.stomp.default_vhost);
    context.open(vhost, heartbeat).map_err(|error| {
        context.log_failure(format_args!("{error}"));
        Error::new("Bad CONNECT", format!("Virtual host '{vhost}' access denied"))
    })?;
    let (protocol, ack_header) = match version {
        "1.0" => ("STOMP 1.0", "message-id"),
        "1.1" => ("STOMP 1.1", "message-id"),
        _ => ("STOMP 1.2", "id"),
    };
    context.connection.details.protocol = protocol;
    Session::open(ack_header, context)
}
