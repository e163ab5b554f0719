//! Asking name servers for a host's addresses, one question at a time, over UDP.
//!
//! The C library's resolver would block the loop. Each question has a socket and a random id of its
//! own, and only the server that was asked can answer it. Nothing is remembered between lookups.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use mio::Interest;
use mio::net::UdpSocket;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};

use super::dial::Watcher;
use super::resolver::Resolver;
use crate::time::Moment;

const ANSWER_TIME: Duration = Duration::from_secs(2);
/// How often each server is asked the same question.
const ROUNDS: usize = 2;
/// The most that a server sends over UDP unless it is offered more.
const MAX_ANSWER: usize = 512;
/// How many datagrams that answer something else are passed over.
const MAX_STRAYS: usize = 16;

pub struct Lookup {
    host: String,
    servers: Vec<SocketAddr>,
    /// The first is the one being asked.
    questions: VecDeque<(String, TYPE)>,
    failures: usize,
    asked: Option<Asked>,
}

struct Asked {
    socket: UdpSocket,
    id: u16,
    deadline: Moment,
}

impl Lookup {
    pub fn new(host: &str, resolver: Resolver) -> Self {
        let names = resolver.candidates(host).into_iter();
        let questions = names.flat_map(|name| [(name.clone(), TYPE::A), (name, TYPE::AAAA)]);
        let (host, questions) = (host.into(), questions.collect());
        Self { host, servers: resolver.servers, questions, failures: 0, asked: None }
    }

    pub fn deadline(&self) -> Moment {
        self.asked.as_ref().map(|asked| asked.deadline).unwrap_or_default()
    }

    /// The next addresses: those of IPv4, then those of IPv6. `None` while it waits for them.
    pub fn advance(&mut self, watcher: &mut Watcher) -> io::Result<Option<Vec<IpAddr>>> {
        while let Some((name, kind)) = self.questions.front().cloned() {
            if self.failures == ROUNDS * self.servers.len() {
                return Err(self.error("no name server of resolv.conf answers"));
            }
            let question = Question::new(
                Name::new(&name).map_err(|_| self.error("it is not a host name"))?,
                kind.into(),
                CLASS::IN.into(),
                false,
            );
            match self.exchange(question, watcher) {
                Ok(None) => return Ok(None),
                Ok(Some(addresses)) => {
                    self.questions.pop_front();
                    // The server that answered is the first to be asked again.
                    let answered = std::mem::take(&mut self.failures) % self.servers.len();
                    self.servers.rotate_left(answered);
                    if !addresses.is_empty() {
                        self.questions.retain(|(other, _)| *other == name);
                        return Ok(Some(addresses));
                    }
                }
                Err(_) => self.failures += 1,
            }
        }
        Err(self.error("there is no such host"))
    }

    fn exchange(
        &mut self,
        question: Question,
        watcher: &mut Watcher,
    ) -> io::Result<Option<Vec<IpAddr>>> {
        let asked = match self.asked.take() {
            Some(asked) => asked,
            None => ask(self.servers[self.failures % self.servers.len()], &question, watcher)?,
        };
        let mut buffer = [0; MAX_ANSWER];
        for _ in 0..MAX_STRAYS {
            let size = match asked.socket.recv(&mut buffer) {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock && watcher.now < asked.deadline =>
                {
                    self.asked = Some(asked);
                    return Ok(None);
                }
                result => result?,
            };
            if let Ok(answer) = Packet::parse(&buffer[..size])
                && answer.id() == asked.id
                && answer.has_flags(PacketFlag::RESPONSE)
            {
                return addresses(&answer).map(Some);
            }
        }
        Err(ErrorKind::InvalidData.into())
    }

    fn error(&self, why: &str) -> io::Error {
        io::Error::other(format!("cannot look up {}: {why}", self.host))
    }
}

fn ask(server: SocketAddr, question: &Question, watcher: &mut Watcher) -> io::Result<Asked> {
    let [high, low, ..] = watcher.random.bytes();
    let mut packet = Packet::new_query(u16::from_be_bytes([high, low]));
    packet.set_flags(PacketFlag::RECURSION_DESIRED);
    packet.questions.push(question.clone());
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let mut socket = UdpSocket::bind(SocketAddr::new(any, 0))?;
    socket.connect(server)?;
    watcher.watch(&mut socket, Interest::READABLE)?;
    socket.send(&packet.build_bytes_vec().map_err(io::Error::other)?)?;
    Ok(Asked { socket, id: packet.id(), deadline: watcher.now + ANSWER_TIME })
}

/// The server has followed any aliases, so every address in its answer is the host's.
fn addresses(answer: &Packet) -> io::Result<Vec<IpAddr>> {
    if !matches!(answer.rcode(), RCODE::NoError | RCODE::NameError) {
        return Err(ErrorKind::InvalidData.into());
    }
    let addresses = answer.answers.iter().filter_map(|record| match &record.rdata {
        RData::A(record) => Some(Ipv4Addr::from(record.address).into()),
        RData::AAAA(record) => Some(Ipv6Addr::from(record.address).into()),
        _ => None,
    });
    Ok(addresses.collect())
}
