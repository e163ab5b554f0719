//! What is said about a run: its name, its percentiles, sweeps, plots and saved files.

use std::io;
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use leveret::bench::{self, Report, Sweep};

use crate::checks::{run_tampered, run_through, workload};

/// A report of ten messages.
fn report() -> Report {
    run_tampered("", |_| {}).unwrap()
}

/// Sweeps a broker whose latency jumps from 1 ms to 1 s above the rate `knee`.
fn sweep(name: &str, knee: u64) -> Vec<Report> {
    sweep_where(name, |rate| rate > knee)
}

fn sweep_where(name: &str, mut is_slow: impl FnMut(u64) -> bool) -> Vec<Report> {
    let (mut reports, mut template) = (Vec::new(), report());
    template.warnings.clear();
    template.settings.insert("sweep".into(), "p99=5ms".into());
    let outcome = bench::sweep(&workload("small", "sweep=p99=5ms"), |step| {
        let mut report = Report { broker: name.into(), ..template.clone() };
        report.settings.insert("rate".into(), step.rate().to_string());
        let latency = report.latency.as_mut().unwrap();
        latency.reset();
        let nanoseconds = if is_slow(step.rate()) { 1_000_000_000 } else { 1_000_000 };
        latency.record_n(nanoseconds, step.rate() * 5).unwrap();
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
    assert!(report.to_string().contains("100% of the messages were still unsent"), "{report}");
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
fn one_pause_does_not_decide_a_sweep() {
    let mut pauses = vec![4000];
    let reports =
        sweep_where("b", |rate| pauses.pop_if(|at| *at == rate).is_some() || rate > 21_000);
    assert_eq!(Sweep::all_in(&reports)[0].highest_rate(), Some(20_000));
}

#[test]
fn a_sweep_says_whether_it_found_the_limit_and_what_may_have_set_it() {
    let mut reports = sweep("b", 2000);
    reports.iter_mut().for_each(|report| report.warnings.push("late".into()));
    let verdict = |reports: &[Report]| Sweep::all_in(reports)[0].to_string();
    assert!(verdict(&reports[..2]).ends_with("holds at least 2,000 messages a second"));
    assert!(
        verdict(&reports).ends_with("up to 2,000 messages a second\n  warning: at 2,250, late")
    );
    let svg = bench::plot(&reports);
    assert!(svg.contains("p99 latency against") && svg.contains(">bound<"), "{svg}");
}

#[test]
fn a_warm_up_that_fell_behind_does_not_raise_the_rate() {
    let serve = |listener: TcpListener| {
        let [mut publisher, mut consumer] = [(); 2].map(|()| listener.accept().unwrap().0);
        thread::sleep(Duration::from_millis(600));
        io::copy(&mut publisher, &mut consumer).ok();
    };
    let report = run_through(serve, &workload("small", "rate=100 warm-up=0.5 duration=1")).unwrap();
    assert!(report.count <= 100, "{report}");
}

#[test]
fn the_moment_after_the_last_whole_second_is_not_shown_as_a_second() {
    let serve = |listener| bench::relay(listener, false).unwrap();
    let report = run_through(serve, &workload("small", "rate=100 count=105")).unwrap();
    let mut began = 0.0;
    let mut count = 0.0;
    for second in &report.each_second {
        assert!(second.end - began >= 0.25);
        (count, began) = (count + second.rate * (second.end - began), second.end);
    }
    assert_eq!(count.round(), 105.0);
    assert!(report.each_second[0].max_us.is_some());
}

#[test]
fn a_plot_wraps_its_legend_and_leaves_a_gap_where_nothing_arrived() {
    let mut report = Report { broker: "é".repeat(200), ..report() };
    report.each_second = vec![report.each_second[0].clone(); 3];
    report.each_second[1].max_us = None;
    let svg = bench::plot_seconds(&[report]);
    assert_eq!((svg.matches("<circle").count(), svg.matches('é').count()), (2, 400), "{svg}");
    assert!(!svg.contains(&"é".repeat(100)));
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
