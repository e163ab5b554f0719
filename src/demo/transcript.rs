//! A played scene as text.

use std::fmt;

use super::{Line, Mistake, Scene, play};
use crate::time::Moment;

pub struct Transcript {
    pub paragraphs: Vec<Paragraph>,
    /// What ended the scene early.
    pub mistake: Option<Mistake>,
}

/// Both parts are whole lines, and either may be empty.
#[derive(Default)]
pub struct Paragraph {
    /// With an empty line in front, unless it is the first.
    pub narration: String,
    /// What happened after the narration.
    pub events: String,
}

impl Transcript {
    pub fn of(scene: &Scene) -> Self {
        let mut paragraphs: Vec<Paragraph> = Vec::new();
        let result = play(scene, &mut |lines, broker| {
            let seconds = broker.now().moment.since(Moment(0)).as_secs();
            for line in lines {
                let (who, what) = match line {
                    Line::Narration(text) => {
                        let gap = if paragraphs.is_empty() { "" } else { "\n" };
                        let narration = format!("{gap}{text}\n");
                        paragraphs.push(Paragraph { narration, events: String::new() });
                        continue;
                    }
                    Line::Broker(event) => ("broker".into(), event.transition.to_string()),
                    Line::Client { name, text } => (name, text),
                };
                let events = format!("  {seconds:>2}s  {who:<9} {what}\n");
                match paragraphs.last_mut() {
                    Some(paragraph) => paragraph.events += &events,
                    None => paragraphs.push(Paragraph { narration: String::new(), events }),
                }
            }
        });
        Self { paragraphs, mistake: result.err() }
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.paragraphs.iter().try_for_each(|it| write!(out, "{}{}", it.narration, it.events))
    }
}
