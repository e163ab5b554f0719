//! `leveret ctl backup`. The broker keeps a snapshot's files unchanged, and this process copies
//! them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::invocation::Invocation;
use super::output::text;
use super::{Failure, Outcome, Status};
use crate::store::{self, Backup, FileDisk};

pub fn run(ctl: &Invocation) -> Outcome {
    let snapshot = ctl.call("POST", "nodes/<node>/snapshots", &Value::Null)?;
    let path = format!("nodes/<node>/snapshots/{}", text(&snapshot["id"]));
    let copied = copy(ctl, &snapshot["files"], &path);
    let ended = ctl.call("POST", &format!("{path}/end"), &Value::Null);
    // The files were unchanged throughout only if the snapshot lasted until now.
    let backup = copied?;
    ended?;
    backup.finish().map_err(failure)
}

fn copy(ctl: &Invocation, files: &Value, snapshot_path: &str) -> Outcome<Backup> {
    let target = FileDisk::open(Path::new(&ctl.fill("<directory>"))).map_err(failure)?;
    let mut backup = Backup::begin(Box::new(target)).map_err(failure)?;
    for file in files.as_array().into_iter().flatten() {
        let (name, length) = (text(&file[0]), file[1].as_u64().unwrap_or(0));
        let (path, mut bytes) = (ctl.api.directory.join(&name), vec![0; length as usize]);
        if length > 0 {
            let read = File::open(&path).and_then(|mut file| file.read_exact(&mut bytes));
            read.map_err(|cause| failure(store::Error::Unreadable { path, cause }))?;
            ctl.call("POST", &format!("{snapshot_path}/renew"), &Value::Null)?;
        }
        backup.add(&name, &bytes).map_err(failure)?;
    }
    Ok(backup)
}

fn failure(error: store::Error) -> Failure {
    Status::BadData.because(error)
}
