use std::thread;
use std::time::Duration;

use leveret::{Config, ErrorKind, Link, Message, Queue, Value};

use crate::{PATIENCE, assert_fails, next, with_jobs};

/// Plays a scene once on the server's own thread, and once beside it.
fn on_both_kinds_of_link(scene: impl Fn(&mut Link)) {
    scene(&mut with_jobs(Config::in_memory()).link("/").unwrap());

    let server = with_jobs(Config::in_memory());
    let handle = server.handle();
    let thread = thread::spawn(move || server.run());
    scene(&mut handle.link("/").unwrap());
    handle.stop();
    thread.join().unwrap().unwrap();
}

fn publish_confirmed(
    link: &mut Link,
    exchange: &str,
    key: &str,
    message: Message,
) -> Result<(), leveret::Error> {
    link.publish(exchange, key, &message)?;
    link.wait_for_confirms()
}

#[test]
fn messages_of_every_size_arrive_whole_and_in_order() {
    let body =
        |number: usize| vec![number as u8; if number % 1000 == 7 { 1 << 20 } else { number % 300 }];
    on_both_kinds_of_link(|link| {
        link.consume("jobs", 1500).unwrap();
        (0..5000)
            .for_each(|number| link.publish("", "jobs", &Message::new(&body(number))).unwrap());
        link.wait_for_confirms().unwrap();
        for number in 0..5000 {
            let job = next(link);
            assert!(job.body() == body(number), "message {number}");
            link.ack(&job).unwrap();
        }
        assert!(link.receive(Duration::ZERO).unwrap().is_none());
    });
}

#[test]
fn properties_arrive_and_a_rejected_message_comes_again() {
    on_both_kinds_of_link(|link| {
        let queue = link.declare_queue(&Queue::exclusive()).unwrap();
        link.consume(&queue, 1).unwrap();
        let message =
            Message::new("?").content_type("text/plain").correlation_id("7").reply_to("me");
        link.publish("", &queue, &message.header("try", 1).header("try", 2)).unwrap();
        let first = next(link);
        assert_eq!((first.exchange(), first.routing_key()), ("", &*queue));
        assert_eq!(first.content_type(), Some("text/plain"));
        assert_eq!((first.correlation_id(), first.reply_to()), (Some("7"), Some("me")));
        assert_eq!((first.header("try"), first.header("other")), (Some(Value::Integer(2)), None));
        link.reject(&first, true).unwrap();
        assert!(!first.is_redelivered() && next(link).is_redelivered());
    });
}

#[test]
fn a_message_of_higher_priority_overtakes() {
    on_both_kinds_of_link(|link| {
        link.declare_queue(&Queue::durable("ranked").argument("x-max-priority", 5)).unwrap();
        let messages = [
            Message::new("none"),
            Message::new("low").priority(1),
            Message::new("top").priority(5),
        ];
        for message in messages {
            publish_confirmed(link, "", "ranked", message).unwrap();
        }
        link.consume("ranked", 3).unwrap();
        assert_eq!([(); 3].map(|()| next(link).body().to_vec()), [&b"top"[..], b"low", b"none"]);
    });
}

#[test]
fn a_refusal_names_its_cause_and_costs_nothing_else() {
    on_both_kinds_of_link(|link| {
        link.consume("jobs", 1).unwrap();
        let full = Queue::durable("full").argument("x-max-length", 0);
        link.declare_queue(&full.argument("x-overflow", "reject-publish")).unwrap();
        assert_fails(link.declare_queue(&Queue::transient("jobs")), "406");
        assert_fails(link.consume("typo", 1), "404");
        assert_fails(link.consume("jobs", 0), "prefetch");
        assert_fails(publish_confirmed(link, "typo", "", Message::new("")), "no exchange 'typo'");
        assert_fails(publish_confirmed(link, "", "typo", Message::new("").mandatory()), "no queue");
        assert_fails(publish_confirmed(link, "", "full", Message::new("")), "full");
        let heavy = Message::new("").header("note", &*"x".repeat(200_000));
        assert_fails(publish_confirmed(link, "", "jobs", heavy), "do not fit");

        link.consume("full", 1).unwrap();
        publish_confirmed(link, "", "jobs", Message::new("resize")).unwrap();
        assert_eq!(next(link).body(), b"resize");
    });
}

#[test]
fn a_second_ack_ends_its_subscription_alone() {
    on_both_kinds_of_link(|link| {
        link.consume("jobs", 1).unwrap();
        link.publish("", "jobs", &Message::new("resize")).unwrap();
        let job = next(link);
        (0..2).for_each(|_| link.ack(&job).unwrap());
        assert_fails(link.receive(PATIENCE), "unknown delivery tag");
        assert_fails(link.ack(&job), "has ended");
        link.consume("jobs", 1).unwrap();
    });
}

#[test]
fn a_dropped_link_gives_back_what_it_had_not_acked() {
    let mut server = with_jobs(Config::in_memory());
    let mut link = server.link("/").unwrap();
    link.publish("", "jobs", &Message::new("resize")).unwrap();
    link.consume("jobs", 1).unwrap();
    let stale = next(&mut link);
    drop(link);

    let mut link = server.link("/").unwrap();
    link.consume("jobs", 1).unwrap();
    assert!(next(&mut link).is_redelivered());
    assert_fails(link.ack(&stale), "another link");
}

