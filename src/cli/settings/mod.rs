//! What the broker is told at start. The file yields to the environment, and that to the flags.
//!
//! A value is never shown unless its setting has failed to read it, and a password always reads.

#[cfg(feature = "admin")]
mod definitions;
mod environment;
mod file;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(feature = "stomp")]
mod stomp;
mod table;
mod unused;
mod values;
#[cfg(feature = "admin")]
mod websocket;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use getopts::{HasArg, Matches, Occur, Options};
use table::{SETTINGS, Setting};

use crate::broker::definitions::access::{AnonymousUser, DefaultUser, GUEST};
use crate::tls::{AlternativeName, LoginName};
use crate::{Config, tls};

/// The server's configuration, and what only the command acts on.
pub struct Settings {
    pub config: Config,
    #[cfg(feature = "admin")]
    pub definitions: definitions::Definitions,
    pub traces: bool,
    pub traces_frames: bool,
    /// The rest make sense only together with other settings, so `finish` applies them.
    definitions_path: Option<PathBuf>,
    /// An empty name means that none was given.
    default_user: DefaultUser,
    anonymous_user: Option<String>,
    anonymous_password: String,
    alternative_name: (AlternativeName, usize),
    in_memory: bool,
    control_dir: Option<PathBuf>,
    has_http_port: bool,
    /// Set by `management.listener.ssl`, which may come without a port.
    wants_https: bool,
    /// RabbitMQ gives these apart from their ports.
    amqp_ip: Option<IpAddr>,
    http_ip: Option<IpAddr>,
    https_ip: Option<IpAddr>,
    #[cfg(feature = "admin")]
    websocket_ip: Option<IpAddr>,
}

/// One value that was given for a setting.
struct Given<'a> {
    /// The flag, variable or key.
    name: &'a str,
    text: &'a str,
    source: Source,
    /// The first value from each source starts a list afresh.
    is_first: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    File,
    Variable,
    Flag,
}

