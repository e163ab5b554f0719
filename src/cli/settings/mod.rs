//! What the broker is told at start. The file yields to the environment, and that to the flags.
//!
//! A value is never shown unless its setting has failed to read it, and a password always reads.

mod file;
mod table;
mod values;

use std::net::IpAddr;
use std::path::PathBuf;

use getopts::{HasArg, Matches, Occur, Options};
use table::{SETTINGS, Setting};

use crate::{Config, tls};

/// The server's configuration, and what only the command acts on.
pub struct Settings {
    pub config: Config,
    pub definitions: Option<PathBuf>,
    pub traces: bool,
    pub traces_frames: bool,
    in_memory: bool,
    control_dir: Option<PathBuf>,
    has_http_port: bool,
    /// RabbitMQ gives these apart from their ports.
    http_ip: Option<IpAddr>,
    https_ip: Option<IpAddr>,
}

/// One value that was given for a setting.
struct Given<'a> {
    /// The flag, variable or key.
    name: &'a str,
    text: &'a str,
    /// The first value from each source starts a list afresh.
    is_first: bool,
}

pub fn options() -> Options {
    let mut options = Options::new();
    options.optflag("h", "help", "").optflag("V", "version", "").optopt("", "config", "", "");
    for setting in SETTINGS.iter().flat_map(|(_, group)| *group) {
        if let Some((flag, takes_value)) = setting.flag() {
            let argument = if takes_value { HasArg::Yes } else { HasArg::No };
            options.opt("", flag, "", "", argument, Occur::Multi);
        }
    }
    options
}

/// Each setting's flag and meaning, and below them its keys and variables.
pub fn help() -> String {
    let mut help = String::new();
    for (title, group) in SETTINGS {
        help += &format!("\n{title}:\n");
        for Setting { names, help: meaning, .. } in *group {
            help += &format!("  {:<30} {meaning}\n", names[0]);
            if names.len() > 1 {
                help += &format!("  {:<30} [{}]\n", "", names[1..].join(", "));
            }
        }
    }
    help
}

impl Settings {
    pub fn gather(matches: &Matches) -> Result<Self, String> {
        let mut settings = Self {
            config: Config::in_memory(),
            definitions: None,
            traces: false,
            traces_frames: false,
            in_memory: false,
            control_dir: None,
            has_http_port: false,
            http_ip: None,
            https_ip: None,
        };
        if let Some(path) = matches.opt_str("config") {
            file::read(&path, &mut settings)?;
        }
        for setting in SETTINGS.iter().flat_map(|(_, group)| *group) {
            if let Some(name) = setting.variable()
                && let Some(value) = std::env::var_os(name).filter(|it| !it.is_empty())
            {
                let text = value.to_str().ok_or_else(|| format!("{name} is not UTF-8"))?;
                settings.apply(setting, Given { name, text, is_first: true })?;
            }
            let Some((flag, takes_value)) = setting.flag() else { continue };
            let mut texts = matches.opt_strs(flag);
            if !takes_value && matches.opt_present(flag) {
                texts.push("true".into());
            }
            for (index, text) in texts.iter().enumerate() {
                let name = &format!("--{flag}");
                settings.apply(setting, Given { name, text, is_first: index == 0 })?;
            }
        }
        settings.finish()
    }

    fn apply(&mut self, setting: &Setting, given: Given) -> Result<(), String> {
        let Given { name, text, .. } = given;
        (setting.apply)(self, &given).map_err(|wanted| format!("{name}: '{text}' is not {wanted}"))
    }

    /// Fills in what depends on more than one setting.
    fn finish(mut self) -> Result<Self, String> {
        let Config { amqp, http, data_dir, .. } = &mut self.config;
        match (self.in_memory, data_dir.take()) {
            (true, Some(_)) => return Err("give either --in-memory or --data-dir, not both".into()),
            (true, None) => {}
            (false, _) if self.control_dir.is_some() => {
                return Err("--ctl-dir needs --in-memory".into());
            }
            (false, given) => *data_dir = Some(super::data_dir(given)?),
        }
        if amqp.plain.is_empty() && amqp.secure.is_empty() {
            return Err("nothing would listen for AMQP: give --port or --tls-port".into());
        }
        if amqp.secure.is_empty() && http.secure.is_empty() && amqp.tls != tls::Settings::default()
        {
            log::warn!(
                "TLS is set up, but nothing listens with it: give --tls-port or --https-port"
            );
        }
        self.finish_admin().map(|()| self)
    }

    #[cfg(feature = "admin")]
    fn finish_admin(&mut self) -> Result<(), String> {
        let Config { amqp, http, control_dir, .. } = &mut self.config;
        let has_port = |port| amqp.plain.iter().chain(&amqp.secure).any(|it| it.port == port);
        // Whoever asks for HTTPS alone does not want the same logins in the clear.
        if !self.has_http_port && http.secure.is_empty() {
            http.plain = vec![if has_port(0) { 0 } else { 15672 }.into()];
        }
        // A bare `ctl` is to reach the machine's one broker on the usual port, and no test's.
        let usual = || super::data_dir(None::<PathBuf>).ok().filter(|_| has_port(5672));
        *control_dir = self.control_dir.take().or_else(usual);
        for (endpoints, ip) in [(&mut http.plain, self.http_ip), (&mut http.secure, self.https_ip)]
        {
            endpoints.iter_mut().for_each(|endpoint| endpoint.ip = endpoint.ip.or(ip));
        }
        if http.tls.certificate.is_none() {
            (http.tls.certificate, http.tls.key) =
                (amqp.tls.certificate.clone(), amqp.tls.key.clone());
            http.tls.authorities = http.tls.authorities.take().or(amqp.tls.authorities.clone());
        }
        Ok(())
    }

    /// A script may name the HTTP port for any build, so that alone is only worth a warning.
    #[cfg(not(feature = "admin"))]
    fn finish_admin(&mut self) -> Result<(), String> {
        let http = &self.config.http;
        if !http.plain.is_empty() || !http.secure.is_empty() || self.control_dir.is_some() {
            log::warn!("this build has no HTTP and no `ctl`: they need the `admin` feature");
        }
        match self.definitions {
            Some(_) => {
                Err("this build cannot import definitions: that needs the `admin` feature".into())
            }
            None => Ok(()),
        }
    }

    /// HTTP has its own TLS settings, under its own keys.
    fn tls(&mut self, given: &Given) -> &mut tls::Settings {
        let Config { amqp, http, .. } = &mut self.config;
        if given.is_for_http() { &mut http.tls } else { &mut amqp.tls }
    }
}

impl Given<'_> {
    fn is_for_http(&self) -> bool {
        self.name.starts_with("management.ssl.")
    }
}
