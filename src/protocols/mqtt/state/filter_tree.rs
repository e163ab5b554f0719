//! Topic filters as a trie of levels, each with a list of subscribers.
//!
//! A topic follows every branch that it matches and visits no node twice, so matching costs no
//! more than the nodes that there are. Lists are sorted vectors: they are small to keep, and quick
//! to walk when one message goes to many.

/// The most levels in a filter, which bounds the recursion here.
pub const MAX_LEVELS: usize = 200;
/// The most bytes that fit in a [`Level`] without making it larger.
const SHORT_LEVEL: usize = 22;

/// A node of the trie. The root stands for the empty filter, which nobody has.
pub struct FilterTree<T> {
    /// Sorted by level. `+` and `#` are among them.
    children: Vec<(Level, FilterTree<T>)>,
    /// Of the filter that ends here, sorted.
    subscribers: Vec<T>,
}

/// One level of a filter. Most are short, and so need no allocation of their own.
enum Level {
    Short { size: u8, bytes: [u8; SHORT_LEVEL] },
    Long(Box<[u8]>),
}

impl Level {
    fn new(text: &str) -> Self {
        let mut bytes = [0; SHORT_LEVEL];
        let Some(used) = bytes.get_mut(..text.len()) else {
            return Self::Long(text.as_bytes().into());
        };
        used.copy_from_slice(text.as_bytes());
        Self::Short { size: text.len() as u8, bytes }
    }

    #[inline]
    fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Short { size, bytes } => &bytes[..usize::from(*size)],
            Self::Long(bytes) => bytes,
        }
    }
}

impl<T> Default for FilterTree<T> {
    fn default() -> Self {
        Self { children: Vec::new(), subscribers: Vec::new() }
    }
}

impl<T: Ord> FilterTree<T> {
    pub fn is_empty(&self) -> bool {
        self.children.is_empty() && self.subscribers.is_empty()
    }

    pub fn insert(&mut self, filter: &str, subscriber: T) {
        let mut node = self;
        for level in filter.split('/') {
            let index = node.position(level).unwrap_or_else(|index| {
                insert_at(&mut node.children, index, (Level::new(level), Self::default()));
                index
            });
            node = &mut node.children[index].1;
        }
        let index = node.subscribers.partition_point(|other| *other <= subscriber);
        insert_at(&mut node.subscribers, index, subscriber);
    }

    /// Removes one subscriber that equals this one, and the nodes that only it needed.
    pub fn remove(&mut self, filter: &str, subscriber: &T) {
        let (level, rest) = first_level(filter);
        let Ok(index) = self.position(level) else { return };
        let child = &mut self.children[index].1;
        if let Some(rest) = rest {
            child.remove(rest, subscriber);
        } else if let Ok(found) = child.subscribers.binary_search(subscriber) {
            remove_at(&mut child.subscribers, found);
        }
        if child.is_empty() {
            remove_at(&mut self.children, index);
        }
    }

    /// The subscribers of exactly this filter.
    pub fn get(&self, filter: &str) -> &[T] {
        let node = filter.split('/').try_fold(self, |node, level| node.child(level));
        node.map_or(&[], |node| &node.subscribers)
    }

    /// Reports the subscribers of each filter that matches. Returns how many nodes it visited.
    pub fn find(&self, topic: &str, found: &mut impl FnMut(&[T])) -> usize {
        // A wildcard in the first level does not match a topic that begins with `$`.
        self.walk(Some(topic), !topic.starts_with('$'), found)
    }

    /// `rest` is the levels of the topic below this node.
    fn walk(&self, rest: Option<&str>, wildcards: bool, found: &mut impl FnMut(&[T])) -> usize {
        if let Some(hash) = self.child("#").filter(|_| wildcards) {
            found(&hash.subscribers);
        }
        let Some((level, rest)) = rest.map(first_level) else {
            found(&self.subscribers);
            return 1;
        };
        let children = [self.child(level), self.child("+").filter(|_| wildcards)];
        1 + children.into_iter().flatten().map(|child| child.walk(rest, true, found)).sum::<usize>()
    }

    fn position(&self, level: &str) -> Result<usize, usize> {
        // Comparing lengths first is quicker, and any total order will do.
        self.children.binary_search_by(|(own, _)| {
            let own = own.as_bytes();
            own.len().cmp(&level.len()).then_with(|| own.cmp(level.as_bytes()))
        })
    }

    fn child(&self, level: &str) -> Option<&Self> {
        self.position(level).ok().map(|index| &self.children[index].1)
    }
}

fn first_level(name: &str) -> (&str, Option<&str>) {
    match name.bytes().position(|byte| byte == b'/') {
        Some(slash) => (&name[..slash], Some(&name[slash + 1..])),
        None => (name, None),
    }
}

/// Inserts into a list that will most likely never have a second item.
pub fn insert_at<T>(list: &mut Vec<T>, index: usize, item: T) {
    if list.is_empty() {
        list.reserve_exact(1);
    }
    list.insert(index, item);
}

/// Removes from a list, and gives back its memory once it is mostly empty.
pub fn remove_at<T>(list: &mut Vec<T>, index: usize) -> T {
    let item = list.remove(index);
    if list.capacity() > 4 * list.len() {
        list.shrink_to(2 * list.len());
    }
    item
}
