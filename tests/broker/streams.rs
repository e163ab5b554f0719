//! Streams: reading again, retention, and positions that the broker keeps.

use leveret::demo::ClientId;
use leveret::message::{Properties, TableBuf, Value};
use leveret::protocols::amqp::codec::method::*;

use crate::policies::set_policy;
use crate::table;
use crate::world::*;

const TRACKED: &str = "x-stream-automatic-offset-tracking";

fn declare_log(world: &mut World, arguments: TableBuf) {
    world.declare("log", arguments.with("x-queue-type", "stream"));
}

fn reader(world: &mut World, tag: &str, prefetch_count: u16, arguments: TableBuf) -> ClientId {
    let (id, arguments) = (world.connect(), arguments.as_table());
    world.call(id, BasicQos { prefetch_count, ..Default::default() });
    world.subscribe(
        id,
        BasicConsume { queue: "log", consumer_tag: tag, arguments, ..Default::default() },
    )
}

fn from_first() -> TableBuf {
    table! { "x-stream-offset": "first" }
}

/// The offsets that a reader has received since it was last asked. Each body must be its offset.
fn offsets(world: &mut World, id: ClientId) -> Vec<String> {
    let checked = |letter| {
        let offset = header(&letter, "x-stream-offset").unwrap();
        assert_eq!(letter.text().trim(), offset);
        assert!(!letter.delivery().unwrap().1, "a stream redelivers nothing");
        offset
    };
    world.letters(id).into_iter().map(checked).collect()
}

fn read_all<'a>(world: &mut World, start: impl Into<Value<'a>>) -> Vec<String> {
    let id = reader(world, "", u16::MAX, table! { "x-stream-offset": start });
    let read = offsets(world, id);
    world.kill(id);
    read
}

#[test]
fn every_reader_gets_every_message_from_its_own_start() {
    World::each(|mut world| {
        declare_log(&mut world, table! {});
        world.publish_all("log", kilobytes(0..600));
        let starts = [0, 250, 599, 600];
        let readers =
            starts.map(|it| reader(&mut world, "", 1000, table! { "x-stream-offset": it }));
        world.publish_all("log", kilobytes(600..700));
        for (id, start) in readers.into_iter().zip(starts) {
            assert_eq!(offsets(&mut world, id), numbers(start as usize..700));
            world.tell(id, BasicAck { delivery_tag: 0, multiple: true });
        }
        assert_eq!(world.count("log"), Some(700));
    });
}

#[test]
fn a_message_is_neither_confirmed_nor_read_until_it_is_synced() {
    let mut world = World::durable(1);
    declare_log(&mut world, table! {});
    let (publisher, id) = (world.confirming(), reader(&mut world, "", 10, table! {}));
    world.hold_syncs(true);
    world.send(publisher, ("", "log"), transient(), "0");
    assert_eq!((world.heard(publisher), world.received(id)), (vec![], vec![]));

    world.hold_syncs(false);
    assert_eq!(world.heard(publisher), ["ack 1"]);
    assert_eq!(offsets(&mut world, id), ["0"]);
    world.cut_power();
    assert_eq!(read_all(&mut world, "first"), ["0"]);
}

#[test]
fn a_reader_that_takes_nothing_holds_up_nobody() {
    let mut world = World::paged();
    declare_log(&mut world, table! {});
    let (stuck, quick) =
        (reader(&mut world, "", 1, table! {}), reader(&mut world, "", 1000, table! {}));
    world.publish_all("log", kilobytes(0..500));
    assert_eq!(offsets(&mut world, quick), numbers(0..500));
    world.ack(stuck, 1);
    assert_eq!(offsets(&mut world, stuck), ["0", "1"]);
    assert!(world.memory_used() < 2 * SMALL_BUDGET);
}

#[test]
fn a_reader_can_start_at_a_time_or_an_interval_ago() {
    World::each(|mut world| {
        declare_log(&mut world, table! {});
        let began = world.now.wall / 1000;
        for minute in 0..10 {
            world.wait(30_000);
            world.publish_all("log", kilobytes(minute * 50..minute * 50 + 50));
            world.wait(30_000);
        }
        assert_eq!(read_all(&mut world, "3m"), numbers(350..500));
        assert_eq!(read_all(&mut world, "1s"), NOTHING);
        assert_eq!(read_all(&mut world, "1Y"), numbers(0..500));
        assert_eq!(read_all(&mut world, Value::Timestamp(began + 120)), numbers(100..500));
    });
}

