//! Named values that the broker keeps for others to read: shovels, the cluster's name.

use std::collections::BTreeMap;

use crate::broker::context::Context;
use crate::broker::name::Name;
use crate::message::{Table, TableBuf};
use crate::store::RecordId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ParameterName {
    /// `None`, with an empty component, for a global parameter.
    pub vhost: Option<Name>,
    pub component: Name,
    pub name: Name,
}

impl ParameterName {
    pub fn global(name: &str) -> Self {
        Self { vhost: None, component: Name::default(), name: name.into() }
    }
}

/// Each value is JSON text, which the broker itself never parses.
#[derive(Default)]
pub struct Parameters {
    values: BTreeMap<ParameterName, (String, Option<RecordId>)>,
    version: u64,
}

impl Parameters {
    pub fn iter(&self) -> impl Iterator<Item = (&ParameterName, &str)> {
        self.values.iter().map(|(name, (value, _))| (name, value.as_str()))
    }

    pub fn get(&self, name: &ParameterName) -> Option<&str> {
        self.values.get(name).map(|(value, _)| value.as_str())
    }

    /// Rises with each change.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn set(&mut self, context: &mut Context, name: ParameterName, value: String) {
        let mut fields = TableBuf::default()
            .with("record", "parameter")
            .with("component", &*name.component)
            .with("name", &*name.name)
            .with("value", &*value);
        name.vhost.iter().for_each(|vhost| fields.push("vhost-name", &**vhost));
        let (current, record) = self.values.entry(name).or_default();
        *current = value;
        context.save(record, fields);
        self.version += 1;
    }

    /// Returns whether any was there.
    pub fn clear(&mut self, context: &mut Context, which: impl Fn(&ParameterName) -> bool) -> bool {
        let before = self.values.len();
        self.values.retain(|name, (_, record)| {
            context.erase(record.take_if(|_| which(name)));
            record.is_some()
        });
        self.version += 1;
        self.values.len() < before
    }

    pub fn restore(&mut self, id: RecordId, fields: Table) -> Option<()> {
        let name = ParameterName {
            vhost: fields.text("vhost-name").map(Name::from),
            component: fields.text("component")?.into(),
            name: fields.text("name")?.into(),
        };
        self.values.insert(name, (fields.text("value")?.into(), Some(id)));
        self.version += 1;
        Some(())
    }
}
