//! Changing a queue while it is in use: pausing it, and replacing its arguments.

use super::{Broker, Caller};
use crate::broker::definitions::access::Right;
use crate::broker::definitions::arguments::{self, OF_QUEUES};
use crate::broker::definitions::{QueueDefinition, records};
use crate::broker::error::Error;
use crate::broker::keys::{Destination, QueueKey};
use crate::broker::routing::Footprint;
use crate::message::{Table, TableBuf};

/// How many earlier sets of arguments a queue accepts in a declaration.
const MOST_EARLIER_ARGUMENTS: usize = 8;

/// These decide how messages are stored or how consumers are lined up, so they cannot be changed.
/// They are kept if the new arguments leave them out.
const FIXED_ARGUMENTS: [&str; 3] = ["x-queue-type", "x-max-priority", "x-single-active-consumer"];

impl Broker {
    /// A paused queue gives its clients no messages. All else goes on, expiry included.
    pub fn set_queue_paused(
        &mut self,
        caller: &Caller,
        name: &str,
        is_paused: bool,
    ) -> Result<(), Error> {
        let key = self.find_queue(caller, name, Some(Right::Configure))?;
        let queue = &mut self.topology.queues[key];
        if std::mem::replace(&mut queue.is_paused, is_paused) != is_paused {
            log::info!("{} is {}", queue.resource(), if is_paused { "paused" } else { "resumed" });
            self.context.work.queues.push(key);
            self.save_queue(key);
        }
        Ok(())
    }

    /// Replaces a queue's arguments. Clients may go on declaring it with the earlier ones.
    pub fn set_queue_arguments(
        &mut self,
        caller: &Caller,
        name: &str,
        given: Table,
    ) -> Result<(), Error> {
        let key = self.find_queue(caller, name, Some(Right::Configure))?;
        let queue = &self.topology.queues[key];
        let (resource, current) = (queue.resource(), queue.arguments.as_table());
        if let Some(known) = OF_QUEUES.iter().find(|it| given.get(&it.name[2..]).is_some()) {
            let why = format!(": a queue's argument is spelt '{}'", known.name);
            return Err(arguments::invalid(&known.name[2..], resource, why));
        }
        let left_out = FIXED_ARGUMENTS.iter().filter(|name| given.get(name).is_none());
        let kept = left_out.filter_map(|name| Some((name.as_bytes(), current.get(name)?)));
        let complete: TableBuf = given.iter().chain(kept).collect();
        let given = complete.as_table();
        if let Some(name) = FIXED_ARGUMENTS.iter().find(|it| given.get(it) != current.get(it)) {
            return Err(arguments::invalid(name, resource, ": it cannot be changed in place"));
        }
        QueueDefinition { arguments: given, ..queue.definition() }
            .check(queue.settings.kind, resource)?;
        let onward = given.text("x-dead-letter-exchange");
        self.access.check_declare(&caller.identity, resource, onward)?;
        Footprint::of(name, given).check(queue.vhost, &self.context)?;

        let differs =
            |&old: &Table| arguments::check_equivalent(OF_QUEUES, resource, given, old).is_err();
        let earlier = [current].into_iter().chain(queue.earlier_arguments()).filter(differs);
        let earlier = earlier.take(MOST_EARLIER_ARGUMENTS).map(|table| ("", table)).collect();
        self.replace_arguments(key, complete, earlier);
        Ok(())
    }

    /// From now on a declaration must have the queue's present arguments.
    pub fn forget_earlier_arguments(&mut self, caller: &Caller, name: &str) -> Result<(), Error> {
        let key = self.find_queue(caller, name, Some(Right::Configure))?;
        let current = self.topology.queues[key].arguments.clone();
        self.replace_arguments(key, current, TableBuf::default());
        Ok(())
    }

    fn replace_arguments(&mut self, key: QueueKey, current: TableBuf, earlier: TableBuf) {
        let (queue, context) = (&mut self.topology.queues[key], &mut self.context);
        Footprint::of_queue(queue).release(queue.vhost, context);
        (queue.arguments, queue.earlier) = (current, earlier);
        Footprint::of_queue(queue).charge(queue.vhost, context);
        self.topology.apply_policies(Destination::Queue(key), context);
        self.save_queue(key);
    }

    fn save_queue(&mut self, key: QueueKey) {
        let queue = &self.topology.queues[key];
        if queue.is_durable() {
            let fields = records::of_queue(&self.topology.vhosts[queue.vhost], &queue.definition())
                .with("paused", queue.is_paused)
                .with("earlier-arguments", queue.earlier.as_table());
            self.context.save(&mut { queue.record }, fields);
        }
    }
}
