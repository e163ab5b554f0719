//! A handler's answer: a response now, or work that is too long for one turn.

use serde_json::Value;

use super::Backend;
use super::http::{Failure, Response};

pub type Outcome = Result<Reply, Failure>;

pub enum Reply {
    Now(Response),
    Later(Box<dyn Job>),
}

/// The broker serves others between a job's steps, so a job holds keys, not references, and must
/// expect any of them to have become stale.
pub trait Job: Send {
    /// Does one small piece, and charges it to the work budget. `output` is kept from step to step.
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure>;
}

pub enum Step {
    Again,
    /// The broker has something else to do first.
    NextTurn,
    /// The store is busy or loading, so the next step should wait a little.
    Wait,
    Done(Response),
}

impl Step {
    pub fn done_with_json(output: &mut Vec<u8>) -> Self {
        Self::Done(Response::json(std::mem::take(output)))
    }
}

pub fn later(job: impl Job + 'static) -> Outcome {
    Ok(Reply::Later(Box::new(job)))
}

pub fn value(value: Value) -> Outcome {
    Ok(Reply::Now(Response::value(200, &value)))
}

pub fn no_content() -> Outcome {
    Ok(Reply::Now(Response::empty(204)))
}

/// The answer to a PUT.
pub fn stored(is_new: bool) -> Outcome {
    Ok(Reply::Now(Response::empty(if is_new { 201 } else { 204 })))
}

/// The answer to a DELETE.
pub fn deleted(was_there: bool) -> Outcome {
    if was_there { no_content() } else { Err(Failure::not_found()) }
}
