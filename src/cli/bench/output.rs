//! Where the results of `leveret bench` go: to the terminal, and to the files that flags name.

use std::fs::{self, File};
use std::io::{self, Write};

use getopts::{Matches, Options};

use crate::bench::{self, Report, Result, Sweep};

type Render = fn(&[Report]) -> Result<String>;

/// The flag of each kind of file, its help, and its content.
const FILES: [(&str, &str, Render); 4] = [
    ("svg", "plot latency by percentile, or for a sweep against rate", |all| Ok(bench::plot(all))),
    ("svg-seconds", "plot the rate and latency of each second", |all| Ok(bench::plot_seconds(all))),
    ("save", "save the results, for `show`", |all| Ok(bench::save(all))),
    ("hdr-log", "write the histograms as an HdrHistogram log", bench::histogram_log),
];

pub fn add_options(options: &mut Options) {
    options.optflag("", "json", "print each result as a line of JSON");
    options.optflag("", "each-second", "also print the figures of each second");
    for (name, help, _) in FILES {
        options.optopt("", name, help, "FILE");
    }
}

pub struct Output<'a> {
    matches: &'a Matches,
    pub reports: Vec<Report>,
}

impl<'a> Output<'a> {
    /// A bad path fails here, before the runs, and so does one that would overwrite another output
    /// or one of the `inputs`. No file is made or changed until there are results.
    pub fn open(matches: &'a Matches, inputs: &[String]) -> Result<Self> {
        let resolve = |path: &String| fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let mut taken: Vec<_> = inputs.iter().map(resolve).collect();
        for (flag, ..) in FILES {
            let Some(path) = matches.opt_str(flag) else { continue };
            let is_new = fs::metadata(&path).is_err();
            let opened = File::options().append(true).create(true).open(&path);
            opened.map_err(|error| format!("cannot write {path}: {error}"))?;
            let resolved = resolve(&path);
            if is_new {
                fs::remove_file(&resolved)?;
            }
            if taken.contains(&resolved) {
                return Err(format!("--{flag} {path}: the command names this file twice").into());
            }
            taken.push(resolved);
        }
        Ok(Self { matches, reports: Vec::new() })
    }

    pub fn add(&mut self, report: Report) -> Result<()> {
        let mut text = report.to_string();
        if self.matches.opt_present("each-second") {
            text.extend(report.each_second.iter().map(|second| format!("\n  {second}")));
        }
        self.print(&text, &report.to_json())?;
        self.reports.push(report);
        Ok(())
    }

    /// Writes the files, with whatever results there are.
    pub fn write_files(&self) -> Result<()> {
        for (name, _, render) in FILES.iter().filter(|_| !self.reports.is_empty()) {
            let Some(path) = self.matches.opt_str(name) else { continue };
            let written = fs::write(&path, render(&self.reports)?);
            written.map_err(|error| format!("cannot write {path}: {error}"))?;
        }
        Ok(())
    }

    pub fn print_sweeps(&self) -> Result<()> {
        let sweeps = Sweep::all_in(&self.reports);
        sweeps.iter().try_for_each(|sweep| self.print(&sweep.to_string(), &sweep.to_json()))
    }

    fn print(&self, text: &str, json: &serde_json::Value) -> Result<()> {
        match self.matches.opt_present("json") {
            true => Ok(writeln!(io::stdout(), "{json}")?),
            false => Ok(writeln!(io::stdout(), "{text}")?),
        }
    }
}
