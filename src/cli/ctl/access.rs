//! The commands on users, permissions, limits and parameters that need more than one request.

use serde_json::{Value, json};

use super::invocation::Invocation;
use super::listing::print_columns;
use super::output::{self, text};
use super::{Outcome, Status};
use crate::text::percent_encode;

pub fn add_user(ctl: &Invocation) -> Outcome {
    if ctl.try_call("GET", "users/<user>", &Value::Null)?.status == 200 {
        return Err(Status::Software.because(ctl.fill("user \"<user>\" already exists")));
    }
    let field = if ctl.has("pre-hashed-password") { "password_hash" } else { "password" };
    ctl.call("PUT", "users/<user>", &json!({field: ctl.argument("password"), "tags": []})).map(drop)
}

pub fn authenticate_user(ctl: &Invocation) -> Outcome {
    match ctl.try_call("POST", "users/<user>/authenticate", &ctl.fields(&["password"])?)?.status {
        200..300 => Ok(()),
        _ => Err(Status::BadData.because(ctl.fill("failed to authenticate user \"<user>\""))),
    }
}

pub fn hash_password(ctl: &Invocation) -> Outcome {
    let reply = ctl.call("POST", "hash-password", &ctl.fields(&["password"])?)?;
    output::line(text(&reply["ok"]))
}

pub fn set_permissions_globally(ctl: &Invocation) -> Outcome {
    let body = ctl.fields(&["configure", "write", "read"])?;
    ctl.list("vhosts?columns=name")?.iter().try_for_each(|vhost| {
        let path = format!("permissions/{}/<user>", percent_encode(&text(&vhost["name"])));
        ctl.call("PUT", &path, &body).map(drop)
    })
}

pub fn clear_topic_permissions(ctl: &Invocation) -> Outcome {
    let (on, exchange) =
        ctl.argument("exchange").map_or(("", ""), |_| (" on \"<exchange>\"", "/<exchange>"));
    ctl.announce(&format!(
        "Clearing topic permissions{on} for user \"<user>\" in vhost \"<vhost>\" ..."
    ))?;
    ctl.call("DELETE", &format!("topic-permissions/<vhost>/<user>{exchange}"), &Value::Null)
        .map(drop)
}

pub fn list_parameters(ctl: &Invocation) -> Outcome {
    let mut parameters = ctl.list("parameters")?;
    parameters.retain(|parameter| parameter["vhost"].as_str() == ctl.argument("vhost"));
    print_columns(ctl, "component name value", &parameters)
}

pub fn list_user_limits(ctl: &Invocation) -> Outcome {
    list_limits(ctl, "user", "user limits=value")
}

pub fn list_vhost_limits(ctl: &Invocation) -> Outcome {
    list_limits(ctl, "vhost", "vhost limits=value")
}

fn list_limits(ctl: &Invocation, kind: &str, columns: &'static str) -> Outcome {
    let all = ctl.list(&format!("{kind}-limits"))?;
    let Some(name) = ctl.argument(kind).filter(|_| !ctl.has("global")) else {
        ctl.announce(&format!("Listing limits for all {kind}s ..."))?;
        return print_columns(ctl, columns, &all);
    };
    ctl.announce(&format!("Listing limits for {kind} \"<{kind}>\" ..."))?;
    let own = all.iter().find(|limits| limits[kind] == name);
    output::line(own.map_or("{}".into(), |limits| limits["value"].to_string()))
}

pub fn set_user_limits(ctl: &Invocation) -> Outcome {
    ctl.call("PUT", "users/<user>", &json!({"limits": ctl.json("definition")?})).map(drop)
}

pub fn clear_user_limits(ctl: &Invocation) -> Outcome {
    let names = match ctl.argument("limit") {
        Some("all") => &["max-connections", "max-channels"][..],
        _ => &["<limit>"],
    };
    names.iter().try_for_each(|name| {
        ctl.call("DELETE", &format!("user-limits/<user>/{name}"), &Value::Null).map(drop)
    })
}

/// Unlike a user's, a virtual host's limits are replaced as a whole.
pub fn set_vhost_limits(ctl: &Invocation) -> Outcome {
    let mut limits = ctl.json("definition")?;
    if let Value::Object(limits) = &mut limits {
        limits.entry("max-connections").or_insert((-1).into());
        limits.entry("max-queues").or_insert((-1).into());
    }
    ctl.call("PUT", "parameters/vhost-limits/<vhost>/limits", &json!({"value": limits})).map(drop)
}
