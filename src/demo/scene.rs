//! Reads the text of a scene. docs/scenes.md describes the format.

use std::fmt;

use super::words::Words;
use crate::message::Properties;
use crate::outbox::Outbox;
use crate::protocols::amqp::codec::Content;
use crate::protocols::amqp::codec::frame::MIN_FRAME_MAX;
use crate::protocols::amqp::codec::method::*;
use crate::text::is_unprintable;

/// In bytes.
pub const LARGEST_SCENE: usize = 64 << 10;
const MOST_CLIENTS: usize = 50;
const MOST_SECONDS: u32 = 3600;
/// The one channel that each client opens.
const CHANNEL: u16 = 1;

#[derive(Default)]
pub struct Scene {
    pub(super) has_disk: bool,
    /// Each with the number of its line.
    pub(super) commands: Vec<(usize, Command)>,
    clients: Vec<String>,
    seconds: u32,
}

pub(super) enum Command {
    Say(String),
    Connect { clients: Vec<String>, heartbeat: u16 },
    Client(String, Action),
    Wait { seconds: u32 },
    HoldSyncs(bool),
    CutPower,
    ShowDetails,
    ShowFrames,
}

pub(super) enum Action {
    /// Encoded frames.
    Send(Vec<u8>),
    Close,
    Crash,
    Freeze,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub line: usize,
    pub reason: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "line {}: {}", self.line, self.reason)
    }
}

impl Scene {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let mut scene = Self::default();
        for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            scene.add(line, text.trim()).map_err(|reason| Mistake { line, reason })?;
        }
        if scene.commands.is_empty() {
            return Err(Mistake {
                line: 1,
                reason: "the scene has no narration and no command".into(),
            });
        }
        Ok(scene)
    }

    fn add(&mut self, line: usize, text: &str) -> Result<(), String> {
        if let Some(character) = text.chars().find(|&it| is_unprintable(it) && it != '\t') {
            return Err(format!("it holds the control character {character:?}"));
        }
        let command = match text.strip_prefix('>').map(str::trim) {
            _ if text.is_empty() || text.starts_with('#') => return Ok(()),
            Some(narration) => match self.commands.last_mut() {
                Some((last_line, Command::Say(paragraph))) if *last_line + 1 == line => {
                    *last_line = line;
                    *paragraph += &format!("\n{narration}");
                    return Ok(());
                }
                _ => Command::Say(narration.into()),
            },
            None if text == "disk" => {
                self.has_disk = true;
                let is_first = self.commands.iter().all(|(_, it)| matches!(it, Command::Say(_)));
                return if is_first { Ok(()) } else { Err("'disk' must come first".into()) };
            }
            None => self.read_command(text)?,
        };
        self.commands.push((line, command));
        Ok(())
    }

    fn read_command(&mut self, text: &str) -> Result<Command, String> {
        let (client, rest) = match text.split_once(':') {
            Some((client, rest)) if !client.trim().contains(' ') => (Some(client.trim()), rest),
            _ => (None, text),
        };
        let mut words = Words::split(rest)?;
        let verb = words.text("the command")?;
        let command = match client {
            Some(client) if self.clients.iter().any(|it| it == client) => {
                Command::Client(client.into(), read_action(client, verb, &mut words)?)
            }
            Some(client) => return Err(format!("there is no 'connect {client}' before this line")),
            None => self.read_broker_command(verb, &mut words)?,
        };
        words.finish().map(|()| command)
    }

    fn read_broker_command(&mut self, verb: &str, words: &mut Words) -> Result<Command, String> {
        Ok(match verb {
            "connect" => {
                let heartbeat = words.setting("heartbeat")?.unwrap_or(0);
                let mut clients = Vec::new();
                while clients.is_empty() || !words.is_empty() {
                    let name = words.text("the client's name")?;
                    if name.is_empty()
                        || !name.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it))
                    {
                        return Err(format!(
                            "a client's name has letters, digits and -_. only, unlike '{name}'"
                        ));
                    }
                    clients.push(name.to_owned());
                }
                self.clients.extend(clients.clone());
                if self.clients.len() > MOST_CLIENTS {
                    return Err(format!("a scene may connect at most {MOST_CLIENTS} clients"));
                }
                Command::Connect { clients, heartbeat }
            }
            "wait" => {
                let seconds = words.number("the number of seconds")?;
                self.seconds = self.seconds.saturating_add(seconds);
                if self.seconds > MOST_SECONDS {
                    return Err(format!("a scene may wait at most {MOST_SECONDS} seconds in all"));
                }
                Command::Wait { seconds }
            }
            "hold-syncs" | "release-syncs" | "power-cut" if !self.has_disk => {
                return Err(format!("'{verb}' needs the line 'disk' at the start of the scene"));
            }
            "hold-syncs" => Command::HoldSyncs(true),
            "release-syncs" => Command::HoldSyncs(false),
            "power-cut" => Command::CutPower,
            "show" if words.flag("details") => Command::ShowDetails,
            "show" if words.flag("frames") => Command::ShowFrames,
            _ => {
                return Err(format!(
                    "'{verb}' is not understood; a line is '> narration', '# comment', 'CLIENT: \
                     command', or one of disk, connect, wait, hold-syncs, release-syncs, power-cut, \
                     show details, show frames"
                ));
            }
        })
    }
}

