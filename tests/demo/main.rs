//! The harness, the scenes that play on it, and the pages that teach from them.

mod course;
mod harness;
mod pages;
mod scenes;
mod tracing;