#[test]
fn a_filter_passes_over_any_number_of_other_messages() {
    World::each(|mut world| {
        declare_log(&mut world, table! {});
        for number in 0..20_001 {
            let label = table! { "x-stream-filter-value": if number % 10_000 == 0 { "rare" } else { "usual" } };
            let properties = Properties { headers: Some(label.as_table()), ..transient() };
            world.send(world.me, ("", "log"), properties, &number.to_string());
        }
        let id = reader(&mut world, "", 3, from_first().with("x-stream-filter", "rare"));
        assert_eq!(offsets(&mut world, id), ["0", "10000", "20000"]);
    });
}

#[test]
fn a_size_limit_keeps_the_newest_messages_and_at_most_a_segment_more() {
    for segment in [1, 5_000, 300_000] {
        World::each(|mut world| {
            declare_log(
                &mut world,
                table! { "x-max-length-bytes": 50_000, "x-stream-max-segment-size-bytes": segment },
            );
            let behind = reader(&mut world, "", 1, table! {});
            world.publish_all("log", kilobytes(0..1));
            world.publish_all("log", kilobytes(1..1000));
            let kept = read_all(&mut world, "first");
            assert_eq!(kept, numbers(1000 - kept.len()..1000));
            assert!((48..=50 + segment as usize / 1000).contains(&kept.len()), "{}", kept.len());

            world.ack(behind, 1);
            assert_eq!(offsets(&mut world, behind), ["0", &kept[0]]);
        });
    }
}

#[test]
fn old_messages_leave_an_idle_stream_and_give_the_disk_back() {
    let mut world = World::paged();
    declare_log(&mut world, table! { "x-max-age": "1h" });
    world.publish_all("log", kilobytes(0..3000));
    world.wait(30 * 60_000);
    world.publish_all("log", kilobytes(3000..3010));
    world.wait(29 * 60_000);
    assert_eq!(world.count("log"), Some(3010));

    world.wait(3 * 60_000);
    assert_eq!(read_all(&mut world, "first"), numbers(3000..3010));
    assert!(world.broker.store().usage().disk_used < 1 << 20);
    assert_eq!(
        world.broker.drops().iter().map(|(why, n)| (why.name(), n)).collect::<Vec<_>>(),
        [("expired", 3000)]
    );
}

#[test]
fn offsets_go_on_after_the_stream_was_emptied_and_the_broker_stopped() {
    for stop in [World::restart, World::crash_later] {
        let mut world = World::durable(1);
        declare_log(&mut world, table! { "x-max-age": "1s" });
        for round in 0..3 {
            world.publish_all("log", numbers(round * 5..round * 5 + 5));
            assert_eq!(read_all(&mut world, "first"), numbers(round * 5..round * 5 + 5));
            world.wait(2000);
            assert_eq!(world.count("log"), Some(0));
            stop(&mut world);
        }
    }
}

#[test]
fn a_policy_limits_a_stream_unless_it_was_written_for_other_queues() {
    let mut world = World::in_memory();
    declare_log(&mut world, table! { "x-max-age": "1D" });
    world.declare("jobs", table! {});
    ["log", "jobs"].into_iter().for_each(|queue| world.publish_all(queue, numbers(0..5)));
    let for_queues =
        table! { "max-length": 9, "max-length-bytes": 0, "stream-max-segment-size-bytes": 0 };
    set_policy(&mut world, "limit", "", for_queues);
    assert_eq!([world.count("log"), world.count("jobs")], [Some(5), Some(5)]);

    set_policy(&mut world, "limit", "", table! { "max-age": "5s", "max-length-bytes": 1 });
    world.wait(6000);
    assert_eq!([world.count("log"), world.count("jobs")], [Some(0), Some(5)]);
}

