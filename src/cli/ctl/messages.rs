//! The commands that delete a queue, and explain or trace the routing of messages.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::invocation::{Format, Invocation};
use super::output::{self, text};
use super::{Outcome, Status};
use crate::text::percent_encode;
use crate::time::Utc;

const TRACE_INTERVAL: Duration = Duration::from_millis(50);

pub fn delete_queue(ctl: &Invocation) -> Outcome {
    let (mut query, mut conditions) = (String::new(), Vec::new());
    for condition in ["empty", "unused"].into_iter().filter(|word| ctl.has(&format!("if-{word}"))) {
        query += &format!("{}if-{condition}=true", if query.is_empty() { '?' } else { '&' });
        conditions.push(format!("if queue is {condition} "));
    }
    let conditions = conditions.join("and ");
    ctl.announce(&format!("Deleting queue '<queue>' on vhost '<vhost>' {conditions}..."))?;
    let ready = ctl.get("queues/<vhost>/<queue>")?["messages_ready"].take();
    ctl.call("DELETE", &format!("queues/<vhost>/<queue>{query}"), &Value::Null)?;
    output::line(format!("Queue was successfully deleted with {ready} ready messages"))
}

pub fn explain(ctl: &Invocation) -> Outcome {
    let mut headers = json!({});
    for word in &ctl.rest {
        let usage_error = || Status::Usage.because(format!("'{word}' is not HEADER=VALUE"));
        let (name, value) = word.split_once('=').ok_or_else(usage_error)?;
        headers[name] = serde_json::from_str(value).unwrap_or_else(|_| value.into());
    }
    let exchange = if ctl.argument("exchange") == Some("") { "amq.default" } else { "<exchange>" };
    let request = json!({"routing_key": ctl.argument("key"), "headers": headers});
    let reply = ctl.call("POST", &format!("exchanges/<vhost>/{exchange}/explain"), &request)?;
    if ctl.format == Format::Json {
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
pub fn trace(ctl: &Invocation) -> Outcome {
    if ctl.has("frames") && ctl.argument("queue").is_some() {
        return Err(Status::Usage.because("a frame names no queue: give --frames or --queue"));
    }
    let mut path = format!("events?vhost=<vhost>&frames={}", ctl.has("frames"));
    path.extend(ctl.argument("queue").map(|queue| format!("&queue={}", percent_encode(queue))));
    let (start, mut next) = (Instant::now(), ctl.get(&path)?["next"].take());
    ctl.announce("Tracing vhost \"<vhost>\" ...")?; // Events are recorded from here on.
    if ctl.has("queue")
        && ctl.try_call("GET", "queues/<vhost>/<queue>", &Value::Null)?.status == 404
    {
        output::warn(&ctl.fill("there is no queue '<queue>' in vhost '<vhost>' yet"));
    }
    while !ctl.has("timeout") || start.elapsed() < ctl.api.timeout {
        let mut reply = ctl.get(&format!("{path}&since={next}"))?;
        if reply["dropped"] != 0 {
            let notice = format!("missed {} events", reply["dropped"]);
            print_event(
                ctl,
                &json!({"type": "missed", "count": reply["dropped"], "text": notice}),
            )?;
        }
        items(&reply["events"]).try_for_each(|event| print_event(ctl, event))?;
        if items(&reply["events"]).next().is_none() {
            sleep(TRACE_INTERVAL);
        }
        next = reply["next"].take();
    }
    Ok(())
}

fn print_event(ctl: &Invocation, event: &Value) -> Outcome {
    if ctl.format == Format::Json {
        return output::line(event.to_string());
    }
    let clock = event["time"].as_u64().map(|wall| format!("{} ", Utc(wall)));
    output::line(clock.unwrap_or_default() + &text(&event["text"]))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
