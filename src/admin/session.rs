//! One HTTP connection, from a request's first byte to its response's last.
//!
//! It handles one request at a time, and reads nothing while it works. So a job always runs to its
//! end, even for a client that has gone, and never leaves a message half moved.

use std::mem;
use std::time::Duration;

use super::Backend;
use super::auth::{self, Authorized};
use super::body::BodyReader;
use super::call::Call;
use super::http::{Failure, MAX_HEAD_SIZE, Request, Response};
use super::job::{Job, Reply, Step};
use crate::broker::Broker;
use crate::broker::definitions::access::Identity;
use crate::outbox::Outbox;
use crate::store::SyncPoint;
use crate::time::Moment;
use crate::transport::{Consumed, Next, Peer};

/// How long a client may be silent, and how long once all connection slots are in use.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const IDLE_TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(1);

/// How long one request body or one response may take, even if it never pauses.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);

/// How soon a job that waits for the store tries again.
const RETRY: Duration = Duration::from_millis(1);

/// How much of a response is copied to the outbox at a time.
const PIECE: usize = 512 << 10;

enum State {
    AwaitingHead,
    /// `max_size` is an error once the request is refused. The rest of its body is then read and
    /// discarded, since many clients do not read a response before they have sent everything.
    AwaitingBody {
        reader: BodyReader,
        max_size: Result<usize, Failure>,
    },
    Working {
        job: Box<dyn Job>,
        output: Vec<u8>,
        due: Moment,
    },
    /// The change is made. Its response waits for `point`, and for the chores that it caused.
    Saving {
        response: Response,
        point: SyncPoint,
    },
    Sending {
        body: Vec<u8>,
        sent: usize,
    },
    /// A WebSocket handshake is accepted. Once the response is sent, the socket leaves with this peer.
    Upgrading(Peer),
    Closed,
}

/// The result of reading input. It is `Ok(None)` until a request is complete, and then holds its
/// authorization or refusal. The outer error is one after which the connection must close.
type Received = Result<Option<Result<Authorized, Failure>>, Failure>;

pub struct Session {
    pub(super) outbox: Outbox,
    pub(super) peer: Peer,
    state: State,
    /// The request that is being received or answered.
    request: Request,
    /// Who made the last request that came with valid credentials.
    user: Option<Identity>,
    /// Whether the request may change something, so that its response must wait for the disk.
    needs_sync: bool,
    last_progress: Moment,
    transfer_began: Moment,
}

impl Session {
    pub(super) fn new(peer: Peer, now: Moment) -> Self {
        Self {
            outbox: Outbox::default(),
            user: peer.is_trusted().then_some(Identity::Host),
            peer,
            state: State::AwaitingHead,
            request: Request::default(),
            needs_sync: false,
            last_progress: now,
            transfer_began: now,
        }
    }

    /// `is_full` says that all connection slots are in use.
    pub(super) fn handle_input(
        &mut self,
        input: &[u8],
        is_full: bool,
        backend: &mut Backend,
    ) -> Consumed {
        let mut rest = input;
        let outcome = match self.state {
            State::AwaitingHead => self.read_head(&mut rest, is_full, backend),
            _ => self.read_body(&mut rest, backend),
        };
        // After malformed input, nobody knows where the next request starts. And a client that has
        // not logged in may not leave a long pipeline of requests in the broker's memory.
        if outcome.is_err() || (self.user.is_none() && rest.len() > MAX_HEAD_SIZE) {
            (rest, self.request.keeps_alive) = (&[], false);
        }
        match outcome.unwrap_or_else(|malformed| Some(Err(malformed))) {
            Some(Ok(authorized)) => self.run_handler(authorized, backend),
            Some(Err(refusal)) => self.respond(Err(refusal), backend.broker),
            None => {}
        }
        let wants_input = matches!(self.state, State::AwaitingHead | State::AwaitingBody { .. });
        let next = if wants_input { Next::MoreInput } else { Next::Resumed };
        Consumed { bytes: input.len() - rest.len(), next }
    }