#[test]
fn a_publisher_waits_at_the_memory_budget_until_a_consumer_makes_room() {
    let server = with_jobs(Config::in_memory().memory_budget(256 << 10));
    let handle = server.handle();
    thread::scope(|scope| {
        scope.spawn(move || server.run().unwrap());
        let (mut publisher, mut consumer) = (handle.link("/").unwrap(), handle.link("/").unwrap());
        let published = scope.spawn(move || {
            (0..2000).try_for_each(|_| publisher.publish("", "jobs", &Message::new(&[7; 4096])))?;
            publisher.wait_for_confirms()
        });
        consumer.consume("jobs", 10).unwrap();
        for _ in 0..2000 {
            let job = next(&mut consumer);
            consumer.ack(&job).unwrap();
        }
        let published = published.join();
        handle.stop();
        published.unwrap().unwrap();
    });
}

/// Legal when it is published, and larger than a frame once `x-death` has been added.
#[test]
fn a_header_that_dead_lettering_has_grown_is_received() {
    on_both_kinds_of_link(|link| {
        let expiring = Queue::durable("expiring").argument("x-message-ttl", 0);
        let expiring = expiring.argument("x-dead-letter-exchange", "");
        link.declare_queue(&expiring.argument("x-dead-letter-routing-key", "jobs")).unwrap();
        let note = "x".repeat(131_000);
        let message = Message::new("resize").header("note", &*note);
        publish_confirmed(link, "", "expiring", message).unwrap();
        link.consume("jobs", 1).unwrap();
        let job = next(link);
        assert_eq!((job.body(), job.header("note")), (&b"resize"[..], Some(Value::Text(note))));
    });
}

#[test]
fn each_refusal_has_its_kind() {
    on_both_kinds_of_link(|link| {
        let full = Queue::durable("full").argument("x-max-length", 0);
        link.declare_queue(&full.argument("x-overflow", "reject-publish")).unwrap();
        let refusals = [
            (
                link.declare_queue(&Queue::transient("jobs")).map(drop),
                ErrorKind::PreconditionFailed,
            ),
            (link.declare_queue(&Queue::durable("amq.mine")).map(drop), ErrorKind::NotAllowed),
            (link.queue_depth("typo").map(drop), ErrorKind::NotFound),
            (link.consume(&"long".repeat(64), 1), ErrorKind::InvalidInput),
            (publish_confirmed(link, "typo", "", "".into()), ErrorKind::NotFound),
            (publish_confirmed(link, "", "full", "".into()), ErrorKind::QueueFull),
            (publish_confirmed(link, "", "?", Message::new("").mandatory()), ErrorKind::Unroutable),
        ];
        for (result, kind) in refusals {
            assert_eq!(result.unwrap_err().kind(), kind);
        }
    });
    let error = with_jobs(Config::in_memory()).link("typo").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[test]
fn a_flush_hands_over_every_publish() {
    let mut server = with_jobs(Config::in_memory());
    let mut link = server.link("/").unwrap();
    (0..5000).for_each(|_| link.publish("", "jobs", &"resize".into()).unwrap());
    link.flush().unwrap();
    std::mem::forget(link); // Dropping it would flush too.
    assert_eq!(server.link("/").unwrap().queue_depth("jobs").unwrap(), 5000);
}

#[test]
fn a_cancel_requeues_what_was_not_received_and_the_rest_can_still_be_acked() {
    on_both_kinds_of_link(|link| {
        for body in ["first", "second", "third"] {
            publish_confirmed(link, "", "jobs", body.into()).unwrap();
        }
        link.consume("jobs", 2).unwrap();
        let first = next(link);
        link.cancel("jobs").unwrap();
        assert_eq!(link.queue_depth("jobs").unwrap(), 2);
        assert!(link.receive(Duration::ZERO).unwrap().is_none());

        link.ack(&first).unwrap();
        link.flush().unwrap();
        link.consume("jobs", 3).unwrap();
        assert_eq!(link.ack(&first).unwrap_err().kind(), ErrorKind::SubscriptionEnded);
        assert_eq!([(); 2].map(|()| Vec::from(next(link))), [&b"second"[..], b"third"]);
    });
}

#[test]
fn subscriptions_that_have_ended_use_up_no_channels() {
    let mut server = with_jobs(Config::in_memory());
    let mut link = server.link("/").unwrap();
    for _ in 0..2100 {
        link.consume("jobs", 1).unwrap();
        link.cancel("jobs").unwrap();
    }
    let refusal = std::iter::repeat_with(|| link.consume("jobs", 1)).find_map(Result::err);
    assert_eq!((refusal.unwrap().kind(), link.is_open()), (ErrorKind::NotAllowed, true));
}

#[test]
fn a_message_has_an_identifier_and_expires() {
    on_both_kinds_of_link(|link| {
        let hour = Duration::from_secs(3600);
        publish_confirmed(link, "", "jobs", Message::new("late").expiration(Duration::ZERO))
            .unwrap();
        let message = Message::new("resize").message_id("a7").expiration(hour).persistent();
        let message = message.header("size", 7_usize).header("owner", String::from("ann"));
        publish_confirmed(link, "", "jobs", message).unwrap();
        link.consume("jobs", 1).unwrap();
        let job = next(link);
        assert_eq!((job.message_id(), job.expiration()), (Some("a7"), Some(hour)));
        assert_eq!((job.is_persistent(), job.priority()), (true, None));
        assert_eq!(job.header("size").unwrap().as_i64(), Some(7));
        assert_eq!(job.header("owner").unwrap().as_str(), Some("ann"));
    });
}
