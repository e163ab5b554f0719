//! A store, a virtual clock and the loop that a broker would run around them.

use std::time::Duration;

use leveret::store::*;
use leveret::time::Moment;

pub const KIB: usize = 1024;
/// The segment size of a simulated disk.
pub const SEGMENT: u64 = 64 << 10;

pub struct Rig {
    pub store: Store,
    pub disk: SimulatedDisk,
    pub recovered: Recovered,
    pub now: Moment,
}

/// An entry that shows its number, and any wrong byte.
pub fn body(number: u64, size: usize) -> Vec<u8> {
    let mut bytes = number.to_le_bytes().repeat(size.div_ceil(8));
    bytes.truncate(size);
    bytes
}

/// An entry, copied out of the store.
#[derive(Debug)]
pub struct Copy {
    pub ticket: Ticket,
    pub bytes: Vec<u8>,
    pub redelivered: bool,
    pub requeues: u32,
}

impl Copy {
    pub fn number(&self) -> u64 {
        let number = u64::from_le_bytes(self.bytes[..8].try_into().unwrap());
        assert!(self.bytes == body(number, self.ticket.weight as usize), "entry {number} is whole");
        number
    }
}

impl Rig {
    pub fn around(disk: &SimulatedDisk, (store, recovered): (Store, Recovered)) -> Self {
        Self { store, disk: disk.clone(), recovered, now: Moment(1) }
    }

    pub fn open(disk: &SimulatedDisk, budget: usize) -> Result<Self, Error> {
        Ok(Self::around(disk, Store::open(Box::new(disk.clone()), budget)?))
    }

    pub fn durable(budget: usize) -> Self {
        Self::open(&SimulatedDisk::new(1), budget).unwrap()
    }

    pub fn in_memory(budget: usize) -> Self {
        Self::around(&SimulatedDisk::new(1), (Store::in_memory(budget), Recovered::default()))
    }

    pub fn reopen(self) -> Self {
        Self::open(&self.disk, self.store.usage().memory_budget as usize).unwrap()
    }

    pub fn crash(self) -> Self {
        self.disk.cut_power();
        self.reopen()
    }

    pub fn restart(mut self) -> Self {
        self.store.close().unwrap();
        self.crash()
    }

    pub fn durable_lane(&mut self) -> LaneKey {
        let record = self.store.insert_record(b"queue".to_vec());
        self.store.create_lane(Some(Owner { record, index: 0 }))
    }

    /// The first lane that was recovered.
    pub fn lane(&self) -> LaneKey {
        self.recovered.lanes[0].1
    }

    pub fn try_turn(&mut self) -> Result<(), Error> {
        self.now = self.now + Duration::from_millis(1);
        self.store.take_completions()?;
        self.store.commit(self.now)?;
        self.store.do_background_work(self.now)
    }

    pub fn turn(&mut self) {
        while self.store.poll_loaded().is_some() {}
        self.try_turn().unwrap();
    }

    /// Sleeps until the store wants a turn. Says whether it ever would.
    pub fn sleep(&mut self) -> bool {
        let deadline =
            if self.disk.is_syncing() { Some(self.now) } else { self.store.next_deadline() };
        self.now = self.now.max(deadline.unwrap_or_default());
        deadline.is_some()
    }

    /// Takes only the turns that the store asks for, so a missing deadline fails the test.
    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        for _ in 0..100_000 {
            if is_done(self) {
                return;
            }
            assert!(self.sleep(), "the store went to sleep with work to do");
            self.turn();
        }
        panic!("the store makes no progress");
    }

    pub fn rest(&mut self) {
        self.turn();
        self.run_until(|rig| !rig.disk.is_syncing() && rig.store.next_deadline().is_none());
    }

    pub fn sync(&mut self) {
        let point = self.store.request_sync();
        self.run_until(|rig| rig.store.synced() >= point);
    }

    pub fn append(&mut self, lane: LaneKey, persistent: bool, number: u64, size: usize) {
        self.store.append(&[Target { lane, persistent }], &mut body(number, size), size as u32);
    }

    /// Appends as a broker does: a few entries each turn, pausing when the store is behind.
    pub fn publish(&mut self, lane: LaneKey, persistent: bool, numbers: Numbers, size: usize) {
        for number in numbers {
            self.append(lane, persistent, number, size);
            if number % 8 == 7 {
                self.turn();
                self.run_until(|it| !it.store.journal_is_behind() && !it.store.cache_is_behind());
            }
        }
    }

    /// Asks until the entry is there, and only when the store says that it is worth asking.
    pub fn fetch(
        &mut self,
        lane: LaneKey,
        ask: impl Fn(&mut Store) -> Fetch<Entry<'_>>,
    ) -> Result<Option<Copy>, Error> {
        for _ in 0..100 {
            match ask(&mut self.store) {
                Fetch::Empty => return Ok(None),
                Fetch::Ready(Entry {
                    ticket,
                    bytes,
                    large_bytes: shared,
                    redelivered,
                    requeues,
                    ..
                }) => {
                    assert!(shared.is_none_or(|shared| **shared == bytes));
                    return Ok(Some(Copy { ticket, bytes: bytes.to_vec(), redelivered, requeues }));
                }
                Fetch::Loading => self.await_load(lane)?,
            }
        }
        panic!("the entry is evicted as fast as it is loaded");
    }

    fn await_load(&mut self, lane: LaneKey) -> Result<(), Error> {
        for _ in 0..100_000 {
            assert!(self.sleep(), "the store went to sleep while a lane waited");
            self.try_turn()?;
            if std::iter::from_fn(|| self.store.poll_loaded()).any(|loaded| loaded == lane) {
                return Ok(());
            }
        }
        panic!("the lane is never told");
    }

    pub fn try_take(&mut self, lane: LaneKey) -> Result<Option<Copy>, Error> {
        let entry = self.fetch(lane, |store| store.front(lane))?;
        entry.iter().for_each(|entry| self.store.take(lane, entry.ticket));
        Ok(entry)
    }

    pub fn take(&mut self, lane: LaneKey) -> Option<Copy> {
        self.try_take(lane).unwrap()
    }

    /// Takes and settles every ready entry, and returns their numbers.
    pub fn drain(&mut self, lane: LaneKey) -> Vec<u64> {
        let mut numbers = Vec::new();
        while let Some(entry) = self.take(lane) {
            self.store.remove(lane, entry.ticket);
            numbers.push(entry.number());
        }
        numbers
    }
}

pub type Numbers = std::ops::Range<u64>;

pub fn all(numbers: Numbers) -> Vec<u64> {
    numbers.collect()
}
