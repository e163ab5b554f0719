//! A compact list of up to 64 messages of one lane. A ticket is the store's handle on a message.
//!
//! With N consumers in round robin, each gets every Nth message. So the list needs only the first
//! sequence number, the distance between them, and a bit for each message that is still in it.

use crate::store::{LaneKey, Ticket};

#[derive(Clone)]
pub struct Tickets {
    pub lane: LaneKey,
    first_sequence: u64,
    stride: u64,
    weights: Vec<u32>,
}

impl Tickets {
    pub fn new(lane: LaneKey, first: Ticket) -> Self {
        let mut weights = Vec::with_capacity(6); // The smallest allocation has room for these.
        weights.push(first.weight);
        Self { lane, first_sequence: first.sequence, stride: 0, weights }
    }

    /// How many have been added.
    #[inline]
    pub fn count(&self) -> usize {
        self.weights.len()
    }

    /// Adds the ticket if the list has room and the ticket continues its pattern.
    #[inline]
    pub fn try_push(&mut self, lane: LaneKey, ticket: Ticket) -> bool {
        let index = self.weights.len();
        if index == 1 {
            self.stride = ticket.sequence.wrapping_sub(self.first_sequence);
        }
        let fits = index < 64 && lane == self.lane && ticket.sequence == self.sequence_at(index);
        if fits {
            self.weights.push(ticket.weight);
        }
        fits
    }

    /// Those that have a bit set in `mask`.
    #[inline]
    pub fn select(&self, mut mask: u64) -> impl Iterator<Item = Ticket> {
        std::iter::from_fn(move || {
            let index = (mask != 0).then_some(mask.trailing_zeros() as usize)?;
            mask &= mask - 1;
            Some(Ticket { sequence: self.sequence_at(index), weight: self.weights[index] })
        })
    }

    #[inline]
    fn sequence_at(&self, index: usize) -> u64 {
        self.first_sequence.wrapping_add(self.stride.wrapping_mul(index as u64))
    }
}
