//! Import and export.

use leveret::demo::Harness;
use leveret::transport::Peer;
use serde_json::{Value, json};

use crate::rig::{Rig, column, request};

fn library() -> Value {
    json!({
        "users": [{ "name": "ann", "password": "ann", "tags": "management", "limits": { "max-channels": 5 } }],
        "vhosts": [{ "name": "bücher", "metadata": { "default_queue_type": "quorum", "tags": ["a"] } }],
        "permissions": [{ "user": "ann", "vhost": "bücher", "configure": "", "write": "^l", "read": ".*" }],
        "topic_permissions": [{ "user": "ann", "vhost": "bücher", "exchange": "desk", "write": "^a", "read": "" }],
        "global_parameters": [{ "name": "cluster_name", "value": "town" }],
        "parameters": [
            { "vhost": "bücher", "component": "vhost-limits", "name": "limits", "value": { "max-queues": 2 } },
            { "vhost": "bücher", "component": "operator_policy", "name": "cap",
              "value": { "pattern": ".*", "definition": { "max-length": 9 } } }
        ],
        "policies": [{ "vhost": "bücher", "name": "due", "pattern": "^l", "definition": { "message-ttl": 5.0 } }],
        "queues": [{ "vhost": "bücher", "name": "loans" }],
        "exchanges": [{ "vhost": "bücher", "name": "desk", "type": "topic" }],
        "bindings": [{ "vhost": "bücher", "source": "desk", "destination": "loans",
                       "destination_type": "queue", "routing_key": "#", "arguments": { "n": 1 } }]
    })
}

fn export(rig: &mut Rig) -> Value {
    let mut file = rig.get("/api/definitions");
    file["global_parameters"].as_array_mut().unwrap().retain(|it| it["name"] == "cluster_name");
    file
}

#[test]
fn an_export_survives_a_power_cut_and_makes_another_broker_the_same() {
    let (mut first, mut second) = (Rig::on(Harness::durable(3)), Rig::new());
    first.run("POST /api/definitions", library());
    let file = export(&mut first);
    for (section, entries) in library().as_object().unwrap() {
        assert!(file[section].as_array().unwrap().len() >= entries.as_array().unwrap().len());
    }
    first.harness.cut_power();
    assert_eq!(export(&mut first), file);
    for _ in 0..2 {
        second.run("POST /api/definitions", first.get("/api/definitions"));
        assert_eq!(export(&mut second), file);
    }
    let queue = second.ask_as("ann", "GET /api/queues/b%C3%BCcher/loans", json!({})).json();
    assert_eq!(queue["type"], "quorum");
    assert_eq!(queue["effective_policy_definition"], json!({ "max-length": 9, "message-ttl": 5 }));
}

#[test]
fn one_bad_entry_is_named_and_nothing_changes() {
    let queue = |name| json!({ "vhost": "bücher", "name": name });
    let limits = json!({
        "vhost": "/", "component": "vhost-limits", "name": "limits", "value": { "max-queues": "x" }
    });
    for (section, entries, words) in [
        (
            "users",
            vec![json!({ "name": "bob", "tags": 5 })],
            "entry 2 of 'users' (\"bob\"): 'tags'",
        ),
        ("queues", vec![json!({ "vhost": "absent", "name": "q" })], "no vhost 'absent'"),
        ("queues", vec![queue("second"), queue("")], "entry 3 of 'queues'"),
        ("parameters", vec![limits], "entry 3 of 'parameters'"),
        ("exchanges", vec![json!(7)], "entry 2 of 'exchanges'"),
        (
            "bindings",
            vec![
                json!({ "vhost": "/", "source": "amq.topic", "destination": "q", "destination_type": "queue" }),
            ],
            "no queue 'q'",
        ),
    ] {
        let (mut rig, mut file) = (Rig::new(), library());
        let before = export(&mut rig);
        file[section].as_array_mut().unwrap().extend(entries);
        let answer = rig.ask("POST /api/definitions", file);
        assert!(answer.status == 400 && answer.reason().contains(words), "{answer:?}");
        assert_eq!(export(&mut rig), before);
    }
}

#[test]
fn what_has_no_meaning_here_is_reported_and_skipped() {
    let mut rig = Rig::new();
    let policy =
        |name, definition| json!({ "name": name, "pattern": "", "definition": definition });
    let file = json!({
        "policies": [
            policy("mirrored", json!({ "ha-mode": "all" })),
            policy("short", json!({ "ha-sync-mode": "automatic", "max-length": 1 }))
        ],
        "parameters": [{ "component": "federation-upstream", "name": "far", "value": {} }]
    });
    assert_eq!(rig.run("POST /api/definitions/%2F", file)["warnings"].as_array().unwrap().len(), 4);
    let for_classic_queues = json!({ "max-length": 1, "queue-mode": "default" });
    assert_eq!(column(&rig.get("/api/policies"), "definition"), json!([for_classic_queues]));
}

#[test]
fn one_vhost_is_imported_under_another_name_beside_what_exists() {
    let mut rig = Rig::new();
    rig.run("POST /api/definitions", library());
    rig.add_queue("loans", json!({ "x-max-length": 4 }));
    let file = rig.get("/api/definitions/b%C3%BCcher");
    assert!(!file.to_string().contains("bücher"));
    rig.run("POST /api/definitions/%2F", file);
    assert_eq!(rig.get("/api/queues/%2F/loans")["arguments"]["x-max-length"], 4);
    assert_eq!(column(&rig.get("/api/bindings/%2F"), "source"), json!(["", "desk"]));
}

