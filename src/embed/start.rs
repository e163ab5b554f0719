//! The steps of starting a server that can fail, each with a plain error.

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::{Config, Server};
use crate::broker::Broker;
use crate::broker::definitions::access::{GUEST, Permission};
use crate::broker::limits::Limits;
use crate::protocols::Node;
use crate::server::{Error, ErrorKind, EventLoop};
use crate::store::{FileDisk, Store};
use crate::time::Time;

/// Opens the store and brings back what it holds. Its completions are reported as `token`.
pub fn open_node(
    config: &Config,
    registry: &Registry,
    token: Token,
    now: Time,
) -> Result<Node, Error> {
    let settings = crate::protocols::Settings {
        default_vhost: config.default_vhost.clone(),
        ..config.connections.clone()
    };
    Ok(Node::new(open_broker(config, registry, token, now)?, settings))
}

fn open_broker(
    config: &Config,
    registry: &Registry,
    token: Token,
    now: Time,
) -> Result<Broker, Error> {
    let mut seed = [0; 32];
    getrandom::getrandom(&mut seed).map_err(|error| Error::new(ErrorKind::Io, error))?;
    let (memory, budget) = config.memory();
    let limits = Limits { memory, ..config.limits.clone() };
    let Some(directory) = &config.data_dir else {
        return Ok(Broker::new(Store::in_memory(budget), limits, seed, now));
    };
    let disk = FileDisk::open(directory)?;
    if let Some(descriptor) = disk.completion_descriptor() {
        registry.register(&mut SourceFd(&descriptor), token, Interest::READABLE)?;
    }
    let (mut store, recovered) = Store::open(Box::new(disk), budget)?;
    store.set_sync_interval(config.sync_interval);
    if let Some(bytes) = config.disk_free_limit {
        store.set_disk_free_limit(bytes);
    }
    let mut broker = Broker::new(store, limits, seed, now);
    broker.restore(recovered).map_err(|error| {
        Error::new(ErrorKind::Storage, format!("{}: {error}", directory.display()))
    })?;
    Ok(broker)
}

/// Makes the users and the topology that `config` names.
pub fn provision(server: &mut Server, config: &Config) -> Result<(), Error> {
    let Config { default_vhost: vhost, users, exchanges, queues, bindings, .. } = config;
    let broker = &mut server.event_loop.node.broker;
    broker.set_login_rules(config.logins.clone());
    if broker.is_new() {
        broker.seed(vhost, config.default_user.as_ref());
    }
    warn_of_default_passwords(broker);
    if users.len() + exchanges.len() + queues.len() + bindings.len() == 0 {
        return Ok(());
    }
    let mut link = server.link(vhost)?;
    exchanges.iter().try_for_each(|exchange| link.declare_exchange(exchange))?;
    queues.iter().try_for_each(|queue| link.declare_queue(queue).map(drop))?;
    bindings.iter().try_for_each(|binding| link.bind(binding))?;
    drop(link);
    let broker = &mut server.event_loop.node.broker;
    for (name, password) in users {
        let password = broker.hash_password(password);
        broker.edit_user(name, |user| {
            user.password = password;
            user.permissions.insert(vhost.as_str().into(), Permission::full());
        });
    }
    Ok(())
}

/// Leveret 0.1.0 gave `guest`'s password to any default user for whom none was set.
fn warn_of_default_passwords(broker: &Broker) {
    let others = broker.access().users().filter(|it| *it.name != *GUEST);
    for user in others.filter(|it| it.has_tag("administrator") && it.password.accepts(b"guest")) {
        let name = &*user.name;
        log::warn!(
            "the administrator {name:?} has the password 'guest': use `ctl change_password`"
        );
    }
}

/// Opens the ports that `config` names, and the control socket.
pub fn listen(event_loop: &mut EventLoop, config: &Config) -> Result<(), Error> {
    event_loop.listen("amqp", &config.amqp, &config.bind)?;
    #[cfg(feature = "mqtt")]
    event_loop.listen("mqtt", &config.mqtt, &config.bind)?;
    #[cfg(feature = "stomp")]
    event_loop.listen("stomp", &config.stomp, &config.bind)?;
    #[cfg(feature = "admin")]
    {
        event_loop.offer_websockets(&config.websocket_offers, &config.websocket, &config.bind)?;
        event_loop.listen_for_http(&config.http, &config.bind)?;
        if let Some(directory) = config.data_dir.as_ref().or(config.control_dir.as_ref()) {
            event_loop.listen_for_ctl(directory, config.data_dir.is_some());
        }
    }
    Ok(())
}
