//! One question to one name server, over UDP or TCP.
//!
//! Each has a socket and a random id of its own, so only the server that was asked can answer it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use mio::Interest;
use mio::net::{TcpStream, UdpSocket};
use simple_dns::rdata::RData;
use simple_dns::{Packet, PacketFlag, Question, RCODE};

use super::dial::LoopHandle;

/// The most that a server sends over UDP unless it is offered more.
const MAX_DATAGRAM: usize = 512;
/// Over TCP a message has its length in front, in two bytes.
const MAX_FRAMED: u64 = 2 + u16::MAX as u64;
/// How many datagrams that answer something else are passed over.
const MAX_STRAYS: usize = 16;
const HEADER_SIZE: usize = 12;

pub enum Answer {
    /// Empty if there is no such name, or it has no address of this kind.
    Addresses(Vec<IpAddr>),
    /// It does not fit in a datagram.
    Truncated,
    /// The server could not find out, or would not say.
    Failed,
}

pub struct Query {
    id: u16,
    transport: Transport,
}

enum Transport {
    Udp(UdpSocket),
    Tcp { stream: TcpStream, unsent: Vec<u8>, received: Vec<u8> },
}

impl Query {
    pub fn start(
        server: SocketAddr,
        question: Question,
        over_tcp: bool,
        handle: &mut LoopHandle,
    ) -> io::Result<Self> {
        let [high, low, ..] = handle.random.bytes();
        let mut packet = Packet::new_query(u16::from_be_bytes([high, low]));
        packet.set_flags(PacketFlag::RECURSION_DESIRED);
        packet.questions.push(question);
        let bytes = packet.build_bytes_vec().map_err(io::Error::other)?;
        let transport = if over_tcp {
            let mut stream = TcpStream::connect(server)?;
            handle.watch(&mut stream, Interest::READABLE | Interest::WRITABLE)?;
            let unsent = [&(bytes.len() as u16).to_be_bytes()[..], &bytes].concat();
            Transport::Tcp { stream, unsent, received: Vec::new() }
        } else {
            let any: IpAddr = match server {
                SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
            };
            let mut socket = UdpSocket::bind(SocketAddr::new(any, 0))?;
            socket.connect(server)?;
            handle.watch(&mut socket, Interest::READABLE)?;
            socket.send(&bytes)?;
            Transport::Udp(socket)
        };
        Ok(Self { id: packet.id(), transport })
    }

    /// Fails with `WouldBlock` until the answer is there.
    pub fn receive(&mut self) -> io::Result<Answer> {
        match &mut self.transport {
            Transport::Udp(socket) => {
                let mut buffer = [0; MAX_DATAGRAM];
                for _ in 0..MAX_STRAYS {
                    let size = socket.recv(&mut buffer)?;
                    if let Some(answer) = parse_answer(&buffer[..size], self.id) {
                        return Ok(answer);
                    }
                }
                Err(ErrorKind::InvalidData.into())
            }
            Transport::Tcp { stream, unsent, received } => {
                while !unsent.is_empty() {
                    let count = stream.write(unsent).map_err(|error| match error.kind() {
                        ErrorKind::NotConnected => ErrorKind::WouldBlock.into(),
                        _ => error,
                    })?;
                    unsent.drain(..count);
                }
                let read = stream.take(MAX_FRAMED - received.len() as u64).read_to_end(received);
                let message = received.split_first_chunk().and_then(|(&length, rest)| {
                    parse_answer(rest.get(..u16::from_be_bytes(length).into())?, self.id)
                });
                message.ok_or_else(|| read.err().unwrap_or(ErrorKind::InvalidData.into()))
            }
        }
    }
}

/// `None` if `message` is no answer to the query `id`.
fn parse_answer(message: &[u8], id: u16) -> Option<Answer> {
    use simple_dns::header_buffer as header;
    // A truncated message may end in the middle of a record, so the header is read by itself.
    let start = message.get(..HEADER_SIZE)?;
    if header::id(start).ok()? != id || !header::has_flags(start, PacketFlag::RESPONSE).ok()? {
        return None;
    }
    if header::has_flags(start, PacketFlag::TRUNCATION).ok()? {
        return Some(Answer::Truncated);
    }
    let packet = Packet::parse(message).ok()?;
    // The server has followed any aliases, so every address in its answer is the host's.
    let addresses = packet.answers.iter().filter_map(|record| match &record.rdata {
        RData::A(record) => Some(Ipv4Addr::from(record.address).into()),
        RData::AAAA(record) => Some(Ipv6Addr::from(record.address).into()),
        _ => None,
    });
    Some(match packet.rcode() {
        RCODE::NoError | RCODE::NameError => Answer::Addresses(addresses.collect()),
        _ => Answer::Failed,
    })
}
