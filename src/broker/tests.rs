//! A work queue on the core alone, with no protocol. It is also the shortest example of the verbs.

use super::definitions::QueueDefinition;
use super::definitions::access::{DefaultUser, GUEST};
use super::delivery::{Credit, Deliveries, Delivery, OutputSpace, Subscription};
use super::keys::{ClientKey, SessionKey};
use super::limits::Limits;
use super::outcome::Outcome;
use super::{Broker, Published};
use crate::message::{Draft, Properties};
use crate::store::Store;
use crate::time::Time;
use crate::transport::Peer;

fn connect(broker: &mut Broker) -> (ClientKey, SessionKey) {
    let client = broker.connect(Peer::default());
    assert!(broker.log_in(client, GUEST.as_bytes(), Some(GUEST.as_bytes())).is_ok());
    broker.open_vhost(client, "/").unwrap();
    (client, broker.open_session(client, 0).unwrap())
}

/// A worker may hold one unacked job at a time.
fn start_worker(broker: &mut Broker, tag: &str) -> (ClientKey, SessionKey) {
    let (client, session) = connect(broker);
    let subscription = Subscription { tag, credit: Credit::Prefetch(1), ..Default::default() };
    broker.subscribe(session, "jobs", &subscription).unwrap();
    (client, session)
}

fn publish(broker: &mut Broker, session: SessionKey, job: &str) {
    let mut draft = Draft::default();
    draft.begin(b"", b"jobs"); // The default exchange routes to the queue that the key names.
    draft.set_properties(&Properties::default().encode());
    draft.add_body(job.as_bytes());
    assert!(matches!(broker.publish(session, &mut draft), Ok(Published::Accepted)));
}

/// Takes a turn, and describes its deliveries.
fn dispatch(broker: &mut Broker) -> Vec<String> {
    let mut seen = Vec::new();
    broker.begin_turn(Time::default());
    broker.dispatch(&mut |delivery: &Delivery| {
        let (worker, _) = delivery.consumer.unwrap();
        let job = String::from_utf8_lossy(delivery.message.body);
        let again = if delivery.redelivered { " again" } else { "" };
        seen.push(format!("{} gets {job}{again}", &**worker));
        OutputSpace::Open
    });
    seen
}

#[test]
fn workers_take_turns_and_the_job_of_one_that_crashes_goes_to_another() {
    let store = Store::in_memory(1 << 20);
    let broker = &mut Broker::new(store, Limits::default(), [0; 32], Time::default());
    broker.seed("/", Some(&DefaultUser::guest()));
    broker.begin_turn(Time::default());

    let (producer, session) = connect(broker);
    let jobs = QueueDefinition { name: "jobs", ..Default::default() };
    broker.declare_queue(&broker.caller(producer).unwrap(), &jobs).unwrap();
    let (first, _) = start_worker(broker, "first");
    let (_, second) = start_worker(broker, "second");

    for job in ["resize", "invoice", "email"] {
        publish(broker, session, job);
    }
    assert_eq!(dispatch(broker), ["first gets resize", "second gets invoice"]);
    assert!(dispatch(broker).is_empty(), "both are busy, so the third job waits");

    broker.disconnect(first);
    broker.settle(second, &Deliveries::one(1), Outcome::Acked);
    assert_eq!(dispatch(broker), ["second gets resize again"]);

    broker.settle(second, &Deliveries::one(2), Outcome::Acked);
    assert_eq!(dispatch(broker), ["second gets email"]);

    broker.settle(second, &Deliveries::one(3), Outcome::Acked);
    assert!(dispatch(broker).is_empty());
}
