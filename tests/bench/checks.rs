//! The generator against a relay that misbehaves on purpose.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use leveret::bench::{self, Report, SETTINGS, Target, Workload};
use leveret::protocols::amqp::codec::Frame;

/// `settings` holds `name=value` words.
pub fn workload(name: &str, settings: &str) -> Workload {
    let mut workload = Workload::named(name).unwrap();
    for (name, text) in settings.split_whitespace().filter_map(|word| word.split_once('=')) {
        let setting = SETTINGS.iter().find(|setting| setting.name == name).unwrap();
        setting.set(&mut workload, text).unwrap();
    }
    workload
}

/// For a check of a paced run. A stall of the machine can spoil one run, but only a fault spoils all.
pub fn holds_in_some_run(mut run: impl FnMut() -> Result<(), String>) {
    let faults: Vec<_> = (0..20).map_while(|_| run().err()).collect();
    assert!(faults.len() < 20, "{faults:?}");
}

pub fn run_through(
    serve: impl FnOnce(TcpListener) + Send + 'static,
    workload: &Workload,
) -> Result<Report, String> {
    run_over("amqp", serve, workload)
}

fn run_over(
    scheme: &str,
    serve: impl FnOnce(TcpListener) + Send + 'static,
    workload: &Workload,
) -> Result<Report, String> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("{scheme}://{}", listener.local_addr().unwrap()).parse().unwrap();
    thread::spawn(|| serve(listener));
    let target = Target { name: "<relay>".into(), url, is_relay: true, process: None };
    let outcome = bench::run(workload, &target, &Arc::default());
    outcome.map(|mut reports| reports.remove(0)).map_err(|error| error.to_string())
}

/// Gathers ten messages, lets `tamper` at them, and passes on what it leaves.
pub fn run_tampered(settings: &str, tamper: fn(&mut Vec<Vec<u8>>)) -> Result<Report, String> {
    let serve = move |listener: TcpListener| {
        let [mut publisher, mut consumer] = [(); 2].map(|()| listener.accept().unwrap().0);
        let mut read_frame = || {
            let mut bytes = Vec::new();
            while Frame::parse(&bytes, u32::MAX).unwrap().is_none() {
                (&mut publisher).take(1).read_to_end(&mut bytes).unwrap();
            }
            bytes
        };
        let mut messages = (0..10).map(|_| [(); 3].map(|()| read_frame()).concat()).collect();
        tamper(&mut messages);
        consumer.write_all(&messages.concat()).unwrap();
        // Hanging up first would be a different failure.
        consumer.read_exact(&mut [0]).unwrap_err();
    };
    run_through(serve, &workload("small", &format!("count=10 {settings}")))
}

#[test]
fn a_lost_message_fails_the_run() {
    let error = run_tampered("timeout=1", |messages| drop(messages.remove(4))).err().unwrap();
    assert!(error.contains("lost"), "{error}");
}

#[test]
fn a_doubled_message_fails_the_run() {
    let error = run_tampered("", |messages| messages[5] = messages[4].clone()).err().unwrap();
    assert_eq!(error, "message 4 of publisher 0 was doubled");
}

#[test]
fn a_reordered_message_fails_the_run() {
    let error = run_tampered("", |messages| messages.swap(4, 5)).err().unwrap();
    assert_eq!(error, "message 4 of publisher 0 was reordered");
}

#[test]
fn a_flood_is_refused_on_a_relay() {
    assert!(workload("neighbour", "").check(true).unwrap_err().to_string().contains("relay"));
}

#[test]
fn a_pause_shows_in_paced_latency() {
    let report = run_tampered("rate=1000", |_| thread::sleep(Duration::from_millis(100))).unwrap();
    assert!(report.to_json()["latency_us"]["p50"].as_f64().unwrap() >= 100_000.0);
}

#[test]
fn a_low_rate_is_reported_as_it_was_asked_for() {
    for settings in ["rate=5 warm-up=0 duration=1", "rate=5 count=5"] {
        holds_in_some_run(|| {
            let serve = |listener| bench::relay(listener, false).unwrap();
            let report = run_through(serve, &workload("small", settings))?;
            (3.0..=5.0)
                .contains(&report.rate())
                .then_some(())
                .ok_or(format!("{settings}: {report}"))
        });
    }
}

