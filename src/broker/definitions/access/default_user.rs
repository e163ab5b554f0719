//! The user that a new broker starts with.

use super::{Hashing, PasswordHash, Permission, User};
use crate::random::Random;

/// The name and the password of the user that exists unless the operator says otherwise.
pub const GUEST: &str = "guest";

#[derive(Clone)]
pub struct DefaultUser {
    pub name: String,
    /// Without one, the user can log in only with a certificate.
    pub password: Option<String>,
    pub tags: Vec<String>,
    /// In the default virtual host.
    pub permission: Permission,
}

impl DefaultUser {
    pub fn administrator(name: &str, password: Option<&str>) -> Self {
        let (name, password) = (name.into(), password.map(String::from));
        Self { name, password, tags: vec!["administrator".into()], permission: Permission::full() }
    }

    pub fn guest() -> Self {
        Self::administrator(GUEST, Some(GUEST))
    }

    pub fn fill_in(&self, user: &mut User, vhost: &str, hashing: Hashing, random: &mut Random) {
        let password = self.password.as_ref().map(|it| PasswordHash::new(it, hashing, random));
        (user.password, user.tags) = (password.unwrap_or_default(), self.tags.clone());
        user.permissions.insert(vhost.into(), self.permission.clone());
    }
}
