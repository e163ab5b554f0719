//! The commands on users, virtual hosts and connections that take more than one plain request.

use serde_json::{Value, json};

use super::invocation::Invocation;
use super::listing::{pid, print_columns};
use super::output::{self, plain, text};
use super::{Outcome, Status};
use crate::text::percent_encode;

pub fn add_user(it: &Invocation) -> Outcome {
    if it.ask("GET", "users/<user>", &Value::Null)?.status == 200 {
        return Err(Status::Software.because(it.fill("user \"<user>\" already exists")));
    }
    let field = if it.has("pre-hashed-password") { "password_hash" } else { "password" };
    it.call("PUT", "users/<user>", &json!({field: it.word("password"), "tags": []})).map(drop)
}

pub fn authenticate_user(it: &Invocation) -> Outcome {
    match it.ask("POST", "users/<user>/authenticate", &it.fields(&["password"])?)?.status {
        200..300 => Ok(()),
        _ => Err(Status::BadData.because(it.fill("failed to authenticate user \"<user>\""))),
    }
}

pub fn hash_password(it: &Invocation) -> Outcome {
    let reply = it.call("POST", "hash-password", &it.fields(&["password"])?)?;
    output::line(text(&reply["ok"]))
}

pub fn set_permissions_globally(it: &Invocation) -> Outcome {
    let body = it.fields(&["configure", "write", "read"])?;
    it.list("vhosts?columns=name")?.iter().try_for_each(|vhost| {
        let path = format!("permissions/{}/<user>", percent_encode(&text(&vhost["name"])));
        it.call("PUT", &path, &body).map(drop)
    })
}

pub fn clear_topic_permissions(it: &Invocation) -> Outcome {
    let (on, exchange) =
        it.word("exchange").map_or(("", ""), |_| (" on \"<exchange>\"", "/<exchange>"));
    it.announce(&format!(
        "Clearing topic permissions{on} for user \"<user>\" in vhost \"<vhost>\" ..."
    ))?;
    it.call("DELETE", &format!("topic-permissions/<vhost>/<user>{exchange}"), &Value::Null)
        .map(drop)
}

pub fn list_parameters(it: &Invocation) -> Outcome {
    let mut parameters = it.list("parameters")?;
    parameters.retain(|parameter| parameter["vhost"].as_str() == it.word("vhost"));
    print_columns(it, "component name value", &parameters)
}

pub fn list_user_limits(it: &Invocation) -> Outcome {
    list_limits(it, "user", "user limits=value")
}

pub fn list_vhost_limits(it: &Invocation) -> Outcome {
    list_limits(it, "vhost", "vhost limits=value")
}

fn list_limits(it: &Invocation, kind: &str, columns: &'static str) -> Outcome {
    let all = it.list(&format!("{kind}-limits"))?;
    let Some(name) = it.word(kind).filter(|_| !it.has("global")) else {
        it.announce(&format!("Listing limits for all {kind}s ..."))?;
        return print_columns(it, columns, &all);
    };
    it.announce(&format!("Listing limits for {kind} \"<{kind}>\" ..."))?;
    let own = all.iter().find(|limits| limits[kind] == name);
    output::line(own.map_or("{}".into(), |limits| limits["value"].to_string()))
}

pub fn set_user_limits(it: &Invocation) -> Outcome {
    it.call("PUT", "users/<user>", &json!({"limits": it.json("definition")?})).map(drop)
}

pub fn clear_user_limits(it: &Invocation) -> Outcome {
    let names = match it.word("limit") {
        Some("all") => &["max-connections", "max-channels"][..],
        _ => &["<limit>"],
    };
    names.iter().try_for_each(|name| {
        it.call("DELETE", &format!("user-limits/<user>/{name}"), &Value::Null).map(drop)
    })
}

/// Unlike a user's, a virtual host's limits are replaced as a whole.
pub fn set_vhost_limits(it: &Invocation) -> Outcome {
    let mut limits = it.json("definition")?;
    if let Value::Object(limits) = &mut limits {
        limits.entry("max-connections").or_insert((-1).into());
        limits.entry("max-queues").or_insert((-1).into());
    }
    it.call("PUT", "parameters/vhost-limits/<vhost>/limits", &json!({"value": limits})).map(drop)
}

pub fn close_connection(it: &Invocation) -> Outcome {
    let wanted = it.word("pid").unwrap_or_default();
    match close_where(it, |found| found["name"] == wanted || pid(&found["name"]) == wanted)? {
        0 => Err(Status::BadData.because(it.fill("no connection has the pid or name <pid>"))),
        _ => Ok(()),
    }
}

pub fn close_all_connections(it: &Invocation) -> Outcome {
    let place =
        if it.has("global") { "to node <node> (across all vhosts)" } else { "in vhost <vhost>" };
    it.announce(&format!("Closing all connections {place}, reason: <reason>..."))?;
    let count =
        close_where(it, |found| it.has("global") || found["vhost"].as_str() == it.word("vhost"))?;
    output::line(format!("Closed {count} connections"))
}

pub fn close_user_connections(it: &Invocation) -> Outcome {
    close_where(it, |found| found["user"].as_str() == it.word("user")).map(drop)
}

/// Returns how many it closed. One that has gone meanwhile does not count.
fn close_where(it: &Invocation, is_meant: impl Fn(&Value) -> bool) -> Outcome<usize> {
    let most = it.count("limit")?.map_or(usize::MAX, |most| most as usize);
    let reason = format!("X-Reason: {}\r\n", plain(&it.fill("<reason>")));
    let (connections, mut count) = (it.list("connections?columns=name,vhost,user")?, 0);
    for connection in connections.iter().filter(|found| is_meant(found)).take(most) {
        let path = format!("connections/{}", percent_encode(&text(&connection["name"])));
        count += usize::from(it.api.request("DELETE", &path, &reason, &[])?.status == 204);
    }
    Ok(count)
}
