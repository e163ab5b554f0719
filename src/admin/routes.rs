//! Every endpoint: its method and path, the role that it asks for, and its handler.
//!
//! A `{name}` in a path stands for one percent-encoded segment, and becomes a field of the call.
//! A `{vhost}` is also checked against the caller's permissions. `QUERY` stands for a POST that
//! changes nothing on disk, so that its response waits for no sync.

#[cfg(feature = "mqtt")]
use super::api::mqtt;
use super::api::{
    bindings, clients, events, exchanges, export, features, health, import, messages, metrics,
    node, parameters, permissions, policies, process, publish, queues, scenes, search, shovels,
    storage, users, vhosts,
};
use super::auth::Role;
use super::call::Handler;
use super::http::{Failure, Request};
use super::page;
use crate::broker::definitions::Rank::{Operator, User};
use crate::text::percent_decode;

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub role: Role,
    pub is_read_only: bool,
    pub(super) handler: Handler,
}

/// The method on the wire, and whether it only reads.
macro_rules! method {
    (GET) => {
        ("GET", true)
    };
    (QUERY) => {
        ("POST", true)
    };
    ($other:ident) => {
        (stringify!($other), false)
    };
}

macro_rules! routes {
    ($($(#[$feature:meta])? $method:ident $path:literal $role:ident $handler:expr;)*) => {
        pub static ROUTES: &[Route] = &[$($(#[$feature])? {
            let (method, is_read_only) = method!($method);
            Route { method, path: $path, role: Role::$role, is_read_only, handler: $handler }
        },)*];
    };
}

routes! {
    GET    "/"                                         Anyone        page::file;
    GET    "/page/{file}"                              Anyone        page::file;
    GET    "/page/{folder}/{file}"                     Anyone        page::file;
    GET    "/healthz"                                  Anyone        health::is_up;
    GET    "/metrics"                                  Scraper       metrics::totals;
    GET    "/metrics/per-object"                       Scraper       metrics::per_object;
    GET    "/metrics/detailed"                         Scraper       metrics::detailed;

    GET    "/api/overview"                             Management    node::overview;
    GET    "/api/version"                              Management    node::version;
    GET    "/api/whoami"                               Management    users::whoami;
    GET    "/api/rights"                               Management    permissions::own_rights;
    GET    "/api/auth"                                 Management    features::oauth;
    GET    "/api/extensions"                           Management    features::extensions;
    GET    "/api/cluster-name"                         Management    node::get_cluster_name;
    PUT    "/api/cluster-name"                         Administrator node::put_cluster_name;
    GET    "/api/nodes"                                Monitoring    node::list;
    GET    "/api/nodes/{name}"                         Monitoring    node::get;
    PUT    "/api/nodes/{name}/limits"                  Administrator node::put_limits;
    GET    "/api/nodes/{name}/memory"                  Monitoring    process::memory;
    GET    "/api/nodes/{name}/memory/relative"         Monitoring    process::memory_in_percent;
    PUT    "/api/nodes/{name}/log-level"               Administrator process::set_log_level;
    QUERY  "/api/nodes/{name}/stop"                    ControlSocket process::stop;
    DELETE "/api/nodes/{name}/damage"                  Administrator storage::clear_damage;
    QUERY  "/api/nodes/{name}/snapshots"               ControlSocket storage::take_snapshot;
    QUERY  "/api/nodes/{name}/snapshots/{id}/renew"    ControlSocket storage::renew_snapshot;
    QUERY  "/api/nodes/{name}/snapshots/{id}/end"      ControlSocket storage::end_snapshot;
    POST   "/api/rebalance/queues"                     Administrator node::nothing_to_do;
    GET    "/api/feature-flags"                        Administrator features::list_flags;
    PUT    "/api/feature-flags/{name}/enable"          Administrator features::enable_flag;
    GET    "/api/deprecated-features"                  Administrator features::list_deprecated;
    GET    "/api/deprecated-features/used"             Administrator features::list_deprecated_in_use;
    GET    "/api/events"                               Management    events::list;
    GET    "/api/scenes"                               Management    scenes::list;
    GET    "/api/scenes/{name}"                        Management    scenes::get;
    GET    "/api/definitions"                          Administrator export::export;
    GET    "/api/definitions/{vhost}"                  Administrator export::export;
    POST   "/api/definitions"                          Administrator import::import;
    POST   "/api/definitions/{vhost}"                  Administrator import::import;
    GET    "/api/all-configuration"                    Administrator export::export;
    POST   "/api/all-configuration"                    Administrator import::import;

    GET    "/api/aliveness-test/{vhost}"               Management    health::vhost;
    GET    "/api/healthchecks/node"                    Management    health::is_up;
    GET    "/api/health/checks/{check}"                Management    health::check;
    GET    "/api/health/checks/port-listener/{port}"   Management    health::port;
    GET    "/api/health/checks/protocol-listener/{protocols}" Management health::protocols;
    GET    "/api/health/checks/certificate-expiration/{within}/{unit}" Management    health::certificates;
    GET    "/api/health/checks/metadata-store/initialized" Management    health::is_up;
    GET    "/api/health/checks/metadata-store/initialized/with-data" Management    health::is_up;

    GET    "/api/vhosts"                               Management    vhosts::list;
    GET    "/api/vhosts/{vhost}"                       Management    vhosts::get;
    PUT    "/api/vhosts/{name}"                        Administrator vhosts::put;
    DELETE "/api/vhosts/{vhost}"                       Administrator vhosts::delete;
    POST   "/api/vhosts/{vhost}/start/{node}"          Administrator node::nothing_to_do;
    POST   "/api/vhosts/{vhost}/deletion/protection"   Administrator vhosts::set_protection;
    DELETE "/api/vhosts/{vhost}/deletion/protection"   Administrator vhosts::set_protection;
    GET    "/api/vhost-limits"                         Management    vhosts::list_limits;
    GET    "/api/vhost-limits/{vhost}"                 Management    vhosts::list_limits;
    PUT    "/api/vhost-limits/{vhost}/{limit}"         Administrator vhosts::put_limit;
    DELETE "/api/vhost-limits/{vhost}/{limit}"         Administrator vhosts::put_limit;

    GET    "/api/users"                                Administrator users::list;
    POST   "/api/users/bulk-delete"                    Administrator users::delete_many;
    GET    "/api/users/without-permissions"            Administrator users::list_without_permissions;
    GET    "/api/users/{user}"                         Administrator users::get;
    PUT    "/api/users/{name}"                         Administrator users::put;
    DELETE "/api/users/{user}"                         Administrator users::delete;
    QUERY  "/api/users/{user}/authenticate"            Administrator users::authenticate;
    QUERY  "/api/hash-password"                        Administrator users::hash_password;
    GET    "/api/auth/hash_password/{password}"        Administrator users::hash_password;
    GET    "/api/user-limits"                          Administrator users::list_limits;
    GET    "/api/user-limits/{user}"                   Administrator users::list_limits;
    PUT    "/api/user-limits/{user}/{limit}"           Administrator users::put_limit;
    DELETE "/api/user-limits/{user}/{limit}"           Administrator users::put_limit;

    GET    "/api/permissions"                          Administrator permissions::list;
    GET    "/api/vhosts/{vhost}/permissions"           Administrator permissions::list;
    GET    "/api/users/{user}/permissions"             Administrator permissions::list;
    GET    "/api/permissions/{vhost}/{user}"           Administrator permissions::get;
    PUT    "/api/permissions/{vhost}/{user}"           Administrator permissions::put;
    DELETE "/api/permissions/{vhost}/{user}"           Administrator permissions::delete;
    GET    "/api/topic-permissions"                    Administrator permissions::list_topics;
    GET    "/api/vhosts/{vhost}/topic-permissions"     Administrator permissions::list_topics;
    GET    "/api/users/{user}/topic-permissions"       Administrator permissions::list_topics;
    GET    "/api/topic-permissions/{vhost}/{user}"     Administrator permissions::get_topics;
    PUT    "/api/topic-permissions/{vhost}/{user}"     Administrator permissions::put_topic;
    DELETE "/api/topic-permissions/{vhost}/{user}"     Administrator permissions::delete_topics;
    DELETE "/api/topic-permissions/{vhost}/{user}/{exchange}" Administrator permissions::delete_topics;

    GET    "/api/policies"                             Management    |it| policies::list(it, User);
    GET    "/api/policies/{vhost}"                     Management    |it| policies::list(it, User);
    GET    "/api/policies/{vhost}/{name}"              Management    |it| policies::get(it, User);
    PUT    "/api/policies/{vhost}/{name}"              Policymaker   |it| policies::put(it, User);
    DELETE "/api/policies/{vhost}/{name}"              Policymaker   |it| policies::delete(it, User);
    GET    "/api/operator-policies"                    Management    |it| policies::list(it, Operator);
    GET    "/api/operator-policies/{vhost}"            Management    |it| policies::list(it, Operator);
    GET    "/api/operator-policies/{vhost}/{name}"     Management    |it| policies::get(it, Operator);
    PUT    "/api/operator-policies/{vhost}/{name}"     Administrator |it| policies::put(it, Operator);
    DELETE "/api/operator-policies/{vhost}/{name}"     Administrator |it| policies::delete(it, Operator);

    GET    "/api/parameters"                           Administrator parameters::list;
    GET    "/api/parameters/{component}"               Administrator parameters::list;
    GET    "/api/parameters/{component}/{vhost}"       Administrator parameters::list;
    GET    "/api/parameters/{component}/{vhost}/{name}" Administrator parameters::get;
    PUT    "/api/parameters/{component}/{vhost}/{name}" Administrator parameters::put;
    DELETE "/api/parameters/{component}/{vhost}/{name}" Administrator parameters::delete;
    GET    "/api/global-parameters"                    Administrator parameters::list_global;
    GET    "/api/global-parameters/{name}"             Administrator parameters::get_global;
    PUT    "/api/global-parameters/{name}"             Administrator parameters::put_global;
    DELETE "/api/global-parameters/{name}"             Administrator parameters::delete_global;
    GET    "/api/shovels"                              Monitoring    shovels::list;
    GET    "/api/shovels/{vhost}"                      Monitoring    shovels::list;
    GET    "/api/shovels/vhost/{vhost}/{name}"         Administrator shovels::get;
    DELETE "/api/shovels/vhost/{vhost}/{name}"         Administrator shovels::delete;
    DELETE "/api/shovels/vhost/{vhost}/{name}/restart" Administrator shovels::restart;

    #[cfg(feature = "mqtt")]
    GET    "/api/mqtt/sessions"                        Management    mqtt::list_sessions;
    #[cfg(feature = "mqtt")]
    GET    "/api/mqtt/sessions/{vhost}"                Management    mqtt::list_sessions;
    #[cfg(feature = "mqtt")]
    DELETE "/api/mqtt/sessions/{vhost}/{client_id}"    Administrator mqtt::delete_session;
    #[cfg(feature = "mqtt")]
    GET    "/api/mqtt/retained"                        Administrator mqtt::list_retained;
    #[cfg(feature = "mqtt")]
    GET    "/api/mqtt/retained/{vhost}"                Administrator mqtt::list_retained;
    #[cfg(feature = "mqtt")]
    DELETE "/api/mqtt/retained/{vhost}/{topic}"        Administrator mqtt::delete_retained;

    GET    "/api/queues"                               Management    queues::list;
    GET    "/api/queues/detailed"                      Management    queues::list;
    GET    "/api/queues/{vhost}"                       Management    queues::list;
    GET    "/api/queues/{vhost}/{name}"                Management    queues::get;
    PUT    "/api/queues/{vhost}/{name}"                Management    queues::put;
    DELETE "/api/queues/{vhost}/{name}"                Management    queues::delete;
    DELETE "/api/queues/{vhost}/{name}/contents"       Management    queues::purge;
    PUT    "/api/queues/{vhost}/{name}/pause"          Management    queues::pause;
    PUT    "/api/queues/{vhost}/{name}/resume"         Management    queues::resume;
    PUT    "/api/queues/{vhost}/{name}/arguments"      Management    queues::set_arguments;
    DELETE "/api/queues/{vhost}/{name}/earlier-arguments" Management queues::forget_earlier_arguments;
    DELETE "/api/queues/{vhost}/{name}/positions/{consumer}" Management queues::forget_position;
    GET    "/api/queues/{vhost}/{name}/bindings"       Management    bindings::list_to_queue;
    POST   "/api/queues/{vhost}/{name}/get"            Management    messages::get;
    QUERY  "/api/queues/{vhost}/{name}/peek"           Management    search::peek;
    POST   "/api/queues/{vhost}/{name}/move"           Management    search::transfer;
    POST   "/api/queues/{vhost}/{name}/replay"         Management    search::replay;
    POST   "/api/queues/{vhost}/{name}/drop"           Management    search::discard;

    GET    "/api/exchanges"                            Management    exchanges::list;
    GET    "/api/exchanges/{vhost}"                    Management    exchanges::list;
    GET    "/api/exchanges/{vhost}/{name}"             Management    exchanges::get;
    PUT    "/api/exchanges/{vhost}/{name}"             Management    exchanges::put;
    DELETE "/api/exchanges/{vhost}/{name}"             Management    exchanges::delete;
    POST   "/api/exchanges/{vhost}/{name}/publish"     Management    publish::publish;
    QUERY  "/api/exchanges/{vhost}/{name}/explain"     Management    publish::explain;
    GET    "/api/exchanges/{vhost}/{name}/bindings/source" Management bindings::list_from_exchange;
    GET    "/api/exchanges/{vhost}/{name}/bindings/destination" Management bindings::list_to_exchange;

    GET    "/api/bindings"                             Management    bindings::list;
    GET    "/api/bindings/{vhost}"                     Management    bindings::list;
    GET    "/api/bindings/{vhost}/e/{source}/{destination_type}/{destination}" Management bindings::list_between;
    POST   "/api/bindings/{vhost}/e/{source}/{destination_type}/{destination}" Management bindings::put;
    GET    "/api/bindings/{vhost}/e/{source}/{destination_type}/{destination}/{key}" Management bindings::get;
    DELETE "/api/bindings/{vhost}/e/{source}/{destination_type}/{destination}/{key}" Management bindings::delete;

    GET    "/api/connections"                          Management    clients::list_connections;
    GET    "/api/vhosts/{vhost}/connections"           Management    clients::list_connections;
    GET    "/api/connections/username/{user}"          Management    clients::list_connections;
    DELETE "/api/connections/username/{user}"          Management    clients::close_connections;
    GET    "/api/connections/{connection}"             Management    clients::get_connection;
    DELETE "/api/connections/{connection}"             Management    clients::close_connections;
    GET    "/api/channels"                             Management    clients::list_channels;
    GET    "/api/vhosts/{vhost}/channels"              Management    clients::list_channels;
    GET    "/api/connections/{connection}/channels"    Management    clients::list_channels;
    GET    "/api/channels/{name}"                      Management    clients::get_channel;
    GET    "/api/consumers"                            Management    clients::list_consumers;
    GET    "/api/consumers/{vhost}"                    Management    clients::list_consumers;
}

type Names = Vec<(&'static str, String)>;

impl Route {
    /// Whether its body is one small JSON object. A definitions file is read piece by piece.
    pub(super) fn takes_fields(&self) -> bool {
        matches!(self.method, "PUT" | "POST") && !self.takes_a_file()
    }

    /// The larger limit is enough for the largest message in base64, or for 100,000 queues and bindings.
    pub(super) fn max_body_size(&self) -> usize {
        if self.takes_a_file() || self.path.ends_with("/publish") { 32 << 20 } else { 256 << 10 }
    }

    fn takes_a_file(&self) -> bool {
        self.path.starts_with("/api/definitions") || self.path == "/api/all-configuration"
    }

    fn matches(&self, segments: &[String]) -> Option<Names> {
        let (mut parts, mut names) = (self.path.split('/'), Names::new());
        for segment in segments {
            let part = parts.next()?;
            match part.strip_prefix('{') {
                Some(name) if !segment.is_empty() => {
                    names.push((name.trim_end_matches('}'), segment.clone()));
                }
                _ if part == segment => {}
                _ => return None,
            }
        }
        parts.next().is_none().then_some(names)
    }
}

/// Returns the first route that matches, and the names in the request's path.
pub(super) fn find(request: &Request) -> Result<(&'static Route, Names), Failure> {
    let path = request.path.strip_suffix('/').filter(|it| !it.is_empty()).unwrap_or(&request.path);
    let segments: Option<Vec<_>> = path.split('/').map(percent_decode).collect();
    let segments = segments.ok_or_else(|| Failure::bad("the path is not percent-encoded UTF-8"))?;
    let method = if request.is_read_only() { "GET" } else { &request.method };
    let mut failure = Failure::not_found();
    for route in ROUTES {
        match route.matches(&segments) {
            Some(names) if route.method == method => return Ok((route, names)),
            Some(_) => failure = Failure::new(405, "method_not_allowed", "Method Not Allowed"),
            None => {}
        }
    }
    Err(failure)
}
