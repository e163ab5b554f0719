//! `leveret bench` against a running Leveret.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use leveret::bench::NAMED;
use leveret::protocols::amqp::codec::{Frame, MethodId, frame};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const LEVERET: &str = env!("CARGO_BIN_EXE_leveret");

struct Broker {
    process: Child,
    address: String,
    /// One for each protocol.
    urls: Vec<String>,
    directory: TempDir,
}

impl Broker {
    fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let mut command = Command::new(LEVERET);
        command.args(["--bind", "127.0.0.1", "--port", "0", "--http-port", "0", "--data-dir"]);
        command.arg(directory.path());
        for (is_built, flag) in
            [(cfg!(feature = "mqtt"), "--mqtt-port=0"), (cfg!(feature = "stomp"), "--stomp-port=0")]
        {
            command.args(is_built.then_some(flag));
        }
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let urls = line.split_whitespace().filter(|url| !url.starts_with("http"));
        let mut urls: Vec<String> = urls.map(Into::into).collect();
        let address = urls[0].replace("amqp://", "");
        urls.extend(cfg!(feature = "amqp10").then(|| format!("amqp10://{address}")));
        Self { process, address, urls, directory }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn bench(address: &str, words: &str) -> Command {
    let mut command = Command::new(LEVERET);
    command.args(["bench", "--url", &format!("amqp://{address}")]).args(words.split(' '));
    command
}

/// Passes a connection on to the broker, and tells of each method that the client sends.
fn tap(mut client: TcpStream, broker: &str, methods: Sender<&'static str>) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker)?;
    let (mut from, mut to) = (broker.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to));
    io::copy(&mut (&client).take(frame::PROTOCOL_HEADER.len() as u64), &mut broker)?;
    let (mut bytes, mut byte) = (Vec::new(), [0]);
    while client.read_exact(&mut byte).is_ok() {
        bytes.extend(byte);
        if let Some(frame) = Frame::parse(&bytes, u32::MAX).unwrap() {
            methods.send(MethodId::of(frame.payload).name()).ok();
            broker.write_all(&bytes)?;
            bytes.clear();
        }
    }
    broker.shutdown(Shutdown::Both)
}

/// Returns an address that leads to the broker, and the methods that clients send through it.
fn start_tap(broker: &Broker) -> (String, Receiver<&'static str>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (sender, methods) = mpsc::channel();
    let (tapped, address) = (listener.local_addr().unwrap().to_string(), broker.address.clone());
    thread::spawn(move || {
        for client in listener.incoming() {
            let (address, sender) = (address.clone(), sender.clone());
            thread::spawn(move || tap(client?, &address, sender));
        }
    });
    (tapped, methods)
}

#[test]
fn publishing_waits_until_every_consumer_has_subscribed() {
    let broker = Broker::start();
    let (tapped, methods) = start_tap(&broker);
    assert!(bench(&tapped, "stream-tail --count 3").output().unwrap().status.success());
    let before_publishing = methods.try_iter().take_while(|&method| method != "BasicPublish");
    assert_eq!(before_publishing.filter(|&method| method == "BasicConsume").count(), 10);
}

#[test]
fn every_named_workload_accounts_for_its_messages() {
    let broker = Broker::start();
    for (name, _) in NAMED {
        let output = bench(&broker.address, &format!("{name} --count 50 --json")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let reports = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let counts: Vec<_> = reports.map(|report| report.unwrap()["count"].clone()).collect();
        if *name == "neighbour" {
            // The flood lasts as long as the pings take.
            assert!(counts[0] == 50 && counts[1].as_u64() > Some(0), "{counts:?}");
            continue;
        }
        let expected: &[u64] = match *name {
            "fanout" | "stream-tail" => &[500],
            "fan-out" => &[5000],
            "backlog" | "stream" => &[50, 50],
            _ => &[50],
        };
        assert_eq!(counts, expected, "{name}");
    }
}

#[test]
fn ctrl_c_removes_what_was_declared() {
    let broker = Broker::start();
    let (tapped, methods) = start_tap(&broker);
    let run =
        bench(&tapped, "fanout --rate 100 --duration 600").stderr(Stdio::piped()).spawn().unwrap();
    methods.iter().find(|&method| method == "BasicPublish").unwrap();
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();

    let output = run.wait_with_output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).trim().ends_with("interrupted"));
    let deletions: Vec<_> =
        methods.try_iter().filter(|method| method.ends_with("Delete")).collect();
    assert_eq!(deletions, [&["QueueDelete"; 10][..], &["ExchangeDelete"]].concat());
}

#[test]
fn a_transaction_does_not_carry_the_warm_up_into_the_rate() {
    let broker = Broker::start();
    let words = "transactions --rate 5 --warm-up 1 --duration 2 --json";
    crate::checks::holds_in_some_run(|| {
        let output = bench(&broker.address, words).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).map_err(|it| it.to_string())?;
        (4.0..=5.5)
            .contains(&report["rate"].as_f64().unwrap())
            .then_some(())
            .ok_or(report.to_string())
    });
}

