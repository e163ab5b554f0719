//! Running the broker as a process: signals, the descriptor limit, and saying that it is ready.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::logging::{self, Tracer};
use super::settings::{self, Settings};
use super::{Outcome, VERSION};
use crate::{Handle, Server};

pub fn run(arguments: &[String]) -> Outcome {
    let matches = super::parse(&settings::options(), arguments)?;
    if matches.opt_present("help") {
        return Ok(write!(io::stdout(), "{}{}", super::usage(), settings::help())?);
    }
    if matches.opt_present("version") {
        return Ok(writeln!(io::stdout(), "leveret {VERSION}")?);
    }
    logging::start()?;
    crate::server::raise_descriptor_limit();
    let Settings { config, traces, traces_frames, .. } = Settings::gather(&matches)?;
    match &config.data_dir {
        Some(directory) => log::info!("the data directory is {}", directory.display()),
        None => log::warn!("in memory: nothing is kept across a restart, confirmed or not"),
    }
    let mut server = Server::bind(config)?;
    let is_hung_up = catch_signals(&server.handle())?;
    let mut tracer = (traces || traces_frames)
        .then(|| Tracer::start(server.trace(), traces_frames))
        .transpose()?;
    log::info!("Leveret {VERSION} ready: {}", server.urls().join(" "));
    notify("READY=1");

    let mut is_behind = false;
    while !server.is_stopping() {
        server.turn(is_behind.then_some(Duration::ZERO))?;
        is_behind = tracer.as_mut().is_some_and(|tracer| tracer.print(server.trace()));
        if is_hung_up.load(SeqCst) && is_hung_up.swap(false, SeqCst) {
            match server.reload_certificates() {
                Ok(()) => log::info!("SIGHUP: any TLS files have been read again"),
                Err(error) => log::error!("{error}; the old certificate stays in use"),
            }
        }
    }
    notify("STOPPING=1");
    server.shut_down()?;
    log::info!("stopped");
    Ok(())
}

/// Each signal sets a flag and wakes the loop. Returns SIGHUP's flag.
fn catch_signals(handle: &Handle) -> io::Result<Arc<AtomicBool>> {
    let (is_stopping, is_hung_up) = (&handle.is_stopping, Arc::default());
    for (signal, flag) in [(SIGTERM, is_stopping), (SIGINT, is_stopping), (SIGHUP, &is_hung_up)] {
        signal_hook::flag::register(signal, flag.clone())?;
        signal_hook::low_level::pipe::register(signal, handle.bell.rope.try_clone()?)?;
    }
    Ok(is_hung_up)
}

/// Tells systemd, if it has asked.
fn notify(state: &str) {
    let send = |name: &OsStr| {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to_addr(state.as_bytes(), &socket_address(name)?)
    };
    if let Some(Err(error)) = std::env::var_os("NOTIFY_SOCKET").map(|name| send(&name)) {
        log::warn!("cannot notify the service manager: {error}");
    }
}

fn socket_address(name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}
