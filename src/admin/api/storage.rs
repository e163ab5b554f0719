//! The data directory: its damage alarm, and the snapshots that `leveret ctl backup` copies.

use std::time::Duration;

use serde_json::{Value, json};

use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};
use crate::store::Store;

/// A snapshot that is not renewed for this long ends, so that a dead client holds no disk space.
const LEASE: Duration = Duration::from_secs(120);

pub fn describe_damage(store: &Store) -> Value {
    let damage = store.damage();
    damage.map(|it| json!({ "messages_lost": it.entries_lost, "findings": it.findings })).into()
}

pub fn clear_damage(call: &mut Call) -> Outcome {
    if call.broker().store().damage().is_some() {
        log::info!("the damage alarm was cleared by '{}'", call.caller.0.name());
    }
    call.backend.broker.clear_damage_alarm();
    job::no_content()
}

pub fn take_snapshot(call: &mut Call) -> Outcome {
    let id = call.backend.broker.random().text();
    let files = call.backend.broker.take_snapshot(&id, LEASE);
    let files = files.ok_or_else(|| Failure::bad("this broker keeps nothing on disk"))?;
    job::value(json!({ "id": id, "files": files }))
}

pub fn renew_snapshot(call: &mut Call) -> Outcome {
    keep_snapshot(call, LEASE)
}

pub fn end_snapshot(call: &mut Call) -> Outcome {
    keep_snapshot(call, Duration::ZERO)
}

fn keep_snapshot(call: &mut Call, time: Duration) -> Outcome {
    let exists = call.backend.broker.keep_snapshot(call.fields.text("id")?, time);
    if exists { job::no_content() } else { Err(Failure::not_found()) }
}
