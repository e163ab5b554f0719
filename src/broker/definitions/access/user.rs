//! A user, and what it may do in each virtual host.

use std::collections::BTreeMap;

use super::password::{Hashing, PasswordHash};
use crate::broker::Error;
use crate::broker::definitions::pattern::{Dialect, Pattern};
use crate::broker::name::Name;
use crate::message::{ArrayBuf, Table, TableBuf, Value};
use crate::rabbitmq;
use crate::store::RecordId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    pub fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

/// For each right, a pattern on the names of queues and exchanges. An empty one matches none.
#[derive(Clone)]
pub struct Permission([Pattern; 3]);

impl Permission {
    pub fn new(configure: &str, write: &str, read: &str) -> Result<Self, Error> {
        Self::in_dialect([configure, write, read], Dialect::Pcre)
    }

    fn in_dialect(sources: [&str; 3], dialect: Dialect) -> Result<Self, Error> {
        let [configure, write, read] = sources.map(|it| Pattern::in_dialect(it, dialect));
        Ok(Self([configure?, write?, read?]))
    }

    pub fn is_pcre(&self) -> bool {
        self.0[0].dialect() == Dialect::Pcre
    }

    pub fn full() -> Self {
        Self::new(".*", ".*", ".*").expect("a valid pattern")
    }

    pub fn set_pattern(&mut self, right: Right, pattern: Pattern) {
        self.0[right as usize] = pattern;
    }

    pub fn pattern(&self, right: Right) -> &str {
        self.0[right as usize].source()
    }

    pub fn allows(&self, right: Right, name: &str) -> bool {
        !self.pattern(right).is_empty() && self.0[right as usize].matches(name)
    }
}

const CLIENT_ID: &str = "{client_id}";

/// Patterns on the routing keys that may be published to, and bound from, a topic exchange.
#[derive(Clone)]
pub struct TopicPermission {
    /// As given, with `{username}` and `{vhost}` still in them.
    pub write: String,
    pub read: String,
    expanded: Permission,
}

impl TopicPermission {
    pub fn new(user: &str, vhost: &str, write: &str, read: &str) -> Result<Self, Error> {
        Self::in_dialect(user, vhost, [write, read], Dialect::Pcre)
    }

    fn in_dialect(
        user: &str,
        vhost: &str,
        [write, read]: [&str; 2],
        dialect: Dialect,
    ) -> Result<Self, Error> {
        let expand = |pattern: &str| match pattern {
            "" => "^$".into(),
            _ => pattern
                .replace("{username}", &Pattern::escape(user))
                .replace("{vhost}", &Pattern::escape(vhost)),
        };
        let expanded = Permission::in_dialect(["", &expand(write), &expand(read)], dialect)?;
        Ok(Self { write: write.into(), read: read.into(), expanded })
    }

    pub fn is_pcre(&self) -> bool {
        self.expanded.is_pcre()
    }

    pub fn mentions_client_id(&self) -> bool {
        self.write.contains(CLIENT_ID) || self.read.contains(CLIENT_ID)
    }

    /// The same permission for a client that has given itself this identifier.
    pub fn for_client(&self, user: &str, vhost: &str, client_id: &str) -> Result<Self, Error> {
        let fill = |pattern: &str| pattern.replace(CLIENT_ID, &Pattern::escape(client_id));
        Self::new(user, vhost, &fill(&self.write), &fill(&self.read))
    }

    pub fn allows(&self, right: Right, routing_key: &str) -> bool {
        self.expanded.allows(right, routing_key)
    }
}

#[derive(Default)]
pub struct User {
    pub name: Name,
    pub password: PasswordHash,
    pub tags: Vec<String>,
    /// By virtual host.
    pub permissions: BTreeMap<Name, Permission>,
    /// By virtual host and exchange.
    pub topic_permissions: BTreeMap<(Name, Name), TopicPermission>,
    pub max_connections: Option<u64>,
    pub max_sessions: Option<u64>,
    pub(super) record: Option<RecordId>,
}

impl User {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    pub(super) fn to_record(&self) -> TableBuf {
        let mut permissions = ArrayBuf::default();
        for (vhost, permission) in &self.permissions {
            let patterns = [Right::Configure, Right::Write, Right::Read]
                .map(|right| (right.name(), permission.pattern(right)));
            let entry = TableBuf::from_iter(patterns).with("vhost", &**vhost);
            permissions.push(&entry.with("pcre", permission.is_pcre()));
        }
        for ((vhost, exchange), permission) in &self.topic_permissions {
            let TopicPermission { write, read, expanded } = permission;
            let fields: [(_, &str); 4] =
                [("vhost", vhost), ("exchange", exchange), ("write", write), ("read", read)];
            permissions.push(&TableBuf::from_iter(fields).with("pcre", expanded.is_pcre()));
        }
        TableBuf::default()
            .with("record", "user")
            .with("name", &*self.name)
            .with("hashing", self.password.hashing.name())
            .with("password", Value::Bytes(&self.password.bytes))
            .with("tags", &self.tags.iter().map(String::as_str).collect::<ArrayBuf>())
            .with("permissions", &permissions)
            .with("max-connections", self.max_connections)
            .with(rabbitmq::SESSION_LIMIT, self.max_sessions)
    }

    pub(super) fn from_record(id: RecordId, fields: Table) -> Option<Self> {
        let mut user = Self {
            name: fields.text("name")?.into(),
            password: PasswordHash {
                hashing: Hashing::from_name(fields.text("hashing")?)?,
                bytes: fields.get("password")?.as_bytes()?.into(),
            },
            tags: fields.items("tags").filter_map(Value::as_str).map(Into::into).collect(),
            max_connections: fields.count("max-connections"),
            max_sessions: fields.count(rabbitmq::SESSION_LIMIT),
            record: Some(id),
            ..Self::default()
        };
        for entry in fields.items("permissions").filter_map(Value::as_table) {
            let (vhost, write, read) =
                (entry.text("vhost")?, entry.text("write")?, entry.text("read")?);
            let dialect = Dialect::from_flag(entry.flag("pcre"));
            if let Some(exchange) = entry.text("exchange") {
                let permission =
                    TopicPermission::in_dialect(&user.name, vhost, [write, read], dialect).ok()?;
                user.topic_permissions.insert((vhost.into(), exchange.into()), permission);
            } else {
                let sources = [entry.text("configure")?, write, read];
                let permission = Permission::in_dialect(sources, dialect).ok()?;
                user.permissions.insert(vhost.into(), permission);
            }
        }
        let of_topics = user.topic_permissions.values().map(|it| &it.expanded);
        for pattern in user.permissions.values().chain(of_topics).flat_map(|it| &it.0) {
            pattern.warn_if_outdated(format_args!("user {:?}", &*user.name));
        }
        Some(user)
    }
}
