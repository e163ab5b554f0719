//! The settings of WebSocket, under the keys of RabbitMQ's Web MQTT and Web STOMP plugins.

use super::table::{Setting, set, setting};
use super::{Given, Settings};
use crate::admin::WebSocketOffer;

pub const WEBSOCKET: &[Setting] = &[
    setting(
        &["web_mqtt.allow_origins.*", "web_stomp.allow_origins.*"],
        "another origin whose pages may connect, or * for all (none)",
        |to, given| {
            offer(to, given).origins.push(given.name()?);
            Ok(())
        },
    ),
    setting(&["web_mqtt.ws_path", "web_stomp.ws_path"], "(/ws)", |to, given| {
        let path = Some(given.text).filter(|path| path.starts_with('/')).ok_or("a path")?;
        set(&mut offer(to, given).path, path.into())
    }),
    setting(
        &[
            "web_mqtt.tcp.port",
            "web_mqtt.tcp.listener",
            "web_stomp.tcp.port",
            "web_stomp.tcp.listener",
        ],
        "a further port, for WebSocket alone (none)",
        |to, given| {
            offer(to, given);
            to.config.websocket.plain.push(given.endpoint()?);
            Ok(())
        },
    ),
    setting(
        &[
            "web_mqtt.ssl.port",
            "web_mqtt.ssl.listener",
            "web_stomp.ssl.port",
            "web_stomp.ssl.listener",
        ],
        "the same over TLS (none)",
        |to, given| {
            offer(to, given);
            to.config.websocket.secure.push(given.endpoint()?);
            Ok(())
        },
    ),
    setting(
        &["web_mqtt.tcp.ip", "web_mqtt.ssl.ip", "web_stomp.tcp.ip", "web_stomp.ssl.ip"],
        "an address for those ports alone",
        |to, given| set(&mut to.websocket_ip, Some(given.ip()?)),
    ),
    setting(
        &["web_mqtt.ssl.certfile", "web_stomp.ssl.certfile"],
        "their certificate (as --tls-cert)",
        |to, given| set(&mut to.config.websocket.tls.certificate, given.path()?),
    ),
    setting(&["web_mqtt.ssl.keyfile", "web_stomp.ssl.keyfile"], "its private key", |to, given| {
        set(&mut to.config.websocket.tls.key, given.path()?)
    }),
];

/// The offer that a key is about, which is made if there is none yet.
fn offer<'a>(settings: &'a mut Settings, given: &Given) -> &'a mut WebSocketOffer {
    let protocol = if given.name.starts_with("web_mqtt") { "mqtt" } else { "stomp" };
    let offers = &mut settings.config.websocket_offers;
    let index = offers.iter().position(|it| it.protocol == protocol).unwrap_or_else(|| {
        offers.push(WebSocketOffer::new(protocol));
        offers.len() - 1
    });
    &mut offers[index]
}

/// Fills in what depends on more than one setting.
pub fn finish(settings: &mut Settings) {
    let (websocket, usual) = (&mut settings.config.websocket, &settings.config.amqp.tls);
    if websocket.tls.certificate.is_none() {
        websocket.tls = usual.clone();
    }
    for endpoint in websocket.plain.iter_mut().chain(&mut websocket.secure) {
        endpoint.ip = endpoint.ip.or(settings.websocket_ip);
    }
}
