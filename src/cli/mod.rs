//! The `leveret` command.

#[cfg(feature = "bench")]
mod bench;
#[cfg(feature = "admin")]
mod ctl;
#[cfg(feature = "admin")]
mod demo;
mod heap;
mod logging;
mod non_blocking_writer;
mod repair;
mod serve;
pub mod settings;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use getopts::{Matches, Options};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each has a `--help` of its own.
const COMMANDS: &[(&str, &str)] = &[
    #[cfg(feature = "admin")]
    ("ctl COMMAND ...", "operate a running broker, in rabbitmqctl's words"),
    #[cfg(feature = "bench")]
    ("bench [OPTIONS]", "measure any AMQP 0-9-1 broker"),
    #[cfg(feature = "admin")]
    ("demo NAME|FILE", "watch the broker work, in a narrated scene"),
    ("repair [--data-dir DIR]", "check a data directory, and give up what is missing"),
];

pub fn main() -> ExitCode {
    let arguments: Result<Vec<_>, _> = std::env::args_os().map(|it| it.into_string()).collect();
    let Ok(arguments) = arguments else { return fail("an argument is not UTF-8") };
    let outcome = match arguments.get(1).map(String::as_str) {
        #[cfg(feature = "admin")]
        _ if arguments.first().is_some_and(|it| PathBuf::from(it).ends_with("rabbitmqctl")) => {
            return ctl::run(&arguments[1..]);
        }
        #[cfg(feature = "admin")]
        Some("ctl") => return ctl::run(&arguments[2..]),
        #[cfg(feature = "bench")]
        Some("bench") => bench::run(&arguments[2..]),
        #[cfg(feature = "admin")]
        Some("demo") => demo::run(&arguments[2..]),
        Some("repair") => repair::run(&arguments[2..]),
        _ => serve::run(arguments.get(1..).unwrap_or_default()),
    };
    outcome.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn fail(error: impl std::fmt::Display) -> ExitCode {
    _ = writeln!(io::stderr(), "leveret: {error}");
    ExitCode::FAILURE
}

/// A reader that has had enough, such as `head`, is no error.
fn print(text: &str) -> Outcome {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn usage() -> String {
    let commands: String =
        COMMANDS.iter().map(|(words, what)| format!("  leveret {words:<23}  {what}\n")).collect();
    format!(
        "Leveret {VERSION}, an AMQP 0-9-1 broker that stands in for one RabbitMQ node

Usage:
  leveret [OPTIONS]                serve, until SIGTERM or SIGINT
{commands}
Defaults are in (parentheses), and keys of the file and environment variables in [brackets].
A SIZE is bytes, or such as 4MiB or 2GB. RUST_LOG=debug logs more.

General:
  --config FILE                  read a rabbitmq.conf, or a directory of them; variables and flags override it
                                 [RABBITMQ_CONFIG_FILE, RABBITMQ_CONFIG_FILES]
  --check-config                 check the settings, the TLS files and the definitions, and exit
  -h, --help                     print this
  -V, --version                  print the version
"
    )
}

/// For a command that takes only options.
fn parse(options: &Options, arguments: &[String]) -> Result<Matches, String> {
    let matches = options.parse(arguments).map_err(|error| format!("{error}; see --help"))?;
    match matches.free.first() {
        Some(stray) => {
            Err(format!("'{stray}' is neither a command nor an option here; see --help"))
        }
        None => Ok(matches),
    }
}

/// It does not depend on where the command is typed.
fn data_dir(given: Option<impl Into<PathBuf>>) -> Result<PathBuf, &'static str> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let data_home =
        variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    let chosen = given.map(Into::into).or_else(|| variable("LEVERET_DATA_DIR"));
    chosen
        .or_else(|| Some(data_home?.join("leveret")))
        .ok_or("HOME is not set: give --data-dir or --in-memory")
}
