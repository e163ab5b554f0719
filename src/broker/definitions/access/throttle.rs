//! Slows down password guessing, by source address.
//!
//! Each wrong password adds some time to a penalty, which runs down with the clock. While the
//! penalty is small, nothing happens. When it is larger, the refusal of a wrong password is held
//! back, so a guesser who waits for answers is slowed and the right password still works at once.
//! Only a guesser who does not wait reaches the limit, at which passwords are no longer checked.
//!
//! Penalties belong to a source, so nobody can lock out a user who connects from somewhere else.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::time::Duration;

use crate::time::Moment;

/// The penalty for one guess at one user: 4 guesses a second, after the first 8.
const PER_USER: Duration = Duration::from_millis(250);
/// The penalty for one guess at any user: 20 a second, after the first 40.
const PER_NETWORK: Duration = Duration::from_millis(50);
/// Up to this penalty, a refusal is sent at once.
const GRACE: Duration = Duration::from_secs(2);
/// From this penalty on, a login is refused without a look at its password.
const LIMIT: Duration = Duration::from_secs(10);
/// The entries in each table.
const CAPACITY: usize = 4096;

/// A hash with a secret key. It has a fixed size, and nobody can choose two inputs that collide.
type Digest = u64;

/// One try at logging in.
#[derive(Clone, Copy)]
pub struct Attempt {
    /// The address, or its /64 in IPv6, together with the user's name.
    user: Digest,
    /// The address, or its /48 in IPv6.
    network: Digest,
    /// The same as `user`, together with the password.
    guess: Digest,
}

#[derive(Default)]
pub struct Throttle {
    key: [u8; 32],
    /// When each penalty will have run down.
    penalties: Table,
    /// A client with an outdated password repeats it for ever, and that is only one guess.
    wrong_guesses: Table,
    /// Who has logged in, and from where. Guesses at other names do not hold these users up.
    known_users: Table,
}

impl Throttle {
    pub fn new(key: [u8; 32]) -> Self {
        Self { key, ..Self::default() }
    }

    pub fn attempt(&self, source: IpAddr, name: &[u8], password: &[u8]) -> Attempt {
        let prefix = |bits: u32| match source.to_canonical() {
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> (128 - bits)).into()),
            address => address,
        };
        let user = self.digest((prefix(64), name));
        Attempt { user, network: self.digest(prefix(48)), guess: self.digest((user, password)) }
    }

    /// Whether the password may be checked. If not, the login is refused, right or wrong.
    pub fn allows(&self, attempt: Attempt, now: Moment) -> bool {
        self.penalty(attempt, now) < LIMIT
    }

    pub fn record_success(&mut self, attempt: Attempt, now: Moment) {
        self.known_users.insert(attempt.user, now);
    }

    pub fn record_failure(&mut self, attempt: Attempt, now: Moment) {
        if self.wrong_guesses.insert(attempt.guess, now).is_some() {
            return;
        }
        for (key, penalty) in [(attempt.user, PER_USER), (attempt.network, PER_NETWORK)] {
            let end = self.penalties.get(key).unwrap_or(now).max(now);
            self.penalties.insert(key, (end + penalty).min(now + LIMIT + penalty));
        }
    }

    /// How long to hold back the refusal of this attempt.
    pub fn delay(&self, attempt: Attempt, now: Moment) -> Duration {
        self.penalty(attempt, now).saturating_sub(GRACE)
    }

    fn penalty(&self, attempt: Attempt, now: Moment) -> Duration {
        let is_known = self.known_users.get(attempt.user).is_some();
        let of_network = self.penalties.get(attempt.network).filter(|_| !is_known);
        self.penalties.get(attempt.user).max(of_network).unwrap_or(now).since(now)
    }

    fn digest(&self, value: impl Hash) -> Digest {
        let mut hasher = DefaultHasher::new();
        (self.key, value).hash(&mut hasher);
        hasher.finish()
    }
}

/// A moment for each of up to [`CAPACITY`] keys. When it is full, the earliest is forgotten.
#[derive(Default)]
struct Table {
    by_key: BTreeMap<Digest, Moment>,
    by_moment: BTreeSet<(Moment, Digest)>,
}

impl Table {
    fn get(&self, key: Digest) -> Option<Moment> {
        self.by_key.get(&key).copied()
    }

    /// Returns the moment that the key had before.
    fn insert(&mut self, key: Digest, moment: Moment) -> Option<Moment> {
        let before = self.by_key.insert(key, moment);
        if let Some(before) = before {
            self.by_moment.remove(&(before, key));
        } else if self.by_moment.len() == CAPACITY
            && let Some((_, earliest)) = self.by_moment.pop_first()
        {
            self.by_key.remove(&earliest);
        }
        self.by_moment.insert((moment, key));
        before
    }
}
