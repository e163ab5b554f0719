//! What is said about a run: its name, its percentiles, sweeps, plots and saved files.

use std::io;
use std::net::TcpListener;

use leveret::bench::{self, Report, Sweep};

use crate::checks::{run_tampered, run_through, workload};

/// A report of ten messages.
fn report() -> Report {
    run_tampered("", |_| {}).unwrap()
}

/// Sweeps a broker whose latency jumps from 1 ms to 1 s above the rate `knee`.
fn sweep(name: &str, knee: u64) -> Vec<Report> {
    let (mut reports, mut template) = (Vec::new(), report());
    template.warnings.clear();
    template.settings.insert("sweep".into(), "p99=5ms".into());
    let outcome = bench::sweep(&workload("small", "sweep=p99=5ms"), |step| {
        let mut report = Report { broker: name.into(), ..template.clone() };
        report.settings.insert("rate".into(), step.rate().to_string());
        let latency = report.latency.as_mut().unwrap();
        latency.reset();
        latency.record(if step.rate() > knee { 1_000_000_000 } else { 1_000_000 }).unwrap();
        reports.push(report.clone());
        Ok(vec![report])
    });
    outcome.map(|()| reports).unwrap()
}

#[test]
fn a_changed_workload_says_how() {
    assert_eq!(
        run_tampered("size=32 timeout=60", |_| {}).unwrap().workload,
        "small --count 10 --size 32"
    );
}

#[test]
fn a_percentile_needs_enough_samples() {
    let json = report().to_json();
    assert_eq!(Vec::from_iter(json["latency_us"].as_object().unwrap().keys()), ["max", "p50"]);
}

#[test]
fn an_overloaded_run_ends_and_counts_every_message_that_was_due() {
    let serve = |listener: TcpListener| {
        let [mut publisher, mut consumer] = [(); 2].map(|()| listener.accept().unwrap().0);
        io::copy(&mut publisher, &mut consumer).ok();
    };
    // To send them all, one at a time, would take hours.
    let load = workload("ping", "rate=1000000000 warm-up=0 duration=2");
    let report = run_through(serve, &load).unwrap();
    assert!(report.latency.as_ref().unwrap().len() > 1_000_000_000);
    assert!(report.to_string().contains("still unsent"), "{report}");
    assert!(
        bench::plot(&[report]).contains("warning: the rate that was asked for was not reached")
    );
}

#[test]
fn a_sweep_finds_the_highest_rate_of_each_broker() {
    let reports = [sweep("slow", 0), sweep("middling", 700), sweep("fast", 21_000)].concat();
    let rates = Vec::from_iter(Sweep::all_in(&reports).iter().map(Sweep::highest_rate));
    assert_eq!(rates, [None, Some(625), Some(20_000)]);
    let svg = bench::plot(&bench::load(&bench::save(&reports)).unwrap());
    assert_eq!(svg.matches("fill='none'").count(), 3);
    assert!(svg.contains("fast: holds up to 20,000 messages a second"), "{svg}");
}

#[test]
fn confirms_and_seconds_are_plotted() {
    let mut report = report();
    report.confirm_latency = report.latency.clone();
    let reports = [report];
    assert_eq!(bench::plot(&reports).matches("fill='none'").count(), 2);
    let svg = bench::plot_seconds(&reports);
    assert!(svg.contains("Rate in each second") && svg.contains("Longest latency"), "{svg}");
    assert!(!svg.contains("NaN"), "{svg}");
}

#[test]
fn a_saved_run_loads_whole_however_an_editor_left_it() {
    let reports = [report(), report()];
    let saved = bench::save(&reports);
    for text in [saved.clone(), format!("\u{feff}{}", saved.replace('\n', " \r\n"))] {
        let loaded = bench::load(&text).unwrap();
        assert_eq!(loaded.len(), 2);
        for (loaded, report) in loaded.iter().zip(&reports) {
            assert_eq!(loaded.to_string(), report.to_string());
            assert_eq!((&loaded.latency, &loaded.settings), (&report.latency, &report.settings));
            assert_eq!(loaded.each_second.len(), report.each_second.len());
        }
    }
}

#[test]
fn a_bad_saved_run_is_refused_with_its_cause() {
    let report = report();
    let (printed, saved) = (report.to_json().to_string(), bench::save(&[report]));
    for (text, cause) in [
        ("", "no results"),
        ("[]", "result 1: 'workload'"),
        (&saved[..50], "line 1"),
        (&printed, "--save"),
        (&saved.replace("\"count\":10", "\"count\":-1"), "'count'"),
    ] {
        let error = bench::load(text).err().unwrap().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn the_histogram_log_has_a_tagged_interval_for_each_histogram() {
    let log = bench::histogram_log(&[report()]).unwrap();
    let interval = log.lines().last().unwrap();
    assert!(interval.starts_with("Tag=<relay>/small_--count_10/latency,0.000,"), "{log}");
    assert!(interval.contains(",HISTF"), "{log}");
}
