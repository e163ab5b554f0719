//! Users, their passwords and their limits.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::limits::{self, NewLimits};
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};
use crate::admin::json::Object;
use crate::admin::listing::{Describe, Rows};
use crate::broker::definitions::access::{Hashing, Identity, PasswordHash, User};
use crate::broker::name::Name;

const LIMITS: [&str; 2] = ["max-connections", "max-channels"];

/// The user in the path, or all users if it names none.
pub fn chosen<'a>(call: &'a Call) -> Result<Vec<&'a User>, Failure> {
    Ok(if call.fields.has("user") {
        vec![find(call)?]
    } else {
        call.broker().access().users().collect()
    })
}

pub fn find<'a>(call: &'a Call) -> Result<&'a User, Failure> {
    call.broker().access().user(call.fields.text("user")?).ok_or_else(Failure::not_found)
}

pub fn rows(call: &Call) -> Result<Rows, Failure> {
    Ok(rows_of(chosen(call)?))
}

fn rows_of(users: Vec<&User>) -> Rows {
    Rows::new(users.iter().map(|user| user.name.clone()), |backend, name, object| {
        let user = backend.broker.access().user(name)?;
        object
            .field("name", name)
            .field("password_hash", BASE64_STANDARD.encode(&user.password.bytes))
            .field("hashing_algorithm", user.password.hashing.name())
            .field("tags", &user.tags)
            .object("limits", |limits| describe_limits(user, limits));
        Some(())
    })
}

pub fn list(call: &mut Call) -> Outcome {
    rows(call)?.list(call)
}

pub fn list_without_permissions(call: &mut Call) -> Outcome {
    let mut users = chosen(call)?;
    users.retain(|user| user.permissions.is_empty());
    rows_of(users).list(call)
}

pub fn get(call: &mut Call) -> Outcome {
    rows(call)?.first(call)
}

pub fn whoami(call: &mut Call) -> Outcome {
    let tags = match &call.caller.0 {
        Identity::User(name) => json!(call.broker().access().user(name).map(|user| &user.tags)),
        Identity::Host => json!(["administrator"]),
    };
    job::value(json!({ "name": call.caller.0.name(), "tags": tags, "is_internal_user": true }))
}

/// Fields that are omitted keep their values. A new user must be given tags.
pub fn put(call: &mut Call) -> Outcome {
    let (name, tags) = (call.fields.user_name("name")?, call.fields.words("tags")?);
    let is_new = call.broker().access().user(&name).is_none();
    if is_new {
        call.fields.required("tags")?;
    }
    let password = read_password(call)?;
    let limits = NewLimits::read(&call.fields.object("limits")?, LIMITS)?;
    call.backend.broker.edit_user(&name, |user| {
        password.into_iter().for_each(|password| user.password = password);
        tags.into_iter().for_each(|tags| user.tags = tags);
        limits.apply([&mut user.max_connections, &mut user.max_sessions]);
    });
    job::stored(is_new)
}

fn read_password(call: &mut Call) -> Result<Option<PasswordHash>, Failure> {
    let fields = call.fields;
    let algorithm =
        fields.text_or("hashing_algorithm", call.broker().access().rules.hashing.name())?;
    let hashing = Hashing::from_name(algorithm).ok_or_else(|| {
        Failure::bad(format!("'{algorithm}' is not supported: use SHA-256, SHA-512 or MD5"))
    })?;
    let bytes = match (fields.text_or("password", "")?, fields.text_or("password_hash", "")?) {
        ("", "") if !(fields.has("password") || fields.has("password_hash")) => return Ok(None),
        ("", hash) => BASE64_STANDARD.decode(hash).ok(),
        (password, "") => {
            Some(PasswordHash::new(password, hashing, call.backend.broker.random()).bytes)
        }
        _ => return Err(Failure::bad("give 'password' or 'password_hash', not both")),
    };
    let password = bytes.map(|bytes| PasswordHash { hashing, bytes });
    password.filter(PasswordHash::is_well_formed).map(Some).ok_or_else(|| {
        Failure::bad(format!("'password_hash' is not a salted {algorithm} hash in base64"))
    })
}

pub fn delete(call: &mut Call) -> Outcome {
    job::deleted(call.backend.broker.delete_user(call.fields.text("user")?))
}

pub fn delete_many(call: &mut Call) -> Outcome {
    call.fields.required("users")?;
    for name in call.fields.words("users")?.unwrap_or_default() {
        call.backend.broker.delete_user(&name);
    }
    job::no_content()
}

pub fn authenticate(call: &mut Call) -> Outcome {
    let (name, password) = (call.fields.text("user")?, call.fields.text("password")?);
    let login =
        call.backend.broker.authenticate(name.as_bytes(), Some(password.as_bytes()), None.into());
    login.map_err(Failure::bad).and(job::no_content())
}

pub fn hash_password(call: &mut Call) -> Outcome {
    call.fields.text("password")?;
    let hash = read_password(call)?.unwrap_or_default();
    job::value(json!({ "ok": BASE64_STANDARD.encode(hash.bytes) }))
}

pub fn list_limits(call: &mut Call) -> Outcome {
    let users = chosen(call)?.into_iter();
    let limited = users.filter(|user| user.max_connections.or(user.max_sessions).is_some());
    let describe: Describe<Name> = |backend, name, object| {
        let user = backend.broker.access().user(name)?;
        object.field("user", name).object("value", |limits| describe_limits(user, limits));
        Some(())
    };
    Rows::new(limited.map(|user| user.name.clone()), describe).list(call)
}

/// Also serves DELETE, which has no value.
pub fn put_limit(call: &mut Call) -> Outcome {
    let (name, limits) = (find(call)?.name.clone(), NewLimits::in_path(call, LIMITS)?);
    call.backend.broker.edit_user(&name, |user| {
        limits.apply([&mut user.max_connections, &mut user.max_sessions]);
    });
    job::no_content()
}

fn describe_limits(user: &User, object: &mut Object) {
    limits::describe(LIMITS, [user.max_connections, user.max_sessions], object);
}
