//! The commands that close connections.

use serde_json::Value;

use super::invocation::Invocation;
use super::listing::pid;
use super::output::{self, escape, text};
use super::{Outcome, Status};
use crate::text::percent_encode;

pub fn close_connection(ctl: &Invocation) -> Outcome {
    let wanted = ctl.argument("pid").unwrap_or_default();
    match close_where(ctl, |found| found["name"] == wanted || pid(&found["name"]) == wanted)? {
        0 => Err(Status::BadData.because(ctl.fill("no connection has the pid or name <pid>"))),
        _ => Ok(()),
    }
}

pub fn close_all_connections(ctl: &Invocation) -> Outcome {
    let place =
        if ctl.has("global") { "to node <node> (across all vhosts)" } else { "in vhost <vhost>" };
    ctl.announce(&format!("Closing all connections {place}, reason: <reason>..."))?;
    let count = close_where(ctl, |found| {
        ctl.has("global") || found["vhost"].as_str() == ctl.argument("vhost")
    })?;
    output::line(format!("Closed {count} connections"))
}

pub fn close_user_connections(ctl: &Invocation) -> Outcome {
    close_where(ctl, |found| found["user"].as_str() == ctl.argument("user")).map(drop)
}

/// Returns how many it closed. One that has gone meanwhile does not count.
fn close_where(ctl: &Invocation, should_close: impl Fn(&Value) -> bool) -> Outcome<usize> {
    let most = ctl.count("limit")?.map_or(usize::MAX, |most| most as usize);
    let reason = format!("X-Reason: {}\r\n", escape(&ctl.fill("<reason>")));
    let (connections, mut count) = (ctl.list("connections?columns=name,vhost,user")?, 0);
    for connection in connections.iter().filter(|found| should_close(found)).take(most) {
        let path = format!("connections/{}", percent_encode(&text(&connection["name"])));
        count += usize::from(ctl.api.request("DELETE", &path, &reason, &[])?.status == 204);
    }
    Ok(count)
}
