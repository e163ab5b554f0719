//! How a server is to be set up.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::broker::limits::Limits;

/// How a [`Server`](crate::Server) is to be set up.
#[derive(Clone, Debug)]
pub struct Config {
    /// None means 127.0.0.1, and ::1 where the machine has it.
    pub(crate) bind: Vec<IpAddr>,
    pub(crate) port: u16,
    pub(crate) http_port: Option<u16>,
    /// `None` keeps everything in memory.
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) memory_budget: Option<usize>,
    pub(crate) busy_poll: bool,
    pub(crate) limits: Limits,
    /// These three seed a new broker.
    pub(crate) default_vhost: String,
    pub(crate) default_user: String,
    pub(crate) default_password: String,
}

impl Config {
    /// A broker that keeps nothing across a restart.
    pub fn in_memory() -> Self {
        Self {
            bind: Vec::new(),
            port: 5672,
            http_port: None,
            data_dir: None,
            memory_budget: None,
            busy_poll: false,
            limits: Limits::default(),
            default_vhost: "/".into(),
            default_user: "guest".into(),
            default_password: "guest".into(),
        }
    }

    /// A broker that keeps what is durable in `data_dir`, which is made if need be.
    pub fn durable(data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(data_dir.into()), ..Self::in_memory() }
    }

    /// The AMQP port. Zero picks a free one.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// With no disk to spill to, the budget is where publishers are blocked, so it is far larger.
    pub(crate) fn memory_budget_or_default(&self) -> usize {
        self.memory_budget.unwrap_or(if self.data_dir.is_some() { 16 << 20 } else { 512 << 20 })
    }
}
