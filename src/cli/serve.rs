//! Running the broker, and repairing its data directory.

use std::path::PathBuf;

use getopts::Options;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::Outcome;
use crate::store::{self, FileDisk};
use crate::{Config, Server};

pub fn run(arguments: &[String]) -> Outcome {
    let mut options = Options::new();
    options.optmulti("", "bind", "listen on this address (default 127.0.0.1 and ::1)", "ADDR");
    options.optopt("", "port", "the AMQP port (default 5672; 0 picks a free one)", "PORT");
    options.optopt("", "http-port", "the HTTP port (default 15672)", "PORT");
    options.optopt("", "data-dir", "where durable data is kept", "DIR");
    options.optflag("", "in-memory", "keep nothing across a restart");
    options.optopt("", "memory-budget", "memory for messages, in bytes", "SIZE");
    options.optflag("", "busy-poll", "never sleep: a whole core for a lower latency");
    let matches = options.parse(arguments)?;
    let mut config = match matches.opt_present("in-memory") {
        true => Config::in_memory(),
        false => Config::durable(data_dir(matches.opt_str("data-dir"))?),
    };
    config.bind = matches.opt_strs("bind").iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
    config.port = matches.opt_get_default("port", config.port)?;
    config.http_port = matches.opt_get("http-port")?;
    config.memory_budget = matches.opt_get("memory-budget")?;
    config.busy_poll = matches.opt_present("busy-poll");

    let server = Server::bind(config)?;
    for signal in [SIGTERM, SIGINT] {
        signal_hook::low_level::pipe::register(signal, server.handle().0.try_clone()?)?;
    }
    let urls: Vec<_> = server.addresses().iter().map(|it| format!("amqp://{it}")).collect();
    log::info!("Leveret {} ready: {}", env!("CARGO_PKG_VERSION"), urls.join(" "));
    Ok(server.run()?)
}

pub fn repair(arguments: &[String]) -> Outcome {
    let mut options = Options::new();
    options.optopt("", "data-dir", "the directory to repair", "DIR");
    let directory = data_dir(options.parse(arguments)?.opt_str("data-dir"))?;
    println!("{}", store::repair(Box::new(FileDisk::open(&directory)?))?);
    Ok(())
}

/// It does not depend on where the command is typed.
fn data_dir(given: Option<String>) -> Result<PathBuf, &'static str> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let data_home =
        variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    let chosen = given.map(PathBuf::from).or_else(|| variable("LEVERET_DATA_DIR"));
    chosen
        .or_else(|| Some(data_home?.join("leveret")))
        .ok_or("HOME is not set: give --data-dir or --in-memory")
}
