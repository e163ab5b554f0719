//! The broker's promises, in a client's words, with no socket and no sleep.

mod access;
#[cfg(feature = "amqp10")]
mod amqp10;
mod backpressure;
mod clock;
mod crowds;
mod damage;
mod dead_letters;
mod deduplication;
mod delays;
mod durability;
mod expiry;
mod limits;
mod liveness;
mod memory;
mod neighbours;
mod patterns;
mod policies;
mod priorities;
mod retries;
mod routing;
mod slices;
#[cfg(feature = "stomp")]
mod stomp;
mod streams;
mod throttle;
mod unattended;
mod wire;
mod work_queue;
mod world;
