//! Scenes as text.

use leveret::demo::{SCENES, Scene, Transcript};

/// All that is printed, with the mistake last.
fn play(text: &str) -> String {
    match Scene::parse(text).map(|scene| Transcript::of(&scene)) {
        Ok(played) => format!(
            "{played}{}",
            played.mistake.iter().map(|it| it.to_string()).collect::<String>()
        ),
        Err(mistake) => mistake.to_string(),
    }
}

#[track_caller]
fn assert_in_order(printed: &str, parts: &[&str]) {
    parts.iter().fold(printed, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place in\n{printed}")).1
    });
}

#[test]
fn a_built_in_scene_plays_to_its_end_however_it_is_saved() {
    for scene in SCENES {
        assert_eq!(Transcript::of(&scene.scene()).mistake, None, "{}", scene.name);
        let untidy = scene.text.replace('\n', " \t\r\n  ").replace(": pub", " :\tpub");
        assert_eq!(play(&format!("\u{feff}{untidy}")), scene.transcript());
    }
}

#[test]
fn a_frozen_worker_loses_its_job_before_the_narration_goes_on() {
    let printed = SCENES.iter().find(|it| it.name == "worker-crash").unwrap().transcript();
    assert_in_order(&printed, &["freezes", "worker-3  gets", "worker-3 acks", "acked \"jobs\" #0"]);
}

#[test]
fn the_manuals_example_shows_the_close_after_an_ack_too_many() {
    let blocks = include_str!("../../docs/scenes.md").split("```text\n").skip(1);
    let blocks: Vec<_> = blocks.map(|it| it.split("```").next().unwrap()).collect();
    assert!(play(blocks[0]).ends_with(blocks[1]), "{}", play(blocks[0]));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let long = format!("a: queue {}", "q".repeat(256));
    let crowd = format!("connect {}", "b ".repeat(50));
    for (line, reason) in [
        ("b: queue jobs", "no 'connect b'"),
        ("a: publsh x y z", "no command 'publsh'"),
        ("a: publish jobs hello", "the body"),
        ("a: publish \"\" jobs two words", "'words' is not expected"),
        ("a: publish \"\" jobs \"open", "not closed"),
        ("a: publish “” jobs x", "curly quotes"),
        ("a: ack one", "not 'one'"),
        ("a: prefetch 70000", "not '70000'"),
        ("a queue jobs", "'a' is not understood"),
        ("> \u{1b}[2J", "control character"),
        ("power-cut", "needs the line 'disk'"),
        ("disk", "must come first"),
        ("connect a", "connected already"),
        ("wait 3601", "at most 3600 seconds"),
        (&long, "255 bytes"),
        (&crowd, "at most 50 clients"),
    ] {
        assert_in_order(&play(&format!("connect a\n\n{line}\n")), &["line 3: ", reason]);
    }
    assert_eq!(play(""), "line 1: the scene has no narration and no command");
}

#[test]
fn a_client_that_cannot_act_ends_the_scene_unless_it_connects_again() {
    for (cause, effect) in [
        ("consume absent", "has lost its channel"),
        ("exchange e nonsense", "has"),
        ("crash", "has no connection"),
        ("close", "has no connection"),
        ("freeze", "is frozen"),
    ] {
        let printed = play(&format!("connect a\na: {cause}\na: queue q"));
        assert_in_order(&printed, &["line 3: a ", effect]);
        let printed = play(&format!("connect a\na: {cause}\nconnect a\na: queue q\na: get q"));
        assert!(printed.ends_with("the queue is empty\n"), "{printed}");
    }
}

#[test]
fn no_refusal_is_hidden() {
    let printed = play(
        "connect a b
         a: queue q x-max-length=0 x-overflow=reject-publish
         a: confirms
         a: publish \"\" q x
         b: consume q
         a: delete-queue q
         a: publish absent k x
         b: exchange e nonsense",
    );
    assert_in_order(&printed, &["was refused", "cancelled", "closed: 404", "b         has its"]);
}

#[test]
fn a_message_that_multiplies_is_stopped() {
    let queue =
        |it| format!("a: queue {it} x-max-length=0 x-dead-letter-exchange=e\na: bind {it} e k\n");
    let queues: String = (0..12).map(queue).collect();
    let printed = play(&format!("connect a\na: exchange e fanout\n{queues}a: publish e k x"));
    assert_eq!(printed, "line 27: the scene has reached its limit of 20000 events");
}

#[test]
fn the_trace_has_definitions_purges_and_closes() {
    let printed = play(
        "show details
         connect a b c
         a: exchange e direct
         a: queue q
         a: queue q
         a: bind q e k
         a: publish e k x
         a: purge q
         a: unbind q e k
         a: delete-queue q
         a: delete-exchange e
         a: close
         b: ack 7
         c: crash",
    );
    let expected = [
        "declared exchange \"e\"",
        "declared queue \"q\"",
        "bound queue \"q\" to exchange \"e\" with key \"k\"",
        "purged \"q\" of 1 message",
        "unbound queue \"q\" from exchange \"e\" with key \"k\"",
        "deleted queue \"q\"",
        "deleted exchange \"e\"",
        "by the client: 200",
        "closed channel 1 of connection",
        "by the broker: 406 \"PRECONDITION_FAILED",
        "with no close",
    ];
    assert_in_order(&printed, &expected);
    assert_eq!(printed.matches("declared queue").count(), 1);
    assert_eq!(printed.matches("with no close").count(), 1);
}

#[test]
fn a_frame_is_shown_with_its_fields() {
    let printed = play("connect a\nshow frames\na: queue q x-max-length=5\nconnect b");
    let declare = "queue=\"q\" passive=false durable=true";
    let arguments = "arguments={\"x-max-length\"=5}";
    assert_in_order(&printed, &[declare, arguments, "message_count=0", "response=\"(hidden)\""]);
}
