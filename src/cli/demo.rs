//! `leveret demo`: prints a narrated scene.

use super::Outcome;
use crate::demo::SCENES;

pub fn run(arguments: &[String]) -> Outcome {
    let words: Vec<_> = arguments.iter().map(String::as_str).collect();
    let text = match SCENES.iter().find(|scene| words == [scene.name]) {
        Some(scene) => scene.transcript(),
        None if matches!(words[..], [] | ["-h" | "--help"]) => usage(),
        None => return Err(format!("there is no scene {:?}\n{}", words.join(" "), usage()).into()),
    };
    super::print(&text)
}

fn usage() -> String {
    let scenes = SCENES.map(|scene| format!("\n  {:<15} {}", scene.name, scene.about)).concat();
    format!(
        "Usage: leveret demo NAME\n\nThe real broker, with no network and a virtual clock:{scenes}"
    )
}
