//! Backups, damage, and a data directory that goes away.

use std::fs;
use std::path::Path;
use std::thread;

use leveret::protocols::amqp::client::Event;
use leveret::protocols::amqp::codec::method::*;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::ctl::Operator;
use crate::rig::{Connection, Process};

fn body(number: u64) -> Vec<u8> {
    format!("<{number:08}>").repeat(500).into_bytes()
}

/// Publishes a batch on a channel in confirm mode, and waits until all of it is confirmed.
fn publish_confirmed(client: &mut Connection, queue: &str, published: &mut u64, count: u64) {
    (*published..*published + count).for_each(|number| client.publish(queue, &body(number)));
    *published += count;
    client.expect(|event| match event {
        Event::Confirm { tag, accepted: true, .. } if tag == *published => Some(()),
        _ => None,
    });
}

fn with_queue(queue: &str) -> (Operator, Connection) {
    let mut operator = Operator::new();
    let mut client = operator.broker.connect();
    client.declare(queue);
    client.call(ConfirmSelect::default());
    (operator, client)
}

/// Changes one bit in each copy of `pattern` in the log.
fn flip(directory: &Path, pattern: &[u8]) {
    for path in fs::read_dir(directory).unwrap().map(|file| file.unwrap().path()) {
        if path.file_name().unwrap().to_string_lossy().starts_with("log-") {
            let mut bytes = fs::read(&path).unwrap();
            while let Some(at) = bytes.windows(pattern.len()).position(|it| it == pattern) {
                bytes[at] ^= 1;
            }
            fs::write(path, bytes).unwrap();
        }
    }
}

fn stop(mut operator: Operator) -> TempDir {
    operator.broker.signal(Signal::TERM);
    operator.broker.wait();
    operator.directory
}

#[test]
fn a_backup_under_confirmed_load_holds_every_message_confirmed_before_it_began() {
    let ((operator, mut client), mut published) = (with_queue("jobs"), 0);
    (0..20).for_each(|_| publish_confirmed(&mut client, "jobs", &mut published, 100));
    let (confirmed, copy) = (published, TempDir::new().unwrap());
    thread::scope(|scope| {
        let backup = scope.spawn(|| operator.ok(&format!("backup {}", copy.path().display())));
        while !backup.is_finished() {
            publish_confirmed(&mut client, "jobs", &mut published, 10);
        }
    });

    let mut restored = Operator::in_directory(copy);
    let mut client = restored.broker.connect();
    let count = u64::from(client.declare("jobs"));
    assert!((confirmed..=published).contains(&count));
    (0..count).for_each(|number| assert!(client.get("jobs").unwrap().0 == body(number)));
    restored.ok("check_local_alarms");
}

#[test]
fn a_backup_is_refused_into_a_directory_that_is_not_empty() {
    let (operator, copy) = (Operator::new(), TempDir::new().unwrap());
    fs::write(copy.path().join("notes"), "mine").unwrap();
    let (status, said) = operator.run(&format!("backup {}", copy.path().display()), "");
    assert!(status == 65 && said.contains("not empty"), "{said}");
    assert_eq!(fs::read_dir(copy.path()).unwrap().count(), 1);
}

#[test]
fn a_backup_that_fails_half_way_does_not_open() {
    let ((operator, mut client), mut published) = (with_queue("jobs"), 0);
    publish_confirmed(&mut client, "jobs", &mut published, 1_000);
    let files = fs::read_dir(operator.directory.path()).unwrap().map(|file| file.unwrap().path());
    fs::remove_file(files.filter(|it| it.to_string_lossy().contains("/log-")).min().unwrap())
        .unwrap();
    let copy = TempDir::new().unwrap();
    assert_ne!(operator.run(&format!("backup {}", copy.path().display()), "").0, 0);

    let mut broker = Process::start(&["--data-dir", copy.path().to_str().unwrap()]);
    assert!(broker.wait().code() == Some(1) && broker.log().contains("was not finished"));
}

#[test]
fn a_flipped_bit_costs_one_frame_and_raises_an_alarm_that_stays_until_it_is_cleared() {
    let ((operator, mut client), mut published) = (with_queue("jobs"), 0);
    (0..10).for_each(|_| publish_confirmed(&mut client, "jobs", &mut published, 1));
    let directory = stop(operator);
    flip(directory.path(), &body(4));

    let mut operator = Operator::in_directory(directory);
    let mut client = operator.broker.connect();
    let bodies: Vec<_> = std::iter::from_fn(|| client.get("jobs")).map(|it| it.0).collect();
    assert!(bodies == [0, 1, 2, 3, 5, 6, 7, 8, 9].map(body));
    client.call(ConfirmSelect::default());
    publish_confirmed(&mut client, "jobs", &mut 0, 1);

    let operator = Operator::in_directory(stop(operator));
    assert!(operator.run("check_local_alarms", "").1.contains("damage"));
    let status = operator.ok("status");
    assert!(status.contains("Messages lost: 1\n") && status.contains("damaged-"), "{status}");
    operator.ok("clear_damage_alarm");
    Operator::in_directory(stop(operator)).ok("check_local_alarms");
}

#[test]
fn a_broker_whose_directory_is_deleted_stops_instead_of_confirming() {
    let (mut operator, mut client) = with_queue("jobs");
    fs::remove_dir_all(operator.directory.path()).unwrap();
    client.publish("jobs", b"resize");
    _ = client.flush();
    assert_eq!(operator.broker.wait().code(), Some(1));
    assert!(operator.broker.log().contains("was deleted, moved or replaced"));
}
