//! A parsed command line. Each argument is stored under its name in the command's usage text.
//!
//! The usage is the grammar: `<name>` must be there, `[<name>]` may be, `[<name>...]` takes the
//! rest, and `[--name]` is an option. Banners and paths refer to arguments as `<name>`.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::time::Duration;

use getopts::{Matches, Options};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::Value;

use super::action::{Action, Command};
use super::api::Api;
use super::commands::COMMANDS;
use super::{Outcome, Status, output, print_usage};
use crate::broker::NODE_NAME;
use crate::text::percent_encode;

const DEFAULTS: [(&str, &str); 3] = [("vhost", "/"), ("priority", "0"), ("node", NODE_NAME)];

/// The options that belong to some commands only.
const FLAGS: [&str; 8] = [
    "global",
    "idempotent",
    "if-empty",
    "if-unused",
    "frames",
    "pre-hashed-password",
    "online",
    "local",
];
const VALUES: [&str; 12] = [
    "priority",
    "apply-to",
    "description",
    "tags",
    "default-queue-type",
    "user",
    "queue",
    "limit",
    "from",
    "match",
    "header",
    "message-id",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    Json,
    Csv,
}

pub struct Invocation {
    pub command: &'static Command,
    pub api: Api,
    pub format: Format,
    pub matches: Matches,
    /// The arguments that `[<name>...]` matched.
    pub rest: Vec<String>,
    arguments: BTreeMap<&'static str, String>,
}

impl Invocation {
    /// `None` if it only asked for help, which has been printed.
    pub fn parse(arguments: &[String]) -> Outcome<Option<Self>> {
        let matches = options().parse(arguments).map_err(|error| Status::Usage.because(error))?;
        let free: Vec<_> = matches.free.iter().map(String::as_str).collect();
        let command = match (&free[..], matches.opt_present("help")) {
            (["help"], _) | ([], true) => return print_usage().map(|()| None),
            (["help", name, ..], _) | ([name, ..], true) => return print_help(name).map(|()| None),
            ([], _) => return print_usage().and(Err(Status::Usage.because("no command given"))),
            ([name, ..], _) => find(name)?,
        };
        matches.opt_str("node").as_deref().map_or(Ok(()), check_node_is_local)?;
        let directory = crate::cli::data_dir(matches.opt_str("data-dir"));
        let directory = directory.map_err(|error| Status::Usage.because(error))?;
        let api = Api { directory, timeout: timeout(&matches)? };
        let format = match matches.opt_str("formatter").as_deref() {
            None | Some("table") => Format::Table,
            Some("json") => Format::Json,
            Some("csv") => Format::Csv,
            Some(other) => {
                let reason = format!("the formatter is table, json or csv, not '{other}'");
                return Err(Status::Usage.because(reason));
            }
        };
        let arguments = DEFAULTS.iter().map(|&(name, word)| (name, word.into())).collect();
        let mut invocation = Self { command, api, format, matches, rest: Vec::new(), arguments };
        invocation.bind_arguments()?;
        Ok(Some(invocation))
    }

    fn bind_arguments(&mut self) -> Outcome {
        let usage = self.command.usage;
        let usage_error = |fault: &str| Status::Usage.because(format!("{fault}. Usage: {usage}"));
        for name in FLAGS.into_iter().chain(VALUES).filter(|name| self.matches.opt_present(name)) {
            if !usage.contains(&format!("[--{name}")) {
                return Err(usage_error(&format!("--{name} has no meaning here")));
            }
            self.arguments.extend(self.matches.opt_str(name).map(|word| (name, word)));
        }
        self.arguments.extend(self.matches.opt_str("vhost").map(|vhost| ("vhost", vhost)));
        self.arguments.insert("timeout", format!("{:?}", self.api.timeout.as_secs_f64()));
        let mut given = self.matches.free[1..].iter().cloned();
        for parameter in usage.split(' ').filter(|word| word.contains('<')) {
            let name = parameter.trim_matches(['[', ']', '<', '>', '.']);
            if parameter.contains("...") {
                self.rest = given.by_ref().collect();
                self.arguments.insert(name, self.rest.join(", "));
            } else if let Some(word) = given.next() {
                self.arguments.insert(name, word);
            } else if name == "password" {
                self.arguments.insert(name, read_password()?);
            } else if !parameter.starts_with('[') {
                return Err(usage_error("not enough arguments"));
            }
        }
        given.next().map_or(Ok(()), |_| Err(usage_error("too many arguments")))
    }

    pub fn argument(&self, name: &str) -> Option<&str> {
        self.arguments.get(name).map(String::as_str)
    }

    pub fn has(&self, option: &str) -> bool {
        self.matches.opt_present(option)
    }

