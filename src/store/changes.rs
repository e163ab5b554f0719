//! What the next commit must say.
//!
//! The log holds states, not steps: however often a page changed since the last commit, it is
//! stated once, as it then is. An entry that came and went in between is never mentioned.

use super::format::{PageState, Statement};
use super::lane::Lane;
use super::page::{Layout, Page};
use super::{LaneKey, Owner, cache::Cache};
use crate::arena::Arena;

/// About how many bytes it takes to state a page.
const PAGE_STATEMENT: usize = 32;

#[derive(Default)]
pub struct Changes {
    statements: Vec<u8>,
    /// The lane and first sequence of each changed page.
    pages: Vec<(LaneKey, u64)>,
    /// Whether to write the commit soon, so that it survives if the process is killed.
    pub is_urgent: bool,
    /// Whether losing the commit would cost more than a few entries, as it would for a record.
    pub is_precious: bool,
    /// Whether the commit takes away someone's access.
    pub is_revocation: bool,
}

impl Changes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty() && self.pages.is_empty()
    }

    /// About how long the commit would be.
    #[inline]
    pub fn size(&self) -> usize {
        self.statements.len() + self.pages.len() * PAGE_STATEMENT
    }

    pub fn state(&mut self, statement: &Statement) {
        self.is_precious |= matches!(statement, Statement::Record(..) | Statement::RecordGone(_));
        statement.write(&mut self.statements);
    }

    #[inline]
    pub fn touch(&mut self, lane: LaneKey, page: &mut Page) {
        if !std::mem::replace(&mut page.changed, true) {
            self.pages.push((lane, page.first));
        }
    }

    /// Notes that a page has no persistent entries left.
    pub fn forget(&mut self, owner: Option<Owner>, page: &Page) {
        if let (Some(owner), true) = (owner, page.logged) {
            self.state(&Statement::PageGone(owner, page.first));
        }
    }

    /// States the changed pages, whose persistent entries must all be written, and returns the
    /// commit. It stays here until `clear`, since the disk may have no room for it.
    pub fn gather(&mut self, lanes: &mut Arena<Lane>, cache: &Cache) -> &[u8] {
        while let Some((key, first)) = self.pages.pop() {
            let Some(lane) = lanes.get_mut(key) else { continue };
            let (Some(owner), Some(index)) = (lane.owner, lane.page_at(first)) else { continue };
            let page = &mut lane.pages[index];
            if page.persistent.is_empty() {
                self.forget(Some(owner), page);
            } else {
                self.state(&Statement::Page(owner, first, describe(page, cache)));
            }
            (page.changed, page.logged) = (false, !page.persistent.is_empty());
        }
        &self.statements
    }

    pub fn clear(&mut self) {
        (self.is_urgent, self.is_precious, self.is_revocation) = (false, false, false);
        self.statements.clear();
        self.statements.shrink_to(16 << 10);
        self.pages.shrink_to(1 << 10);
    }
}

fn describe(page: &Page, cache: &Cache) -> PageState {
    let chunk = &cache.chunks[page.chunk];
    PageState {
        chunk: chunk.id,
        length: chunk.written,
        is_single: matches!(page.layout, Layout::Single { .. }),
        stored: page.stored,
        weight: page.persistent_weight,
        slots: page.persistent.clone(),
        history: page.history.as_ref().map(|it| Box::new(it.restricted_to(&page.persistent))),
    }
}
