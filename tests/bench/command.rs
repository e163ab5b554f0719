//! `leveret bench` against a running Leveret.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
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
    _directory: TempDir,
}

impl Broker {
    fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let mut command = Command::new(LEVERET);
        command.args(["--bind", "127.0.0.1", "--port", "0", "--http-port", "0", "--data-dir"]);
        command.arg(directory.path()).env("RUST_LOG", "info").stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
        let ready = log.find(|line| line.contains("ready:")).unwrap();
        thread::spawn(|| log.count());
        let port =
            ready.split("127.0.0.1:").nth(1).unwrap().split(|c: char| !c.is_numeric()).next();
        Self { process, address: format!("127.0.0.1:{}", port.unwrap()), _directory: directory }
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
    let output = bench(&broker.address, words).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!((4.0..=5.5).contains(&report["rate"].as_f64().unwrap()), "{report}");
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
        ("durable --count 5 --side publishers --run alone", "NOT_FOUND"),
    ] {
        let output = bench(&broker.address, words).output().unwrap();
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
fn publishers_and_consumers_can_be_separate_processes() {
    let broker = Broker::start();
    let side = |side| {
        let words = format!("durable --publishers 3 --count 100 --json --run a --side {side}");
        bench(&broker.address, &words)
    };
    let mut consumers = side("consumers").stdout(Stdio::piped()).spawn().unwrap();
    // The publishers are refused until the consumers have declared the queue.
    let published = loop {
        let output = side("publishers").output().unwrap();
        let is_early = String::from_utf8_lossy(&output.stderr).contains("NOT_FOUND");
        if !is_early || consumers.try_wait().unwrap().is_some() {
            break output;
        }
    };
    if !published.status.success() {
        consumers.kill().unwrap();
    }
    for (output, unit) in
        [(published, "confirms"), (consumers.wait_with_output().unwrap(), "deliveries")]
    {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((&report["count"], &report["unit"]), (&100.into(), &unit.into()));
    }
}
