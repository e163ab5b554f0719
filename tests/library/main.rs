//! The broker inside a program, through the library's public surface alone.

mod link;
mod server;

use std::time::Duration;

use leveret::{Config, Delivery, Link, Queue, Server};

const PATIENCE: Duration = Duration::from_secs(60);

/// It has the durable queue `jobs`.
fn with_jobs(config: Config) -> Server {
    Server::bind(config.port(0).queue(Queue::durable("jobs"))).unwrap()
}

#[track_caller]
fn next(link: &mut Link) -> Delivery {
    link.receive(PATIENCE).unwrap().expect("a message")
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, leveret::Error>, cause: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(cause), "{cause:?} is not in {text:?}");
}
