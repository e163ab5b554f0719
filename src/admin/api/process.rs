//! The broker's process: its memory, its log level, and stopping it.

use log::LevelFilter;
use serde_json::{Value, json};

use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};
use crate::admin::{Command, ProcessMemory};

/// The parts of RabbitMQ's memory breakdown that Leveret does not have. Clients require them all.
const ERLANG_CATEGORIES: &str = "allocated_unused atom connection_channels connection_other \
    connection_readers connection_writers metadata_store metadata_store_ets metrics mgmt_db mnesia \
    msg_index other_ets other_proc plugins queue_procs quorum_ets quorum_queue_dlx_procs \
    quorum_queue_procs reserved_unallocated stream_queue_coordinator_procs stream_queue_procs \
    stream_queue_replica_reader_procs";

/// Returns the total, and the bytes in each of RabbitMQ's categories. `binary` is messages.
fn breakdown(call: &Call) -> (u64, Vec<(&'static str, u64)>) {
    let ProcessMemory { resident, code } = call.backend.node.process_memory();
    let messages = call.broker().store().usage().memory_used;
    let other = resident.saturating_sub(code + messages);
    let mut parts = vec![("binary", messages), ("code", code), ("other_system", other)];
    parts.extend(ERLANG_CATEGORIES.split(' ').map(|name| (name, 0)));
    (messages + code + other, parts)
}

pub fn memory(call: &mut Call) -> Outcome {
    let (total, parts) = breakdown(call);
    let mut memory: Value = parts.into_iter().collect();
    memory["strategy"] = "rss".into();
    memory["total"] = json!({ "rss": total, "allocated": total, "erlang": total });
    job::value(json!({ "memory": memory }))
}

pub fn memory_in_percent(call: &mut Call) -> Outcome {
    let (total, parts) = breakdown(call);
    let shares =
        parts.into_iter().map(|(name, bytes)| (name, (bytes * 100).div_ceil(total.max(1))));
    job::value(json!({ "memory": shares.chain([("total", 100)]).collect::<Value>() }))
}

/// Takes RabbitMQ's levels, and `trace`. The level lasts until the broker stops.
pub fn set_log_level(call: &mut Call) -> Outcome {
    let level = match call.fields.text("level")? {
        "none" => LevelFilter::Off,
        "error" | "critical" | "alert" | "emergency" => LevelFilter::Error,
        "warning" | "notice" => LevelFilter::Warn,
        other => other.parse().map_err(|_| {
            Failure::bad(format!("the level is debug, info, warning, error or none, not '{other}'"))
        })?,
    };
    let set = call.backend.node.set_log_level.ok_or_else(|| {
        Failure::bad("this broker is embedded in a program, which controls the log")
    })?;
    set(level);
    job::no_content()
}

/// The response is written in this turn, and the server stops after it.
pub fn stop(call: &mut Call) -> Outcome {
    call.backend.node.commands.push(Command::Stop);
    job::no_content()
}
