//! The files of the built-in page. They hold no secrets, so anyone may have them.

use super::call::Call;
use super::http::{Failure, Response};
use super::job::{Outcome, Reply};

/// The page's own files and the API, and nothing inline. No string can be parsed as markup, so a
/// queue's name stays text even if a script forgets that it is.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

static FILES: &[(&str, &str)] = embed![
    "actions/access.js",
    "actions/changes.js",
    "actions/definitions.js",
    "actions/messages.js",
    "actions/peek.js",
    "actions/search.js",
    "actions/topology.js",
    "api.js",
    "consumers.js",
    "flow/diagram.js",
    "flow/events.js",
    "flow/faces.js",
    "flow/feed.js",
    "flow/graph.js",
    "flow/layout.js",
    "flow/live.js",
    "flow/player.js",
    "flow/probe.js",
    "flow/scenes.js",
    "flow/thinning.js",
    "flow/timeline.js",
    "flow/topology.js",
    "flow/view.js",
    "icon.svg",
    "index.html",
    "json.js",
    "main.js",
    "poll.js",
    "refusals.js",
    "route.js",
    "sections.js",
    "session.js",
    "shell.js",
    "style/flow.css",
    "style/forms.css",
    "style/layout.css",
    "style/tables.css",
    "style/widgets.css",
    "ui/chart.js",
    "ui/dialog.js",
    "ui/dom.js",
    "ui/download.js",
    "ui/fields.js",
    "ui/form.js",
    "ui/format.js",
    "ui/pairs.js",
    "ui/table.js",
    "ui/widgets.js",
    "views/access.js",
    "views/bindings.js",
    "views/clients.js",
    "views/exchanges.js",
    "views/mqtt.js",
    "views/overview.js",
    "views/policies.js",
    "views/queues.js",
    "views/shovels.js",
    "views/sign-in.js",
];

pub fn file(call: &mut Call) -> Outcome {
    let wanted = call.request.path.strip_prefix("/page/").unwrap_or("index.html");
    let found = FILES.iter().find(|(name, _)| *name == wanted);
    let (name, text) = found.ok_or_else(Failure::not_found)?;
    let response = Response::new(content_type(name), text.as_bytes().into())
        .with("Content-Security-Policy", SECURITY_POLICY)
        .with("Cross-Origin-Opener-Policy", "same-origin")
        .with("Cross-Origin-Resource-Policy", "same-origin")
        .with("Referrer-Policy", "same-origin")
        // After an upgrade, no old module may meet a new one.
        .with("Cache-Control", "no-cache");
    Ok(Reply::Now(response))
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
