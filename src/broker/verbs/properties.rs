//! Checks the properties of a message that a client publishes, and fills in its envelope.

use memchr::memchr;

use crate::broker::error::Error;
use crate::broker::limits::{COPY_KEYS, LONGEST_WAIT};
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
    // Searching for one letter is far quicker than walking the table, and mostly settles it.
    let headers_contain =
        |letter| properties.headers.is_some_and(|it| memchr(letter, it.as_bytes()).is_some());
    let envelope = Envelope {
        time_to_live: properties.expiration.map(parse_expiration).transpose()?,
        priority: properties.priority.unwrap_or(0),
        persistent: properties.is_persistent(),
        has_copy_keys: headers_contain(b'C')
            && check_copy_keys(properties.headers.unwrap_or_default())?,
        ..Envelope::default()
    };
    let wants_direct_reply = properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes());
    if wants_direct_reply || envelope.has_copy_keys || headers_contain(b'L') {
        rewrite(draft, reply_queue)?;
    }
    draft.set_envelope(envelope);
    Ok(())
}

/// Hides `BCC`, and replaces a direct `reply_to` by the name of its queue. Encoding the headers
/// again also turns an integer of type `L` into one of type `l`, which more clients can read.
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
fn check_copy_keys(headers: Table) -> Result<bool, Error> {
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
    if keys > Some(COPY_KEYS) {
        return Err(broker_error!(
            Invalid,
            "invalid message: CC and BCC hold more than {COPY_KEYS} routing keys"
        ));
    }
    Ok(keys.is_some())
}
