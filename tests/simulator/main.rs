//! The real broker and store among random clients and faults, all decided by one seed.
//!
//! `world` is the loop, `faults` what goes wrong, and `link` a socket. An `actor` is a client, with
//! `channel`s that work on the queues of the `plan`, and one that makes `noise`. All that they see
//! goes into the `history`, which knows nothing of how the broker works. `story` is the course of a
//! run. `streams` is a run of its own, since a stream promises other things than a queue, and so
//! is `devices`, which has MQTT clients.

mod actor;
mod channel;
#[cfg(feature = "mqtt")]
mod devices;
mod faults;
mod history;
mod link;
mod noise;
mod plan;
mod story;
mod streams;
mod world;

use std::{env, panic};

/// `scripts/simulate` asks for other seeds than the quick set.
fn seeds() -> std::ops::Range<u64> {
    let number = |name, quick| env::var(name).map_or(quick, |it| it.parse().expect(name));
    let first = number("FIRST_SEED", 0);
    first..first + number("SEEDS", 20)
}

fn assert_every_seed_passes(run: fn(u64)) {
    let fails = |&seed: &u64| {
        let has_failed = panic::catch_unwind(|| run(seed)).is_err();
        has_failed.then(|| eprintln!("to replay that: scripts/simulate 1 {seed}")).is_some()
    };
    let failed: Vec<_> = seeds().filter(fails).take(20).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[test]
fn every_promise_holds_whatever_goes_wrong() {
    assert_every_seed_passes(|seed| _ = story::run(seed));
}

/// Its commit acks messages of a queue whose deletion is not synced, and then the power fails.
#[test]
fn a_commit_waits_for_the_deletion_of_a_queue_whose_messages_it_acks() {
    story::run(3773);
}

#[test]
fn every_promise_of_a_stream_holds_too() {
    assert_every_seed_passes(streams::run);
}

#[cfg(feature = "mqtt")]
#[test]
fn mqtt_devices_lose_nothing_and_get_nothing_twice() {
    assert_every_seed_passes(devices::run);
}

#[test]
fn a_seed_replays_to_the_byte() {
    let run = || seeds().take(2).map(story::run).collect::<Vec<_>>();
    let digests = run();
    assert_eq!(digests, run());
    assert!(digests.windows(2).all(|pair| pair[0] != pair[1]), "a digest tells runs apart");
}
