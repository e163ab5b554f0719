//! What `hosts` and `resolv.conf` say about names. A file that cannot be read says nothing.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

const MAX_FILE_SIZE: u64 = 1 << 20;
/// The limits of the C library's resolver.
const MAX_SERVERS: usize = 3;
const MAX_DOMAINS: usize = 6;
const DNS_PORT: u16 = 53;

pub struct Resolver {
    hosts: String,
    pub servers: Vec<SocketAddr>,
    domains: Vec<String>,
    /// A name with this many dots is first tried as it stands.
    dots: usize,
}

impl Resolver {
    pub fn read(directory: &Path) -> Self {
        let (mut servers, mut domains, mut dots) = (Vec::new(), Vec::new(), 1);
        for mut words in lines(&read(&directory.join("resolv.conf"))) {
            match words.next() {
                Some("nameserver") => servers.extend(words.next().and_then(server)),
                Some("search" | "domain") => {
                    domains = words.take(MAX_DOMAINS).map(String::from).collect();
                }
                Some("options") => {
                    let given = words.find_map(|it| it.strip_prefix("ndots:")?.parse().ok());
                    dots = given.unwrap_or(dots);
                }
                _ => {}
            }
        }
        servers.truncate(MAX_SERVERS);
        Self { hosts: read(&directory.join("hosts")), servers, domains, dots }
    }

    /// The addresses that are known without asking.
    pub fn listed(&self, host: &str) -> Vec<IpAddr> {
        let listed = lines(&self.hosts).filter_map(|mut words| {
            let address = words.next()?;
            words.any(|name| name.eq_ignore_ascii_case(host)).then(|| address.parse().ok())?
        });
        match listed.collect::<Vec<_>>() {
            none if none.is_empty() && host.eq_ignore_ascii_case("localhost") => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            addresses => addresses,
        }
    }

    /// The full names that `host` may stand for, in the order in which to ask about them.
    pub fn candidates(&self, host: &str) -> Vec<String> {
        if let Some(whole) = host.strip_suffix('.') {
            return vec![whole.into()];
        }
        let mut names: Vec<_> = self.domains.iter().map(|it| format!("{host}.{it}")).collect();
        let place = if host.matches('.').count() >= self.dots { 0 } else { names.len() };
        names.insert(place, host.into());
        names
    }
}

fn server(text: &str) -> Option<SocketAddr> {
    text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, DNS_PORT))).ok()
}

fn read(path: &Path) -> String {
    let mut bytes = Vec::new();
    _ = File::open(path).and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()
}

/// The words of each line, up to any comment.
fn lines(text: &str) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    text.lines().map(|line| line.split(['#', ';']).next().unwrap_or_default().split_whitespace())
}
