use std::time::Duration;

use leveret::demo::{Heard, Stage};
use leveret::message::Properties;
use leveret::protocols::amqp::codec::method::*;

#[test]
fn a_confirmed_message_outlives_a_power_cut() {
    let mut stage = Stage::durable(1);
    let client = stage.connect();
    stage.call(client, QueueDeclare { queue: "jobs", durable: true, ..Default::default() });
    stage.call(client, ConfirmSelect::default());
    let properties = Properties { delivery_mode: Some(2), ..Default::default() }.encode();
    let publish = BasicPublish { routing_key: b"jobs", ..Default::default() };
    stage.hold_syncs(true);
    stage[client].client.publish(1, publish, &properties, b"resize");
    stage.settle();
    assert_eq!(stage[client].heard, []);
    stage.hold_syncs(false);
    stage.settle();
    assert!(matches!(stage[client].heard[..], [Heard::Confirm { tag: 1, accepted: true, .. }]));

    stage.cut_power();
    stage.restart();
    let client = stage.connect();
    let heard = stage.call(client, BasicGet { queue: "jobs", ..Default::default() });
    assert!(matches!(&heard[..], [Heard::Message(letter)] if letter.text() == "resize"));
}

#[test]
fn only_a_client_that_keeps_its_heartbeats_stays() {
    let mut stage = Stage::in_memory();
    let [lively, silent, gone] = [(); 3].map(|()| stage.connect_to("amqp://?heartbeat=10"));
    stage[silent].sends_heartbeats = false;
    stage.hang_up(gone);
    stage.advance(Duration::from_secs(120));
    let is_connected = [lively, silent, gone].map(|client| stage[client].connection.is_some());
    assert_eq!(is_connected, [true, false, false]);
}
