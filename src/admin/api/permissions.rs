//! What each user may do in each virtual host, and with which routing keys.

use serde_json::json;

use super::users;
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};
use crate::admin::listing::Rows;
use crate::broker::definitions::access::{Permission, Right, TopicPermission};
use crate::broker::name::Name;

/// Returns a filter that passes the virtual host in the path, or all if the path names none.
fn in_scope(call: &Call) -> Result<impl Fn(&Name) -> bool + use<>, Failure> {
    let named = call.fields.has("vhost").then(|| call.vhost()).transpose()?;
    let named = named.map(|vhost| vhost.name.clone());
    Ok(move |vhost: &Name| named.as_ref().is_none_or(|named| named == vhost))
}

/// The user and the virtual host of a permission that is being set. Both must exist.
fn user_and_vhost(call: &Call) -> Result<(Name, Name), Failure> {
    let (user, vhost) = (call.fields.user_name("user")?, call.fields.name("vhost")?);
    match (call.broker().access().user(&user), call.broker().topology().vhost(&vhost)) {
        (None, _) => Err(Failure::bad(format!("no_such_user: '{user}'"))),
        (_, None) => Err(Failure::bad(format!("no_such_vhost: '{vhost}'"))),
        _ => Ok((user, vhost)),
    }
}

pub fn rows(call: &Call) -> Result<Rows, Failure> {
    let (in_scope, mut keys) = (in_scope(call)?, Vec::new());
    for user in users::chosen(call)? {
        let vhosts = user.permissions.keys().filter(|vhost| in_scope(vhost));
        keys.extend(vhosts.map(|vhost| (user.name.clone(), vhost.clone())));
    }
    Ok(Rows::new(keys, |backend, (user, vhost), object| {
        let permission = backend.broker.access().user(user)?.permissions.get(vhost)?;
        object.field("user", user).field("vhost", vhost);
        for right in [Right::Configure, Right::Write, Right::Read] {
            object.field(right.name(), permission.pattern(right));
        }
        Some(())
    }))
}

pub fn list(call: &mut Call) -> Outcome {
    rows(call)?.list(call)
}

pub fn get(call: &mut Call) -> Outcome {
    rows(call)?.first(call)
}

pub fn put(call: &mut Call) -> Outcome {
    let ((user, vhost), text) = (user_and_vhost(call)?, |name| call.fields.text(name));
    let permission = Permission::new(text("configure")?, text("write")?, text("read")?)?;
    job::stored(
        call.backend
            .broker
            .edit_user(&user, |user| user.permissions.insert(vhost, permission).is_none()),
    )
}

pub fn delete(call: &mut Call) -> Outcome {
    let (user, vhost) = (users::find(call)?.name.clone(), call.vhost()?.name.clone());
    job::deleted(
        call.backend.broker.edit_user(&user, |user| user.permissions.remove(&vhost).is_some()),
    )
}

/// What the caller may do in each virtual host: to the queue or exchange that the query names, or
/// else to any name at all.
pub fn own_rights(call: &mut Call) -> Outcome {
    let name = call.request.option("name");
    let user = call.broker().access().user(call.caller.0.name());
    let rights = user.iter().flat_map(|user| &user.permissions).map(|(vhost, permission)| {
        let has = |right| match &name {
            Some(name) => permission.allows(right, name),
            None => !["", "^$"].contains(&permission.pattern(right)),
        };
        let [configure, write, read] = [Right::Configure, Right::Write, Right::Read].map(has);
        json!({ "vhost": &**vhost, "configure": configure, "write": write, "read": read })
    });
    job::value(rights.collect())
}

pub fn topic_rows(call: &Call) -> Result<Rows, Failure> {
    let (in_scope, mut keys) = (in_scope(call)?, Vec::new());
    for user in users::chosen(call)? {
        let places = user.topic_permissions.keys().filter(|(vhost, _)| in_scope(vhost));
        keys.extend(places.map(|place| (user.name.clone(), place.clone())));
    }
    Ok(Rows::new(keys, |backend, (user, place), object| {
        let permission = backend.broker.access().user(user)?.topic_permissions.get(place)?;
        object
            .field("user", user)
            .field("vhost", &place.0)
            .field("exchange", &place.1)
            .field("write", &permission.write)
            .field("read", &permission.read);
        Some(())
    }))
}

pub fn list_topics(call: &mut Call) -> Outcome {
    topic_rows(call)?.list(call)
}

pub fn get_topics(call: &mut Call) -> Outcome {
    Some(topic_rows(call)?).filter(|rows| rows.count > 0).ok_or_else(Failure::not_found)?.list(call)
}

pub fn put_topic(call: &mut Call) -> Outcome {
    let ((user, vhost), text) = (user_and_vhost(call)?, |name| call.fields.text(name));
    let exchange = Name::checked("'exchange'", text("exchange")?)?;
    let permission = TopicPermission::new(&user, &vhost, text("write")?, text("read")?)?;
    job::stored(call.backend.broker.edit_user(&user, |user| {
        user.topic_permissions.insert((vhost, exchange), permission).is_none()
    }))
}

/// Deletes the topic permissions for the exchange in the path, or for all if it names none.
pub fn delete_topics(call: &mut Call) -> Outcome {
    let (user, vhost) = (users::find(call)?.name.clone(), call.vhost()?.name.clone());
    let named = call.fields.text("exchange").ok();
    job::deleted(call.backend.broker.edit_user(&user, |user| {
        let before = user.topic_permissions.len();
        user.topic_permissions.retain(|(own, exchange), _| {
            *own != vhost || named.is_some_and(|named| named != &**exchange)
        });
        user.topic_permissions.len() < before
    }))
}
