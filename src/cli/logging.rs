//! The log on standard error, filtered by `RUST_LOG`, and the trace on standard output.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use env_logger::{Builder, Env, Target};
use log::{LevelFilter, Log, Metadata, Record};

use super::non_blocking_writer::NonBlockingWriter;
use crate::broker::trace::{Event, Trace};
use crate::text::is_unprintable;
use crate::time::{Moment, Utc};

/// About a millisecond's work. The trace keeps the rest for later turns, as far as its ring goes.
const EVENTS_PER_TURN: usize = 1024;

/// How long to leave a reader who is behind.
const RETRY_TIME: Duration = Duration::from_millis(20);

/// Whether `set_level` has replaced the filter from `RUST_LOG`.
static HAS_OVERRIDE: AtomicBool = AtomicBool::new(false);

/// `env_logger` cannot change its filter, so one instance filters and another writes.
struct Logger {
    filter: env_logger::Logger,
    writer: env_logger::Logger,
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        HAS_OVERRIDE.load(Relaxed) || self.filter.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if HAS_OVERRIDE.load(Relaxed) || self.filter.matches(record) {
            self.writer.log(record);
        }
    }

    fn flush(&self) {
        self.writer.flush();
    }
}

/// Logs everything up to `level` from now on, whatever `RUST_LOG` says.
#[cfg(feature = "admin")]
pub fn set_level(level: LevelFilter) {
    HAS_OVERRIDE.store(true, Relaxed);
    log::set_max_level(level);
}

pub fn start() -> io::Result<()> {
    let filter = Builder::from_env(Env::default().default_filter_or("info")).build();
    let mut builder = Builder::new();
    builder.filter_level(LevelFilter::Trace);
    builder.target(Target::Pipe(Box::new(NonBlockingWriter::new(io::stderr().as_fd())?)));
    builder.format(|out, record| {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        write!(out, "{} {:<5} ", Utc(wall), record.level())?;
        // Clients choose the names in a message, and must not be able to forge a line.
        for character in record.args().to_string().chars() {
            match is_unprintable(character) {
                true => write!(out, "{}", character.escape_default())?,
                false => write!(out, "{character}")?,
            }
        }
        writeln!(out)
    });
    log::set_max_level(filter.filter());
    log::set_boxed_logger(Box::new(Logger { filter, writer: builder.build() }))
        .map_err(io::Error::other)
}

/// Prints a line for each of the broker's decisions.
pub struct Tracer {
    writer: NonBlockingWriter,
    position: u64,
}

impl Tracer {
    pub fn start(trace: &mut Trace, with_frames: bool) -> io::Result<Self> {
        trace.listen_until(Moment(u64::MAX));
        if with_frames {
            trace.listen_to_wire_until(Moment(u64::MAX));
        }
        Ok(Self { writer: NonBlockingWriter::new(io::stdout().as_fd())?, position: trace.end() })
    }

    /// Returns how soon to call again, if there is more to print.
    pub fn print(&mut self, trace: &Trace) -> Option<Duration> {
        if !self.writer.send_unsent() {
            return Some(RETRY_TIME); // Meanwhile the events wait in the ring.
        }
        let (missed, events) = trace.since(self.position);
        self.writer.note_dropped(missed);
        self.position += missed;
        let mut lines = Vec::new();
        for Event { wall, vhost, transition } in events.take(EVENTS_PER_TURN) {
            _ = match vhost.as_ref().filter(|name| &***name != "/") {
                Some(vhost) => writeln!(lines, "{} in {vhost:?}: {transition}", Utc(*wall)),
                None => writeln!(lines, "{} {transition}", Utc(*wall)),
            };
            self.position += 1;
        }
        self.writer.send(&lines);
        (!lines.is_empty()).then_some(Duration::ZERO)
    }
}
