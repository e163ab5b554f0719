//! The course's links into Leveret are true. `tests/interop/test_course.py` runs its checks.

use std::fs;
use std::path::Path;

const COURSE: &str = include_str!("../../docs/course/README.md");

/// The text and the target of each link to a file.
fn links(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let links = text.split('[').filter_map(|it| it.split_once(')')?.0.split_once("]("));
    links.filter(|(_, target)| !target.starts_with("https:"))
}

#[test]
fn each_link_leads_to_a_file_that_defines_what_the_link_names() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/course");
    for (text, target) in links(COURSE) {
        let source = fs::read_to_string(folder.join(target)).expect(target);
        let Some(name) = text.strip_prefix('`').and_then(|it| it.strip_suffix('`')) else {
            continue;
        };
        let words: Vec<_> = source.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
        let is_defined = words.windows(2).any(|it| it == ["fn", name] || it == ["struct", name]);
        assert!(is_defined, "{target} does not define {name}");
    }
}

#[test]
fn each_of_the_eight_steps_links_to_the_source() {
    let steps = COURSE.split("\n## ").filter(|it| it.starts_with(|it: char| it.is_ascii_digit()));
    let linked = steps.filter(|step| links(step).any(|(_, it)| it.starts_with("../../src/")));
    assert_eq!(linked.count(), 8);
}
