//! The stage, the scenes that play on it, and the pages that teach from them.

mod course;
mod pages;
mod scenes;
mod stage;
mod tracing;