#[test]
fn an_ambiguous_command_is_refused() {
    let broker = Broker::start();
    let second = format!("--url b=amqp://{}", broker.address);
    for (words, cause) in [
        ("--rate 1 --rate 2", "--rate is given more than once"),
        ("--sweep 99", "such as p99=5ms"),
        (&format!("{second} --pid 1"), "NAME=N"),
        (&format!("{second} {second}"), "two brokers are named b"),
        ("--pid c=1", "no broker is named c"),
        ("durable --count 5 --side publishers --run alone", "start the consumers first"),
        ("--save twice --svg ./twice", "names this file twice"),
    ] {
        let output = bench(&broker.address, words).current_dir(&broker.directory).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(cause), "{words}: {error}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn saved_runs_have_each_brokers_version_and_cost_and_can_be_compared() {
    let (first, second, directory) = (Broker::start(), Broker::start(), TempDir::new().unwrap());
    let (address, pid) = (&second.address, second.process.id());
    let words = format!("work --count 50 --url b=amqp://{address} --pid b={pid} --save runs");
    assert!(
        bench(&first.address, &words).current_dir(&directory).output().unwrap().status.success()
    );
    let saved = std::fs::read_to_string(directory.path().join("runs")).unwrap();
    let reports = leveret::bench::load(&saved).unwrap();
    assert_eq!(Vec::from_iter(reports.iter().map(|it| it.broker_cost.is_some())), [false, true]);
    assert!(reports[0].broker_version.as_ref().unwrap().starts_with("Leveret "));
    assert_eq!(reports[0].settings["prefetch"], "100");

    let mut show = Command::new(LEVERET);
    let shown = show.args(["bench", "show", "runs"]).current_dir(&directory).output().unwrap();
    assert!(String::from_utf8_lossy(&shown.stdout).contains("work --count 50: b has "));
}

#[test]
fn publishers_send_only_to_separate_consumers_with_the_same_flags() {
    let broker = Broker::start();
    for url in &broker.urls {
        let side = |side, flags| {
            let words =
                format!("bench --url {url} --confirm 9 --json --run a --side {side} {flags}");
            let mut command = Command::new(LEVERET);
            command.args(words.split(' '));
            command
        };
        let is_refused = |output: &Output| {
            String::from_utf8_lossy(&output.stderr).contains("start the consumers first")
        };
        let flags = "--publishers 3 --count 100";
        let mut consumers = side("consumers", flags).stdout(Stdio::piped()).spawn().unwrap();
        let mismatched = side("publishers", "--count 100 --timeout 0.5").output().unwrap();
        // The publishers are refused until the consumers are ready.
        let published = loop {
            let output = side("publishers", flags).output().unwrap();
            if !is_refused(&output) || consumers.try_wait().unwrap().is_some() {
                break output;
            }
        };
        if !published.status.success() {
            consumers.kill().unwrap();
        }
        let consumed = consumers.wait_with_output().unwrap();
        assert!(is_refused(&mismatched), "{url}: {mismatched:?}");
        for (output, unit) in [(published, "confirms"), (consumed, "deliveries")] {
            assert!(output.status.success(), "{url}: {output:?}");
            let report: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!((&report["count"], &report["unit"]), (&100.into(), &unit.into()));
        }
        let late = side("publishers", "--publishers 3 --count 100 --timeout 0.5").output().unwrap();
        assert!(is_refused(&late), "{url}: {late:?}");
    }
}

#[test]
fn show_compares_each_broker_with_itself_and_keeps_its_input() {
    let (broker, directory) = (Broker::start(), TempDir::new().unwrap());
    let run = |words: &str| {
        let mut command = Command::new(LEVERET);
        let output = command.arg("bench").args(words.split(' ')).current_dir(&directory).output();
        String::from_utf8(output.map(|it| [it.stdout, it.stderr].concat()).unwrap()).unwrap()
    };
    let urls = format!("--url A={0} --url B={0}", broker.urls[0]);
    run(&format!("work --count 5 {urls} --save old"));
    run(&format!("work small --count 5 {urls} --save new"));
    assert!(run("show old --svg ./old").contains("names this file twice"));
    let shown = run("show old new");
    let compares_b = |line: &str| line.contains("B (new) has") && line.ends_with("of B (old)");
    assert!(shown.lines().any(compares_b), "{shown}");
    assert!(shown.contains("small --count 5: no earlier result has this name"), "{shown}");

    let refused = format!(
        "neighbour --url {}/missing --pid {} --save none",
        broker.urls[0],
        broker.process.id()
    );
    assert!(run(&refused).contains("--pid gives no figures"));
    assert!(!directory.path().join("none").exists());
}
