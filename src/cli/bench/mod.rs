//! `leveret bench`: its flags and its commands.

mod output;

use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use getopts::{Matches, Options};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::output::Output;
use crate::bench::{self, NAMED, Report, Result, SETTINGS, Target, Workload};
use crate::protocols::url::Url;

const USAGE: &str = "\
Usage: leveret bench [WORKLOAD]... [OPTION]...
       leveret bench show FILE... [OPTION]...
       leveret bench relay|echo|hub [PORT]

Measures the rate and latency of any AMQP, MQTT or STOMP broker, and fails if a message is lost, doubled
or reordered. Options alter the named workloads. `custom` is run if none is named, and holds the
defaults of all. `relay` serves the floor: it only copies bytes between sockets. `echo` sends
them back on the same one, and `hub` to every consumer. `show` prints, compares and plots the
results that --save wrote.";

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
        Some((first, rest)) if ["relay", "echo", "hub"].contains(&&**first) => relay(first, rest),
        Some((first, paths)) if first == "show" => show(paths, &matches),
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
    options.optopt(
        "",
        "relay",
        "also measure the floor, through this relay",
        "[mqtt://][HOST:]PORT",
    );
    let pid_help = "a broker's process, to report its CPU time and memory; may be repeated";
    options.optmulti("", "pid", pid_help, "[NAME=]N");
    output::add_options(&mut options);
    for setting in SETTINGS {
        match setting.hint {
            "" => options.optflagmulti("", setting.name, setting.help),
            hint => options.optmulti("", setting.name, setting.help, hint),
        };
    }
    options.optflag("h", "help", "print this");
    options
}

fn relay(kind: &str, arguments: &[String]) -> Result<()> {
    let port = match arguments {
        [] => Some(0),
        [port] => port.parse().ok(),
        _ => None,
    };
    let port = port.ok_or("relay takes one port, from 0 to 65535")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .map_err(|error| format!("cannot listen on port {port}: {error}"))?;
    eprintln!("ready: relay on {}", listener.local_addr()?);
    Ok(if kind == "hub" { bench::hub(listener) } else { bench::relay(listener, kind == "echo") }?)
}

fn measure(matches: &Matches) -> Result<()> {
    let targets = targets(matches)?;
    let names = if matches.free.is_empty() { &["custom".to_owned()][..] } else { &matches.free };
    let workloads: Vec<_> =
        names.iter().map(|name| workload(name, matches)).collect::<Result<_>>()?;
    let interrupted = catch_signals()?;
    let mut output = Output::open(matches, &[])?;
    let outcome = names.iter().zip(&workloads).try_for_each(|(name, workload)| {
        targets.iter().try_for_each(|target| {
            bench::sweep(workload, |step| {
                let reports = bench::run(step, target, &interrupted)
                    .map_err(|error| format!("{name} on {}: {error}", target.name))?;
                reports.iter().try_for_each(|report| output.add(report.clone()))?;
                Ok(reports)
            })
        })
    });
    // A run that fails does not cost the results before it.
    outcome.and(output.write_files())?;
    output.print_sweeps()
}

fn show(paths: &[String], matches: &Matches) -> Result<()> {
    let mut run_flags = SETTINGS.iter().map(|it| it.name).chain(["url", "relay", "pid"]);
    if let Some(name) = run_flags.find(|name| matches.opt_present(name)) {
        return Err(format!("show runs nothing, so it takes no --{name}").into());
    } else if paths.is_empty() {
        return Err("show takes the files that --save wrote".into());
    }
    let (mut reports, mut origins) = (Vec::new(), Vec::new());
    for (file, path) in paths.iter().enumerate() {
        let loaded = fs::read_to_string(path).map_err(Into::into).and_then(|it| bench::load(&it));
        for mut report in loaded
            .map_err(|error| format!("cannot read {path} as a file that --save wrote: {error}"))?
        {
            origins.push(Origin { file, broker: report.broker.clone() });
            if paths.len() > 1 {
                report.broker += &format!(" ({path})");
            }
            reports.push(report);
        }
    }
    let mut output = Output::open(matches, paths)?;
    reports.iter().try_for_each(|report| output.add(report.clone()))?;
    output.write_files()?;
    if !matches.opt_present("json") {
        super::print(&comparisons(&reports, &origins))?;
    }
    output.print_sweeps()
}

