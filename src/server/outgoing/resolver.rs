//! What `hosts` and `resolv.conf` say about names. A file that cannot be read says nothing.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::path::PathBuf;
use std::time::Duration;

const MAX_FILE_SIZE: u64 = 1 << 20;
const MAX_DOMAINS: usize = 32;
/// The limits of the C library's resolver.
const MAX_SERVERS: usize = 3;
const MAX_ATTEMPTS: u32 = 5;
const MAX_TIMEOUT_SECONDS: u32 = 30;

/// Where the system keeps its settings and its name servers listen. Only a test changes this.
#[derive(Clone)]
pub struct ResolverLocation {
    /// It holds `hosts` and `resolv.conf`.
    pub directory: PathBuf,
    pub port: u16,
}

impl Default for ResolverLocation {
    fn default() -> Self {
        Self { directory: "/etc".into(), port: 53 }
    }
}

pub struct Resolver {
    hosts: String,
    config: resolv_conf::Config,
    port: u16,
}

impl Resolver {
    pub fn read(location: &ResolverLocation) -> Self {
        let read = |name| {
            let (file, mut bytes) = (File::open(location.directory.join(name)), Vec::new());
            _ = file.and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
        };
        // Like the C library, this skips the lines that it does not understand.
        let (config, _) = resolv_conf::Config::parse_with_errors(read("resolv.conf").as_bytes());
        Self { hosts: read("hosts"), config, port: location.port }
    }

    /// The addresses that are known without asking a name server.
    pub fn listed(&self, host: &str, port: u16) -> Vec<SocketAddr> {
        let listed = self.hosts.lines().filter_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address = words.next()?;
            words
                .any(|name| name.eq_ignore_ascii_case(host))
                .then(|| parse_address(address, port))?
        });
        match listed.collect::<Vec<_>>() {
            none if none.is_empty() && host.eq_ignore_ascii_case("localhost") => {
                vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
            }
            addresses => addresses,
        }
    }

    /// With none listed, the one on this machine is asked.
    pub fn servers(&self) -> Vec<SocketAddr> {
        let listed = self.config.nameservers.iter().take(MAX_SERVERS);
        let listed: Vec<_> =
            listed.filter_map(|it| parse_address(&it.to_string(), self.port)).collect();
        if listed.is_empty() { vec![(Ipv4Addr::LOCALHOST, self.port).into()] } else { listed }
    }

    /// How long a server may take to answer.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.config.timeout.clamp(1, MAX_TIMEOUT_SECONDS).into())
    }

    /// How often each server is asked the same question.
    pub fn attempts(&self) -> usize {
        self.config.attempts.clamp(1, MAX_ATTEMPTS) as usize
    }

    pub fn always_uses_tcp(&self) -> bool {
        self.config.use_vc
    }

    /// The full names that `host` may stand for, in the order in which to ask about them.
    pub fn candidates(&self, host: &str) -> Vec<String> {
        if let Some(whole) = host.strip_suffix('.') {
            return vec![whole.into()];
        }
        let domains = self.config.get_last_search_or_domain().map(|it| it.trim_matches('.'));
        let domains = domains.filter(|domain| !domain.is_empty()).take(MAX_DOMAINS);
        let mut names: Vec<_> = domains.map(|domain| format!("{host}.{domain}")).collect();
        let comes_first = host.matches('.').count() >= self.config.ndots as usize;
        names.insert(if comes_first { 0 } else { names.len() }, host.into());
        names
    }
}

/// An IP address. One of IPv6 may end in its interface's name or number: `fe80::1%eth0`.
pub fn parse_address(text: &str, port: u16) -> Option<SocketAddr> {
    let Some((ip, interface)) = text.split_once('%') else {
        return Some((text.parse::<IpAddr>().ok()?, port).into());
    };
    let scope = interface.parse().ok().or_else(|| interface_index(interface))?;
    Some(SocketAddrV6::new(ip.parse().ok()?, port, 0, scope).into())
}

#[cfg(target_os = "linux")]
fn interface_index(name: &str) -> Option<u32> {
    let any_socket = std::os::unix::net::UnixDatagram::unbound().ok()?;
    rustix::net::netdevice::name_to_index(any_socket, name).ok()
}

#[cfg(not(target_os = "linux"))]
fn interface_index(_: &str) -> Option<u32> {
    None
}
