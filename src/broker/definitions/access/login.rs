//! Decides who may log in. Every protocol and the HTTP API come through here.

use std::fmt;
use std::net::IpAddr;

use super::{Access, GUEST, Hashing, Identity, PasswordHash};
use crate::time::Moment;

/// What an operator can set about logins.
#[derive(Clone)]
pub struct LoginRules {
    /// The users who may log in only from this machine.
    pub loopback_users: Vec<String>,
    pub anonymous_user: AnonymousUser,
    /// For new passwords.
    pub hashing: Hashing,
}

impl Default for LoginRules {
    fn default() -> Self {
        Self {
            loopback_users: vec![GUEST.into()],
            anonymous_user: AnonymousUser::LocalGuest,
            hashing: Hashing::default(),
        }
    }
}

/// Who a client is if it gives no user name.
#[derive(Clone, PartialEq, Eq)]
pub enum AnonymousUser {
    /// `guest`, but only on this machine, and only while its password is still `guest`.
    LocalGuest,
    Named {
        name: String,
        password: String,
    },
    Nobody,
}

/// Where a login comes from.
#[derive(Clone, Copy)]
pub struct Source {
    /// `None` if it did not come over the network.
    pub address: Option<IpAddr>,
    /// A proxy has a local address, but its clients are not local.
    pub is_local: bool,
}

impl From<Option<IpAddr>> for Source {
    fn from(address: Option<IpAddr>) -> Self {
        Self { address, is_local: address.is_none_or(|it| it.to_canonical().is_loopback()) }
    }
}

/// A failed login. Its text is for the log; the client is told less.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    cause: &'static str,
    /// The client must not be answered before this.
    pub delayed_until: Option<Moment>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.cause)
    }
}

impl From<&'static str> for Refusal {
    fn from(cause: &'static str) -> Self {
        Self { cause, delayed_until: None }
    }
}

const UNKNOWN_USER: &str = "there is no such user; add one with `leveret ctl add_user`";
const WRONG_PASSWORD: &str =
    "the password is wrong; set a new one with `leveret ctl change_password`";
const NOT_LOCAL: &str = "this user may connect only from this machine; for other machines, \
     add a user with `leveret ctl add_user` and `leveret ctl set_permissions`";
const THROTTLED: &str = "the password was not checked, since this address has just tried too many";
const NOT_ANONYMOUS: &str = "a client with no user name is let in only as anonymous_login_user, or \
     by default from this machine while the user guest has its default password";

impl Access {
    /// With no password, the caller vouches that a certificate has proved the name.
    pub fn log_in(
        &mut self,
        name: &[u8],
        password: Option<&[u8]>,
        source: Source,
        now: Moment,
    ) -> Result<Identity, Refusal> {
        // Everybody knows the default login, so to throttle it would only hold up honest clients.
        let secret = password.filter(|&it| (name, it) != (GUEST.as_bytes(), GUEST.as_bytes()));
        let (Some(address), Some(secret)) = (source.address, secret) else {
            return Ok(self.check_login(name, password, source)?);
        };
        let attempt = self.throttle.attempt(address, name, secret);
        let cause = if self.throttle.allows(attempt, now) {
            match self.check_login(name, password, source) {
                Ok(identity) => {
                    self.throttle.record_success(attempt, now);
                    return Ok(identity);
                }
                Err(cause) => {
                    self.throttle.record_failure(attempt, now);
                    cause
                }
            }
        } else {
            THROTTLED
        };
        let delay = self.throttle.delay(attempt, now);
        Err(Refusal { cause, delayed_until: (!delay.is_zero()).then(|| now + delay) })
    }

    pub fn log_in_anonymously(&self, source: Source) -> Result<Identity, Refusal> {
        let (name, password) = match &self.rules.anonymous_user {
            AnonymousUser::LocalGuest if source.is_local => (GUEST, GUEST),
            AnonymousUser::Named { name, password } => (&**name, &**password),
            _ => return Err(NOT_ANONYMOUS.into()),
        };
        let login = self.check_login(name.as_bytes(), Some(password.as_bytes()), source);
        login.map_err(|cause| if cause == NOT_LOCAL { cause } else { NOT_ANONYMOUS }.into())
    }

    fn check_login(
        &self,
        name: &[u8],
        password: Option<&[u8]>,
        source: Source,
    ) -> Result<Identity, &'static str> {
        let (user, nobody) = (self.users.get(name), PasswordHash::default());
        // Hash even for an unknown name, so that the time taken does not tell which names exist.
        let hash = user.map_or(&nobody, |user| &user.password);
        let is_accepted = password.is_none_or(|password| hash.accepts(password));
        let user = user.ok_or(UNKNOWN_USER)?;
        if !is_accepted {
            return Err(WRONG_PASSWORD);
        }
        if !source.is_local && self.rules.loopback_users.iter().any(|it| **it == *user.name) {
            return Err(NOT_LOCAL);
        }
        Ok(Identity::User(user.name.clone()))
    }
}
