//! A pattern matches what it matches in RabbitMQ 4.2, or is refused.

use leveret::broker::definitions::pattern::{Dialect, Pattern};

#[test]
fn a_pattern_matches_the_names_that_it_matches_in_rabbitmq() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        (r"^(?!amq\.).*|^amq\.default$", &["jobs", "amq.default"], &["amq.topic"]),
        (r"^(?!a)(?!b)(?=.*z)|q$", &["cz", "aq"], &["az", "bz", "c"]),
        (r"(?i)^(?!AMQ\.)", &["jobs"], &["amq.topic"]),
        (r"^[\w-.]+$", &["a-b.c_1"], &["a,b", "a b"]),
        (r"^{team}-.*", &["{team}-a"], &["team-a"]),
        (r"^a{,2}$", &["a{,2}"], &["a"]),
        (r"^a{2,3}?$", &["aa", "aaa"], &["a", "aaaa"]),
        (r"^\Qa.b\E", &["a.b"], &["axb"]),
        (r"^[a&&b]$", &["a", "&"], &["c"]),
        (r"^[a[b]]$", &["a]", "[]"], &["a"]),
        (r"^[]a]$", &["]"], &["b"]),
        (r"^\<a\>$", &["<a>"], &["a"]),
        (r"^(a(?i)b|c)d$", &["aBd", "Cd"], &["Abd", "cD"]),
        (r"^[[:upper:][:digit:]]+$", &["A1"], &["a"]),
        ("^jobs$", &["jobs", "jobs\n"], &["jobs\n\n", "jobs\nx", "x\njobs"]),
        ("^.$", &["e"], &["é", "\n"]),
        ("^bücher..$", &["bücheré"], &["bucherxx"]),
        (r"^\w", &["é"], &["-"]),
    ];
    for (source, matched, unmatched) in cases {
        let pattern = Pattern::new(source).unwrap();
        matched.iter().for_each(|name| assert!(pattern.matches(name), "{source} {name:?}"));
        unmatched.iter().for_each(|name| assert!(!pattern.matches(name), "{source} {name:?}"));
    }
}

#[test]
fn what_cannot_be_matched_as_in_rabbitmq_is_refused_with_the_cause() {
    for (source, cause) in [
        ("^[a-z]*+a", "possessive"),
        ("(?>a*)a", "atomic groups"),
        ("(?<!a)b", "lookbehinds"),
        ("^a(?!b)", "directly follow a leading '^'"),
        ("^((?!a).)*$", "directly follow a leading '^'"),
        (r"(a)\1", r"\1 is not supported"),
        (r"^team\b", r"write (\W|$)"),
        ("(?x)a b", "flags other than"),
        ("*", "follows nothing"),
        ("^*", "follows nothing"),
        ("[z-a]", "a later one"),
        ("[a", "not closed"),
        ("a)", "closes no group"),
        ("(a{1000}){1000}", "size limit"),
        (&"(".repeat(5000), "nested more than"),
        (&"a".repeat(9000), "longer than"),
    ] {
        let error = Pattern::new(source).unwrap_err();
        assert!(error.reason().contains(cause), "{error}");
    }
}

#[test]
fn a_pattern_stored_by_the_first_release_keeps_its_meaning() {
    for (source, name) in [("^[a-z]*+a", "ba"), (r"^team\b", "team.a"), ("^.$", "é")] {
        assert!(Pattern::in_dialect(source, Dialect::RegexLite).unwrap().matches(name));
    }
}
