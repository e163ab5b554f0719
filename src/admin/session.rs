//! One HTTP connection, from a request's first byte to its response's last.
//!
//! It handles one request at a time, and reads nothing while it works. So a job always runs to its
//! end, even for a client that has gone, and never leaves a message half moved.

use std::mem;
use std::time::Duration;

use super::Backend;
use super::auth;
use super::call::Call;
use super::http::{Failure, Request, Response};
use super::job::{Job, Outcome, Reply, Step};
use crate::broker::Broker;
use crate::outbox::Outbox;
use crate::store::SyncPoint;
use crate::time::Moment;
use crate::transport::{Consumed, Next, Peer};

/// How long a client may keep the broker waiting, and how long if others want its place.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_IN_A_CROWD: Duration = Duration::from_secs(1);

/// How long a body may take to come or to go, however steadily it does.
const LONGEST_TRANSFER: Duration = Duration::from_secs(120);

/// How soon a job that waits for the store tries again.
const RETRY: Duration = Duration::from_millis(1);

/// How much of a response is copied out at a time.
const PIECE: usize = 512 << 10;

enum State {
    AwaitingHead,
    /// The body of a request that is refused is counted, but not kept.
    AwaitingBody {
        missing: usize,
        admission: Result<(), Failure>,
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
    Closed,
}

pub struct Session {
    pub(super) outbox: Outbox,
    peer: Peer,
    state: State,
    /// The one being received or answered.
    request: Request,
    /// Whether its route may change something, so that the response must wait for the disk.
    changes: bool,
    last_progress: Moment,
    transfer_began: Moment,
}

impl Session {
    pub(super) fn new(peer: Peer, now: Moment) -> Self {
        let (outbox, request) = Default::default();
        let (state, last_progress, transfer_began) = (State::AwaitingHead, now, now);
        Self { outbox, peer, state, request, changes: false, last_progress, transfer_began }
    }

    pub(super) fn handle_input(
        &mut self,
        input: &[u8],
        is_crowded: bool,
        backend: &mut Backend,
    ) -> Consumed {
        let mut bytes = 0;
        if let State::AwaitingHead = self.state {
            bytes += self.handle_head(input, backend);
            self.request.keeps_alive &= !is_crowded; // Others are waiting for its place.
        }
        bytes += self.handle_body(&input[bytes..], backend);
        match self.state {
            State::AwaitingHead | State::AwaitingBody { .. } => {
                Consumed { bytes, next: Next::MoreInput }
            }
            _ => Consumed { bytes, next: Next::Resumed },
        }
    }

    fn handle_head(&mut self, input: &[u8], backend: &mut Backend) -> usize {
        match Request::parse(input) {
            Ok(None) => 0,
            Ok(Some((mut request, size))) => {
                let admission = auth::authorize(&request, &self.peer, backend.broker).map(drop);
                match (request.header("expect"), &admission) {
                    (None, _) => {}
                    (Some(_), Ok(_)) => self.outbox.raw(b"HTTP/1.1 100 Continue\r\n\r\n"),
                    // The body may or may not follow, so nothing more can be made out.
                    (Some(_), Err(_)) => (request.body_size, request.keeps_alive) = (0, false),
                }
                self.state = State::AwaitingBody { missing: request.body_size, admission };
                (self.request, self.transfer_began) = (request, backend.broker.context.now.moment);
                size
            }
            Err(failure) => {
                self.request = Request::default(); // Which asks for the connection to be closed.
                self.respond(Err(failure), backend.broker);
                input.len()
            }
        }
    }

    fn handle_body(&mut self, input: &[u8], backend: &mut Backend) -> usize {
        let State::AwaitingBody { missing, admission } = &mut self.state else { return 0 };
        let piece = &input[..input.len().min(*missing)];
        *missing -= piece.len();
        if admission.is_ok() && self.request.body.len() + piece.len() > backend.room {
            (*admission, self.request.body) = (Err(Failure::out_of_memory()), Vec::new());
        }
        if admission.is_ok() {
            self.request.body.extend_from_slice(piece);
            self.last_progress = backend.broker.context.now.moment;
        }
        if *missing == 0
            && let State::AwaitingBody { admission, .. } =
                mem::replace(&mut self.state, State::Closed)
        {
            match admission.and_then(|()| self.call(backend)) {
                Ok(Reply::Later(job)) => {
                    self.state = State::Working { job, output: Vec::new(), due: Moment::default() };
                }
                Ok(Reply::Now(response)) => self.respond(Ok(response), backend.broker),
                Err(failure) => self.respond(Err(failure), backend.broker),
            }
        }
        piece.len()
    }

