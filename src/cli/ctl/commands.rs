//! Every command: its usage, its banner and its request. Exit statuses are rabbitmqctl's.

use super::Status::{self, BadData, NoUser, Success, Unavailable, Usage};
use super::action::Action::{self, Delete, Get, Put, Run, Set};
use super::action::{Command, Prerequisite};
use super::listing::Listing;
use super::{access, backup, connections, messages, node, search};

const NO_USER: &str = "user \"<user>\" does not exist";
const NO_VHOST: &str = "virtual host '<vhost>' does not exist";
const NO_QUEUE: &str = "no queue '<queue>' in vhost '<vhost>'";
const NO_SHOVEL: &str = "no shovel '<name>' in vhost '<vhost>'";
const USER: Prerequisite = ("users/<user>", NoUser, NO_USER);
const POLICY: &[&str] = &["pattern", "definition", "priority", "apply-to"];
const POLICY_COLUMNS: &str = "vhost name pattern apply-to definition priority";
const METADATA: &[&str] = &["description", "tags", "default_queue_type"];

const fn vhost(status: Status) -> Prerequisite {
    ("vhosts/<vhost>", status, NO_VHOST)
}

const fn list(
    path: &'static str,
    default_columns: &'static str,
    other_columns: &'static str,
) -> Action {
    Action::List(Listing { path, default_columns, other_columns })
}

const fn row(usage: &'static str, banner: &'static str, action: Action) -> Command {
    Command::new(usage, banner, action)
}

pub const COMMANDS: &[(&str, &[Command])] = &[
    ("Queues and messages", QUEUES),
    ("Seeing inside", TRACING),
    ("Connections", CONNECTIONS),
    #[cfg(feature = "mqtt")]
    ("MQTT", MQTT),
    ("Users", USERS),
    ("Virtual hosts and permissions", ACCESS),
    ("Policies, parameters and shovels", PARAMETERS),
    ("The broker", NODE),
];

#[rustfmt::skip]
const QUEUES: &[Command] = &[
    row("list_queues [--online] [--local] [<columns>...]",
        "Timeout: <timeout> seconds ...\nListing queues for vhost <vhost> ...",
        list("queues/<vhost>", "name messages",
            "messages_ready messages_unacknowledged consumers durable auto_delete exclusive type \
             state policy operator_policy effective_policy_definition arguments memory \
             messages_delayed messages_deduplicated deduplication_keys \
             message_bytes message_bytes_ready message_bytes_unacknowledged \
             head_message_age head_message_timestamp consumer_utilisation consumer_capacity \
             idle_since time_to_delivery time_to_ack earlier_arguments"))
        .if_absent(Success, NO_VHOST),
    row("list_exchanges [<columns>...]", "Listing exchanges for vhost <vhost> ...",
        list("exchanges/<vhost>", "name type", "durable auto_delete internal arguments policy")),
    row("list_bindings [<columns>...]", "Listing bindings for vhost <vhost>...",
        list("bindings/<vhost>",
            "source_name=source source_kind=source destination_name=destination \
             destination_kind=destination_type routing_key arguments", "")),
    row("purge_queue <queue>", "Purging queue '<queue>' in vhost '<vhost>' ...",
        Delete("queues/<vhost>/<queue>/contents"))
        .if_absent(BadData, NO_QUEUE),
    row("pause_queue <queue>", "Pausing queue '<queue>' in vhost '<vhost>' ...",
        Put("queues/<vhost>/<queue>/pause", &[]))
        .if_absent(BadData, NO_QUEUE),
    row("resume_queue <queue>", "Resuming queue '<queue>' in vhost '<vhost>' ...",
        Put("queues/<vhost>/<queue>/resume", &[]))
        .if_absent(BadData, NO_QUEUE),
    row("set_queue_arguments <queue> <arguments>",
        "Setting the arguments of queue '<queue>' in vhost '<vhost>' ...",
        Put("queues/<vhost>/<queue>/arguments", &["arguments"]))
        .if_absent(BadData, NO_QUEUE),
    row("clear_earlier_arguments <queue>",
        "Clearing the earlier arguments of queue '<queue>' in vhost '<vhost>' ...",
        Delete("queues/<vhost>/<queue>/earlier-arguments"))
        .if_absent(BadData, NO_QUEUE),
    row("delete_queue <queue> [--if-empty] [--if-unused]", "", Run(messages::delete_queue))
        .if_absent(Usage, NO_QUEUE),
    row("peek <queue> [<count>] [--match TEXT] [--header NAME=VALUE] [--message-id ID] [--from N]",
        "Peeking at queue '<queue>' in vhost '<vhost>' ...",
        Run(search::peek))
        .if_absent(BadData, NO_QUEUE),
    row("move <queue> <destination> [<count>] [--match TEXT] [--header NAME=VALUE] [--message-id ID] [--from N]",
        "Moving messages from queue '<queue>' to '<destination>' in vhost '<vhost>' ...",
        Run(search::move_between))
        .requiring(&[("queues/<vhost>/<destination>", BadData, "no queue '<destination>' in vhost '<vhost>'")])
        .if_absent(BadData, NO_QUEUE),
    row("replay <queue> [<count>] [--match TEXT] [--header NAME=VALUE] [--message-id ID] [--from N]",
        "Replaying dead letters from queue '<queue>' in vhost '<vhost>' ...", Run(search::replay))
        .if_absent(BadData, NO_QUEUE),
    row("drop <queue> [<count>] [--match TEXT] [--header NAME=VALUE] [--message-id ID] [--from N]",
        "Dropping messages from queue '<queue>' in vhost '<vhost>' ...", Run(search::discard))
        .if_absent(BadData, NO_QUEUE),
];

