//! `If-Match` and `If-None-Match`, with which a change says what it expects to find.
//!
//! An object's entity tag is a hash of what a GET of it returns. So one check serves every kind
//! of object, and the broker keeps no version numbers.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use super::http::{Failure, Request};

pub fn entity_tag(body: &[u8]) -> String {
    format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(body)[..12]))
}

pub fn is_conditional(request: &Request) -> bool {
    matches!(request.method.as_str(), "PUT" | "DELETE")
        && request.header("if-match").or(request.header("if-none-match")).is_some()
}

/// `current` is what a GET of the same path returns, or `None` if there is no such object.
pub fn check(request: &Request, current: Option<&[u8]>) -> Result<(), Failure> {
    let tag = current.map(entity_tag);
    let names_current = |list: &str| {
        tag.as_ref().is_some_and(|tag| list.split(',').any(|it| ["*", tag].contains(&it.trim())))
    };
    let reason = if request.header("if-none-match").is_some_and(names_current) {
        "it exists already"
    } else if request.header("if-match").is_none_or(names_current) {
        return Ok(());
    } else if tag.is_some() {
        "it has changed since it was read"
    } else {
        "it no longer exists"
    };
    Err(Failure::new(412, "precondition_failed", reason))
}
