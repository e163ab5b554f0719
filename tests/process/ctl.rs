//! `leveret ctl` against a real broker. Where rabbitmqctl has the command, the text is its text.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};

use leveret::message::TableBuf;
use leveret::protocols::amqp::client::Event;
use leveret::protocols::amqp::codec::method::*;
use tempfile::TempDir;

use crate::rig::{Connection, Process, wait_for};

const LEVERET: &str = env!("CARGO_BIN_EXE_leveret");

pub struct Operator {
    pub broker: Process,
    pub directory: TempDir,
}

impl Operator {
    pub fn new() -> Self {
        Self::in_directory(TempDir::new().unwrap())
    }

    pub fn in_directory(directory: TempDir) -> Self {
        let mut broker = Process::start(&["--data-dir", directory.path().to_str().unwrap()]);
        broker.address();
        Self { broker, directory }
    }

    /// With a client, and the queue `jobs` holding these messages.
    fn with_jobs(bodies: &[&str]) -> (Self, Connection) {
        let mut operator = Self::new();
        let mut client = operator.broker.connect();
        client.declare("jobs");
        bodies.iter().for_each(|body| client.publish("jobs", body.as_bytes()));
        client.declare("jobs");
        (operator, client)
    }

    /// The words are split at spaces, so two in a row make an empty word.
    fn spawn(&self, words: &str) -> Child {
        let mut command = Command::new(LEVERET);
        command.args(["ctl", "--data-dir"]).arg(self.directory.path()).args(words.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Returns the exit status, and standard output followed by standard error.
    pub fn run(&self, words: &str, input: &str) -> (i32, String) {
        let mut child = self.spawn(words);
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        let (status, text) = self.run(words, "");
        assert_eq!(status, 0, "{words}: {text}");
        text
    }

    /// Each `$ ` line is run, and must print the lines that follow it. A `|` stands for a tab.
    #[track_caller]
    pub fn play(&self, transcript: &str) {
        let lines: String =
            transcript.trim().lines().map(|it| format!("{}\n", it.trim())).collect();
        for exchange in lines.split("$ ").skip(1) {
            let (words, expected) = exchange.split_once('\n').unwrap();
            assert_eq!(self.ok(words), expected.replace('|', "\t"), "{words}");
        }
    }
}

fn close_reason(client: &mut Connection) -> String {
    client.expect(|event| if let Event::Closed(why) = event { Some(why.to_string()) } else { None })
}

#[test]
fn users_virtual_hosts_and_permissions_are_managed_in_rabbitmqctls_words() {
    Operator::new().play(
        r#"
        $ add_vhost a/b --description shop --tags x,y --default-queue-type quorum
        Adding vhost "a/b" ...
        $ -q add_vhost a/b
        $ -q update_vhost_metadata a/b --description store
        $ list_vhosts name description tags default_queue_type
        Listing vhosts ...
        name|description|tags|default_queue_type
        /|Default virtual host|[]|classic
        a/b|store|[x, y]|quorum
        $ -q add_user jürgen secret
        $ set_user_tags jürgen management policymaker
        Setting tags for user "jürgen" to [management, policymaker] ...
        $ authenticate_user jürgen secret
        Authenticating user "jürgen" ...
        Success
        $ list_users --formatter json
        [
        {"user":"guest","tags":["administrator"]}
        ,{"user":"jürgen","tags":["management","policymaker"]}
        ]
        $ -q set_permissions_globally jürgen a b c
        $ set_permissions jürgen ^x  .* -p a/b
        Setting permissions for user "jürgen" in vhost "a/b" ...
        $ list_user_permissions jürgen -s
        /|a|b|c
        a/b|^x||.*
        $ -q clear_permissions -p a/b jürgen
        $ list_permissions -p a/b
        Listing permissions for vhost "a/b" ...
        $ -q set_topic_permissions jürgen amq.topic w r
        $ -q set_topic_permissions jürgen events w r
        $ -q clear_topic_permissions jürgen events
        $ -s list_topic_permissions
        jürgen|amq.topic|w|r
        $ -q clear_topic_permissions jürgen
        $ -s list_user_topic_permissions jürgen
        $ -q set_user_tags jürgen
        $ -q delete_user guest
        $ list_users --formatter csv
        "user","tags"
        "jürgen","[]"
        "#,
    );
}

#[test]
fn policies_parameters_and_limits_are_set_listed_and_cleared() {
    Operator::with_jobs(&[]).0.play(
        r#"
        $ set_policy --priority -2 --apply-to queues short ^j {"max-length":5}
        Setting policy "short" for pattern "^j" to "{"max-length":5}" with priority "-2" for vhost "/" ...
        $ -q set_operator_policy cap . {"max-length":3}
        $ -q list_policies
        vhost|name|pattern|apply-to|definition|priority
        /|short|^j|queues|{"max-length":5}|-2
        $ -s list_queues policy,operator_policy effective_policy_definition
        short|cap|[{"max-length",3}]
        $ -q clear_policy short
        $ -q clear_operator_policy cap
        $ -s list_operator_policies
        $ -q set_vhost_limits {"max-connections":7}
        $ -q set_vhost_limits {"max-queues":5}
        $ -s list_vhost_limits --global
        /|{"max-queues":5}
        $ -s list_parameters
        vhost-limits|limits|{"max-queues":5}
        $ -q clear_vhost_limits
        $ -q list_vhost_limits
        {}
        $ -q set_user_limits guest {"max-channels":5,"max-connections":6}
        $ -q clear_user_limits guest max-connections
        $ -q list_user_limits --user guest
        {"max-channels":5}
        $ -q clear_user_limits guest all
        $ -s list_user_limits --global
        $ -q set_global_parameter colour "blue"
        $ -q clear_global_parameter colour
        $ -q set_cluster_name edge
        "#,
    );
}

#[test]
fn messages_are_found_and_dropped() {
    let (operator, _client) = Operator::with_jobs(&["one", "two", "three", "four"]);
    operator.play(
        r#"
        $ -s peek jobs --match t --from 2
        2||jobs|false|{"delivery_mode":2}|string|three
        $ -q drop jobs --match o --header a=1 --header b=2 --message-id 7
        Dropped 0 messages
        $ -q drop jobs 2 --match o
        Dropped 2 messages
        "#,
    );
    for (words, status, cause) in [
        ("drop jobs", 69, "say which"),
        ("drop jobs --header a", 64, "NAME=VALUE"),
        ("replay jobs", 69, "2 stay in 'jobs': they are not dead letters"),
    ] {
        let (exit, text) = operator.run(words, "");
        assert!(exit == status && text.contains(cause), "{words}: {exit} {text}");
    }
}

#[test]
fn a_stream_is_peeked_at_from_any_offset() {
    let (operator, mut client) = Operator::with_jobs(&["one", "two", "three"]);
    let arguments = TableBuf::default().with("x-queue-type", "stream");
    let arguments = arguments.as_table();
    client.call(QueueDeclare { queue: "log", durable: true, arguments, ..Default::default() });
    operator.play(
        r#"
        $ -q move jobs log
        Moved 3 messages
        $ -s peek log 1 --from 2
        2||jobs|{"delivery_mode":2}|string|three
        "#,
    );
}

#[test]
fn a_queue_is_paused_and_its_arguments_are_changed() {
    let (operator, _client) = Operator::with_jobs(&["one", "two"]);
    operator.play(
        r#"
        $ -q pause_queue jobs
        $ -q set_queue_arguments jobs {"x-max-length":1}
        $ -s list_queues state messages earlier_arguments consumer_utilisation
        paused|1|[{"x-queue-type":"classic"}]|0.0
        $ -q resume_queue jobs
        $ -q clear_earlier_arguments jobs
        $ -s list_queues earlier_arguments state
        |running
        "#,
    );
}

#[test]
fn messages_are_counted_peeked_at_and_moved() {
    let (operator, mut client) = Operator::with_jobs(&["one", "two", "three", "four"]);
    let arguments = TableBuf::default().with("x-max-length", 2);
    let arguments = arguments.as_table();
    client.call(QueueDeclare { queue: "small", durable: true, arguments, ..Default::default() });
    client.get("jobs");
    operator.play(
        r#"
        $ list_queues name messages_ready messages_unacknowledged messages arguments
        Timeout: 60.0 seconds ...
        Listing queues for vhost / ...
        name|messages_ready|messages_unacknowledged|messages|arguments
        jobs|3|1|4|[{"x-queue-type","classic"}]
        small|0|0|0|[{"x-max-length",2},{"x-queue-type","classic"}]
        $ -s peek jobs 1
        |jobs|false|{"delivery_mode":2}|string|two
        $ -q move jobs small 1
        Moved 1 messages
        "#,
    );
    let (status, text) = operator.run("move jobs small", "");
    assert!(status == 69 && text.contains("Moved 1") && text.contains("is full"), "{text}");
    assert_eq!(operator.run("delete_queue small --if-empty", "").0, 69);
    operator.play(
        "
        $ delete_queue small --if-unused
        Deleting queue 'small' on vhost '/' if queue is unused ...
        Queue was successfully deleted with 2 ready messages
        $ purge_queue jobs
        Purging queue 'jobs' in vhost '/' ...
        $ list_queues name messages arguments --formatter json
        [
        {\"name\":\"jobs\",\"messages\":1,\"arguments\":[[\"x-queue-type\",\"longstr\",\"classic\"]]}
        ]
        ",
    );
}

#[test]
fn explain_names_the_bindings_and_publishes_nothing() {
    let (operator, mut client) = Operator::with_jobs(&[]);
    let arguments = TableBuf::default().with("size", 3).with("kind", "a=b");
    let (queue, exchange, arguments) = ("jobs", "amq.match", arguments.as_table());
    client.call(QueueBind { queue, exchange, arguments, ..Default::default() });
    operator.play(
        r#"
        $ explain amq.match  size=3 kind=a=b
        matched binding "" from exchange "amq.match" to queue "jobs"
        reaches "jobs"
        $ explain amq.match  size="3" kind=a=b
        reaches no queue: no binding of exchange "amq.match" matches these headers
        $ explain  job
        reaches no queue: there is no queue named "job"
        $ -s list_queues
        jobs|0
        "#,
    );
}

#[test]
fn trace_follows_a_message_and_ends_when_its_reader_does() {
    let (operator, mut client) = Operator::with_jobs(&[]);
    let mut tracer = operator.spawn("trace --frames");
    let mut lines = BufReader::new(tracer.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "Tracing vhost \"/\" ...");
    client.publish("jobs", b"resize");
    client.get("jobs");
    for step in
        ["received basic.publish", "queued in \"jobs\"", "by basic.get", "sent basic.get-ok"]
    {
        assert!(lines.any(|line| line.contains(step)), "{step}");
    }
    drop(lines);
    let status =
        crate::rig::wait_for(|| client.get("jobs").map_or(tracer.try_wait().unwrap(), |_| None));
    assert!(status.success());
}

#[test]
fn trace_warns_of_a_queue_that_does_not_exist_yet() {
    let (operator, _client) = Operator::with_jobs(&[]);
    let warning = "Warning: there is no queue 'nope' in vhost '/' yet\n";
    for (queue, expected) in [("nope", warning), ("jobs", "")] {
        let tracer = operator.spawn(&format!("trace --queue {queue} --timeout 1"));
        let output = tracer.wait_with_output().unwrap();
        assert!(output.status.success());
        assert_eq!(String::from_utf8(output.stdout).unwrap(), "Tracing vhost \"/\" ...\n");
        assert_eq!(String::from_utf8(output.stderr).unwrap(), expected);
    }
}

#[test]
fn trace_on_feeds_the_firehose_until_trace_off() {
    let (operator, mut client) = Operator::with_jobs(&[]);
    let (queue, exchange, routing_key) = ("jobs", "amq.rabbitmq.trace", "publish.#");
    client.call(QueueBind { queue, exchange, routing_key, ..Default::default() });
    for (command, tracing) in [("trace_on", "true\n"), ("trace_off", "false\n")] {
        operator.ok(command);
        assert_eq!(operator.ok("-s list_vhosts tracing"), tracing);
        client.publish("nowhere", command.as_bytes());
        client.declare("jobs");
    }
    assert_eq!([client.get("jobs"), client.get("jobs")], [Some((b"trace_on".into(), false)), None]);
}

#[test]
fn every_column_of_every_listing_has_a_value() {
    let (operator, mut client) = Operator::with_jobs(&[]);
    client.call(BasicConsume { queue: "jobs", ..Default::default() });
    client.call(QueueBind {
        queue: "jobs",
        exchange: "amq.topic",
        routing_key: "#",
        ..Default::default()
    });
    operator.ok("set_policy all . {\"max-length\":5,\"alternate-exchange\":\"x\"}");
    operator.ok("set_operator_policy all . {\"max-length\":5}");
    operator.ok("set_queue_arguments jobs {\"x-max-length\":5}");
    for command in ["resume_queue jobs", "pause_queue jobs"] {
        operator.ok(command);
        client.publish("jobs", b"one is delivered, and one waits");
        client.call(QueueDeclare { queue: "jobs", passive: true, ..Default::default() });
    }
    for kind in
        ["queues", "exchanges", "bindings", "connections", "channels", "consumers", "vhosts"]
    {
        let help = operator.ok(&format!("help list_{kind}"));
        let columns = help.split_once("Columns: ").unwrap().1.trim();
        // These take five seconds, and a message's property. The API's tests cover them.
        let columns = columns.replace(" idle_since", "").replace(" head_message_timestamp", "");
        let rows = operator.ok(&format!("-s list_{kind} {columns}"));
        let is_whole = |row: &str| row.split('\t').all(|cell| !cell.is_empty());
        assert!(rows.lines().any(is_whole), "{columns}\n{rows}");
    }
}

#[test]
fn a_name_cannot_forge_a_row_or_reach_the_terminal() {
    let operator = Operator::new();
    operator.ok("add_user a\tb\nc\u{1b}[2J\u{9b}\u{200f}\u{202e}\"<user>?#%41 secret");
    let shown = r#"a\tb\nc\u001b[2J\u009b\u200f\u202e"<user>?#%41"#;
    assert_eq!(operator.ok("-s list_users"), format!("{shown}\t[]\nguest\t[administrator]\n"));
    for format in ["json", "csv"] {
        let listing = operator.ok(&format!("list_users --formatter {format}"));
        assert!(listing.is_ascii() && !listing.contains(['\t', '\u{1b}']), "{listing}");
    }
}

#[test]
fn a_name_in_csv_cannot_become_a_formula() {
    let (operator, mut client) = Operator::with_jobs(&[]);
    for name in ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "＝1"] {
        client.declare(name);
        let listing = operator.ok("-s list_queues name --formatter csv");
        assert!(listing.contains(&format!("\"'{name}\"\n")), "{listing}");
    }
    operator.ok(r#"set_policy low . {"max-length":1} --priority=-1"#);
    assert!(operator.ok("-s list_policies --formatter csv").ends_with(",\"-1\"\n"));
}

#[test]
fn a_password_can_come_from_standard_input_and_is_never_printed() {
    let operator = Operator::new();
    let (status, text) = operator.run("add_user ada", "\u{feff}two words \r\n");
    assert!(status == 0 && !text.contains("words"), "{text}");
    assert_eq!(operator.run("authenticate_user ada", "two words ").0, 0);
    assert_eq!(operator.run("change_password ada", "").0, 64);
    operator.ok("change_password ada -- -new");
    operator.ok("authenticate_user ada -- -new");
    operator.ok("clear_password ada");
    assert_eq!(operator.run("authenticate_user ada -- -new", "").0, 65);

    let hash = operator.ok("-q hash_password secret");
    operator.ok(&format!("add_user bob {} --pre-hashed-password", hash.trim()));
    operator.ok("authenticate_user bob secret");
}

#[test]
fn connections_are_closed_by_pid_by_user_or_all_together() {
    let (mut operator, mut client) = Operator::with_jobs(&[]);
    let pid = operator.ok("-s list_connections pid");
    operator.ok(&format!("close_connection {} später\r\nX:", pid.trim()));
    assert_eq!(close_reason(&mut client), r"320 CONNECTION_FORCED - später\u000d\nX:");

    let mut clients = [(); 2].map(|()| operator.broker.connect());
    assert_eq!(operator.ok("-q close_all_connections -p other why"), "Closed 0 connections\n");
    assert_eq!(operator.ok("-q close_all_connections --limit 1 why"), "Closed 1 connections\n");
    operator.ok("close_all_user_connections guest why");
    assert!(clients.iter_mut().all(|it| close_reason(it) == "320 CONNECTION_FORCED - why"));
}

#[test]
fn either_limit_blocks_publishers_until_it_is_lifted() {
    for (block, unblock) in [
        ("set_vm_memory_high_watermark 0", "set_vm_memory_high_watermark absolute 16MiB"),
        ("set_disk_free_limit 1000TB", "set_disk_free_limit mem_relative 0"),
    ] {
        let (operator, mut client) = Operator::with_jobs(&[]);
        operator.ok(block);
        client.publish("jobs", b"resize");
        client.expect(|event| matches!(event, Event::Blocked(_)).then_some(()));
        assert!(operator.ok("status").contains(": true\n"));
        assert_eq!(operator.run("check_local_alarms", "").0, 69);
        operator.ok(unblock);
        assert_eq!(client.declare("jobs"), 1);
    }
}

#[test]
fn definitions_go_from_one_broker_to_another_in_a_private_file() {
    let ((source, _), target) = (Operator::with_jobs(&[]), Operator::new());
    let file = target.directory.path().join("definitions.json");
    source.ok(&format!("export_definitions {}", file.display()));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    target.ok(&format!("import_definitions {}", file.display()));
    assert_eq!(target.ok("-s list_queues"), "jobs\t0\n");

    source.ok("add_vhost shop");
    let saved = format!("\u{feff}{}\r\n", source.ok("export_definitions -"));
    assert_eq!(target.run("import_definitions", &saved).0, 0);
    assert_eq!(target.ok("-s list_vhosts"), "/\nshop\n");
}

#[test]
fn a_failure_has_rabbitmqctls_exit_status_and_names_its_cause() {
    let (operator, _client) = Operator::with_jobs(&[]);
    for (words, status, cause) in [
        ("-q", 64, "list_queues"),
        ("dance", 64, "no command 'dance'"),
        ("list_queues colour", 64, "no column 'colour'"),
        ("list_queues --frames", 64, "--frames has no meaning"),
        ("set_permissions guest .*", 64, "not enough"),
        ("purge_queue jobs more", 64, "too many"),
        ("purge_queue ", 64, "must not be empty"),
        ("peek jobs many", 64, "whole number"),
        ("set_disk_free_limit lots", 64, "not a size"),
        ("delete_queue lost", 64, "no queue 'lost'"),
        ("purge_queue lost", 65, "no queue 'lost'"),
        ("move jobs lost", 65, "no queue 'lost'"),
        ("delete_vhost lost", 65, "'lost' does not exist"),
        ("authenticate_user guest wrong", 65, "failed"),
        ("import_definitions", 65, "cannot read"),
        ("set_permissions nobody a b c", 67, "\"nobody\" does not exist"),
        ("change_password nobody secret", 67, "\"nobody\" does not exist"),
        ("set_permissions -p lost guest a b c", 69, "'lost' does not exist"),
        ("set_policy mirror . {\"ha-mode\":\"all\"}", 69, "ha-mode"),
        ("clear_policy lost", 69, "no policy 'lost'"),
        ("-n rabbit@elsewhere.invalid purge_queue jobs", 69, "another machine"),
        ("add_user guest secret", 70, "already exists"),
        ("-n rabbit@localhost delete_user nobody", 0, "Deleting"),
        ("list_queues -p lost", 0, "Listing"),
    ] {
        let (exit, text) = operator.run(words, "");
        assert!(exit == status && text.contains(cause), "{words}: {exit} {text}");
    }
}

#[test]
fn linked_as_rabbitmqctl_it_says_whether_the_broker_runs() {
    let Operator { broker, directory } = Operator::new();
    let link = directory.path().join("rabbitmqctl");
    symlink(LEVERET, &link).unwrap();
    let statuses = || {
        ["ping", "check_running", "await_startup", "status", "version"].map(|word| {
            let output =
                Command::new(&link).arg(word).env("LEVERET_DATA_DIR", directory.path()).output();
            output.unwrap().status.code().unwrap()
        })
    };
    assert_eq!(statuses(), [0; 5]);
    drop(broker);
    assert_eq!(statuses(), [69, 69, 69, 69, 0]);
}

#[test]
fn the_manual_names_every_command() {
    let usage = Command::new(LEVERET).args(["ctl", "help"]).output().unwrap().stdout;
    let usage = String::from_utf8(usage).unwrap();
    for line in usage.lines().filter(|line| line.starts_with("  ") && !line.starts_with("  -")) {
        let name = line.split_whitespace().next().unwrap();
        assert!(include_str!("../../docs/ctl.md").contains(&format!("`{name}")), "{name}");
    }
}

#[test]
fn clearing_the_permissions_of_a_mistyped_name_fails_as_setting_them_does() {
    let operator = Operator::new();
    for names in ["nobody", "-p nowhere guest"] {
        let (status, _) = operator.run(&format!("set_permissions {names} a b c"), "");
        assert_ne!(status, 0);
        for command in ["clear_permissions", "clear_topic_permissions"] {
            assert_eq!(operator.run(&format!("{command} {names}"), "").0, status);
        }
    }
}

#[test]
fn stop_returns_once_another_broker_can_take_over_the_directory() {
    let (mut operator, _client) = Operator::with_jobs(&["kept"]);
    assert_eq!(operator.ok("stop"), "Stopping and halting node leveret@localhost ...\n");
    let mut next = Process::start(&["--data-dir", operator.directory.path().to_str().unwrap()]);
    assert_eq!(next.connect().declare("jobs"), 1);
    assert!(operator.broker.wait().success());

    operator.ok("shutdown");
    assert!(next.wait().success());
    assert_eq!(operator.run("stop", "").0, 69);
    operator.ok("stop --idempotent");
}

#[test]
fn the_log_level_can_be_lowered_and_raised() {
    let mut operator = Operator::new();
    let mut is_logged = |level: &str| {
        operator.ok(&format!("set_log_level {level}"));
        let before = operator.broker.log().len();
        let _client = operator.broker.connect();
        operator.ok("ping"); // The broker has then finished the turn that opened the connection.
        operator.broker.log().len() > before
    };
    assert!(!is_logged("none"));
    assert!(is_logged("debug"));
    assert_eq!(operator.run("set_log_level loud", "").0, 69);
}

#[test]
fn a_shovel_that_is_down_fails_its_check_until_it_is_restarted() {
    let (operator, mut client) = Operator::with_jobs(&["one"]);
    operator.ok("check_shovels");
    let ends =
        r#""src-uri":"amqp://","src-queue":"jobs","dest-uri":"amqp:///later","dest-queue":"in""#;
    operator.ok(&format!(r#"set_parameter shovel up {{{ends},"reconnect-delay":0}}"#));
    wait_for(|| (operator.ok("-s shovel_status state") == "terminated\n").then_some(()));
    let (status, complaint) = operator.run("-q check_shovels", "");
    assert_eq!((status, &*complaint), (69, "Error: shovel 'up' is not forwarding\n"));

    operator.ok("add_vhost later");
    assert_eq!(client.declare("jobs"), 1);
    operator.ok("restart_shovel up");
    wait_for(|| (operator.ok("-s list_queues -p later") == "in\t1\n").then_some(()));
    operator.ok("check_shovels");
    assert_eq!(operator.run("restart_shovel absent", "").0, 69);
}
