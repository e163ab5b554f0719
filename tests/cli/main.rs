//! The `leveret` command as an operator meets it: flags, the file, the log and TLS.

#![cfg(target_os = "linux")]

mod output;
#[allow(dead_code, reason = "the process tests use the rest")]
#[path = "../process/rig.rs"]
mod rig;
mod settings;
#[cfg(feature = "tls")]
mod tls;

use std::io::Write;
use std::process::Command;

use tempfile::NamedTempFile;

fn leveret(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
    command.args(arguments).env("RUST_LOG", "info");
    command
}

/// What a start that must fail says.
#[track_caller]
fn refusal(arguments: &[&str]) -> String {
    let mut command = leveret(arguments);
    let output = command.env_clear().output().unwrap(); // With no home, no data is touched.
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

struct ConfigFile(NamedTempFile);

impl ConfigFile {
    fn new(text: &str) -> Self {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        Self(file)
    }

    fn flags(&self) -> [&str; 3] {
        ["--in-memory", "--config", self.0.path().to_str().unwrap()]
    }
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
