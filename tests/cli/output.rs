use std::fs::File;
use std::io::{BufRead, BufReader, PipeReader, Read, Write, pipe};
use std::net::{SocketAddr, TcpStream};
use std::process::Child;

use leveret::time::Utc;
use rustix::fs::{OFlags, fcntl_getfl};

use crate::rig::{Connection, wait_for};
use crate::{assert_says, leveret};

/// A broker whose two outputs are pipes.
struct Piped {
    child: Child,
    address: SocketAddr,
    log: BufReader<PipeReader>,
    trace: BufReader<PipeReader>,
}

impl Piped {
    fn start() -> Self {
        let ((log, stderr), (trace, stdout)) = (pipe().unwrap(), pipe().unwrap());
        let mut command = leveret(&["--in-memory", "--port", "127.0.0.1:0", "--trace"]);
        let child = command.stderr(stderr.try_clone().unwrap()).stdout(stdout).spawn().unwrap();
        let mut log = BufReader::new(log);
        let ready = line_with(&mut log, "ready:");
        assert!(!fcntl_getfl(stderr).unwrap().contains(OFlags::NONBLOCK));
        let url = ready.split_whitespace().find_map(|word| word.strip_prefix("amqp://"));
        Self { child, address: url.unwrap().parse().unwrap(), log, trace: BufReader::new(trace) }
    }

    fn connect(&self) -> Connection {
        let mut connection = Connection::dial(self.address);
        connection.open();
        connection
    }

    /// Earns a warning in the log.
    fn talk_nonsense(&self) {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.write_all(b"GET /\r\n\n").unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn line_with(reader: &mut impl BufRead, part: &str) -> String {
    reader.lines().map(Result::unwrap).find(|line| line.contains(part)).unwrap()
}

#[test]
fn the_trace_tells_a_message_s_story() {
    let mut broker = Piped::start();
    let mut client = broker.connect();
    client.declare("jobs");
    client.publish("jobs", b"resize");
    client.get("jobs");
    assert_says(&line_with(&mut broker.trace, "published"), "6 bytes");
    assert_says(&line_with(&mut broker.trace, "delivered"), "\"jobs\"");
}

#[test]
fn a_trace_that_nobody_reads_stalls_nothing_and_catches_up_later() {
    let mut broker = Piped::start();
    let mut client = broker.connect();
    client.declare("jobs");
    (0..30_000).for_each(|_| client.publish("jobs", b"resize"));
    assert_eq!(client.declare("jobs"), 30_000);
    client.get("jobs");
    assert_says(&line_with(&mut broker.trace, "lines dropped"), "faster than they were read");
    assert_says(&line_with(&mut broker.trace, "delivered"), "basic.get");
}

#[test]
fn a_log_that_nobody_reads_stalls_nothing_and_counts_what_it_drops() {
    let mut broker = Piped::start();
    (0..2000).for_each(|_| broker.talk_nonsense());
    assert_eq!(broker.connect().declare("jobs"), 0);

    rustix::io::ioctl_fionbio(broker.log.get_ref(), true).unwrap();
    let mut log = Vec::new();
    wait_for(|| {
        _ = broker.log.read_to_end(&mut log);
        broker.talk_nonsense();
        String::from_utf8_lossy(&log).contains("lines dropped").then_some(())
    });
    let is_whole = |line: &str| line.ends_with("is not AMQP 0-9-1") || line.contains("dropped");
    assert!(str::from_utf8(&log).unwrap().lines().all(is_whole));
}

#[test]
fn a_log_whose_reader_has_gone_ends_nothing() {
    let mut broker = Piped::start();
    broker.log =
        BufReader::new(std::os::fd::OwnedFd::from(File::open("/dev/null").unwrap()).into());
    broker.talk_nonsense();
    assert_eq!(broker.connect().declare("jobs"), 0);
}

#[test]
fn timestamps_know_leap_years() {
    assert_eq!(Utc(0).to_string(), "1970-01-01T00:00:00.000Z");
    assert_eq!(Utc(951_868_799_999).to_string(), "2000-02-29T23:59:59.999Z");
    assert_eq!(Utc(1_798_761_599_001).to_string(), "2026-12-31T23:59:59.001Z");
    assert_eq!(Utc(4_107_542_400_000).to_string(), "2100-03-01T00:00:00.000Z");
}

#[test]
fn a_reader_that_has_had_enough_is_no_error() {
    let commands: &[&[&str]] = &[
        &["--help"],
        &["repair", "--help"],
        #[cfg(feature = "bench")]
        &["bench", "--help"],
        #[cfg(feature = "admin")]
        &["demo", "round-robin"],
    ];
    for words in commands {
        let (_, unread) = pipe().unwrap();
        let output = leveret(words).stdout(unread).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{words:?}: {output:?}");
    }
}
