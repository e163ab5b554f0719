//! Checks the properties of a message that a client publishes, and fills in its envelope.

use crate::broker::error::Error;
use crate::broker::limits::{CC_KEYS, LONGEST_WAIT};
use crate::broker::queue::DIRECT_REPLY_TO;
use crate::broker_error;
use crate::message::{Draft, Envelope, Message, Properties, Table};

/// `check_user_id` is called if the message names its user. `reply_queue` is the name under which
/// the publisher's session takes direct replies. The properties mostly stay exactly as they came.
#[inline(always)]
pub fn accept(
    draft: &mut Draft,
    reply_queue: Option<&str>,
    check_user_id: impl FnOnce(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let properties = Properties::parse(draft.message().encoded_properties)?;
    properties.user_id.map_or(Ok(()), check_user_id)?;
    let envelope = Envelope {
        time_to_live: properties.expiration.map(parse_expiration).transpose()?,
        priority: properties.priority.unwrap_or(0),
        persistent: properties.is_persistent(),
        has_cc_keys: match properties.headers {
            Some(headers) if headers.may_have_key_ending_in("CC") => check_cc_keys(headers)?,
            _ => false,
        },
        ..Envelope::default()
    };
    let wants_direct_reply = properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes());
    if wants_direct_reply
        || envelope.has_cc_keys
        || properties.headers.is_some_and(Table::may_need_encoding_again)
    {
        rewrite(draft, reply_queue)?;
    }
    draft.set_envelope(envelope);
    Ok(())
}

/// Hides `BCC`, and replaces a direct `reply_to` by the name of its queue. It also encodes
/// the headers again.
#[cold]
fn rewrite(draft: &mut Draft, reply_queue: Option<&str>) -> Result<(), Error> {
    let message = draft.message();
    let mut properties = message.properties();
    if properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
        let missing = || broker_error!(Invalid, "fast reply consumer does not exist");
        properties.reply_to = Some(reply_queue.ok_or_else(missing)?.as_bytes());
    }
    let headers = properties.headers.unwrap_or_default();
    let (shown, mut hidden) = (headers.without(&["BCC"]), message.hidden_headers().to_buf());
    headers
        .iter()
        .filter(|(key, _)| *key == b"BCC")
        .for_each(|(key, value)| hidden.push(key, value));
    properties.headers = properties.headers.map(|_| shown.as_table());
    let encoded_properties = &properties.encode();
    if encoded_properties != message.encoded_properties {
        *draft = Draft::from(Message {
            hidden: hidden.as_table().as_bytes(),
            encoded_properties,
            ..message
        });
    }
    Ok(())
}

fn parse_expiration(expiration: &[u8]) -> Result<u64, Error> {
    let text = String::from_utf8_lossy(expiration);
    text.parse().ok().filter(|&time| time <= LONGEST_WAIT).ok_or_else(|| {
        broker_error!(
            Invalid,
            "invalid expiration '{text}': expected milliseconds, from 0 to {LONGEST_WAIT}"
        )
    })
}

/// Returns whether there is a `CC` or `BCC` header.
fn check_cc_keys(headers: Table) -> Result<bool, Error> {
    let mut keys = None;
    for (name, value) in headers.iter().filter(|(name, _)| matches!(*name, b"CC" | b"BCC")) {
        let Some(array) = value.as_array() else {
            let (name, found) = (name.escape_ascii(), value.type_name());
            return Err(broker_error!(
                Invalid,
                "invalid message: the {name} header must be an array, not {found}"
            ));
        };
        *keys.get_or_insert(0) += array.iter().count();
    }
    if keys > Some(CC_KEYS) {
        return Err(broker_error!(
            Invalid,
            "invalid message: CC and BCC hold more than {CC_KEYS} routing keys"
        ));
    }
    Ok(keys.is_some())
}
