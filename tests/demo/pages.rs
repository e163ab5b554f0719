//! What the pages say about the code, and quote from it, is true.

use std::fs;
use std::path::{Path, PathBuf};

use leveret::demo::SCENES;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TOUR: &str = include_str!("../../docs/tour.md");

fn files(path: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|it| files(&it.unwrap().path(), extension)).collect(),
        Err(_) if path.extension().is_some_and(|own| own == extension) => {
            fs::read_to_string(path).map(|text| (path.into(), text)).into_iter().collect()
        }
        Err(_) => Vec::new(),
    }
}

fn has_words(source: &str, phrase: &[&str]) -> bool {
    let phrase = phrase.join(" ");
    let goes_on = |rest: &str| rest.starts_with(|it: char| it.is_alphanumeric() || it == '_');
    source.contains(&phrase) && source.split(&phrase).skip(1).any(|rest| !goes_on(rest))
}

fn defines(source: &str, name: &str) -> bool {
    ["struct", "enum", "trait"].iter().any(|kind| has_words(source, &[kind, name]))
}

#[test]
fn a_scene_is_the_same_every_time() {
    for scene in SCENES {
        assert_eq!(scene.transcript(), scene.transcript());
    }
}

#[test]
fn quoted_demo_output_is_what_the_demo_prints() {
    let mut quoted = Vec::new();
    for (path, page) in
        ["docs", "README.md"].iter().flat_map(|it| files(&Path::new(ROOT).join(it), "md"))
    {
        for quote in page.split("\n$ leveret demo ").skip(1) {
            let (name, lines) = quote.split("```").next().unwrap().split_once('\n').unwrap();
            let transcript = SCENES.iter().find(|scene| scene.name == name).unwrap().transcript();
            for part in lines.split("...\n") {
                assert!(transcript.contains(part), "{path:?} quotes\n{part}\nfrom\n{transcript}");
            }
            quoted.push(name.to_owned());
        }
    }
    assert!(SCENES.iter().all(|scene| quoted.iter().any(|name| name == scene.name)));
}

#[test]
fn the_files_types_and_functions_of_the_tour_exist() {
    let sources = files(&Path::new(ROOT).join("src"), "rs");
    let prose = TOUR.split("```").step_by(2);
    for name in prose.flat_map(|prose| prose.split('`').skip(1).step_by(2)) {
        let exists = match name.split_once("::") {
            Some((owner, member)) => sources.iter().any(|(path, source)| {
                let is_home = path.file_stem().unwrap() == owner
                    || source.contains(&format!("impl {owner}"))
                    || source.contains(&format!("> {owner}<"))
                    || defines(source, owner);
                let is_variant =
                    member.starts_with(char::is_uppercase) && has_words(source, &[member]);
                is_home && (is_variant || has_words(source, &["fn", member]))
            }),
            None if name.starts_with("src/") => Path::new(ROOT).join(name).exists(),
            None if name.starts_with(char::is_uppercase) => {
                sources.iter().any(|(_, source)| defines(source, name))
            }
            None => continue,
        };
        assert!(exists, "the tour names {name}");
    }
}
