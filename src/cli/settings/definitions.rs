//! The definitions files that are imported at each start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::value::RawValue;

use crate::Server;
use crate::fields::without_byte_order_mark;

/// They are read before the broker is made, since one with users of its own needs no default user.
#[derive(Default)]
pub struct Definitions(Vec<(PathBuf, Vec<u8>)>);

impl Definitions {
    /// `path` is one file, or a directory whose files are taken in the order of their names.
    pub fn read(path: &Path) -> Result<Self, String> {
        let read = |path: PathBuf| match std::fs::read(&path) {
            Ok(json) => Ok((path, json)),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        };
        super::files_in(path, "")?.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    /// A file that is not valid counts as having users, since it may have them once it is mended.
    pub fn have_users(&self) -> bool {
        let count_users = |json: &[u8]| -> serde_json::Result<usize> {
            let sections: BTreeMap<String, &RawValue> = serde_json::from_slice(json)?;
            let users = sections.get("users").map_or("null", |it| it.get());
            Ok(serde_json::from_str::<Option<Vec<&RawValue>>>(users)?.map_or(0, |it| it.len()))
        };
        self.0.iter().any(|(_, json)| !matches!(count_users(without_byte_order_mark(json)), Ok(0)))
    }

    pub fn import(self, server: &mut Server) -> Result<(), String> {
        for (path, json) in self.0 {
            let file = path.display();
            let warnings =
                server.import_definitions(&json).map_err(|it| format!("{file}: {it}"))?;
            warnings.iter().for_each(|warning| log::warn!("{file}: {warning}"));
        }
        Ok(())
    }
}
