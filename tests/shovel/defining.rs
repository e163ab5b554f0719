//! What is taken for a shovel's definition.

use leveret::shovel::Definition;
use serde_json::{Value as Json, json};

use crate::world::{World, definition};

fn complaint(changes: Json) -> Option<String> {
    Definition::parse("up", &definition(changes).to_string()).err()
}

#[test]
fn what_rabbitmq_exports_is_taken() {
    let exported = json!({
        "ack-mode": "on-confirm", "src-protocol": "amqp091", "dest-protocol": "amqp091",
        "src-delete-after": "never", "dest-add-forward-headers": false, "prefetch-count": 50,
        "dest-queue-args": [], "src-consumer-args": {"x-priority": 3}, "reconnect-delay": 15,
        "dest-uri": ["amqps://a:b@hub/v?cacertfile=/ca.pem&verify=verify_peer&heartbeat=5"],
    });
    assert_eq!(complaint(exported), None);
}

#[test]
fn a_faulty_definition_is_refused_by_name_and_without_its_password() {
    let long = "q".repeat(256);
    for (changes, expected) in [
        (json!({"src-uri": null}), "'src-uri' is missing"),
        (json!({"dest-uri": []}), "'dest-uri' must be a URI or a list"),
        (json!({"dest-uri": "http://me:s3cret@hub"}), "dest-uri: bad URL"),
        (json!({"dest-uri": "amqp://me:s3cret/@hub"}), "write / as %2F"),
        (json!({"dest-uri": "amqp://:5673"}), "with no host"),
        (json!({"dest-uri": "amqps://hub?verify=verify_none"}), "always verified"),
        (json!({"dest-uri": "amqps://hub?password=s3cret"}), "option 'password' is not supported"),
        (json!({"src-queue": null}), "src-queue or src-exchange is missing"),
        (json!({"src-exchange": "x"}), "not both"),
        (json!({"dest-exchange": "x"}), "not both"),
        (json!({"dest-uri": "amqp://", "dest-queue": "out"}), "the same queue"),
        (json!({"dest-uri": "amqp://", "dest-queue": null}), "leads back to the source"),
        (json!({"dest-queue": long}), "'dest-queue' is 256 bytes; the limit is 255"),
        (json!({"dest-protocol": "amqp10"}), "'dest-protocol' must be amqp091"),
        (json!({"dest-address": "x"}), "key 'dest-address' is not supported"),
        (json!({"src-prefetch-count": 65536}), "from 0 to 65535"),
        (json!({"reconnect-delay": -1}), "'reconnect-delay' must be"),
        (json!({"src-delete-after": "soon"}), "'src-delete-after' must be"),
        (json!({"dest-queue-args": {"x": [1]}}), "'dest-queue-args' may hold only"),
        (json!({"dest-publish-properties": {"colour": 1}}), "property 'colour' is not supported"),
    ] {
        let complaint = complaint(changes).unwrap_or_default();
        assert!(complaint.contains(expected) && !complaint.contains("s3cret"), "{complaint}");
    }
}

#[test]
fn a_stored_definition_that_cannot_be_read_shows_in_the_status() {
    let mut world = World::new();
    world.start_shovel(json!({"src-uri": 5}));
    assert_eq!(world.status().state, "terminated");
    assert!(world.error().contains("'src-uri' must be"), "{}", world.error());
}
