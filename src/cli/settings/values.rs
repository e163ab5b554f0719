//! Reading one value. An error says what was wanted, and follows "'…' is not".

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::{Given, Source};
use crate::broker::definitions::pattern::Pattern;
use crate::server::Endpoint;
use crate::text::parse_size;

type Read<T> = Result<T, String>;

impl Given<'_> {
    pub fn number<T: TryFrom<u64>>(&self, least: u64, most: u64) -> Read<T> {
        self.within(self.text.parse().ok(), least, most)
            .ok_or_else(|| format!("a whole number from {least} to {most}"))
    }

    /// A limit on how many there may be of something.
    pub fn count(&self) -> Read<usize> {
        const MOST: u64 = 10_000_000;
        if self.text == "infinity" { Ok(MOST as usize) } else { self.number(1, MOST) }
    }

    pub fn size<T: TryFrom<u64>>(&self, least: &str, most: &str) -> Read<T> {
        let bound = |text| parse_size(text).expect("a size in the table");
        self.within(parse_size(self.text), bound(least), bound(most))
            .ok_or_else(|| format!("a size from {least} to {most}"))
    }

    pub fn milliseconds(&self) -> Read<Duration> {
        let number = self.number(1, crate::broker::limits::LONGEST_WAIT);
        number.map(Duration::from_millis).map_err(|wanted| format!("{wanted}, in milliseconds"))
    }

    /// A number and its unit. Only zero may go without one.
    pub fn time(&self, most: Duration) -> Read<Duration> {
        let unit_at = self.text.find(char::is_alphabetic).unwrap_or(self.text.len());
        let (number, unit) = self.text.split_at(unit_at);
        let seconds = number.trim().parse::<f64>().ok().and_then(|number| match unit {
            "ms" => Some(number / 1000.0),
            "s" => Some(number),
            "m" | "min" => Some(number * 60.0),
            _ => (unit.is_empty() && number == 0.0).then_some(0.0),
        });
        let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        time.filter(|&time| time <= most)
            .ok_or_else(|| format!("a time such as 500ms or 5s, up to {}s", most.as_secs()))
    }

    pub fn switch(&self) -> Read<bool> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub fn choice<T: Copy>(&self, choices: &[(impl AsRef<str> + Display, T)]) -> Read<T> {
        let chosen = choices.iter().find(|(word, _)| word.as_ref().eq_ignore_ascii_case(self.text));
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            choices.iter().map(|(word, _)| word.to_string()).collect::<Vec<_>>().join(" or ")
        })
    }

    pub fn name(&self) -> Read<String> {
        match self.text.len() {
            1..=255 => Ok(self.text.into()),
            _ => Err("a name of 1 to 255 bytes".into()),
        }
    }

    /// The part of the key that its `*` stands for.
    pub fn key_suffix(&self) -> &str {
        self.name.split_once('.').unwrap_or_default().1
    }

    pub fn pattern(&self) -> Read<Pattern> {
        Pattern::new(self.text).map_err(|error| format!("usable: {error}"))
    }

    pub fn path(&self) -> Read<Option<PathBuf>> {
        if self.text.is_empty() { Err("a path".into()) } else { Ok(Some(self.text.into())) }
    }

    pub fn ip(&self) -> Read<IpAddr> {
        let bare = self.text.trim_matches(['[', ']']);
        bare.parse().map_err(|_| "an IP address, such as 127.0.0.1, 0.0.0.0 or ::".into())
    }

    /// RabbitMQ writes an IPv6 address without brackets: `::1:5672`.
    pub fn endpoint(&self) -> Read<Endpoint> {
        let unbracketed = || {
            let (ip, port) = self.text.rsplit_once(':')?;
            Some(SocketAddr::new(ip.parse().ok()?, port.parse().ok()?))
        };
        let address = self.text.parse().ok().or_else(unbracketed);
        let endpoint = address.map(|it| Endpoint { ip: Some(it.ip()), port: it.port() });
        endpoint
            .or_else(|| self.text.parse::<u16>().ok().map(Endpoint::from))
            .ok_or_else(|| "a port from 0 to 65535, ADDRESS:PORT, or none".into())
    }

    /// For keys such as `loopback_users.NAME = true`, which each put one name in a set or take it out.
    pub fn switch_member(&self, set: &mut Vec<String>) -> Read<()> {
        set.retain(|member| member != self.key_suffix());
        set.extend(self.switch()?.then(|| self.key_suffix().into()));
        Ok(())
    }

    /// Adds to a list, which `none` leaves empty.
    pub fn add_to<T>(&self, list: &mut Vec<T>, read: impl Fn(&Self) -> Read<T>) -> Read<()> {
        if self.is_first || self.text == "none" {
            list.clear();
        }
        if self.text != "none" {
            list.push(read(self)?);
        }
        Ok(())
    }

    /// A file may have been written for RabbitMQ, which allows more. Leveret is then stricter.
    fn within<T: TryFrom<u64>>(&self, value: Option<u64>, least: u64, most: u64) -> Option<T> {
        let mut value = value?;
        if value > most && self.source == Source::File {
            log::warn!("{} is more than Leveret allows, so {most} is used", self.name);
            value = most;
        }
        (least..=most).contains(&value).then(|| value.try_into().ok())?
    }
}
