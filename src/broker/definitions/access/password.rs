//! Password hashes in RabbitMQ's form, so that its exported users can log in here.

use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::random::Random;

const SALT_SIZE: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hashing {
    #[default]
    Sha256,
    Sha512,
    /// What RabbitMQ used before 3.6. Definitions files still carry such hashes.
    Md5,
}

impl Hashing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "rabbit_password_hashing_sha256",
            Self::Sha512 => "rabbit_password_hashing_sha512",
            Self::Md5 => "rabbit_password_hashing_md5",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Sha256, Self::Sha512, Self::Md5].into_iter().find(|hashing| hashing.name() == name)
    }

    fn salted(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let input = [salt, password].concat();
        match self {
            Self::Sha256 => [salt, &Sha256::digest(input)].concat(),
            Self::Sha512 => [salt, &Sha512::digest(input)].concat(),
            Self::Md5 => [salt, &Md5::digest(input)].concat(),
        }
    }
}

/// The default, with no bytes, refuses every password.
#[derive(Clone, Default)]
pub struct PasswordHash {
    pub hashing: Hashing,
    /// The salt, and then the hash of the salt and the password.
    pub bytes: Vec<u8>,
}

impl PasswordHash {
    pub fn new(password: &str, hashing: Hashing, random: &mut Random) -> Self {
        Self { hashing, bytes: hashing.salted(&random.bytes()[..SALT_SIZE], password.as_bytes()) }
    }

    /// Whether it is empty, or has the size that its algorithm gives.
    pub fn is_well_formed(&self) -> bool {
        self.bytes.is_empty() || self.bytes.len() == self.hashing.salted(&[0; SALT_SIZE], &[]).len()
    }

    /// Takes the same time however much of the hash is right, and whether or not there is one.
    pub fn accepts(&self, password: &[u8]) -> bool {
        let salt = self.bytes.first_chunk().unwrap_or(&[0; SALT_SIZE]);
        self.hashing.salted(salt, password).ct_eq(&self.bytes).into()
    }
}