    pub fn count(&self, name: &str) -> Outcome<Option<u64>> {
        let usage_error = |_| Status::Usage.because(format!("the {name} must be a whole number"));
        self.argument(name).map(str::parse).transpose().map_err(usage_error)
    }

    /// Parses an argument as JSON. The error does not quote it, since it may hold a password.
    pub fn json(&self, name: &str) -> Outcome<Value> {
        serde_json::from_str(self.argument(name).unwrap_or_default())
            .map_err(|error| Status::Usage.because(format!("invalid JSON in the {name}: {error}")))
    }

    /// Replaces each `<name>` with that argument.
    pub fn fill(&self, template: &str) -> String {
        self.fill_with(template, str::to_owned)
    }

    /// Like `fill`, but percent-encoded. An empty argument is refused, since the path would then
    /// reach a different endpoint.
    pub fn path(&self, template: &str) -> Outcome<String> {
        let mut names = template.split(['<', '>']).skip(1).step_by(2);
        match names.find(|name| self.argument(name) == Some("")) {
            Some(name) => Err(Status::Usage.because(format!("the {name} must not be empty"))),
            None => Ok(self.fill_with(template, percent_encode)),
        }
    }

    fn fill_with(&self, template: &str, encode: fn(&str) -> String) -> String {
        let fill = |(index, piece): (usize, &str)| match index % 2 {
            0 => piece.to_owned(),
            _ => encode(self.argument(piece).unwrap_or_default()),
        };
        template.split(['<', '>']).enumerate().map(fill).collect()
    }

    /// Prints a banner, unless the output is quiet or meant for a program.
    pub fn announce(&self, template: &str) -> Outcome {
        let is_quiet = self.has("quiet") || self.has("silent") || self.format != Format::Table;
        template.lines().filter(|_| !is_quiet).try_for_each(|line| output::line(self.fill(line)))
    }
}

fn options() -> Options {
    let mut options = Options::new();
    let flags = [("q", "quiet"), ("s", "silent"), ("h", "help"), ("l", "longnames")];
    let further = FLAGS.into_iter().chain(["no-table-headers"]).map(|name| ("", name));
    for (letter, name) in flags.into_iter().chain(further) {
        options.optflagmulti(letter, name, "");
    }
    let values = [("p", "vhost"), ("t", "timeout"), ("n", "node")];
    let further = VALUES.into_iter().chain(["data-dir", "formatter"]).map(|name| ("", name));
    for (letter, name) in values.into_iter().chain(further) {
        match name {
            "header" => options.optmulti(letter, name, "", ""),
            _ => options.optopt(letter, name, "", ""),
        };
    }
    options
}

fn find(name: &str) -> Outcome<&'static Command> {
    let mut commands = COMMANDS.iter().flat_map(|(_, commands)| *commands);
    commands.find(|command| command.usage.split(' ').next() == Some(name)).ok_or_else(|| {
        let hint = match name {
            "stop_app" => "`stop` ends the whole process",
            _ => "see `leveret ctl help`",
        };
        Status::Usage.because(format!("there is no command '{name}': {hint}"))
    })
}

fn print_help(name: &str) -> Outcome {
    let command = find(name)?;
    output::line(format!("Usage: leveret ctl [OPTIONS] {}", command.usage))?;
    let Action::List(listing) = &command.action else { return Ok(()) };
    output::line(format!("Columns: {}", listing.names().collect::<Vec<_>>().join(" ")))
}

/// A command that is meant for another machine's node must not be carried out on this one.
fn check_node_is_local(node: &str) -> Outcome {
    let system = rustix::system::uname();
    let own = system.nodename().to_string_lossy();
    match node.split_once('@') {
        Some((_, host))
            if host != "localhost" && host != own && own.split('.').next() != Some(host) =>
        {
            Err(Status::Unavailable.because(format!(
                "node {node} is on another machine: run the command there, or use the HTTP API"
            )))
        }
        _ => Ok(()),
    }
}

fn timeout(matches: &Matches) -> Outcome<Duration> {
    let seconds = matches.opt_get_default("timeout", 60.0).ok();
    let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| Status::Usage.because("the timeout must be a positive number of seconds"))
}

/// Reads one line from standard input, with a terminal's echo turned off.
fn read_password() -> Outcome<String> {
    let (input, mut line) = (io::stdin(), String::new());
    let shown = tcgetattr(&input).ok();
    if let Some(mut hidden) = shown.clone() {
        hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
        _ = tcsetattr(&input, OptionalActions::Flush, &hidden);
        eprint!("Password: ");
    }
    let read = input.lock().take(64 << 10).read_line(&mut line);
    shown.iter().for_each(|shown| _ = tcsetattr(&input, OptionalActions::Now, shown));
    let password = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    match read {
        Ok(_) if !password.is_empty() => Ok(password.into()),
        _ => Err(Status::Usage.because("give the password as an argument or on standard input")),
    }
}
