//! The options of every TCP connection, whoever made it: the broker, a shovel or the benchmark.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;

pub fn tune(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(&socket, true)?;
    #[cfg(target_os = "linux")]
    if is_on_loopback(&socket) {
        // There is no link to congest. If the system's congestion control is one that paces, as
        // BBR does, its timers add over half to the CPU time for 64 KiB messages.
        _ = sockopt::set_tcp_congestion(&socket, "reno"); // Only ever a hint.
    }
    Ok(())
}

/// Has the kernel notice, within two minutes, a peer that has vanished. Without this, a connection
/// that has no heartbeats would hold its messages for ever. One that has them is never idle for
/// long, so it sends few probes or none. A listener passes this on to the sockets that it accepts.
pub fn keep_alive(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(10))?;
    Ok(sockopt::set_tcp_keepcnt(&socket, 6)?)
}

#[cfg(target_os = "linux")]
fn is_on_loopback(socket: impl AsFd) -> bool {
    let peer = rustix::net::getpeername(socket).ok().flatten();
    let peer = peer.and_then(|peer| std::net::SocketAddr::try_from(peer).ok());
    peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
}
