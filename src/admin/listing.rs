//! Responses that list objects: filtered, sorted, paged, and written one row at a time.
//!
//! The keys of the rows are collected when the request arrives. Writing them may take many turns,
//! so a row whose object has been deleted by then is left out.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use serde_json::Value;

use super::Backend;
use super::call::Call;
use super::http::{Failure, Request, Response};
use super::job::{self, Job, Outcome, Reply, Step};
use super::json::{self, Object};
use super::precondition;
use crate::broker::definitions::pattern::Pattern;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;

/// Writes the fields of one row, or returns `None` if its object has been deleted.
pub type Describe<K> = fn(&mut Backend, &K, &mut Object) -> Option<()>;

type DescribeRow = dyn Fn(&mut Backend, usize, &mut Object) -> Option<()> + Send;

pub struct Rows {
    pub count: usize,
    describe: Box<DescribeRow>,
}

impl Rows {
    pub fn new<K: Send + 'static>(
        keys: impl IntoIterator<Item = K>,
        describe: Describe<K>,
    ) -> Self {
        let keys: Vec<K> = keys.into_iter().collect();
        Self {
            count: keys.len(),
            describe: Box::new(move |backend, row, object| describe(backend, &keys[row], object)),
        }
    }

    /// Adds a row to a list. Returns whether it still exists.
    pub fn write(
        &self,
        row: usize,
        columns: &[String],
        backend: &mut Backend,
        output: &mut Vec<u8>,
    ) -> Result<bool, Failure> {
        let start = output.len();
        json::separate(output);
        let found = Object::write(output, columns, |object| (self.describe)(backend, row, object));
        backend.broker.budget().spend(16 + (output.len() - start) / 16);
        if found.is_none() {
            output.truncate(start);
        }
        if output.len() > backend.max_bytes {
            Err(Failure::out_of_memory())
        } else {
            Ok(found.is_some())
        }
    }

    /// Answers with the list that the query asks for.
    pub fn list(self, call: &Call) -> Outcome {
        let query = Query::parse(call.request)?;
        let stage = Stage::Selecting { next: 0, selected: BTreeSet::new() };
        job::later(Listing { rows: self, query, stage })
    }

    /// Answers with the first row alone.
    pub fn first(self, call: &mut Call) -> Outcome {
        let (columns, mut output) = (columns(call.request.options("columns")), Vec::new());
        if self.count == 0 || !self.write(0, &columns, &mut call.backend, &mut output)? {
            return Err(Failure::not_found());
        }
        let tag = precondition::entity_tag(&output);
        Ok(Reply::Now(Response::json(output).with("ETag", tag)))
    }
}

/// The outermost field of each path in lists such as `name,message_stats.publish`.
fn columns(lists: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut columns = Vec::new();
    for list in lists {
        let fields = list.split(',').filter_map(|path| path.trim().split('.').next());
        columns.extend(fields.filter(|field| !field.is_empty()).take(64).map(String::from));
    }
    columns
}

struct Query {
    columns: Vec<String>,
    filter: Option<Pattern>,
    /// JSON pointers to the fields, one of which must match `filter`.
    searched: Vec<String>,
    /// A JSON pointer to the value to sort by.
    sort: Option<String>,
    is_reversed: bool,
    /// The columns that `filter` and `sort` look at.
    selection_columns: Vec<String>,
    /// The page's number, from 1, and its size.
    page: Option<(usize, usize)>,
}

