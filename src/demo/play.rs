//! Carries out a scene. Only the narration is scripted: the broker's lines are its own trace, and
//! the clients' lines are what they really received.

use std::mem;
use std::time::Duration;

use super::scene::{Action, Command, Mistake, Scene};
use super::{ClientId, Harness, Received};
use crate::broker::Broker;
use crate::broker::trace::{Change, Event, Transition};
use crate::protocols::amqp::codec::Method;
use crate::time::Moment;

/// Queues that dead-letter to each other can multiply one message almost without end.
const MOST_EVENTS: u64 = 20_000;

pub enum Line {
    Narration(String),
    Broker(Event),
    Client { name: String, text: String },
}

/// Calls `report` after each command, with what has happened and the broker as it then is.
pub fn play(scene: &Scene, report: &mut dyn FnMut(Vec<Line>, &Broker)) -> Result<(), Mistake> {
    let mut player = Player {
        harness: if scene.has_disk { Harness::durable(1) } else { Harness::in_memory() },
        clients: Vec::new(),
        position: 0,
        events_left: MOST_EVENTS,
        shows_details: false,
        shows_frames: false,
        report,
    };
    // The page plays scenes inside a serving process, whose log is about real clients.
    player.harness.protocols.settings.logs_failures = false;
    player.listen();
    scene.commands.iter().try_for_each(|&(line, ref command)| {
        player.run(command).map_err(|reason| Mistake { line, reason })
    })
}

struct Player<'a> {
    harness: Harness,
    clients: Vec<Client>,
    /// How much of the trace has been reported.
    position: u64,
    events_left: u64,
    shows_details: bool,
    shows_frames: bool,
    report: &'a mut dyn FnMut(Vec<Line>, &Broker),
}

struct Client {
    name: String,
    id: ClientId,
    /// Why it can do nothing more.
    obstacle: Option<&'static str>,
}

impl Player<'_> {
    fn run(&mut self, command: &Command) -> Result<(), String> {
        match *command {
            Command::Say(ref text) => {
                (self.report)(vec![Line::Narration(text.clone())], &self.harness.broker);
                return Ok(());
            }
            Command::Connect { ref clients, heartbeat } => {
                clients.iter().try_for_each(|name| self.connect(name, heartbeat))?;
            }
            Command::Client(ref name, ref action) => self.act(name, action)?,
            Command::Wait { seconds } => {
                for _ in 0..seconds {
                    self.harness.advance(Duration::from_secs(1));
                    self.report_news()?;
                }
            }
            Command::HoldSyncs(is_held) => self.harness.hold_syncs(is_held),
            Command::CutPower => {
                self.harness.cut_power();
                self.listen();
            }
            Command::ShowDetails => self.shows_details = true,
            Command::ShowFrames => {
                self.shows_frames = true;
                self.listen();
            }
        }
        self.report_news()
    }

    /// The latest client of that name, or why it cannot act.
    fn client(&self, name: &str) -> Result<usize, &'static str> {
        let index = self.clients.iter().rposition(|it| it.name == name).ok_or("never connected")?;
        match &self.clients[index] {
            Client { obstacle: Some(obstacle), .. } => Err(obstacle),
            Client { id, .. } if self.harness[*id].connection.is_none() => Err("has no connection"),
            _ => Ok(index),
        }
    }

    fn connect(&mut self, name: &str, heartbeat: u16) -> Result<(), String> {
        if self.client(name).is_ok() {
            return Err(format!("{name} is connected already"));
        }
        let id = self.harness.connect_to(&format!("amqp://?heartbeat={heartbeat}"));
        self.clients.push(Client { name: name.into(), id, obstacle: None });
        Ok(())
    }

    fn act(&mut self, name: &str, action: &Action) -> Result<(), String> {
        let index = self.client(name).map_err(|why| format!("{name} {why}; connect it again"))?;
        let Client { id, obstacle, .. } = &mut self.clients[index];
        match action {
            Action::Send(frames) => self.harness[*id].client.outbox.raw(frames),
            Action::Close => self.harness[*id].client.close(),
            Action::Crash => self.harness.hang_up(*id),
            Action::Freeze => {
                self.harness[*id].sends_heartbeats = false;
                *obstacle = Some("is frozen");
            }
        }
        Ok(())
    }

    fn listen(&mut self) {
        let trace = self.harness.broker.trace_mut();
        trace.listen_until(Moment(u64::MAX));
        if self.shows_frames {
            trace.listen_to_wire_until(Moment(u64::MAX));
        }
        self.position = trace.end();
        self.harness.last_event = self.position + self.events_left;
    }

    /// Lets the broker work, and reports what it did and then what each client received.
    fn report_news(&mut self) -> Result<(), String> {
        self.harness.run_until_idle();
        let trace = self.harness.broker.trace();
        self.events_left = (self.harness.last_event.checked_sub(trace.end()))
            .ok_or_else(|| format!("the scene has reached its limit of {MOST_EVENTS} events"))?;
        let events = trace.since(self.position).1;
        let events = events.filter(|event| self.shows_details || !is_detail(&event.transition));
        let mut lines: Vec<_> = events.cloned().map(Line::Broker).collect();
        self.position = trace.end();
        for Client { name, id, obstacle } in &mut self.clients {
            for received in mem::take(&mut self.harness[*id].received) {
                match received {
                    Received::ChannelClosed(..) => *obstacle = Some("has lost its channel"),
                    Received::Closed(_) => *obstacle = Some("has no connection"),
                    _ => {}
                }
                lines.extend(
                    describe(&received).map(|text| Line::Client { name: name.clone(), text }),
                );
            }
        }
        (self.report)(lines, &self.harness.broker);
        Ok(())
    }
}

/// Whether an event only repeats a line of the scene, or what a client will report itself.
fn is_detail(transition: &Transition) -> bool {
    matches!(
        transition,
        Transition::Defined(_, Change::Added) | Transition::Protocol { kind: "closed", .. }
    )
}

fn describe(received: &Received) -> Option<String> {
    Some(match received {
        Received::Message(message) => match message.delivery() {
            Some((_, false)) => format!("gets {:?}", message.text()),
            Some((_, true)) => format!("gets {:?}, marked redelivered", message.text()),
            None => format!("gets {:?} back, by basic.return", message.text()),
        },
        Received::Confirm { tag, accepted: true, .. } => {
            format!("gets the confirm of publish {tag}")
        }
        Received::Confirm { tag, .. } => format!("is told that publish {tag} was refused"),
        Received::ChannelClosed(_, why) => format!("has its channel closed: {why}"),
        Received::Closed(why) => format!("has its connection closed: {why}"),
        Received::Blocked(why) => format!("is blocked: {why}"),
        Received::Unblocked => "is unblocked".into(),
        Received::Method(reply) => match reply.method() {
            Method::BasicGetEmpty(_) => "gets nothing: the queue is empty".into(),
            Method::BasicCancel(_) => "is told that its consumer was cancelled".into(),
            _ => return None,
        },
        Received::Opened | Received::Heartbeat => return None,
    })
}
