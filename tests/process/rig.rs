//! A broker in a child process, and a client that blocks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use leveret::message::{Properties, Table, TableBuf};
use leveret::protocols::amqp::client::{Client, Event, Inbox};
use leveret::protocols::amqp::codec::Method;
use leveret::protocols::amqp::codec::method::*;
use leveret::time::Moment;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for a condition, never for a length of time.
#[track_caller]
pub fn wait_for<T>(mut observe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = observe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        sleep(Duration::from_millis(5));
    }
}

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_after("true", flags)
    }

    /// `set_up` is a shell command, such as `ulimit`, that the broker inherits from.
    pub fn start_after(set_up: &str, flags: &[&str]) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = Command::new("sh")
            .args(["-c", &format!("{set_up} && exec \"$@\""), "sh", env!("CARGO_BIN_EXE_leveret")])
            .args(["--port", "0", "--http-port", "0"])
            .args(flags)
            .env("RUST_LOG", "info")
            .stdout(Stdio::null())
            .stderr(File::create(log.path()).unwrap())
            .spawn()
            .unwrap();
        Self { child, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits until the broker is ready.
    pub fn address(&mut self) -> SocketAddr {
        wait_for(|| {
            assert_eq!(self.child.try_wait().unwrap(), None, "{}", self.log());
            let log = self.log();
            let (ready, _) = log.split_once("ready:")?.1.split_once('\n')?;
            ready.split_once("amqp://")?.1.split([' ', ',']).next()?.parse().ok()
        })
    }

    pub fn connect(&mut self) -> Connection {
        let mut connection = Connection::dial(self.address());
        connection.open();
        connection
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for(|| self.child.try_wait().unwrap())
    }

    /// A number from the kernel's `status` file for the process.
    pub fn status(&self, field: &str) -> u64 {
        let status = fs::read_to_string(self.about("status")).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Waits until the broker is seen asleep many times in a row, as one that spins never is.
    pub fn wait_until_at_rest(&self) {
        let mut streak = 0;
        wait_for(|| {
            let is_asleep = fs::read_to_string(self.about("status")).unwrap().contains("sleeping");
            streak = if is_asleep { streak + 1 } else { 0 };
            (streak == 10).then_some(())
        });
    }

    fn about(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.child.id()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A connection with one channel. It leaves Nagle's algorithm on.
pub struct Connection {
    pub socket: TcpStream,
    pub client: Client,
    inbox: Inbox,
}

impl Connection {
    /// Begins the handshake.
    pub fn dial(address: SocketAddr) -> Self {
        Self::dial_as(address, "guest:guest")
    }

    pub fn dial_as(address: SocketAddr, login: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let url = format!("amqp://{login}@localhost?heartbeat=0").parse().unwrap();
        let client = Client::new(&url, "test", Moment(0));
        let mut connection = Self { socket, client, inbox: Inbox::default() };
        connection.flush().unwrap();
        connection
    }

    pub fn open(&mut self) {
        self.expect(|event| matches!(event, Event::Opened).then_some(()));
        self.call(ChannelOpen::default());
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all(&self.client.outbox.take_bytes())
    }

    /// Sends what is waiting, and reads until `pick` takes an event.
    pub fn expect<T>(&mut self, mut pick: impl FnMut(Event) -> Option<T>) -> T {
        loop {
            while let Some(event) = self.client.next_event(&mut self.inbox).unwrap() {
                if let Some(picked) = pick(event) {
                    return picked;
                }
            }
            self.flush().unwrap();
            assert_ne!(self.inbox.read_from(&mut self.socket).unwrap().0, 0, "the broker hung up");
        }
    }

    pub fn send(&mut self, method: impl Encode) {
        self.client.send(1, method);
    }

    pub fn call(&mut self, method: impl Encode) {
        self.send(method);
        self.expect(|event| matches!(event, Event::Method(..)).then_some(()));
    }

    /// Returns how many messages are ready, or the code with which the channel was closed.
    pub fn try_declare(&mut self, declare: QueueDeclare) -> Result<u32, u16> {
        self.send(declare);
        let answer = self.expect(|event| match event {
            Event::Method(_, Method::QueueDeclareOk(ok)) => Some(Ok(ok.message_count)),
            Event::ChannelClosed(_, reason) => Some(Err(reason.code)),
            _ => None,
        });
        answer.inspect_err(|_| self.call(ChannelOpen::default()))
    }

    /// Declares a durable queue, and returns how many messages are ready in it.
    pub fn declare(&mut self, queue: &str) -> u32 {
        self.try_declare(QueueDeclare { queue, durable: true, ..Default::default() }).unwrap()
    }

    /// The message is persistent.
    pub fn publish(&mut self, queue: &str, body: &[u8]) {
        self.publish_with_headers(queue, None, body);
    }

    pub fn publish_with_key(&mut self, queue: &str, key: u64, body: &[u8]) {
        let headers = TableBuf::default().with("x-deduplication-header", key as i64);
        self.publish_with_headers(queue, Some(headers.as_table()), body);
    }

    fn publish_with_headers(&mut self, queue: &str, headers: Option<Table>, body: &[u8]) {
        let publish = BasicPublish { routing_key: queue.as_bytes(), ..Default::default() };
        let properties = Properties { delivery_mode: Some(2), headers, ..Default::default() };
        self.client.publish(1, publish, &properties.encode(), body);
    }

    /// Takes a message and does not ack it. Also says whether it was redelivered.
    pub fn get(&mut self, queue: &str) -> Option<(Vec<u8>, bool)> {
        self.send(BasicGet { queue, ..Default::default() });
        self.expect(|event| match event {
            Event::Message(message) => {
                let Method::BasicGetOk(ok) = message.method else { return None };
                Some(Some((message.body.to_vec(), ok.redelivered)))
            }
            Event::Method(_, Method::BasicGetEmpty(_)) => Some(None),
            _ => None,
        })
    }
}
