//! Log lines on standard error, filtered by `RUST_LOG`.

use std::io::Write;

pub fn start() {
    let environment = env_logger::Env::default().default_filter_or("info");
    let mut builder = env_logger::Builder::from_env(environment);
    builder.format(|out, record| {
        write!(out, "{:<5} ", record.level())?;
        // Clients choose the names in a message, and must not be able to forge a line.
        for character in record.args().to_string().chars() {
            match character.is_control() {
                true => write!(out, "{}", character.escape_default())?,
                false => write!(out, "{character}")?,
            }
        }
        writeln!(out)
    });
    builder.init();
}
