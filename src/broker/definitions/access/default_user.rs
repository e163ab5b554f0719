//! The user that a new broker starts with.

use super::Permission;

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
}
