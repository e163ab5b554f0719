//! `leveret ctl`: rabbitmqctl's words, output and exit statuses, over the broker's HTTP API.
//!
//! All validation happens in the broker. The table in [`commands`] says which request each command
//! makes and what it prints.

mod access;
mod action;
mod api;
mod backup;
mod commands;
mod connections;
mod invocation;
mod listing;
mod messages;
mod node;
mod output;
mod search;

use std::io::{self, Write};
use std::process::ExitCode;

use commands::COMMANDS;
use invocation::Invocation;

/// The exit statuses, as in `sysexits.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Success = 0,
    Usage = 64,
    BadData = 65,
    NoUser = 67,
    Unavailable = 69,
    Software = 70,
    TimedOut = 75,
}

struct Failure(Status, String);

type Outcome<T = ()> = Result<T, Failure>;

impl Status {
    fn because(self, reason: impl ToString) -> Failure {
        Failure(self, reason.to_string())
    }
}

const OPTIONS: &str = "
Options, before or after the command:
  --data-dir DIR        the broker's data directory, which holds its ctl.sock
  -p, --vhost VHOST     the virtual host (/)
  -q, --quiet           no banner
  --no-table-headers    no line of column names
  -s, --silent          neither
  --formatter FORMAT    table, json or csv
  -t, --timeout SECONDS how long to wait for an answer (60)

A password that is left out is read from standard input. Put -- before arguments that begin with -.
`leveret ctl help COMMAND` also shows a listing's columns.";

pub fn run(arguments: &[String]) -> ExitCode {
    match Invocation::parse(arguments)
        .and_then(|parsed| parsed.as_ref().map_or(Ok(()), action::perform))
    {
        Ok(()) | Err(Failure(Status::Success, _)) => ExitCode::SUCCESS,
        Err(Failure(status, reason)) => {
            _ = writeln!(io::stderr(), "Error: {}", output::escape(&reason));
            ExitCode::from(status as u8)
        }
    }
}

fn print_usage() -> Outcome {
    output::line("Usage: leveret ctl [OPTIONS] COMMAND [ARGUMENTS]")?;
    for (heading, commands) in COMMANDS {
        output::line("")?;
        output::line(format!("{heading}:"))?;
        commands.iter().try_for_each(|command| output::line(format!("  {}", command.usage)))?;
    }
    OPTIONS.lines().try_for_each(output::line)
}