pub fn options() -> Options {
    let mut options = Options::new();
    options.optflag("h", "help", "").optflag("V", "version", "").optopt("", "config", "", "");
    options.optflag("", "check-config", "");
    for setting in table::all() {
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
            #[cfg(feature = "admin")]
            definitions: Default::default(),
            definitions_path: None,
            default_user: DefaultUser::administrator("", None),
            anonymous_user: None,
            anonymous_password: GUEST.into(),
            alternative_name: Default::default(),
            wants_https: false,
            amqp_ip: None,
            traces: false,
            traces_frames: false,
            in_memory: false,
            control_dir: None,
            has_http_port: false,
            http_ip: None,
            https_ip: None,
            #[cfg(feature = "admin")]
            websocket_ip: None,
        };
        environment::check_unused_variables()?;
        let paths = matches.opt_str("config").map(|path| Ok(vec![path.into()]));
        file::read(&paths.unwrap_or_else(environment::config_paths)?, &mut settings)?;
        for setting in table::all() {
            if let Some(name) = setting.variable()
                && let Some(text) = &environment::variable_or_file(name)?
            {
                let given = Given { name, text, source: Source::Variable, is_first: true };
                settings.apply(setting, given)?;
            }
            let Some((flag, takes_value)) = setting.flag() else { continue };
            let mut texts = matches.opt_strs(flag);
            if !takes_value && matches.opt_present(flag) {
                texts.push("true".into());
            }
            for (index, text) in texts.iter().enumerate() {
                let name = &format!("--{flag}");
                settings.apply(
                    setting,
                    Given { name, text, source: Source::Flag, is_first: index == 0 },
                )?;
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
        let has_secure_port = self.config.services_mut().any(|it| !it.secure.is_empty());
        let Config { amqp, data_dir, connections, .. } = &mut self.config;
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
        if !has_secure_port && !self.wants_https && amqp.tls != tls::Settings::default() {
            log::warn!(
                "TLS is set up, but nothing listens with it: give --tls-port or --https-port"
            );
        }
        amqp.plain.iter_mut().for_each(|endpoint| endpoint.ip = endpoint.ip.or(self.amqp_ip));
        if let LoginName::Alternative(kind, index) = &mut amqp.tls.login_name {
            (*kind, *index) = self.alternative_name;
        }
        if let Some(for_tls) = amqp.tls.handshake_time.filter(|_| !amqp.secure.is_empty()) {
            connections.handshake_time = connections.handshake_time.max(for_tls);
        }
        self.finish_admin()?;
        #[cfg(feature = "mqtt")]
        self.config.mqtt.tls.clone_from(&self.config.amqp.tls);
        #[cfg(feature = "stomp")]
        self.config.stomp.tls.clone_from(&self.config.amqp.tls);
        self.finish_default_user();
        self.config.logins.anonymous_user = match self.anonymous_user.take() {
            None if self.anonymous_password == GUEST => AnonymousUser::LocalGuest,
            None => {
                log::warn!("anonymous_login_pass has no effect without anonymous_login_user");
                AnonymousUser::LocalGuest
            }
            Some(name) if name == "none" => AnonymousUser::Nobody,
            Some(name) => AnonymousUser::Named { name, password: self.anonymous_password.clone() },
        };
        Ok(self)
    }

    /// Only `guest`, who by default cannot log in from elsewhere, ever has the default password.
    fn finish_default_user(&mut self) {
        let mut user = self.default_user.clone();
        #[cfg(feature = "admin")]
        if user.name.is_empty() && user.password.is_none() && self.definitions.have_users() {
            return self.config.default_user = None;
        }
        if user.name.is_empty() || user.name == GUEST {
            user.name = GUEST.into();
            user.password.get_or_insert(GUEST.into());
        } else if user.password.is_none() {
            log::warn!(
                "default_user is set but default_pass is not: in a new data directory, {:?} \
                 will have no password until one is set with `leveret ctl change_password`",
                user.name
            );
        }
        self.config.default_user = Some(user);
    }

    #[cfg(feature = "admin")]
    fn finish_admin(&mut self) -> Result<(), String> {
        let Config { amqp, http, control_dir, .. } = &mut self.config;
        let has_port = |port| amqp.plain.iter().chain(&amqp.secure).any(|it| it.port == port);
        if self.wants_https && http.secure.is_empty() {
            http.secure.push(15672.into());
        }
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
        if let Some(path) = &self.definitions_path {
            self.definitions = definitions::Definitions::read(path)?;
        }
        websocket::finish(self);
        Ok(())
    }

    /// A script may name the HTTP port for any build, so that alone is only worth a warning.
    #[cfg(not(feature = "admin"))]
    fn finish_admin(&mut self) -> Result<(), String> {
        let http = &self.config.http;
        if !http.plain.is_empty() || !http.secure.is_empty() || self.control_dir.is_some() {
            log::warn!("this build has no HTTP and no `ctl`: they need the `admin` feature");
        }
        match self.definitions_path {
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

/// Whether `name` fits `pattern`, in which each `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start).is_some_and(|rest| {
        pattern.is_empty() || rest.char_indices().any(|(at, _)| matches(pattern, &rest[at..]))
    })
}

/// The same for a list of patterns with spaces between them.
fn matches_any(patterns: &str, name: &str) -> bool {
    patterns.split(' ').any(|pattern| matches(pattern, name))
}

/// The path itself, or if it is a directory, those of its files that have `ending`, in order.
fn files_in(path: &Path, ending: &str) -> Result<Vec<PathBuf>, String> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    // Editors and Kubernetes keep their own files under names that begin with a dot.
    let is_wanted = |name: &str| name.ends_with(ending) && !name.starts_with('.');
    let wanted = entries.iter().filter(|it| is_wanted(&it.file_name().to_string_lossy()));
    let mut files: Vec<_> = wanted.map(|it| it.path()).filter(|it| !it.is_dir()).collect();
    files.sort();
    Ok(files)
}