#[rustfmt::skip]
const TRACING: &[Command] = &[
    row("explain <exchange> <key> [<header=value>...]", "", Run(messages::explain))
        .if_absent(BadData, "no exchange '<exchange>' in vhost '<vhost>'"),
    row("trace [--queue QUEUE] [--frames]", "", Run(messages::trace)).requiring(&[vhost(BadData)]),
    row("trace_on", "Starting tracing for vhost \"<vhost>\" ...",
        Set("vhosts/<vhost>", r#"{"tracing":true}"#))
        .requiring(&[vhost(BadData)])
        .on_success("Trace enabled for vhost <vhost>"),
    row("trace_off", "Stopping tracing for vhost \"<vhost>\" ...",
        Set("vhosts/<vhost>", r#"{"tracing":false}"#))
        .requiring(&[vhost(BadData)])
        .on_success("Trace disabled for vhost <vhost>"),
];

#[rustfmt::skip]
const CONNECTIONS: &[Command] = &[
    row("list_connections [<columns>...]", "Listing connections ...",
        list("connections", "user peer_host peer_port state",
            "pid=name name vhost host port ssl protocol channels channel_max frame_max timeout \
             connected_at client_properties")),
    row("list_channels [<columns>...]", "Listing channels ...",
        list("channels", "pid=name user consumer_count messages_unacknowledged",
            "connection=connection_details/name name number vhost state confirm transactional \
             messages_unconfirmed messages_uncommitted prefetch_count global_prefetch_count")),
    row("list_consumers [<columns>...]", "Listing consumers in vhost <vhost> ...",
        list("consumers/<vhost>",
            "queue_name=queue/name channel_pid=channel_details/name consumer_tag ack_required \
             prefetch_count active arguments", "activity_status exclusive")),
    row("close_connection <pid> <reason>", "Closing connection <pid>, reason: <reason>...",
        Run(connections::close_connection)),
    row("close_all_connections <reason> [--global] [--limit COUNT]", "",
        Run(connections::close_all_connections)),
    row("close_all_user_connections <user> <reason>",
        "Closing connections of user <user>, reason: <reason>...",
        Run(connections::close_user_connections)),
];

#[cfg(feature = "mqtt")]
#[rustfmt::skip]
const MQTT: &[Command] = &[
    row("list_mqtt_sessions [<columns>...]", "Listing MQTT sessions in vhost <vhost> ...",
        list("mqtt/sessions/<vhost>", "client_id user connected subscription_count messages",
            "persistent expires_in connection queue will_topic subscriptions")),
    row("delete_mqtt_session <client_id>", "Deleting MQTT session <client_id> in vhost <vhost> ...",
        Delete("mqtt/sessions/<vhost>/<client_id>"))
        .if_absent(Unavailable, "no MQTT session '<client_id>' in vhost '<vhost>'"),
    row("list_mqtt_retained [<columns>...]", "Listing retained messages in vhost <vhost> ...",
        list("mqtt/retained/<vhost>", "topic qos payload_bytes", "payload expires_in")),
    row("delete_mqtt_retained <topic>", "Deleting the retained message of <topic> in vhost <vhost> ...",
        Delete("mqtt/retained/<vhost>/<topic>"))
        .if_absent(Unavailable, "no retained message on '<topic>' in vhost '<vhost>'"),
];

#[rustfmt::skip]
const USERS: &[Command] = &[
    row("list_users", "Listing users ...", list("users", "user=name tags", "")),
    row("add_user <user> [<password>] [--pre-hashed-password]", "Adding user \"<user>\" ...",
        Run(access::add_user))
        .on_success("Done. The user can reach no virtual host until you run set_permissions."),
    row("delete_user <user>", "Deleting user \"<user>\" ...", Delete("users/<user>"))
        .if_absent(Success, NO_USER),
    row("change_password <user> [<password>]", "Changing password for user \"<user>\" ...",
        Put("users/<user>", &["password"]))
        .requiring(&[USER]),
    row("clear_password <user>", "Clearing password for user \"<user>\" ...",
        Set("users/<user>", r#"{"password_hash":""}"#))
        .requiring(&[USER]),
    row("authenticate_user <user> [<password>]", "Authenticating user \"<user>\" ...",
        Run(access::authenticate_user))
        .on_success("Success"),
    row("set_user_tags <user> [<tags>...]", "Setting tags for user \"<user>\" to [<tags>] ...",
        Put("users/<user>", &["tags"]))
        .requiring(&[USER]),
    row("hash_password [<password>]", "Will hash the password", Run(access::hash_password)),
    row("list_user_limits [--user USER] [--global]", "", Run(access::list_user_limits)),
    row("set_user_limits <user> <definition>",
        "Setting user limits to \"<definition>\" for user \"<user>\" ...",
        Run(access::set_user_limits))
        .requiring(&[USER]),
    row("clear_user_limits <user> <limit>", "Clearing limit <limit> for user \"<user>\" ...",
        Run(access::clear_user_limits))
        .requiring(&[USER]),
];

#[rustfmt::skip]
const ACCESS: &[Command] = &[
    row("list_vhosts [<columns>...]", "Listing vhosts ...",
        list("vhosts", "name", "tracing description tags default_queue_type")),
    row("add_vhost <vhost> [--description TEXT] [--tags A,B] [--default-queue-type TYPE]",
        "Adding vhost \"<vhost>\" ...", Put("vhosts/<vhost>", METADATA)),
    row("update_vhost_metadata <vhost> [--description TEXT] [--tags A,B] [--default-queue-type TYPE]",
        "Updating metadata of vhost \"<vhost>\" ...", Put("vhosts/<vhost>", METADATA))
        .requiring(&[vhost(BadData)]),
    row("delete_vhost <vhost>", "Deleting vhost \"<vhost>\" ...", Delete("vhosts/<vhost>"))
        .if_absent(BadData, NO_VHOST),
    row("enable_vhost_protection_from_deletion <vhost>",
        "Protecting virtual host \"<vhost>\" from removal...",
        Set("vhosts/<vhost>", r#"{"protected_from_deletion": true}"#))
        .requiring(&[vhost(BadData)]),
    row("disable_vhost_protection_from_deletion <vhost>",
        "Removing deletion protection from virtual host \"<vhost>\"...",
        Delete("vhosts/<vhost>/deletion/protection"))
        .if_absent(BadData, NO_VHOST),
    row("list_vhost_limits [--global]", "", Run(access::list_vhost_limits)),
    row("set_vhost_limits <definition>",
        "Setting vhost limits to \"<definition>\" for vhost \"<vhost>\" ...",
        Run(access::set_vhost_limits))
        .requiring(&[vhost(BadData)]),
    row("clear_vhost_limits", "Clearing vhost \"<vhost>\" limits ...",
        Delete("parameters/vhost-limits/<vhost>/limits"))
        .requiring(&[vhost(BadData)]),
    row("list_permissions", "Listing permissions for vhost \"<vhost>\" ...",
        list("vhosts/<vhost>/permissions", "user configure write read", ""))
        .if_absent(BadData, NO_VHOST),
    row("list_user_permissions <user>", "Listing permissions for user \"<user>\" ...",
        list("users/<user>/permissions", "vhost configure write read", ""))
        .if_absent(Unavailable, NO_USER),
    row("set_permissions <user> <configure> <write> <read>",
        "Setting permissions for user \"<user>\" in vhost \"<vhost>\" ...",
        Put("permissions/<vhost>/<user>", &["configure", "write", "read"]))
        .requiring(&[USER, vhost(Unavailable)]),
    row("set_permissions_globally <user> <configure> <write> <read>",
        "Setting permissions for user \"<user>\" in all virtual hosts ...",
        Run(access::set_permissions_globally))
        .requiring(&[USER]),
    row("clear_permissions <user>",
        "Clearing permissions for user \"<user>\" in vhost \"<vhost>\" ...",
        Delete("permissions/<vhost>/<user>"))
        .requiring(&[USER, vhost(Unavailable)])
        .if_absent(Success, NO_USER),
    row("list_topic_permissions", "Listing topic permissions for vhost \"<vhost>\" ...",
        list("vhosts/<vhost>/topic-permissions", "user exchange write read", ""))
        .if_absent(BadData, NO_VHOST),
    row("list_user_topic_permissions <user>", "Listing topic permissions for user \"<user>\" ...",
        list("users/<user>/topic-permissions", "vhost exchange write read", ""))
        .if_absent(Unavailable, NO_USER),
    row("set_topic_permissions <user> <exchange> <write> <read>",
        "Setting topic permissions on \"<exchange>\" for user \"<user>\" in vhost \"<vhost>\" ...",
        Put("topic-permissions/<vhost>/<user>", &["exchange", "write", "read"]))
        .requiring(&[USER, vhost(Unavailable)]),
    row("clear_topic_permissions <user> [<exchange>]", "", Run(access::clear_topic_permissions))
        .requiring(&[USER, vhost(Unavailable)])
        .if_absent(Success, NO_USER),
];

#[rustfmt::skip]
const PARAMETERS: &[Command] = &[
    row("list_policies", "Listing policies for vhost \"<vhost>\" ...",
        list("policies/<vhost>", POLICY_COLUMNS, "")),
    row("set_policy <name> <pattern> <definition> [--priority NUMBER] [--apply-to KIND]",
        "Setting policy \"<name>\" for pattern \"<pattern>\" to \"<definition>\" with priority \
         \"<priority>\" for vhost \"<vhost>\" ...",
        Put("policies/<vhost>/<name>", POLICY)),
    row("clear_policy <name>", "Clearing policy \"<name>\" on vhost \"<vhost>\" ...",
        Delete("policies/<vhost>/<name>"))
        .if_absent(Unavailable, "no policy '<name>' in vhost '<vhost>'"),
    row("list_operator_policies", "Listing operator policy overrides for vhost \"<vhost>\" ...",
        list("operator-policies/<vhost>", POLICY_COLUMNS, "")),
    row("set_operator_policy <name> <pattern> <definition> [--priority NUMBER] [--apply-to KIND]",
        "Setting operator policy override \"<name>\" for pattern \"<pattern>\" to \"<definition>\" \
         with priority \"<priority>\" for vhost \"<vhost>\" ...",
        Put("operator-policies/<vhost>/<name>", POLICY)),
    row("clear_operator_policy <name>",
        "Clearing operator policy \"<name>\" on vhost \"<vhost>\" ...",
        Delete("operator-policies/<vhost>/<name>"))
        .if_absent(Unavailable, "no operator policy '<name>' in vhost '<vhost>'"),
    row("list_parameters", "Listing runtime parameters for vhost \"<vhost>\" ...",
        Run(access::list_parameters)),
    // Unlike rabbitmqctl's, this banner leaves out the value: a shovel's has passwords in it.
    row("set_parameter <component> <name> <value>",
        "Setting runtime parameter \"<name>\" for component \"<component>\" in vhost \"<vhost>\" ...",
        Put("parameters/<component>/<vhost>/<name>", &["value"])),
    row("clear_parameter <component> <name>",
        "Clearing runtime parameter \"<name>\" for component \"<component>\" on vhost \"<vhost>\" ...",
        Delete("parameters/<component>/<vhost>/<name>"))
        .if_absent(Unavailable, "no <component> parameter '<name>' in vhost '<vhost>'"),
    row("list_global_parameters", "Listing global runtime parameters ...",
        list("global-parameters", "name value", "")),
    row("set_global_parameter <name> <value>",
        "Setting global runtime parameter \"<name>\" to \"<value>\" ...",
        Put("global-parameters/<name>", &["value"])),
    row("clear_global_parameter <name>", "Clearing global runtime parameter \"<name>\" ...",
        Delete("global-parameters/<name>"))
        .if_absent(Unavailable, "no global parameter '<name>'"),
    row("shovel_status [<columns>...]", "Shovel status on node <node>...",
        list("shovels", "name vhost state source destination error", "type forwarded pending")),
    row("check_shovels", "Checking the shovels on node <node> ...", Get("health/checks/shovels"))
        .on_success("Every shovel is forwarding"),
    row("restart_shovel <name>",
        "Restarting dynamic Shovel <name> in virtual host <vhost> on node <node>",
        Delete("shovels/vhost/<vhost>/<name>/restart"))
        .if_absent(Unavailable, NO_SHOVEL),
    row("delete_shovel <name>", "Deleting shovel <name> in vhost <vhost>",
        Delete("parameters/shovel/<vhost>/<name>"))
        .if_absent(Unavailable, NO_SHOVEL),
];

#[rustfmt::skip]
const NODE: &[Command] = &[
    row("status", "Status of node <node> ...", Run(node::status)),
    row("ping", "Will ping <node>.", Get("version")).on_success("Ping succeeded"),
    row("check_running", "Checking if Leveret is running on node <node> ...", Get("version"))
        .on_success("Leveret on node <node> is fully booted and running"),
    row("check_local_alarms", "Asking node <node> to report any local resource alarms ...",
        Get("health/checks/local-alarms"))
        .on_success("Node <node> reported no local alarms"),
    row("await_startup", "", Run(node::await_startup)),
    row("stop [<pidfile>] [--idempotent]", "Stopping and halting node <node> ...", Run(node::stop)),
    row("shutdown", "Shutting down node <node> ...", Run(node::stop)),
    row("set_log_level <level>", "Setting log level to \"<level>\" ...",
        Put("nodes/<node>/log-level", &["level"])),
    row("version", "", Run(node::version)),
    row("export_definitions <file>", "", Run(node::export_definitions)),
    row("import_definitions [<file>]", "", Run(node::import_definitions))
        .on_success("Successfully imported the definitions."),
    row("backup <directory>", "Backing up node <node> into <directory> ...", Run(backup::run))
        .if_absent(Unavailable, "the broker was restarted, or the copying paused for too long")
        .on_success("The backup is complete."),
    row("clear_damage_alarm", "Clearing the damage alarm of node <node> ...",
        Delete("nodes/<node>/damage")),
    row("set_cluster_name <name>", "Setting cluster name to <name> ...",
        Put("cluster-name", &["name"])),
    row("set_vm_memory_high_watermark <fraction|absolute> [<size>]", "",
        Run(node::set_memory_budget)),
    row("set_disk_free_limit <size|mem_relative> [<fraction>]", "", Run(node::set_disk_free_limit)),
];