#[test]
fn a_rate_that_does_not_divide_the_duration_counts_as_reached() {
    holds_in_some_run(|| {
        let serve = |listener| bench::relay(listener, false).unwrap();
        let report = run_through(serve, &workload("small", "rate=2 warm-up=0.1 duration=0.8"))?;
        let text = report.to_string();
        if text.contains("not reached") { Err(text) } else { Ok(()) }
    });
}

#[test]
fn a_size_may_have_a_unit() {
    assert!(format!("{:?}", workload("small", "size=4KiB")).contains(" size: 4096,"));
    let size = SETTINGS.iter().find(|setting| setting.name == "size").unwrap();
    for text in ["15", "1GiB", "big"] {
        let error = size.set(&mut workload("small", ""), text).unwrap_err();
        assert_eq!(error.to_string(), format!("--size {text}: expected a size from 16 to 128MiB"));
    }
}

#[test]
fn the_relay_carries_every_message_of_every_size() {
    for (name, count) in [("small", 50_000), ("1m", 20), ("many", 1000), ("ping", 20)] {
        let serve = |listener| bench::relay(listener, false).unwrap();
        let report = run_through(serve, &workload(name, &format!("count={count}"))).unwrap();
        assert_eq!((report.count, report.latency.unwrap().len()), (count, count), "{name}");
    }
}

#[test]
fn a_hub_brings_every_message_whole_to_every_consumer() {
    let schemes = if cfg!(feature = "mqtt") { &["amqp", "mqtt"][..] } else { &["amqp"] };
    for scheme in schemes {
        for (name, settings, deliveries) in [
            ("fan-in", "publishers=120 count=20000", 20_000),
            ("fan-out", "count=300", 30_000),
            // These messages take several reads, and more than a socket's buffer is in flight.
            ("fanout", "publishers=3 size=700000 window=30 count=30", 300),
        ] {
            let serve = |listener| bench::hub(listener).unwrap();
            let report = run_over(scheme, serve, &workload(name, settings)).unwrap();
            assert_eq!(report.count, deliveries, "{name} over {scheme}");
        }
    }
}

#[test]
fn a_workload_that_needs_a_hub_says_so() {
    let serve = |listener| bench::relay(listener, true).unwrap();
    let error = run_through(serve, &workload("fanout", "")).err().unwrap();
    assert!(error.contains("`leveret bench hub`"), "{error}");
    assert!(workload("work", "").check(true).unwrap_err().to_string().contains("relay"));
}

#[test]
fn an_echo_brings_every_message_back_to_its_publisher() {
    let serve = |listener| bench::relay(listener, true).unwrap();
    let load = workload("fair", "publishers=5 window=5 prefetch=0 ack=0 count=500");
    assert_eq!(run_through(serve, &load).unwrap().count, 500);
}

#[test]
fn the_plot_has_a_line_for_each_report_and_keeps_names_as_text() {
    let svg = bench::plot(&[(); 2].map(|()| run_tampered("", |_| {}).unwrap()));
    assert_eq!(svg.matches("&lt;relay&gt;, small").count(), 2);
    assert_eq!(svg.matches("fill='none'").count(), 2);
}

#[test]
fn settings_that_could_never_finish_are_refused() {
    for (settings, cause) in [
        ("prefetch=10 ack=11", "--prefetch"),
        ("queues=2 publishers=2", "--consumers"),
        ("backlog= count=5", "--confirm"),
        ("keys=5", "--exchange topic"),
        ("flood=backlog", "--flood"),
        ("bindings=5", "--exchange"),
        ("sweep=p99=1ms count=5", "--count"),
        ("sweep=p99.99=100ms rate=20 duration=0.5", "five samples"),
        ("side=consumers", "--run"),
        ("side=consumers run=a", "--count"),
        ("churn=binding", "--exchange"),
        ("queue-type=stream", "--prefetch"),
    ] {
        let error = workload("custom", settings).check(false).unwrap_err().to_string();
        assert!(error.contains(cause), "{settings}: {error}");
    }
}
