//! `leveret demo`: plays a scene.

use std::fs::File;
use std::io::{self, IsTerminal, Read};

use getopts::Options;

use super::{Outcome, print};
use crate::demo::{BuiltIn, LARGEST_SCENE, Mistake, Paragraph, SCENES, Scene, Transcript};

pub fn run(arguments: &[String]) -> Outcome {
    let mut options = Options::new();
    options.optflag("h", "help", "").optflag("", "step", "").optflag("", "source", "");
    options.optflag("", "record", "");
    let matches = options.parse(arguments).map_err(|error| format!("{error}; see --help"))?;
    let name = match &matches.free[..] {
        [name] if !matches.opt_present("help") => name,
        [_, _, ..] => return Err("give one scene at a time; see --help".into()),
        _ => return print(&usage()),
    };
    let text = read(name)?;
    if matches.opt_present("source") {
        return print(&text);
    }
    let locate = |mistake: Mistake| format!("{name}, {mistake}");
    let scene = Scene::parse(&text).map_err(locate)?;
    if matches.opt_present("record") {
        let recording = crate::admin::record_scene(&scene).map_err(locate)?;
        return print(&String::from_utf8(recording)?);
    }
    let Transcript { paragraphs, mistake } = Transcript::of(&scene);
    for Paragraph { narration, events } in paragraphs {
        if !narration.is_empty() {
            print(&narration)?;
        }
        if !events.is_empty() {
            if matches.opt_present("step") && !narration.is_empty() {
                wait_for_enter()?;
            }
            print(&events)?;
        }
    }
    mistake.map_or(Ok(()), |mistake| Err(locate(mistake).into()))
}

fn read(name: &str) -> Result<String, String> {
    if let Some(scene) = BuiltIn::named(name) {
        return Ok(scene.text.into());
    }
    let mut bytes = Vec::new();
    File::open(name)
        .and_then(|file| file.take(LARGEST_SCENE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("there is no scene {name:?}: {error}\n{}", usage()))?;
    if bytes.len() > LARGEST_SCENE {
        return Err(format!("{name} is larger than the limit of {LARGEST_SCENE} bytes"));
    }
    String::from_utf8(bytes).map_err(|_| format!("{name} is not UTF-8; save it as that"))
}

fn wait_for_enter() -> io::Result<()> {
    if io::stdin().is_terminal() {
        eprint!("       What happens next? Press Enter.");
    }
    io::stdin().read_line(&mut String::new()).map(drop)
}

fn usage() -> String {
    let scenes = SCENES.map(|scene| format!("\n  {:<15} {}", scene.name, scene.about())).concat();
    format!(
        "Usage: leveret demo [OPTION] NAME|FILE

Plays a scene on the real broker, with no network and a virtual clock:{scenes}

Options:
  --step          wait for Enter after each piece of narration
  --source        print the scene's text, to start your own from
  --record        print a recording, which the page's Scenes section can open"
    )
}
