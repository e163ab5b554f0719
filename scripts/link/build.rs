//! Makes the release binary smaller, on disk and in memory. The library is not affected.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=scripts/link");
    println!("cargo::rustc-check-cfg=cfg(without_backtraces)");
    let is = |name, value| var(name).unwrap_or_default() == value;
    let link_with = |script| {
        let directory = env!("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bins=-T{directory}/scripts/link/{script}");
    };
    // Some linkers read no scripts, so one that the user has chosen is left alone.
    let has_usual_linker = is("RUSTC_LINKER", "") && is("CARGO_ENCODED_RUSTFLAGS", "");
    if is("CARGO_CFG_TARGET_OS", "linux") && is("PROFILE", "release") && has_usual_linker {
        link_with("order.ld");
        if is("CARGO_CFG_TARGET_ENV", "gnu") && is("DEBUG", "false") {
            link_with("no-unwinding.ld");
            println!("cargo::rustc-cfg=without_backtraces");
        }
    }
}
