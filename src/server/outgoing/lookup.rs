//! Finds a host's addresses by asking the name servers, one question at a time.
//!
//! The C library's resolver would block the loop, so this follows its rules without it. Nothing is
//! remembered between lookups.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use simple_dns::{CLASS, Name, Question, TYPE};

use super::dial::LoopHandle;
use super::query::{Answer, Query};
use super::resolver::Resolver;
use crate::time::Moment;

pub struct Lookup {
    host: String,
    resolver: Resolver,
    /// The first is the one being asked, in both lists.
    servers: VecDeque<SocketAddr>,
    questions: VecDeque<(Name<'static>, TYPE)>,
    tries: Tries,
    /// The query that is under way, and when to give up on it.
    query: Option<(Query, Moment)>,
    /// Whether a name had to be skipped, so that the host may exist after all.
    has_skipped_a_name: bool,
}

/// How the first question has fared so far.
#[derive(Default)]
struct Tries {
    failures: usize,
    has_had_an_answer: bool,
    needs_tcp: bool,
}

impl Lookup {
    pub fn new(host: &str, resolver: Resolver) -> Self {
        let candidates = resolver.candidates(host);
        let names = candidates.iter().filter_map(|name| Some(Name::new(name).ok()?.into_owned()));
        Self {
            host: host.into(),
            servers: resolver.servers().into(),
            questions: names.flat_map(|it| [(it.clone(), TYPE::A), (it, TYPE::AAAA)]).collect(),
            resolver,
            tries: Tries::default(),
            query: None,
            has_skipped_a_name: false,
        }
    }

    pub fn deadline(&self) -> Moment {
        self.query.as_ref().map(|&(_, deadline)| deadline).unwrap_or_default()
    }

    /// The next addresses: those of IPv4, then those of IPv6. `None` while it waits for them.
    pub fn advance(&mut self, handle: &mut LoopHandle) -> io::Result<Option<Vec<IpAddr>>> {
        while let Some((name, kind)) = self.questions.front().cloned() {
            match self
                .ask(Question::new(name.clone(), kind.into(), CLASS::IN.into(), false), handle)
            {
                Ok(None) => return Ok(None),
                Ok(Some(Answer::Addresses(addresses))) => {
                    self.next_question();
                    if !addresses.is_empty() {
                        self.questions.retain(|(other, _)| *other == name);
                        return Ok(Some(addresses));
                    }
                }
                Ok(Some(Answer::Truncated)) if !self.tries.needs_tcp => self.tries.needs_tcp = true,
                failure => self.next_server(failure.is_ok())?,
            }
        }
        Err(self.error(match self.has_skipped_a_name {
            true => "the name servers failed to find out (SERVFAIL or REFUSED)",
            false => "there is no such host",
        }))
    }

    /// Sends the question if that is still to do, and looks for the answer.
    fn ask(&mut self, question: Question, handle: &mut LoopHandle) -> io::Result<Option<Answer>> {
        let (mut query, deadline) = match self.query.take() {
            Some(under_way) => under_way,
            None => {
                let over_tcp = self.tries.needs_tcp || self.resolver.always_uses_tcp();
                let query = Query::start(self.servers[0], question, over_tcp, handle)?;
                (query, handle.now + self.resolver.timeout())
            }
        };
        match query.receive() {
            Err(error) if error.kind() == ErrorKind::WouldBlock && handle.now < deadline => {
                self.query = Some((query, deadline));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn next_server(&mut self, has_answered: bool) -> io::Result<()> {
        self.servers.rotate_left(1);
        self.tries.failures += 1;
        self.tries.has_had_an_answer |= has_answered;
        if self.tries.failures == self.resolver.attempts() * self.servers.len() {
            if !self.tries.has_had_an_answer {
                return Err(self.error("no name server of resolv.conf answers"));
            }
            // One broken search domain must not hide the host in the next.
            self.has_skipped_a_name = true;
            self.next_question();
        }
        Ok(())
    }

    fn next_question(&mut self) {
        self.questions.pop_front();
        self.tries = Tries::default();
    }

    fn error(&self, why: &str) -> io::Error {
        io::Error::other(format!("cannot look up {}: {why}", self.host))
    }
}
