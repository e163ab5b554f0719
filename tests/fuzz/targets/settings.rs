//! Any configuration file, and after a zero byte any flags. A refusal must give a reason.

#![no_main]

use std::sync::LazyLock;

use leveret::cli::settings::{Settings, options};
use tempfile::NamedTempFile;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.split(|&byte| byte == 0);
    std::fs::write(FILE.path(), parts.next().unwrap_or_default()).unwrap();
    // A second `--config` is refused, so no other file is ever read.
    let config = format!("--config={}", FILE.path().display());
    let flags = parts.map(|flag| String::from_utf8_lossy(flag).into_owned());
    if let Ok(matches) = options().parse([config].into_iter().chain(flags)) {
        assert!(Settings::gather(&matches).err().is_none_or(|reason| !reason.is_empty()));
    }
});
