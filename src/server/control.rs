//! The Unix socket over which `leveret ctl` speaks HTTP.
//!
//! It asks for no login, so it is made private to its owner before it starts to listen.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use mio::Registry;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};

use super::listener::Listener;
use super::sockets::Sockets;

const NAME: &str = "ctl.sock";

/// What fits in a socket's address on every system.
const LONGEST_PATH: usize = 103;

/// Removes the socket's file when it is dropped, unless another has taken its place.
pub struct ControlSocket {
    path: PathBuf,
    inode: u64,
}

impl ControlSocket {
    /// Replaces a socket file that a stopped broker has left behind. If an in-memory broker is using
    /// it, it is replaced only by a broker that `has_data_there`.
    pub fn open<S>(
        directory: &Path,
        has_data_there: bool,
        sockets: &mut Sockets<S>,
        registry: &Registry,
    ) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let listener = with_control_path(directory, |path| {
            match mio::net::UnixStream::connect(path).map_err(|error| error.kind()) {
                Err(ErrorKind::NotFound) => {}
                Err(ErrorKind::ConnectionRefused) => fs::remove_file(path)?,
                Ok(_) if has_data_there => fs::remove_file(path)?,
                Ok(_) | Err(ErrorKind::WouldBlock) => {
                    return Err(io::Error::other("another broker has the control socket there"));
                }
                Err(other) => return Err(other.into()),
            }
            listen_privately(path)
        })?;
        let path = std::path::absolute(directory.join(NAME))?;
        let socket = Self { inode: path.metadata()?.ino(), path };
        sockets.listen(registry, Listener::Unix(mio::net::UnixListener::from_std(listener)))?;
        Ok(socket)
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|file| file.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}

fn listen_privately(path: &Path) -> io::Result<UnixListener> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    rustix::net::listen(&socket, 128)?;
    let listener = UnixListener::from(socket);
    listener.set_nonblocking(true).map(|()| listener)
}

/// Gives `act` a path to the control socket of `directory`. On Linux it is short enough to bind or
/// connect to, however deep the directory lies.
pub fn with_control_path<T>(
    directory: &Path,
    act: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let path = directory.join(NAME);
    if path.as_os_str().len() <= LONGEST_PATH || !cfg!(target_os = "linux") {
        return act(&path);
    }
    let directory = File::open(directory)?;
    act(Path::new(&format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd())))
}
