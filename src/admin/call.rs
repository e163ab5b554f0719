//! What a handler is given: the broker, the caller, and the fields that it sent.
//!
//! The names in a request's path are merged into the fields of its body. The result looks like an
//! entry of a definitions file, so one handler serves both requests and imports.

use super::Backend;
use super::auth::{Authorized, Caller, Role};
use super::http::{Failure, Request};
use super::job::{Outcome, Reply};
use super::{precondition, routes};
use crate::broker::definitions::VirtualHost;
use crate::broker::definitions::access::Right;
use crate::broker::keys::Destination;
use crate::broker::keys::ExchangeKey;
use crate::broker::keys::QueueKey;
use crate::broker::keys::VhostKey;
use crate::broker::{self, Broker};
use crate::fields::Fields;

pub type Handler = fn(&mut Call) -> Outcome;

pub struct Call<'a> {
    pub backend: Backend<'a>,
    pub caller: Caller,
    pub request: &'a Request,
    pub fields: &'a Fields,
}

impl Call<'_> {
    /// Runs the handler of an authorized request, if its preconditions hold.
    pub fn run(authorized: Authorized, request: &Request, backend: &mut Backend) -> Outcome {
        if precondition::is_conditional(request) {
            let current = Self::read_current(&authorized.caller, request, backend)?;
            precondition::check(request, current.as_deref())?;
        }
        Self::run_handler(authorized, request, backend)
    }

    /// What a GET of the request's path returns, or `None` if there is no such object.
    fn read_current(
        caller: &Caller,
        request: &Request,
        backend: &mut Backend,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let unsupported = || Failure::bad("this path takes no If-Match or If-None-Match");
        let mut get = Request::default();
        (get.method, get.path) = ("GET".into(), request.path.clone());
        let (route, names) = routes::find(&get).map_err(|_| unsupported())?;
        match Self::run_handler(Authorized { route, names, caller: caller.clone() }, &get, backend)
        {
            Ok(Reply::Now(response)) => Ok(Some(response.body)),
            Ok(Reply::Later(_)) => Err(unsupported()),
            Err(failure) if failure.status == 404 => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    fn run_handler(authorized: Authorized, request: &Request, backend: &mut Backend) -> Outcome {
        let Authorized { route, names, caller } = authorized;
        let mut fields = match route.takes_fields() {
            true => Fields::parse(&request.body)?,
            false => Fields::default(),
        };
        // Only the virtual host in the path was authorized, so the body may not name another.
        fields.remove("vhost");
        names.into_iter().for_each(|(name, value)| fields.set(name, value));
        let backend = backend.reborrow();
        (route.handler)(&mut Call { backend, caller, request, fields: &fields })
    }

    pub fn broker(&self) -> &Broker {
        self.backend.broker
    }

    pub fn caller_is(&self, role: Role) -> bool {
        self.caller.has(role, self.broker())
    }

    pub fn check(&self, right: Right, target: Destination) -> Result<(), Failure> {
        let broker = self.broker();
        Ok(broker.access().check(&self.caller.0, right, broker.topology().resource(target))?)
    }

    /// The caller in the virtual host of the path, as the broker's verbs take it.
    pub fn in_vhost(&self) -> Result<broker::Caller, Failure> {
        Ok(broker::Caller {
            identity: self.caller.0.clone(),
            vhost: self.vhost_key()?,
            client: None,
        })
    }

    pub fn vhost_key(&self) -> Result<VhostKey, Failure> {
        let vhost = self.broker().topology().vhost(self.fields.text("vhost")?);
        vhost.ok_or_else(|| match self.request.method.as_str() {
            "PUT" | "POST" => Failure::new(404, "not_found", "vhost_not_found"),
            _ => Failure::not_found(),
        })
    }

    pub fn vhost(&self) -> Result<&VirtualHost, Failure> {
        Ok(&self.broker().topology().vhosts[self.vhost_key()?])
    }

    /// The virtual host in the path or, if there is none, all that the caller may see.
    pub fn vhosts(&self) -> Result<Vec<&VirtualHost>, Failure> {
        if self.fields.has("vhost") {
            return Ok(vec![self.vhost()?]);
        }
        let topology = &self.broker().topology();
        let all = topology.vhosts_by_name.values().map(|&key| &topology.vhosts[key]);
        Ok(all.filter(|vhost| self.caller.may_see(&vhost.name, self.broker())).collect())
    }

    /// The queue that `field` names.
    pub fn queue(&self, field: &str) -> Result<QueueKey, Failure> {
        Ok(self.vhost()?.queue(self.fields.text(field)?)?)
    }

    /// The exchange that `field` names. A path cannot hold an empty name, so the default exchange
    /// is called `amq.default`.
    pub fn exchange(&self, field: &str) -> Result<ExchangeKey, Failure> {
        let name = self.fields.text(field)?;
        Ok(self.vhost()?.exchange(if name == "amq.default" { "" } else { name })?)
    }
}