/// Where a saved result comes from: which of the files, and the broker's name in it.
struct Origin {
    file: usize,
    broker: String,
}

/// Compares each result with the first of the same workload, on the same broker if there is one.
fn comparisons(reports: &[Report], origins: &[Origin]) -> String {
    let mut text = String::new();
    for (index, report) in reports.iter().enumerate().filter(|it| it.1.bound().is_none()) {
        let earlier = || (0..index).filter(|&base| reports[base].workload == report.workload);
        let on_same_broker = earlier().find(|&base| origins[base].broker == origins[index].broker);
        if let Some(base) = on_same_broker.or_else(|| earlier().next()) {
            text += &format!("{}\n", report.compared_with(&reports[base]));
        } else if origins[index].file > 0 {
            let Report { workload, broker, .. } = report;
            text += &format!(
                "{workload}: no earlier result has this name, so {broker} is not compared\n"
            );
        }
    }
    text
}

fn workload(name: &str, matches: &Matches) -> Result<Workload> {
    let mut workload = Workload::named(name)?;
    for setting in SETTINGS.iter().filter(|setting| matches.opt_present(setting.name)) {
        if matches.opt_count(setting.name) > 1 && !setting.may_repeat() {
            return Err(format!("--{} is given more than once", setting.name).into());
        } else if setting.hint.is_empty() {
            setting.set(&mut workload, "")?;
        }
        matches
            .opt_strs(setting.name)
            .iter()
            .try_for_each(|text| setting.set(&mut workload, text))?;
    }
    workload.check(matches.opt_present("relay")).map_err(|error| format!("{name}: {error}"))?;
    if !workload.is_timed() && (matches.opt_present("duration") || matches.opt_present("warm-up")) {
        eprintln!("{name} runs to its --count, whatever --duration and --warm-up say");
    }
    if workload.has_flood() && matches.opt_present("pid") {
        eprintln!("--pid gives no figures for {name}: its flood uses the same process");
    }
    Ok(workload)
}

fn targets(matches: &Matches) -> Result<Vec<Target>> {
    let mut urls = matches.opt_strs("url");
    if urls.is_empty() && !matches.opt_present("relay") {
        urls.push("amqp://localhost".into());
    }
    let mut targets = Vec::new();
    for text in &urls {
        let named = text.split_once('=').filter(|(name, _)| !name.contains("://"));
        let url: Url = named.map_or(text.as_str(), |named| named.1).parse()?;
        let name = named.map_or_else(|| url.to_string(), |named| named.0.to_owned());
        if targets.iter().any(|target: &Target| target.name == name) {
            return Err(format!("two brokers are named {name}: use --url NAME=URL").into());
        }
        targets.push(Target { name, url, is_relay: false, process: None });
    }
    if let Some(address) = matches.opt_str("relay") {
        let (scheme, address) = match address.strip_prefix("mqtt://") {
            Some(rest) => ("mqtt://", rest),
            None => ("amqp://", &*address),
        };
        let host = if address.parse::<u16>().is_ok() { "127.0.0.1:" } else { "" };
        let url = format!("{scheme}{host}{address}").parse();
        let url =
            url.map_err(|_| "--relay takes PORT or HOST:PORT, with mqtt:// before it for MQTT")?;
        targets.push(Target { name: "floor".into(), url, is_relay: true, process: None });
    }
    matches.opt_strs("pid").iter().try_for_each(|text| set_process(&mut targets, text))?;
    Ok(targets)
}

fn set_process(targets: &mut [Target], text: &str) -> Result<()> {
    let (target, number) = match (text.rsplit_once('='), targets) {
        (Some((name, number)), targets) => {
            let target = targets.iter_mut().find(|target| target.name == name);
            (target.ok_or(format!("--pid {text}: no broker is named {name}"))?, number)
        }
        (None, [only]) => (only, text),
        (None, _) => return Err("with several brokers, --pid takes NAME=N".into()),
    };
    let process = number.parse().map_err(|_| "--pid takes the number of a process")?;
    match target.process.replace(process) {
        Some(_) => Err(format!("--pid is given more than once for {}", target.name).into()),
        None => Ok(()),
    }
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
