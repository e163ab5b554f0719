//! Has the release binary linked with `order.ld`, which saves resident memory and nothing else.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=scripts/link");
    let is = |name, value| var(name).unwrap_or_default() == value;
    // Some linkers read no scripts, so one that the user has chosen is left alone.
    let has_usual_linker = is("RUSTC_LINKER", "") && is("CARGO_ENCODED_RUSTFLAGS", "");
    if is("CARGO_CFG_TARGET_OS", "linux") && is("PROFILE", "release") && has_usual_linker {
        println!(
            "cargo::rustc-link-arg-bins=-T{}/scripts/link/order.ld",
            env!("CARGO_MANIFEST_DIR")
        );
    }
}