#[test]
fn a_file_may_come_in_a_form_and_as_an_editor_saved_it() {
    let file = format!("\u{feff}{:#}\n", library()).replace('\n', "\r\n");
    let part = "Content-Disposition: form-data; name=\"file\"; filename=\"a.json\"";
    let form = format!("--edge\r\n{part}\r\n\r\n{file}\r\n--edge--\r\n");
    for (kind, body, status) in [
        ("application/json", &file, 204),
        ("multipart/form-data; boundary=edge", &form, 204),
        ("text/plain", &file, 415),
    ] {
        let mut rig = Rig::new();
        let input = request("POST /api/definitions", &format!("Content-Type: {kind}\r\n"), body);
        assert_eq!(rig.send(Peer::default(), &input).status, status);
        assert_eq!(rig.get("/api/cluster-name")["name"] == "town", status == 204);
    }
}

#[test]
fn a_vhost_with_more_queues_than_its_limit_is_imported_whole() {
    let (mut old, mut new) = (Rig::new(), Rig::new());
    ["a", "b", "c"].into_iter().for_each(|name| old.add_queue(name, json!({})));
    old.run("PUT /api/vhost-limits/%2F/max-queues", json!({ "value": 1 }));
    new.run("POST /api/definitions", old.get("/api/definitions"));
    assert_eq!(column(&new.get("/api/queues"), "name"), json!(["a", "b", "c"]));
    assert_eq!(new.get("/api/vhost-limits"), old.get("/api/vhost-limits"));
}

#[test]
fn streams_and_their_policies_go_both_ways() {
    let arguments = json!({ "x-max-age": "7D", "x-queue-type": "stream" });
    let file = json!({
        "vhosts": [{ "name": "logs", "metadata": { "default_queue_type": "stream" } }],
        "permissions": [{ "user": "guest", "vhost": "logs", "configure": ".*", "write": ".*", "read": ".*" }],
        "queues": [
            { "name": "audit", "vhost": "logs", "durable": true, "arguments": arguments },
            { "name": "plain", "vhost": "logs", "durable": true }
        ],
        "policies": [{
            "name": "old", "vhost": "logs", "pattern": "", "apply-to": "streams",
            "definition": { "max-age": "1D", "stream-max-segment-size-bytes": 1000 }
        }]
    });
    let (mut first, mut second) = (Rig::new(), Rig::new());
    first.run("POST /api/definitions", file);
    second.run("POST /api/definitions", first.get("/api/definitions"));
    let queues = second.get("/api/queues/logs");
    assert_eq!(column(&queues, "type"), json!(["stream", "stream"]));
    assert_eq!(column(&queues, "policy"), json!(["old", "old"]));
    assert_eq!(queues[0]["arguments"], arguments);
}

#[test]
fn a_shovel_that_is_put_back_as_it_was_shown_keeps_its_password() {
    let (mut rig, path) = (Rig::new(), "/api/parameters/shovel/%2F/out");
    let value = json!({
        "src-uri": "amqp://", "src-queue": "a", "dest-uri": ["amqp://ann:secret@localhost:25000"],
        "dest-queue": "b"
    });
    rig.run(&format!("PUT {path}"), json!({ "value": value }));
    let shown = rig.get(path);
    rig.run(&format!("PUT {path}"), shown);
    assert_eq!(rig.get("/api/definitions")["parameters"][0]["value"], value);
}

#[test]
fn users_are_imported_as_old_releases_wrote_them_and_an_unusable_hash_fails_nobody_else() {
    let (mut rig, md5_of_ann) = (Rig::new(), "c2FsdFXVp5DILfBbnC1c4pNyHyA=");
    let users = json!([
        { "name": "ann", "password_hash": md5_of_ann, "administrator": true },
        { "name": "bob", "password_hash": md5_of_ann, "hashing_algorithm": "bcrypt", "tags": "" },
    ]);
    let file = json!({ "rabbit_version": "3.5.7", "users": users });
    let warnings = rig.run("POST /api/definitions", file)["warnings"].take();
    assert!(warnings[0].as_str().unwrap().contains("(\"bob\"): it has no password"), "{warnings}");
    assert_eq!(rig.ask_as("ann", "GET /api/users/bob", json!({})).json()["password_hash"], "");
}

#[test]
fn a_protected_virtual_host_survives_export_import_and_restart_until_it_is_unprotected() {
    let (mut old, mut new) = (Rig::new(), Rig::on(Harness::durable(1)));
    old.run("PUT /api/vhosts/shop", json!({}));
    old.run("POST /api/vhosts/shop/deletion/protection", json!({}));
    new.run("POST /api/definitions", old.get("/api/definitions"));
    new.run("PUT /api/vhosts/shop", json!({ "protected_from_deletion": false }));
    new.harness.cut_power();
    assert_eq!(new.ask("DELETE /api/vhosts/shop", json!({})).status, 412);
    new.run("DELETE /api/vhosts/shop/deletion/protection", json!({}));
    new.run("DELETE /api/vhosts/shop", json!({}));
}

#[test]
fn an_imported_policy_keeps_to_the_queues_that_it_had_in_rabbitmq_or_gets_a_warning() {
    let mut rig = Rig::new();
    rig.add_queue("jobs", json!({ "x-queue-type": "quorum" }));
    let policies = json!([
        { "name": "mirror", "pattern": "", "definition": { "ha-mode": "all", "max-length": 2 } },
        { "name": "poison", "pattern": "^x", "definition": { "delivery-limit": 3 } },
    ]);
    let answer = rig.run("POST /api/definitions/%2F", json!({ "policies": policies }));
    assert!(answer["warnings"].to_string().contains("here it applies to them too"), "{answer}");
    let queue = rig.get("/api/queues/%2F/jobs");
    assert_eq!(queue["policy"], json!(null));
    assert_eq!(
        queue["skipped_policies"],
        json!([{ "name": "mirror", "unsupported_key": "queue-mode" }])
    );
}
