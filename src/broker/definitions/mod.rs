//! What an operator defines: users and their permissions.

pub mod access;
pub mod pattern;