#[test]
fn a_named_consumer_goes_on_at_its_first_unfinished_message_after_a_crash() {
    let mut world = World::durable(1);
    declare_log(&mut world, table! {});
    world.publish_all("log", numbers(0..6));
    let id = reader(&mut world, "billing", 4, from_first().with(TRACKED, true));
    world.ack(id, 1);
    world.reject(id, 2);
    world.ack(id, 4);
    world.wait(1000);
    world.cut_power();

    let id = reader(&mut world, "billing", 10, from_first().with(TRACKED, true));
    assert_eq!(offsets(&mut world, id), numbers(2..6));
    let other = reader(&mut world, "audit", 10, from_first().with(TRACKED, true));
    assert_eq!(offsets(&mut world, other), numbers(0..6));
    let untracked = reader(&mut world, "billing", 10, table! {});
    assert_eq!(offsets(&mut world, untracked), NOTHING);
}

#[test]
fn a_position_counts_acks_after_a_cancel_and_stays_before_what_was_requeued() {
    let mut world = World::in_memory();
    declare_log(&mut world, table! {});
    let tracked = || table! {}.with(TRACKED, true);
    let id = reader(&mut world, "billing", 10, tracked());
    world.kill(id);
    world.publish_all("log", numbers(0..4));

    let id = reader(&mut world, "billing", 10, tracked());
    assert_eq!(offsets(&mut world, id), numbers(0..4), "even `next` is remembered");
    world.tell(id, BasicCancel { consumer_tag: "billing", no_wait: true });
    world.ack(id, 1);
    world.requeue(id, 2);
    world.tell(id, BasicAck { delivery_tag: 4, multiple: true });
    let id = reader(&mut world, "billing", 10, tracked());
    assert_eq!(offsets(&mut world, id), numbers(1..4));
}

#[test]
fn an_ack_in_a_transaction_moves_a_position_only_at_the_commit() {
    let mut world = World::in_memory();
    declare_log(&mut world, table! {});
    world.publish_all("log", numbers(0..3));
    for (commits, expected) in [(false, 0..3), (true, 0..3), (false, 1..3)] {
        let id = reader(&mut world, "billing", 10, from_first().with(TRACKED, true));
        assert_eq!(offsets(&mut world, id), numbers(expected));
        world.tell(id, TxSelect {});
        world.ack(id, 1);
        if commits {
            world.tell(id, TxCommit {});
        }
        world.kill(id);
    }
}

#[test]
fn a_stream_that_is_deleted_takes_its_positions_with_it() {
    let mut world = World::durable(1);
    let before = world.broker.memory().total();
    for _ in 0..2 {
        declare_log(&mut world, table! {});
        world.publish_all("log", numbers(0..2));
        let id = reader(&mut world, "billing", 10, from_first().with(TRACKED, true));
        assert_eq!(offsets(&mut world, id), ["0", "1"]);
        world.ack(id, 1);
        world.must(QueueDelete { queue: "log", ..Default::default() });
        assert_eq!(world.broker.memory().total().definitions, before.definitions);
        world.restart();
    }
}

#[test]
fn a_position_needs_a_name_that_lasts() {
    let mut world = World::in_memory();
    declare_log(&mut world, table! {});
    let id = reader(&mut world, "", 10, table! {}.with(TRACKED, true));
    assert_has(&world.complaint(id), "needs a consumer tag");
}

#[test]
fn a_large_message_for_many_streams_is_kept_once() {
    let mut world = World::in_memory();
    for name in numbers(0..20).iter().map(String::as_str).chain(["log"]) {
        world.declare(name, table! { "x-queue-type": "stream" });
        world.bind(name, "amq.fanout", "");
    }
    let body = format!("0{}", " ".repeat(1 << 20));
    world.publish_with(("amq.fanout", ""), transient(), &body);
    assert!(world.memory_used() < 2 << 20);
    assert_eq!(read_all(&mut world, "last"), ["0"]);
}

#[test]
fn a_time_is_found_after_a_crash_too() {
    let mut world = World::paged();
    declare_log(&mut world, table! {});
    for minute in 0..10 {
        world.publish_all("log", kilobytes(minute * 50..minute * 50 + 50));
        world.wait(60_000);
    }
    world.crash_later();
    assert_eq!(read_all(&mut world, "210s"), numbers(350..500));
}
