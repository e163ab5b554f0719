//! How much is read from disk, and lanes that are used as streams.

use leveret::store::*;

use crate::rig::{KIB, Rig, all};

/// A rig with the sizes of a real disk, and the number of bytes that it has read so far.
fn metered_rig(budget: usize) -> (Rig, impl Fn() -> u64) {
    let disk = SimulatedDisk::new(1);
    disk.set_segment_size(4 << 20);
    let rig = Rig::open(&disk, budget).unwrap();
    (rig, move || disk.bytes_read())
}

#[test]
fn many_backlogs_that_are_drained_in_turn_do_not_each_read_a_page_for_every_entry() {
    let (mut rig, bytes_read) = metered_rig(1024 * KIB);
    let lanes: Vec<_> = (0..60).map(|_| rig.store.create_lane(None)).collect();
    lanes.iter().for_each(|&lane| rig.publish(lane, false, 0..150, KIB));
    for number in 0..150 {
        for &lane in &lanes {
            let entry = rig.take(lane).unwrap();
            assert_eq!(entry.number(), number);
            rig.store.remove(lane, entry.ticket);
        }
    }
    let stored = 60 * 150 * KIB as u64;
    assert!(bytes_read() < 4 * stored, "{} bytes were read for {stored}", bytes_read());
}

/// Fills a lane with held entries of 1 KiB, and returns their tickets in a random order.
fn scatter(rig: &mut Rig, lane: LaneKey, count: u64) -> Vec<Ticket> {
    let mut tickets = Vec::new();
    for first in (0..count).step_by(8) {
        rig.publish(lane, true, first..first + 8, KIB);
        tickets.extend(std::iter::from_fn(|| rig.take(lane)).map(|entry| entry.ticket));
    }
    rig.rest();
    fastrand::Rng::with_seed(1).shuffle(&mut tickets);
    tickets
}

#[test]
fn entries_that_are_read_in_a_random_order_cost_less_than_twice_their_size() {
    let (mut rig, bytes_read) = metered_rig(1024 * KIB);
    let lane = rig.durable_lane();
    for ticket in scatter(&mut rig, lane, 12_000) {
        let entry = rig.fetch(lane, |store| store.read(lane, ticket.sequence)).unwrap().unwrap();
        assert_eq!(entry.number(), ticket.sequence);
        rig.store.remove(lane, ticket);
        if ticket.sequence % 1_000 == 0 {
            rig.rest(); // The cleaner's reads count too.
        }
    }
    assert!(bytes_read() < 2 * 12_000 * KIB as u64, "{} bytes were read", bytes_read());
    rig.rest();
    assert_eq!(rig.store.usage().memory_used, 0);
}

#[test]
fn a_prefetched_entry_is_ready_when_it_is_wanted() {
    let (mut rig, _) = metered_rig(1024 * KIB);
    let lane = rig.durable_lane();
    let tickets = scatter(&mut rig, lane, 4_000);
    let is_ready =
        |store: &mut Store, it: &Ticket| matches!(store.read(lane, it.sequence), Fetch::Ready(_));
    let early: Vec<_> = tickets.iter().filter(|ticket| ticket.sequence < 2_000).collect();
    early[..50].iter().for_each(|&&ticket| rig.store.prefetch(lane, ticket));
    rig.rest();
    assert!(early[..50].iter().all(|ticket| is_ready(&mut rig.store, ticket)));
    assert!(!early[50..100].iter().any(|ticket| is_ready(&mut rig.store, ticket)));
}

#[test]
fn readers_at_many_places_of_a_stream_each_see_every_entry_and_remove_none() {
    let (mut rig, bytes_read) = metered_rig(512 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..6_000, KIB);
    for step in 0..200 {
        for sequence in (0..30).map(|reader| reader * 193 + step) {
            let entry = rig.fetch(lane, |store| store.ready_from(lane, sequence)).unwrap();
            assert_eq!(entry.unwrap().number(), sequence);
        }
    }
    assert_eq!(rig.store.sequences(lane), 0..6_000);
    assert!(bytes_read() < 6 * 30 * 200 * KIB as u64, "{} bytes were read", bytes_read());
}

#[test]
fn dropping_pages_from_the_front_reads_nothing_and_gives_the_disk_back() {
    let mut rig = Rig::durable(64 * KIB);
    let lane = rig.durable_lane();
    rig.publish(lane, true, 0..20_000, 100);
    rig.rest();
    let before = (rig.disk.used(), rig.disk.bytes_read());
    while rig.store.drop_first_page(lane, |end, _| end <= 19_000) {}
    assert_eq!(rig.disk.bytes_read(), before.1);
    let kept = rig.store.sequences(lane);
    assert!((18_980..=19_000).contains(&kept.start));
    assert_eq!(rig.store.counts(lane).ready_weight, (kept.end - kept.start) * 100);
    rig.rest();
    assert!(rig.disk.used() < before.0 / 4);

    let mut rig = rig.crash();
    assert_eq!(rig.drain(rig.lane()), all(kept));
}

#[test]
fn without_a_disk_dropped_pages_take_their_weight_with_them() {
    let mut rig = Rig::in_memory(1024 * KIB);
    let lane = rig.store.create_lane(None);
    for (numbers, size) in [(0..2_000, 100), (2_000..2_003, 40 * KIB), (2_003..2_010, 8)] {
        rig.publish(lane, false, numbers, size);
    }
    while rig.store.drop_first_page(lane, |_, _| true) {}
    assert_eq!(rig.store.counts(lane), Counts::default());
    assert_eq!(rig.store.sequences(lane), 2_010..2_010);
}

#[test]
fn a_search_finds_any_entry_in_a_few_reads() {
    let mut rig = Rig::durable(16 * KIB);
    let lane = rig.durable_lane();
    rig.store.skip_to(lane, 500);
    rig.publish(lane, true, 500..10_000, 100);
    rig.rest();
    for wanted in [0, 500, 501, 4_321, 9_999, 10_000, 20_000] {
        let (mut range, before) = (rig.store.sequences(lane), rig.disk.bytes_read());
        let is_before = |bytes: &[u8]| u64::from_le_bytes(*bytes.first_chunk().unwrap()) < wanted;
        let found = loop {
            match rig.store.search(lane, &mut range, is_before) {
                Fetch::Ready(sequence) => break sequence,
                _ => rig.rest(),
            }
        };
        assert_eq!(found, wanted.clamp(500, 10_000));
        assert!(rig.disk.bytes_read() - before < 30 << 10, "pages have 2 KiB here");
    }
}
