//! The keys of a JSON object, each taken once and checked. Whatever is left over is refused.

use serde_json::{Map, Value as Json};

use crate::broker::name::Name;
use crate::message::{TableBuf, Value};

pub struct Keys(pub Map<String, Json>);

impl Keys {
    /// `read` returns `None` for a value that is not what is `expected`.
    pub fn take<T>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl FnOnce(Json) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let value = self.0.remove(key);
        value.map(|it| read(it).ok_or_else(|| format!("{key} must be {expected}"))).transpose()
    }

    pub fn name(&mut self, key: &str) -> Result<Option<Name>, String> {
        self.take(key, "text of up to 255 bytes", |value| Name::checked(key, value.as_str()?).ok())
    }

    pub fn flag(&mut self, key: &str) -> Result<bool, String> {
        Ok(self.take(key, "true or false", |value| value.as_bool())?.unwrap_or(false))
    }

    pub fn number<T: TryFrom<u64>>(&mut self, key: &str) -> Result<Option<T>, String> {
        let most = u64::MAX >> (64 - 8 * size_of::<T>());
        let expected = format!("a whole number from 0 to {most}");
        self.take(key, &expected, |value| value.as_u64()?.try_into().ok())
    }

    /// For a key whose values all come to the same here.
    pub fn one_of(&mut self, key: &str, words: &[&str]) -> Result<(), String> {
        let is_known = |value: Json| words.contains(&value.as_str()?).then_some(());
        self.take(key, &words.join(" or "), is_known).map(drop)
    }

    pub fn object(&mut self, key: &str) -> Result<Keys, String> {
        let entries = self.take(key, "an object", |value| match value {
            Json::Object(entries) => Some(entries),
            // As which RabbitMQ exports an empty object.
            Json::Array(items) => items.is_empty().then(Map::new),
            _ => None,
        })?;
        Ok(Keys(entries.unwrap_or_default()))
    }

    /// The arguments of a queue or a consumer.
    pub fn arguments(&mut self, key: &str) -> Result<TableBuf, String> {
        let Keys(entries) = self.object(key)?;
        let arguments = entries.iter().map(|(name, value)| {
            Some((Name::checked(key, name).ok()?.to_string(), argument(value)?))
        });
        arguments
            .collect::<Option<_>>()
            .ok_or_else(|| format!("{key} may hold only text, whole numbers, true and false"))
    }

    pub fn finish(self, what: &str) -> Result<(), String> {
        match self.0.keys().next() {
            Some(key) => Err(format!("{what} '{}' is not supported", key.escape_debug())),
            None => Ok(()),
        }
    }
}

fn argument(value: &Json) -> Option<Value<'_>> {
    match value {
        Json::String(text) => Some(text.as_str().into()),
        Json::Bool(flag) => Some((*flag).into()),
        _ => value.as_i64().map(Value::from),
    }
}
