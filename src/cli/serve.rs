//! Running the broker as a process: signals, the descriptor limit, and saying that it is ready.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::heap::HeapTrimmer;
use super::logging::{self, Tracer};
use super::settings::{self, Settings};
use super::{Outcome, VERSION};
use crate::tls::Acceptor;
use crate::{Config, ErrorKind, Server};

pub fn run(arguments: &[String]) -> Outcome {
    let matches = super::parse(&settings::options(), arguments)?;
    if matches.opt_present("help") {
        return super::print(&(super::usage() + &settings::help()));
    }
    if matches.opt_present("version") {
        return super::print(&format!("leveret {VERSION}"));
    }
    logging::start()?;
    crate::server::raise_descriptor_limit();
    let mut settings = Settings::gather(&matches)?;
    refuse_shared_ports(&mut settings.config)?;
    if matches.opt_present("check-config") {
        return check(settings);
    }
    let Settings { mut config, traces, traces_frames, .. } = settings;
    let picks_a_port = config.services_mut().any(|service| service.picks_a_port());
    match &config.data_dir {
        Some(directory) => log::info!("the data directory is {}", directory.display()),
        None => log::warn!("in memory: nothing is kept across a restart, confirmed or not"),
    }
    let mut server = Server::bind(config).map_err(|error| match error.kind() {
        ErrorKind::DataDirectoryInUse => format!("{error} with --data-dir"),
        _ => error.to_string(),
    })?;
    #[cfg(feature = "admin")]
    if let Err(error) = settings.definitions.import(&mut server) {
        server.abandon_start();
        return Err(error.into());
    }
    #[cfg(feature = "admin")]
    server.event_loop.allow_setting_log_level(logging::set_level);
    let mut signals = Signals::catch(&server)?;
    let mut tracer = (traces || traces_frames)
        .then(|| Tracer::start(server.event_loop.node.broker.trace_mut(), traces_frames))
        .transpose()?;
    log::info!("Leveret {VERSION} ready: {}", server.urls().join(" "));
    if picks_a_port {
        super::print(&server.urls().join(" "))?; // For the program that started us.
    }
    notify("READY=1");

    let mut timeout = None;
    let mut trimmer = HeapTrimmer::new(server.event_loop.node.broker.memory());
    while !server.is_stopping() {
        server.turn(timeout)?;
        trimmer.after_turn(server.event_loop.node.broker.memory());
        timeout =
            tracer.as_mut().and_then(|tracer| tracer.print(server.event_loop.node.broker.trace()));
        if signals.take_hang_up() {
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

/// Without this, a start would blame another program for the port, and a check would miss it.
fn refuse_shared_ports(config: &mut Config) -> Outcome {
    let (bind, mut taken) = (config.bind.clone(), Vec::new());
    for address in config.services_mut().flat_map(|service| service.fixed_addresses(&bind)) {
        let overlaps = |other: &&std::net::SocketAddr| {
            let (ip, other_ip) = (address.ip(), other.ip());
            (address.port(), ip.is_ipv4()) == (other.port(), other_ip.is_ipv4())
                && (ip == other_ip || ip.is_unspecified() || other_ip.is_unspecified())
        };
        if let Some(other) = taken.iter().find(overlaps) {
            let cause = format!("two listeners are set to {other} and {address}");
            return Err(format!("{cause}; give each its own port").into());
        }
        taken.push(address);
    }
    Ok(())
}

/// Does all that a start would do, on a broker in memory that opens no port and runs no shovel.
/// So it is safe beside a broker that is running with the same settings.
fn check(settings: Settings) -> Outcome {
    let mut config = settings.config;
    for service in config.services_mut() {
        if !service.secure.is_empty() {
            Acceptor::new(&service.tls)?;
        }
        (service.plain, service.secure) = (Vec::new(), Vec::new());
    }
    config.data_dir = None;
    #[cfg(feature = "admin")]
    {
        config.control_dir = None;
        settings.definitions.import(&mut Server::bind(config)?)?;
    }
    super::print("The configuration is valid.")
}

/// Each signal sets a flag, and then wakes the loop through a socket.
struct Signals {
    is_hung_up: Arc<AtomicBool>,
    socket: mio::net::UnixStream,
}

impl Signals {
    fn catch(server: &Server) -> io::Result<Self> {
        let (stops, is_hung_up) = (server.handle().is_stopping, Arc::default());
        let (sender, mut socket) = mio::net::UnixStream::pair()?;
        server.event_loop.wake_on(&mut socket)?;
        for (signal, flag) in [(SIGTERM, &stops), (SIGINT, &stops), (SIGHUP, &is_hung_up)] {
            signal_hook::flag::register(signal, flag.clone())?;
            signal_hook::low_level::pipe::register(signal, sender.as_fd().try_clone_to_owned()?)?;
        }
        Ok(Self { is_hung_up, socket })
    }

    fn take_hang_up(&mut self) -> bool {
        self.is_hung_up.load(SeqCst) && {
            _ = self.socket.read(&mut [0; 512]); // A full socket would wake nobody.
            self.is_hung_up.swap(false, SeqCst)
        }
    }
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
