use std::time::Duration;

use leveret::demo::{Harness, Received};
use leveret::message::Properties;
use leveret::protocols::amqp::codec::method::*;

#[test]
fn a_confirmed_message_outlives_a_power_cut() {
    let mut harness = Harness::durable(1);
    let client = harness.connect();
    harness.call(client, QueueDeclare { queue: "jobs", durable: true, ..Default::default() });
    harness.call(client, ConfirmSelect::default());
    let properties = Properties { delivery_mode: Some(2), ..Default::default() }.encode();
    let publish = BasicPublish { routing_key: b"jobs", ..Default::default() };
    harness.hold_syncs(true);
    harness[client].client.publish(1, publish, &properties, b"resize");
    harness.run_until_idle();
    assert_eq!(harness[client].received, []);
    harness.hold_syncs(false);
    harness.run_until_idle();
    assert!(matches!(
        harness[client].received[..],
        [Received::Confirm { tag: 1, accepted: true, .. }]
    ));

    harness.cut_power();
    harness.restart();
    let client = harness.connect();
    let heard = harness.call(client, BasicGet { queue: "jobs", ..Default::default() });
    assert!(matches!(&heard[..], [Received::Message(letter)] if letter.text() == "resize"));
}

#[test]
fn only_a_client_that_keeps_its_heartbeats_stays() {
    let mut harness = Harness::in_memory();
    let [lively, silent, gone] = [(); 3].map(|()| harness.connect_to("amqp://?heartbeat=10"));
    harness[silent].sends_heartbeats = false;
    harness.hang_up(gone);
    harness.advance(Duration::from_secs(120));
    let is_connected = [lively, silent, gone].map(|client| harness[client].connection.is_some());
    assert_eq!(is_connected, [true, false, false]);
}