    /// The caller may have lost its rights while the body came, so it passes the gate again.
    fn call(&mut self, backend: &mut Backend) -> Outcome {
        let admission = auth::authorize(&self.request, &self.peer, backend.broker)?;
        self.changes = !admission.route.is_read_only;
        Call::run(admission, &self.request, backend)
    }

    /// When `advance` is next due.
    pub(super) fn deadline(&self, broker: &Broker, is_crowded: bool) -> Option<Moment> {
        let silence = self.last_progress + if is_crowded { PATIENCE_IN_A_CROWD } else { PATIENCE };
        match &self.state {
            State::Working { due, .. } => Some(*due),
            State::Saving { point, .. } => {
                let context = &broker.context;
                let is_saved = context.store.synced() >= *point && context.agenda.chores.is_empty();
                is_saved.then(Moment::default)
            }
            State::AwaitingBody { .. } | State::Sending { .. } => {
                Some(silence.min(self.transfer_began + LONGEST_TRANSFER))
            }
            State::AwaitingHead | State::Closed => Some(silence),
        }
    }

    pub(super) fn advance(&mut self, backend: &mut Backend) {
        match mem::replace(&mut self.state, State::Closed) {
            State::Working { job, output, .. } => self.work(job, output, backend),
            State::Saving { response, .. } => {
                self.send(response, backend.broker.context.now.moment)
            }
            _ => {} // The client's time is up.
        }
    }

    fn work(&mut self, mut job: Box<dyn Job>, mut output: Vec<u8>, backend: &mut Backend) {
        let now = backend.broker.context.now.moment;
        let due = loop {
            match job.step(backend, &mut output) {
                Ok(Step::Again) if backend.broker.context.agenda.budget.is_spent() => break now,
                Ok(Step::Again) => {}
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
            Ok(response) if self.changes => {
                self.state = State::Saving { response, point: broker.context.store.barrier() };
            }
            Ok(response) => self.send(response, broker.context.now.moment),
            Err(failure) => self.send(failure.response(&self.request), broker.context.now.moment),
        }
    }

    fn send(&mut self, response: Response, now: Moment) {
        self.outbox.raw(response.head(self.request.keeps_alive).as_bytes());
        let body = if self.request.method == "HEAD" { Vec::new() } else { response.body };
        (self.state, self.transfer_began) = (State::Sending { body, sent: 0 }, now);
        self.handle_written(now);
    }

    /// Tops up the outbox. Returns whether the response has gone, so that input is wanted again.
    pub(super) fn handle_written(&mut self, now: Moment) -> bool {
        let State::Sending { body, sent } = &mut self.state else { return false };
        self.last_progress = now;
        let end = body.len().min(*sent + PIECE.saturating_sub(self.outbox.len()));
        self.outbox.raw(&body[mem::replace(sent, end)..end]);
        if !self.outbox.is_empty() {
            return false;
        }
        self.outbox = Outbox::default();
        self.state = if self.request.keeps_alive { State::AwaitingHead } else { State::Closed };
        true
    }

    /// Closes the connection, once any job is done.
    pub(super) fn close(&mut self) {
        self.request.keeps_alive = false;
        if !matches!(self.state, State::Working { .. }) {
            self.state = State::Closed;
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    pub(super) fn buffered(&self) -> usize {
        self.request.body.len()
            + match &self.state {
                State::Working { output: bytes, .. } | State::Sending { body: bytes, .. } => {
                    bytes.len()
                }
                State::Saving { response, .. } => response.body.len(),
                _ => 0,
            }
    }
}
