//! The options of every TCP connection, whoever made it: the broker, a shovel or the benchmark.

use std::io;
use std::os::fd::AsFd;

use rustix::net::sockopt;

pub fn tune(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(&socket, true)?;
    #[cfg(target_os = "linux")]
    if is_on_loopback(&socket) {
        // There is no link to congest. If the system's congestion control is one that paces, as
        // BBR does, its timers would take a quarter of the time of large writes.
        _ = sockopt::set_tcp_congestion(&socket, "reno"); // Only ever a hint.
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn is_on_loopback(socket: impl AsFd) -> bool {
    let peer = rustix::net::getpeername(socket).ok().flatten();
    let peer = peer.and_then(|peer| std::net::SocketAddr::try_from(peer).ok());
    peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
}
