//! `leveret bench`: its flags, and where its results go.

use std::fs;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use getopts::{Matches, Options};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::bench::{self, NAMED, Result, SETTINGS, Target, Workload};
use crate::protocols::url::Url;

const USAGE: &str = "\
Usage: leveret bench [WORKLOAD]... [OPTION]...
       leveret bench relay|echo [PORT]

Measures the rate and latency of any AMQP or MQTT broker, and fails if a message is lost, doubled
or reordered. Options alter the named workloads. `custom` is run if none is named, and holds the
defaults of all. `relay` serves the floor: it only copies bytes between sockets. `echo` sends
them back on the same one.";

pub fn run(arguments: &[String]) -> Result<()> {
    let options = options();
    let matches = options.parse(arguments)?;
    if matches.opt_present("help") {
        let named: String =
            NAMED.iter().map(|(name, line)| format!("    {name:<14}{line}\n")).collect();
        return super::print(&format!("{}\nWorkloads:\n{named}", options.usage(USAGE)));
    }
    crate::server::raise_descriptor_limit(); // Each client takes a descriptor.
    match matches.free.split_first() {
        Some((first, rest)) if first == "relay" || first == "echo" => relay(rest, first == "echo"),
        _ => measure(&matches),
    }
}

fn options() -> Options {
    let mut options = Options::new();
    options.optmulti(
        "",
        "url",
        "a broker; may be repeated (default amqp://localhost)",
        "[NAME=]URL",
    );
    options.optopt("", "relay", "also measure the floor, through this relay", "HOST:PORT");
    options.optopt("", "pid", "the broker's process, to report its CPU time and memory", "N");
    options.optflag("", "json", "print each result as a line of JSON");
    options.optopt("", "svg", "plot the latency of all results by percentile", "FILE");
    for setting in SETTINGS {
        match setting.hint {
            "" => options.optflagmulti("", setting.name, setting.help),
            hint => options.optmulti("", setting.name, setting.help, hint),
        };
    }
    options.optflag("h", "help", "print this");
    options
}

fn relay(arguments: &[String], echoes: bool) -> Result<()> {
    let port = match arguments {
        [] => Some(0),
        [port] => port.parse().ok(),
        _ => None,
    };
    let port = port.ok_or("relay takes one port, from 0 to 65535")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .map_err(|error| format!("cannot listen on port {port}: {error}"))?;
    eprintln!("ready: relay on {}", listener.local_addr()?);
    Ok(bench::relay(listener, echoes)?)
}

fn measure(matches: &Matches) -> Result<()> {
    let targets = targets(matches)?;
    let names = if matches.free.is_empty() { &["custom".to_owned()][..] } else { &matches.free };
    let workloads: Vec<_> =
        names.iter().map(|name| workload(name, matches)).collect::<Result<_>>()?;
    let interrupted = catch_signals()?;
    let mut reports = Vec::new();
    let plot = |reports: &[_]| match matches.opt_str("svg") {
        Some(path) => fs::write(&path, bench::plot(reports))
            .map_err(|error| format!("cannot write {path}: {error}")),
        None => Ok(()),
    };
    plot(&reports)?; // So that a bad path shows before the runs.
    for (name, workload) in names.iter().zip(&workloads) {
        for target in &targets {
            let outcome = bench::run(workload, target, &interrupted);
            for report in outcome.map_err(|error| format!("{name} on {}: {error}", target.name))? {
                match matches.opt_present("json") {
                    true => writeln!(io::stdout(), "{}", report.to_json())?,
                    false => writeln!(io::stdout(), "{report}")?,
                }
                reports.push(report);
            }
        }
    }
    Ok(plot(&reports)?)
}

fn workload(name: &str, matches: &Matches) -> Result<Workload> {
    let mut workload = Workload::named(name)?;
    for setting in SETTINGS.iter().filter(|setting| matches.opt_present(setting.name)) {
        if setting.hint.is_empty() {
            setting.set(&mut workload, "")?;
        }
        matches
            .opt_strs(setting.name)
            .iter()
            .try_for_each(|text| setting.set(&mut workload, text))?;
    }
    workload.check(matches.opt_present("relay")).map_err(|error| format!("{name}: {error}"))?;
    Ok(workload)
}

fn targets(matches: &Matches) -> Result<Vec<Target>> {
    let process = matches.opt_get("pid").map_err(|_| "--pid takes the number of a process")?;
    let mut urls = matches.opt_strs("url");
    if urls.is_empty() && !matches.opt_present("relay") {
        urls.push("amqp://localhost".into());
    }
    let mut targets = Vec::new();
    for text in &urls {
        let named = text.split_once('=').filter(|(name, _)| !name.contains("://"));
        let url: Url = named.map_or(text.as_str(), |named| named.1).parse()?;
        let name = named.map_or_else(|| url.to_string(), |named| named.0.to_owned());
        targets.push(Target { name, url, is_relay: false, process });
    }
    if let Some(address) = matches.opt_str("relay") {
        let url = format!("amqp://{address}").parse().map_err(|_| "--relay takes HOST:PORT")?;
        targets.push(Target { name: "floor".into(), url, is_relay: true, process });
    }
    if process.is_some() && targets.len() > 1 {
        return Err("--pid goes with one broker only".into());
    }
    Ok(targets)
}

/// The first signal ends the run and leaves time to clean up; a second ends the process.
fn catch_signals() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(
            signal,
            128 + signal,
            interrupted.clone(),
        )?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}