impl Query {
    fn parse(request: &Request) -> Result<Self, Failure> {
        let (page, size) = (request.number("page")?, request.number("page_size")?);
        let size = size.unwrap_or(DEFAULT_PAGE_SIZE);
        if page == Some(0) || !(1..=MAX_PAGE_SIZE).contains(&size) {
            let why = format!("pages count from 1, and hold from 1 to {MAX_PAGE_SIZE} items");
            return Err(Failure::bad(why));
        }
        let filter = request.option("name").map(|name| match request.flag("use_regex") {
            true => Pattern::new(&format!("(?i){name}")),
            false => Pattern::new(&format!("(?i){}", Pattern::escape(&name))),
        });
        let sort = request.option("sort");
        let searched = request.option("search_in").unwrap_or_else(|| "name".into());
        let pointer = |path: &str| format!("/{}", path.replace('.', "/"));
        Ok(Self {
            columns: columns(request.option("columns")),
            selection_columns: columns(filter.iter().map(|_| searched.clone()).chain(sort.clone())),
            filter: filter.transpose()?,
            searched: searched.split(',').take(8).map(pointer).collect(),
            sort: sort.as_deref().map(pointer),
            is_reversed: request.flag("sort_reverse"),
            page: page.map(|page| (page, size)),
        })
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Missing,
    /// In thousandths.
    Number(i64),
    Text(String),
}

impl SortKey {
    fn of(value: Option<&Value>) -> Self {
        match value {
            None | Some(Value::Null) => Self::Missing,
            Some(Value::Number(it)) => Self::Number((it.as_f64().unwrap_or(0.0) * 1e3) as i64),
            Some(Value::String(text)) => Self::Text(text.clone()),
            Some(other) => Self::Text(other.to_string()),
        }
    }
}

enum Stage {
    /// Finding the rows that pass the filter. The set sorts them as they come.
    Selecting {
        next: usize,
        selected: BTreeSet<(SortKey, usize)>,
    },
    Writing(VecDeque<usize>),
}

struct Listing {
    rows: Rows,
    query: Query,
    stage: Stage,
}

impl Job for Listing {
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure> {
        let Self { rows, query, stage } = self;
        match stage {
            Stage::Selecting { .. } if query.selection_columns.is_empty() => {
                *stage =
                    Stage::Writing(begin_list((0..rows.count).collect(), rows, query, output)?);
            }
            Stage::Selecting { next, selected } if *next < rows.count => {
                selected.extend(
                    sort_key(*next, rows, query, backend).map(|sort_key| (sort_key, *next)),
                );
                *next += 1;
            }
            Stage::Selecting { selected, .. } => {
                let order = mem::take(selected).into_iter().map(|(_, row)| row).collect();
                *stage = Stage::Writing(begin_list(order, rows, query, output)?);
            }
            Stage::Writing(order) => match order.pop_front() {
                Some(row) => _ = rows.write(row, &query.columns, backend, output)?,
                None => {
                    output.extend_from_slice(if query.page.is_some() { b"]}" } else { b"]" });
                    return Ok(Step::done_with_json(output));
                }
            },
        }
        Ok(Step::Again)
    }
}

/// Returns the value that a row is sorted by, or `None` if the filter excludes the row.
fn sort_key(row: usize, rows: &Rows, query: &Query, backend: &mut Backend) -> Option<SortKey> {
    let mut text = Vec::new();
    rows.write(row, &query.selection_columns, backend, &mut text).ok()?;
    backend.broker.budget().spend(16 + text.len() / 2);
    let fields: Value = serde_json::from_slice(&text).ok()?;
    let mut texts = query.searched.iter().filter_map(|pointer| fields.pointer(pointer)?.as_str());
    let sort_key = SortKey::of(query.sort.as_ref().and_then(|pointer| fields.pointer(pointer)));
    query
        .filter
        .as_ref()
        .is_none_or(|filter| texts.any(|text| filter.matches(text)))
        .then_some(sort_key)
}

/// Writes what comes before the first row, and returns the rows that are to follow.
fn begin_list(
    mut order: Vec<usize>,
    rows: &Rows,
    query: &Query,
    output: &mut Vec<u8>,
) -> Result<VecDeque<usize>, Failure> {
    if query.is_reversed {
        order.reverse();
    }
    if let Some((page, size)) = query.page {
        let (filtered, pages) = (order.len(), order.len().div_ceil(size));
        if page > pages.max(1) {
            return Err(Failure::new(
                400,
                "page_out_of_range",
                format!("page_out_of_range: the last page is {pages}"),
            ));
        }
        order = order.into_iter().skip((page - 1) * size).take(size).collect();
        Object::open(output, |object| {
            object
                .field("page", page)
                .field("page_count", pages)
                .field("page_size", size)
                .field("item_count", order.len())
                .field("filtered_count", filtered)
                .field("total_count", rows.count);
        });
        json::write_key(output, "items");
    }
    output.push(b'[');
    Ok(order.into())
}
