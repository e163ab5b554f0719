//! The changes that the next commit will record.
//!
//! The log records states, not operations. However often a page has changed since the last commit,
//! only its current state is written, so an entry that was added and removed in between costs
//! nothing.

use super::chunk::Layout;
use super::format::{PageState, Statement};
use super::lane::Lane;
use super::page::Page;
use super::{LaneKey, Owner, cache::Cache};
use crate::arena::Arena;

#[derive(Default)]
pub struct Changes {
    statements: Vec<u8>,
    /// The lane and first sequence of each changed page.
    pages: Vec<(LaneKey, u64)>,
    /// About how many bytes their statements will take.
    page_bytes: usize,
    /// Whether to write the commit soon, so that it survives if the process is killed.
    pub is_urgent: bool,
    /// Whether the commit changes a record or is part of a checkpoint, so that losing it would cost
    /// more than a few entries.
    pub is_critical: bool,
    /// Whether the commit takes away someone's access.
    pub is_revocation: bool,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty() && self.pages.is_empty()
    }

    /// About how long the commit would be.
    pub fn size(&self) -> usize {
        self.statements.len() + self.page_bytes
    }

    pub fn push(&mut self, statement: &Statement) {
        self.is_critical |=
            matches!(statement, Statement::Record(..) | Statement::RecordRemoved(_));
        statement.write(&mut self.statements);
    }

    pub fn note_changed(&mut self, lane: LaneKey, page: &mut Page) {
        if !std::mem::replace(&mut page.changed, true) {
            self.pages.push((lane, page.first));
            self.page_bytes += statement_size(page);
        }
    }

    /// For a checkpoint, whose statement of a page must not build on an earlier one.
    pub fn note_whole(&mut self, lane: LaneKey, page: &mut Page) {
        if let Some(history) = &mut page.history {
            history.changed = None;
        }
        if page.changed {
            // It has been counted only for its changed slots.
            self.page_bytes += statement_size(page);
        }
        self.note_changed(lane, page);
    }

    /// Notes that a page has no persistent entries left.
    pub fn note_removed(&mut self, owner: Option<Owner>, page: &Page) {
        if let (Some(owner), true) = (owner, page.logged) {
            self.push(&Statement::PageRemoved(owner, page.first));
        }
    }

    /// Adds a statement for each changed page, and returns the body of the commit. The pages' data
    /// must be in the log already. The body is kept until `clear`, in case the disk is full.
    pub fn encode(&mut self, lanes: &mut Arena<Lane>, cache: &Cache) -> &[u8] {
        while let Some((key, first)) = self.pages.pop() {
            let Some(lane) = lanes.get_mut(key) else { continue };
            let (Some(owner), Some(index)) = (lane.owner, lane.page_at(first)) else { continue };
            let page = &mut lane.pages[index];
            if page.persistent.is_empty() {
                self.note_removed(Some(owner), page);
            } else {
                self.push(&Statement::Page(owner, first, page_state(page, cache)));
            }
            (page.changed, page.logged) = (false, !page.persistent.is_empty());
        }
        self.page_bytes = 0;
        &self.statements
    }

    pub fn clear(&mut self) {
        (self.is_urgent, self.is_critical, self.is_revocation) = (false, false, false);
        self.statements.clear();
        self.statements.shrink_to(16 << 10);
        self.pages.shrink_to(1 << 10);
    }
}

/// About how many bytes the page's next statement will take.
fn statement_size(page: &Page) -> usize {
    let for_timers = page.history.as_ref().map_or(0, |history| match history.changed {
        None => history.timers.len() * 8,
        // Mostly the runs of live slots, which are many when entries leave out of order.
        Some(_) => history.timers.len() / 4,
    });
    40 + for_timers
}

fn page_state(page: &mut Page, cache: &Cache) -> PageState {
    let chunk = &cache.chunks[page.chunk];
    PageState {
        started: page.started,
        chunk: chunk.id,
        length: chunk.written,
        is_single: matches!(page.layout, Layout::Single { .. }),
        stored: page.stored,
        weight: page.persistent_weight,
        slots: page.persistent.clone(),
        history: page.history.as_mut().map(|it| Box::new(it.take_changes(&page.persistent))),
    }
}