fn read_action(client: &str, verb: &str, words: &mut Words) -> Result<Action, String> {
    let mut frames = Outbox::default();
    /// Adds a method, with the fields that are not named left at their defaults.
    macro_rules! send {
        ($method:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
            frames.method(CHANNEL, $method { $($field $(: $value)?,)* ..Default::default() })
        };
    }
    match verb {
        "close" => return Ok(Action::Close),
        "crash" => return Ok(Action::Crash),
        "freeze" => return Ok(Action::Freeze),
        "queue" => send!(QueueDeclare {
            queue: words.text("the queue")?,
            durable: true,
            arguments: words.table().as_table(),
        }),
        "exchange" => send!(ExchangeDeclare {
            exchange: words.text("the exchange")?,
            kind: words.text("the exchange's type")?,
            durable: true,
            arguments: words.table().as_table(),
        }),
        "bind" | "unbind" => {
            let (queue, exchange) = (words.text("the queue")?, words.text("the exchange")?);
            let (routing_key, table) = (words.text("the binding key")?, words.table());
            let arguments = table.as_table();
            match verb {
                "bind" => send!(QueueBind { queue, exchange, routing_key, arguments }),
                _ => send!(QueueUnbind { queue, exchange, routing_key, arguments }),
            }
        }
        "purge" => send!(QueuePurge { queue: words.text("the queue")? }),
        "delete-queue" => send!(QueueDelete { queue: words.text("the queue")? }),
        "delete-exchange" => send!(ExchangeDelete { exchange: words.text("the exchange")? }),
        "confirms" => send!(ConfirmSelect {}),
        "publish" => read_publish(words, &mut frames)?,
        "prefetch" => send!(BasicQos { prefetch_count: words.number("the prefetch")? }),
        "consume" => send!(BasicConsume {
            queue: words.text("the queue")?,
            consumer_tag: client,
            no_ack: words.flag("no-ack"),
            arguments: words.table().as_table(),
        }),
        "cancel" => send!(BasicCancel { consumer_tag: client }),
        "get" => send!(BasicGet { queue: words.text("the queue")?, no_ack: words.flag("no-ack") }),
        "ack" => {
            let delivery_tag = words.number("the delivery tag")?;
            frames.method(CHANNEL, BasicAck { delivery_tag, multiple: words.flag("multiple") });
        }
        "reject" => {
            let delivery_tag = words.number("the delivery tag")?;
            frames.method(CHANNEL, BasicReject { delivery_tag, requeue: words.flag("requeue") });
        }
        _ => {
            return Err(format!(
                "a client has no command '{verb}'; it has queue, exchange, bind, unbind, purge, \
                 delete-queue, delete-exchange, confirms, publish, prefetch, consume, cancel, get, \
                 ack, reject, close, crash and freeze"
            ));
        }
    }
    Ok(Action::Send(frames.take_bytes()))
}

fn read_publish(words: &mut Words, frames: &mut Outbox) -> Result<(), String> {
    let exchange = words.text("the exchange")?.as_bytes();
    let routing_key = words.text("the routing key")?.as_bytes();
    let body = words.text("the body (after the exchange and the routing key)")?.as_bytes();
    let (mandatory, priority) = (words.flag("mandatory"), words.setting("priority")?);
    let expiration = words.setting::<u32>("expiration")?.map(|it| it.to_string());
    let headers = words.table();
    let properties = Properties {
        delivery_mode: words.flag("persistent").then_some(Properties::PERSISTENT),
        priority,
        expiration: expiration.as_deref().map(str::as_bytes),
        headers: Some(headers.as_table()).filter(|it| !it.is_empty()),
        ..Default::default()
    };
    frames.method(CHANNEL, BasicPublish { exchange, routing_key, mandatory, ..Default::default() });
    let content = Content { properties: &properties.encode(), body, shared: None };
    frames.content(CHANNEL, content, MIN_FRAME_MAX);
    Ok(())
}
