//! The commands that find messages in a queue, and show, move, replay or drop them.

use serde_json::{Value, json};

use super::invocation::{Format, Invocation};
use super::listing::print_columns;
use super::{Outcome, Status, output};

const DEFAULT_PEEK_COUNT: u64 = 10;

/// The body of a request, with the options that choose messages.
fn selection(ctl: &Invocation) -> Outcome<Value> {
    let mut request = ctl.fields(&["match", "message_id", "destination"])?;
    for (field, argument) in [("count", "count"), ("offset", "from")] {
        ctl.count(argument)?.into_iter().for_each(|number| request[field] = number.into());
    }
    for word in ctl.matches.opt_strs("header") {
        let usage_error = || Status::Usage.because(format!("--header '{word}' is not NAME=VALUE"));
        let (name, value) = word.split_once('=').ok_or_else(usage_error)?;
        if !std::mem::replace(&mut request["headers"][name], value.into()).is_null() {
            return Err(Status::Usage.because(format!("the header '{name}' is given twice")));
        }
    }
    Ok(request)
}

pub fn peek(ctl: &Invocation) -> Outcome {
    let mut request = selection(ctl)?;
    request["count"] = json!(ctl.count("count")?.unwrap_or(DEFAULT_PEEK_COUNT));
    let reply = ctl.try_call("POST", "queues/<vhost>/<queue>/peek", &request)?;
    let next_offset = reply.next_offset;
    let messages = ctl.body_of(reply)?;
    let is_search = ["match", "header", "message-id"].into_iter().any(|option| ctl.has(option));
    let columns = match messages[0].get("offset") {
        Some(_) => "offset exchange routing_key properties payload_encoding payload",
        None if is_search => {
            "position exchange routing_key redelivered properties payload_encoding payload"
        }
        None => "exchange routing_key redelivered properties payload_encoding payload",
    };
    let messages = messages.as_array().map_or(&[][..], Vec::as_slice);
    print_columns(ctl, columns, messages)?;
    if let Some(next) = next_offset {
        let shown = messages.len();
        output::warn(&format!("one answer holds only {shown} messages: go on with --from {next}"));
    }
    Ok(())
}

pub fn move_between(ctl: &Invocation) -> Outcome {
    remove(ctl, "move", "Moved")
}

pub fn replay(ctl: &Invocation) -> Outcome {
    remove(ctl, "replay", "Replayed")
}

pub fn discard(ctl: &Invocation) -> Outcome {
    remove(ctl, "drop", "Dropped")
}

/// Fails if some messages that were chosen are still in the queue.
fn remove(ctl: &Invocation, action: &str, done: &str) -> Outcome {
    let reply = ctl.call("POST", &format!("queues/<vhost>/<queue>/{action}"), &selection(ctl)?)?;
    match ctl.format {
        Format::Json => output::line(reply.to_string())?,
        _ => output::line(format!("{done} {} messages", reply[done.to_lowercase()]))?,
    }
    let skipped = reply["skipped"].as_object().into_iter().flatten();
    let left = skipped.map(|(reason, count)| (count.to_string(), reason.as_str()));
    let left = left.chain(reply["stopped"].as_str().map(|reason| ("the rest".into(), reason)));
    let sentences: Vec<_> =
        left.map(|(count, why)| format!("{count} stay in '<queue>': {}", explain(why))).collect();
    match sentences.is_empty() {
        true => Ok(()),
        false => Err(Status::Unavailable.because(ctl.fill(&sentences.join("; ")))),
    }
}

fn explain(reason: &str) -> &str {
    match reason {
        "not_dead_letter" => "they are not dead letters",
        "no_queue" => "their destination is gone or exclusive",
        "queue_full" => "their destination is full",
        "disk_full" => "the disk is full",
        other => other,
    }
}
