//! The SASL mechanisms with which AMQP clients log in.

use super::protocol::Context;
use crate::broker::definitions::access::AnonymousUser;
use crate::message::{Table, Value};

/// Those that are offered to this client.
pub fn mechanisms(context: &Context) -> Vec<&'static str> {
    let peer = &context.broker.client(context.client).peer;
    let mut offered = context.settings.mechanisms.clone();
    offered.retain(|&name| match name {
        "EXTERNAL" => peer.certificate_name.is_some(),
        "ANONYMOUS" => context.broker.access().rules.anonymous_user != AnonymousUser::Nobody,
        _ => true,
    });
    if peer.is_trusted() && !offered.contains(&"PLAIN") {
        offered.push("PLAIN"); // The broker's own clients have no certificate.
    }
    offered
}

/// The error is for the log, and not for the client.
pub fn log_in(mechanism: &str, response: &[u8], context: &mut Context) -> Result<(), String> {
    if !mechanisms(context).contains(&mechanism) {
        return Err(format!("mechanism '{mechanism}' was not offered"));
    }
    let (broker, client) = (&mut *context.broker, context.client);
    if mechanism == "ANONYMOUS" {
        return broker.log_in_anonymously(client).map_err(|it| format!("login refused: {it}"));
    }
    let certificate_name = broker.client(client).peer.certificate_name.clone();
    let (name, password) = credentials(mechanism, response, certificate_name.as_deref())
        .ok_or_else(|| format!("no user could be read with mechanism '{mechanism}'"))?;
    broker.log_in(client, name, password).map_err(|refusal| {
        let name = String::from_utf8_lossy(&name[..name.len().min(255)]);
        format!("login refused for user '{name}': {refusal}")
    })
}

/// The user's name, and its password unless a certificate stands for that.
fn credentials<'a>(
    mechanism: &str,
    response: &'a [u8],
    certificate_name: Option<&'a str>,
) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    match mechanism {
        "PLAIN" => {
            let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
            Some((parts.next()?, Some(parts.next()?)))
        }
        "AMQPLAIN" => {
            let fields = Table::parse(response).ok()?;
            let field = |name| fields.get(name).and_then(Value::as_bytes);
            Some((field("LOGIN")?, Some(field("PASSWORD")?)))
        }
        "EXTERNAL" => Some((certificate_name?.as_bytes(), None)),
        _ => None,
    }
}
