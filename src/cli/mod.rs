//! The `leveret` command.

#[cfg(feature = "bench")]
mod bench;
mod logging;
mod serve;

use std::process::ExitCode;

type Outcome = Result<(), Box<dyn std::error::Error>>;

pub fn main() -> ExitCode {
    logging::start();
    let arguments: Vec<_> =
        std::env::args_os().map(|it| it.to_string_lossy().into_owned()).collect();
    let outcome = match arguments.get(1).map(String::as_str) {
        #[cfg(feature = "bench")]
        Some("bench") => bench::run(&arguments[2..]),
        Some("repair") => serve::repair(&arguments[2..]),
        _ => serve::run(arguments.get(1..).unwrap_or_default()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("leveret: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
