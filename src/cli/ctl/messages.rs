//! The commands that look at messages, move them, and say why they went where they did.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::invocation::{Format, Invocation};
use super::listing::print_columns;
use super::output::{self, text};
use super::{Outcome, Status};
use crate::text::percent_encode;
use crate::time::Utc;

const USUAL_PEEK: u64 = 10;
const TRACE_INTERVAL: Duration = Duration::from_millis(50);

pub fn delete_queue(it: &Invocation) -> Outcome {
    let (mut query, mut conditions) = (String::new(), Vec::new());
    for condition in ["empty", "unused"].into_iter().filter(|word| it.has(&format!("if-{word}"))) {
        query += &format!("{}if-{condition}=true", if query.is_empty() { '?' } else { '&' });
        conditions.push(format!("if queue is {condition} "));
    }
    let conditions = conditions.join("and ");
    it.announce(&format!("Deleting queue '<queue>' on vhost '<vhost>' {conditions}..."))?;
    let ready = it.get("queues/<vhost>/<queue>")?["messages_ready"].take();
    it.call("DELETE", &format!("queues/<vhost>/<queue>{query}"), &Value::Null)?;
    output::line(format!("Queue was successfully deleted with {ready} ready messages"))
}

pub fn peek(it: &Invocation) -> Outcome {
    let request = json!({"count": it.count("count")?.unwrap_or(USUAL_PEEK), "encoding": "auto"});
    let messages = it.call("POST", "queues/<vhost>/<queue>/peek", &request)?;
    let columns = "exchange routing_key redelivered properties payload_encoding payload";
    print_columns(it, columns, messages.as_array().map_or(&[], Vec::as_slice))
}

pub fn move_between(it: &Invocation) -> Outcome {
    let ready = || Ok(it.get("queues/<vhost>/<queue>")?["messages_ready"].as_u64().unwrap_or(0));
    let count = ready()?.min(it.count("count")?.unwrap_or(u64::MAX));
    let request = json!({"destination": it.word("destination"), "count": count});
    let reply = it.call("POST", "queues/<vhost>/<queue>/move", &request)?;
    match it.format {
        Format::Json => output::line(reply.to_string())?,
        _ => output::line(format!("Moved {} messages", reply["moved"]))?,
    }
    if reply["moved"] != count && ready()? > 0 {
        let reason = "the rest stay in '<queue>', since '<destination>' or the disk is full";
        return Err(Status::Unavailable.because(it.fill(reason)));
    }
    Ok(())
}

pub fn explain(it: &Invocation) -> Outcome {
    let mut headers = json!({});
    for word in &it.rest {
        let misuse = || Status::Usage.because(format!("'{word}' is not HEADER=VALUE"));
        let (name, value) = word.split_once('=').ok_or_else(misuse)?;
        headers[name] = serde_json::from_str(value).unwrap_or_else(|_| value.into());
    }
    let exchange = if it.word("exchange") == Some("") { "amq.default" } else { "<exchange>" };
    let request = json!({"routing_key": it.word("key"), "headers": headers});
    let reply = it.call("POST", &format!("exchanges/<vhost>/{exchange}/explain"), &request)?;
    if it.format == Format::Json {
        return output::line(reply.to_string());
    }
    items(&reply["hops"]).try_for_each(|hop| output::line(text(&hop["text"])))?;
    let queues: Vec<_> = items(&reply["queues"]).map(Value::to_string).collect();
    match queues.is_empty() {
        true => output::line(format!("reaches no queue: {}", text(&reply["reason"]))),
        false => output::line(format!("reaches {}", queues.join(", "))),
    }
}

/// Prints events until it is interrupted, or for as long as `--timeout` says.
pub fn trace(it: &Invocation) -> Outcome {
    if it.has("frames") && it.word("queue").is_some() {
        return Err(Status::Usage.because("a frame names no queue: give --frames or --queue"));
    }
    let mut path = format!("events?vhost=<vhost>&frames={}", it.has("frames"));
    path.extend(it.word("queue").map(|queue| format!("&queue={}", percent_encode(queue))));
    let (start, mut next) = (Instant::now(), it.get(&path)?["next"].take());
    it.announce("Tracing vhost \"<vhost>\" ...")?; // Only now is nothing missed.
    if it.has("queue") && it.ask("GET", "queues/<vhost>/<queue>", &Value::Null)?.status == 404 {
        output::warn(&it.fill("there is no queue '<queue>' in vhost '<vhost>' yet"));
    }
    while !it.has("timeout") || start.elapsed() < it.api.timeout {
        let mut reply = it.get(&format!("{path}&since={next}"))?;
        if reply["dropped"] != 0 {
            let notice = format!("missed {} events", reply["dropped"]);
            print_event(it, &json!({"type": "missed", "count": reply["dropped"], "text": notice}))?;
        }
        items(&reply["events"]).try_for_each(|event| print_event(it, event))?;
        if items(&reply["events"]).next().is_none() {
            sleep(TRACE_INTERVAL);
        }
        next = reply["next"].take();
    }
    Ok(())
}

fn print_event(it: &Invocation, event: &Value) -> Outcome {
    if it.format == Format::Json {
        return output::line(event.to_string());
    }
    let clock = event["time"].as_u64().map(|wall| format!("{} ", Utc(wall)));
    output::line(clock.unwrap_or_default() + &text(&event["text"]))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
