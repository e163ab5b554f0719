//! `leveret repair`.

use getopts::Options;

use super::Outcome;
use crate::store::{self, FileDisk};

const USAGE: &str = "\
Usage: leveret repair [--data-dir DIR]

Checks every message, gives up what is damaged or missing, and says what was lost. It is needed only
if the broker refuses to start. Stop the broker, and copy the directory first.";

pub fn run(arguments: &[String]) -> Outcome {
    let mut options = Options::new();
    options.optopt("", "data-dir", "the directory to repair", "DIR");
    options.optflag("h", "help", "print this");
    let matches = super::parse(&options, arguments)?;
    if matches.opt_present("help") {
        return super::print(&options.usage(USAGE));
    }
    let directory = super::data_dir(matches.opt_str("data-dir"))?;
    if !directory.is_dir() {
        return Err(format!("there is no data directory at {}", directory.display()).into());
    }
    let report = store::repair(Box::new(FileDisk::open(&directory)?))?;
    super::print(&report.to_string())
}