    fn read_head(&mut self, input: &mut &[u8], is_full: bool, backend: &mut Backend) -> Received {
        let Some((request, size)) = Request::parse(input)? else { return Ok(None) };
        (self.request, *input) = (request, &input[size..]);
        self.request.keeps_alive &= !is_full; // Others are waiting for its slot.
        self.transfer_began = backend.broker.now().moment;

        if backend.node.websockets.claims(&self.request, &self.peer) {
            let (response, peer) = backend.node.websockets.accept(&self.request, &self.peer)?;
            self.outbox.raw(response.head(true).as_bytes());
            self.state = State::Upgrading(peer);
            return Ok(None);
        }
        let reader = BodyReader::new(&self.request)?;
        let authorized = self.authorize(backend);
        if reader == BodyReader::DONE {
            return Ok(Some(authorized));
        }
        let mut max_size = authorized.and_then(|authorized| match authorized.max_body_size() {
            max if reader.announced() > max as u64 => Err(Failure::body_too_large(max)),
            max => Ok(max),
        });
        if self.request.header("expect").is_some() {
            // A refused client may or may not send the body anyway, so its connection must close.
            max_size = Ok(max_size?);
            self.outbox.raw(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
        self.state = State::AwaitingBody { reader, max_size };
        self.read_body(input, backend)
    }

    fn read_body(&mut self, input: &mut &[u8], backend: &mut Backend) -> Received {
        let State::AwaitingBody { reader, max_size } = &mut self.state else { return Ok(None) };
        while let Some(data) = reader.read(input)? {
            let Ok(max) = *max_size else { continue };
            let size = self.request.body.len() + data.len();
            if size <= max.min(backend.max_bytes) {
                self.request.body.extend_from_slice(data);
                self.last_progress = backend.broker.now().moment;
            } else {
                let is_too_large = size > max;
                let refusal = if is_too_large {
                    Failure::body_too_large(max)
                } else {
                    Failure::out_of_memory()
                };
                (*max_size, self.request.body) = (Err(refusal), Vec::new());
            }
        }
        if *reader != BodyReader::DONE {
            return Ok(None);
        }
        // The caller may have lost its rights while the body arrived.
        Ok(Some(mem::replace(max_size, Ok(0)).and_then(|_| self.authorize(backend))))
    }

    fn authorize(&mut self, backend: &mut Backend) -> Result<Authorized, Failure> {
        let authorized = auth::authorize(&self.request, &self.peer, backend.broker)?;
        if authorized.caller.is_logged_in() {
            self.user = Some(authorized.caller.0.clone());
        }
        Ok(authorized)
    }

    fn run_handler(&mut self, authorized: Authorized, backend: &mut Backend) {
        self.needs_sync = !authorized.route.is_read_only;
        match Call::run(authorized, &self.request, backend) {
            Ok(Reply::Later(job)) => {
                self.state = State::Working { job, output: Vec::new(), due: Moment::default() };
            }
            Ok(Reply::Now(response)) => self.respond(Ok(response), backend.broker),
            Err(failure) => self.respond(Err(failure), backend.broker),
        }
    }

    /// When `advance` is next due.
    pub(super) fn deadline(&self, broker: &Broker, is_full: bool) -> Option<Moment> {
        let is_hurried = is_full && !self.is_trusted();
        let silence =
            self.last_progress + if is_hurried { IDLE_TIMEOUT_WHEN_FULL } else { IDLE_TIMEOUT };
        match &self.state {
            State::Working { due, .. } => Some(*due),
            State::Saving { point, .. } => {
                let is_saved = broker.synced() >= *point && !broker.has_background_work();
                is_saved.then(Moment::default)
            }
            State::AwaitingBody { .. } | State::Sending { .. } => {
                Some(silence.min(self.transfer_began + TRANSFER_TIMEOUT))
            }
            State::AwaitingHead | State::Upgrading(_) | State::Closed => Some(silence),
        }
    }

    pub(super) fn advance(&mut self, backend: &mut Backend) {
        match mem::replace(&mut self.state, State::Closed) {
            State::Working { job, output, .. } => self.work(job, output, backend),
            State::Saving { response, .. } => self.send(response, backend.broker.now().moment),
            _ => {} // The client's time is up.
        }
    }

    fn work(&mut self, mut job: Box<dyn Job>, mut output: Vec<u8>, backend: &mut Backend) {
        let now = backend.broker.now().moment;
        let due = loop {
            match job.step(backend, &mut output) {
                Ok(Step::Again) if backend.broker.budget().is_spent() => break now,
                Ok(Step::Again) => {}
                Ok(Step::NextTurn) => break now,
                Ok(Step::Wait) => break now + RETRY,
                Ok(Step::Done(response)) => return self.respond(Ok(response), backend.broker),
                Err(failure) => return self.respond(Err(failure), backend.broker),
            }
        };
        self.state = State::Working { job, output, due };
    }

    fn respond(&mut self, outcome: Result<Response, Failure>, broker: &mut Broker) {
        self.request.body = Vec::new();
        match outcome {
            Ok(response) if self.needs_sync => {
                self.state = State::Saving { response, point: broker.request_sync() };
            }
            Ok(response) => self.send(response, broker.now().moment),
            Err(failure) => {
                self.outbox.delay_until(failure.not_before);
                self.send(failure.response(&self.request), broker.now().moment);
            }
        }
    }

    fn send(&mut self, response: Response, now: Moment) {
        self.outbox.raw(response.head(self.request.keeps_alive).as_bytes());
        let body = if self.request.method == "HEAD" { Vec::new() } else { response.body };
        (self.state, self.transfer_began) = (State::Sending { body, sent: 0 }, now);
        self.handle_written(now);
    }

    /// Refills the outbox. Returns whether the whole response is sent, so that input is wanted again.
    pub(super) fn handle_written(&mut self, now: Moment) -> bool {
        let State::Sending { body, sent } = &mut self.state else { return false };
        self.last_progress = now;
        let end = body.len().min(*sent + PIECE.saturating_sub(self.outbox.len()));
        self.outbox.raw(&body[mem::replace(sent, end)..end]);
        if !self.outbox.is_empty() {
            return false;
        }
        self.outbox = Outbox::default();
        self.state = if mem::take(&mut self.request).keeps_alive {
            State::AwaitingHead
        } else {
            State::Closed
        };
        true
    }

    /// Closes the connection, once any job is done.
    pub(super) fn close(&mut self) {
        self.request.keeps_alive = false;
        if !matches!(self.state, State::Working { .. }) {
            self.state = State::Closed;
        }
    }

    pub(super) fn take_upgrade(&mut self) -> Option<Peer> {
        let State::Upgrading(peer) = &mut self.state else { return None };
        let peer = self.outbox.is_empty().then(|| mem::take(peer))?;
        self.state = State::Closed;
        Some(peer)
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// Whether it came through `ctl.sock`, or from within the process.
    pub(super) fn is_trusted(&self) -> bool {
        self.peer.is_trusted()
    }

    /// `None` until a request on this connection has had valid credentials.
    pub(super) fn user(&self) -> Option<&Identity> {
        self.user.as_ref()
    }

    /// The bytes that its request body and its response hold.
    pub(super) fn buffered(&self) -> usize {
        self.request.body.capacity()
            + match &self.state {
                State::Working { output: bytes, .. } | State::Sending { body: bytes, .. } => {
                    bytes.len()
                }
                State::Saving { response, .. } => response.body.len(),
                _ => 0,
            }
    }
}
