//! What an operator can set about AMQP 1.0. It shares its other settings with AMQP 0-9-1.

#[derive(Clone, Debug)]
pub struct Settings {
    /// Neither of these is zero.
    pub sessions_per_connection: u16,
    pub links_per_session: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { sessions_per_connection: 64, links_per_session: 256 }
    }
}
