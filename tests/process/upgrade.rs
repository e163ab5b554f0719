//! Data directories that release 0.1 wrote, one stopped cleanly and one killed, open whole.
//!
//! Never write the fixtures again: add new ones for a later release. To keep them small, the spare
//! files and the zeros that end the killed broker's log were left out.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use leveret::message::Properties;
use leveret::protocols::amqp::codec::method::*;
use tempfile::TempDir;

use crate::ctl::Operator;
use crate::rig::{Connection, wait_for};

/// When the fixtures' delayed message fell due, in seconds since 1970.
const DELAYED_UNTIL: u64 = 1_799_082_180;

fn open(fixture: &str) -> Operator {
    let directory = TempDir::new().unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/process/release-0.1");
    for file in fs::read_dir(fixtures.join(fixture)).unwrap().map(Result::unwrap) {
        let copy = directory.path().join(file.file_name());
        fs::write(&copy, fs::read(file.path()).unwrap()).unwrap();
        if fixture == "killed" && file.file_name().to_string_lossy().starts_with("log-") {
            File::options().write(true).open(copy).unwrap().set_len(4 << 20).unwrap();
        }
    }
    Operator::in_directory(directory)
}

fn bodies(client: &mut Connection, queue: &str) -> Vec<String> {
    std::iter::from_fn(|| client.get(queue)).map(|it| String::from_utf8(it.0).unwrap()).collect()
}

#[test]
fn every_message_is_back_in_its_place() {
    for fixture in ["stopped", "killed"] {
        let mut operator = open(fixture);
        let client = &mut operator.broker.connect();
        assert_eq!(client.get("classic"), Some((b"unacked".to_vec(), true)));
        assert_eq!(client.get("classic"), Some((b"routed".to_vec(), fixture == "killed")));
        assert_eq!(bodies(client, "quorum"), ["returned", "waiting"]);
        assert_eq!(bodies(client, "priority"), ["high", "middle", "low"]);
        assert_eq!(bodies(client, "dead"), ["rejected"]);
        assert_eq!(bodies(client, "large"), ["0123456789".repeat(4_000)]);
        assert!(client.get("classic").is_none() && client.get("work").is_none());
        if SystemTime::now() > SystemTime::UNIX_EPOCH + Duration::from_secs(DELAYED_UNTIL) {
            assert_eq!(wait_for(|| client.get("later")).0, b"delayed");
        }
    }
}

#[test]
fn stored_policies_do_to_their_queues_what_they_did_before() {
    for fixture in ["stopped", "killed"] {
        let mut operator = open(fixture);
        let client = &mut operator.broker.connect();
        // Both are quorum queues. The policy of `capped` has a key that only classic queues take,
        // and the policy of `dropping` says reject-publish where its argument says drop-head.
        for queue in ["capped", "dropping"] {
            client.publish(queue, b"four");
            assert_eq!(bodies(client, queue), ["three", "four"], "{queue}");
        }
    }
}

#[test]
fn every_definition_is_back() {
    for fixture in ["stopped", "killed"] {
        let mut operator = open(fixture);
        operator.play(
            r#"
            $ -s list_queues name type
            capped|quorum
            classic|classic
            dead|classic
            dropping|quorum
            large|classic
            later|classic
            priority|classic
            quorum|quorum
            work|classic
            $ -s list_vhosts name description default_queue_type
            /|Default virtual host|classic
            shop|the shop|quorum
            $ -s list_users
            ann|[monitoring]
            guest|[administrator]
            $ -s list_user_topic_permissions ann
            /|events|^{username}\.|.*
            "#,
        );
        operator.ok("authenticate_user ann secret");
        assert!(operator.ok("list_user_permissions ann").contains("^[a-z]*+a"));
        assert!(operator.ok("list_operator_policies").contains("^classic$"));
        assert!(operator.ok("list_vhost_limits -p shop").contains("50"));
        assert!(operator.ok("list_global_parameters").contains("north"));

        // Through the fanout exchange, the topic exchange that is bound to it, and its binding.
        let client = &mut operator.broker.connect();
        let publish =
            BasicPublish { exchange: b"all", routing_key: b"order.paid", ..Default::default() };
        client.client.publish(1, publish, &Properties::default().encode(), b"new");
        assert_eq!(bodies(client, "classic"), ["unacked", "routed", "new"]);
    }
}

#[test]
fn a_stored_permission_pattern_allows_what_it_allowed_before() {
    let mut operator = open("stopped");
    let mut ann = Connection::dial_as(operator.broker.address(), "ann:secret");
    ann.open();
    let mut declare =
        |queue| ann.try_declare(QueueDeclare { queue, durable: true, ..Default::default() });
    // Release 0.1 read `^[a-z]*+a` as `^[a-z]*a`.
    assert_eq!((declare("ba"), declare("bb")), (Ok(0), Err(403)));
}

#[test]
fn importing_the_same_definitions_keeps_the_old_meanings_and_setting_a_policy_ends_them() {
    let (mut operator, scratch) = (open("stopped"), TempDir::new().unwrap());
    let file = scratch.path().join("definitions.json");
    operator.ok(&format!("export_definitions {}", file.display()));
    operator.ok(&format!("import_definitions {}", file.display()));
    let client = &mut operator.broker.connect();
    client.publish("capped", b"four");
    assert_eq!(bodies(client, "capped"), ["three", "four"]);
    assert!(operator.broker.log().contains("of user \"ann\" would now be refused"));

    operator.ok(r#"set_policy --priority 9 lazy ^capped {"queue-mode":"lazy","max-length":2}"#);
    assert!(operator.broker.log().contains("policy 'lazy' is skipped for queue 'capped'"));
}
