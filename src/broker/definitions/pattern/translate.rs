//! Rewrites a pattern from PCRE's syntax into that of `regex-lite`.
//!
//! The two look alike, but read some of the same text differently. So nothing is copied through:
//! each construct is recognised and written out in full, and all others are refused.

use std::fmt::Write;

use super::bytes::ByteSet;

const START: &str = r"\A";
const END: &str = r"\z";
const END_OR_FINAL_NEWLINE: &str = "(?m:$)";
const MAX_DEPTH: usize = 20;
const MAX_LOOKAHEADS: usize = 16;

type Parsed<T> = Result<T, String>;

/// One alternative of a pattern. `regex-lite` has no lookahead, but one that stands at the start of
/// the name is simply another regular expression that the name must, or must not, match.
#[derive(Clone, Debug, Default)]
pub struct Branch<R> {
    pub required: Vec<R>,
    pub forbidden: Vec<R>,
}

pub fn translate(source: &str) -> Parsed<Vec<Branch<String>>> {
    let source = expand_quotes(source.as_bytes())?;
    let mut parser = Parser { rest: &source, flags: Flags::default(), depth: 0, lookaheads: 0 };
    let (mut branches, mut without_lookahead) = (Vec::new(), Vec::new());
    loop {
        let mut branch = Branch::default();
        let text = parser.sequence(Some(&mut branch))?;
        if branch.required.is_empty() && branch.forbidden.is_empty() {
            without_lookahead.push(text);
        } else {
            branch.required.push(text);
            branches.push(branch);
        }
        if !parser.take("|") {
            break;
        }
    }
    if !parser.rest.is_empty() {
        return Err("a ')' closes no group".into());
    }
    if !without_lookahead.is_empty() {
        branches.push(Branch { required: vec![without_lookahead.join("|")], ..Branch::default() });
    }
    Ok(branches)
}

/// Replaces each `\Q...\E` with one `\xHH` for each byte in it.
fn expand_quotes(mut source: &[u8]) -> Parsed<Vec<u8>> {
    let mut expanded = Vec::new();
    while let Some(&first) = source.first() {
        let length = if let Some(rest) = source.strip_prefix(br"\Q") {
            let end = rest.windows(2).position(|pair| pair == br"\E").unwrap_or(rest.len());
            if end == 0 {
                return Err(r"a \Q quotes nothing".into());
            }
            expanded.extend(rest[..end].iter().flat_map(|it| format!(r"\x{it:02X}").into_bytes()));
            end + 4
        } else {
            let length = if first == b'\\' { 2 } else { 1 };
            expanded.extend(source.iter().take(length));
            length
        };
        source = source.get(length..).unwrap_or_default();
    }
    Ok(expanded)
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    dot_matches_newline: bool,
}

/// What a character or an escape stands for.
enum Item {
    Byte(u8),
    Set(Box<ByteSet>),
}

struct Parser<'a> {
    rest: &'a [u8],
    flags: Flags,
    depth: usize,
    lookaheads: usize,
}

impl Parser<'_> {
    /// Reads one alternative. Only those of the whole pattern have a `branch` for lookaheads.
    fn sequence(&mut self, mut branch: Option<&mut Branch<String>>) -> Parsed<String> {
        let mut text = String::new();
        while !matches!(self.rest, [] | [b'|' | b')', ..]) {
            if self.take("^") || self.take(r"\A") {
                text += START;
            } else if self.take("$") || self.take(r"\Z") {
                text += END_OR_FINAL_NEWLINE;
            } else if self.take(r"\z") {
                text += END;
            } else if let [b'(', b'?', b'=' | b'!', ..] = self.rest {
                let branch = branch.as_deref_mut().filter(|_| text == START);
                self.lookahead(branch.ok_or("a lookahead must directly follow a leading '^'")?)?;
            } else if let Some(flags) = self.new_flags(b')') {
                self.flags = flags;
            } else {
                text += &self.atom()?;
                text += &self.quantifier()?.unwrap_or_default();
            }
        }
        Ok(text)
    }

    fn lookahead(&mut self, branch: &mut Branch<String>) -> Parsed<()> {
        self.lookaheads += 1;
        if self.lookaheads > MAX_LOOKAHEADS {
            return Err(format!("it has more than {MAX_LOOKAHEADS} lookaheads"));
        }
        let list = if self.rest[2] == b'!' { &mut branch.forbidden } else { &mut branch.required };
        self.rest = &self.rest[3..];
        list.push(format!("{START}{}", self.group(self.flags)?));
        Ok(())
    }

    fn atom(&mut self) -> Parsed<String> {
        if self.quantifier()?.is_some() {
            return Err("a repetition follows nothing that can be repeated".into());
        }
        if let Some(flags) = self.new_flags(b':') {
            return self.group(flags);
        }
        if self.take("(") {
            self.skip_group_name()?;
            return self.group(self.flags);
        }
        let set = if self.take(".") {
            ByteSet::matching(|it| it != '\n' || self.flags.dot_matches_newline)
        } else if self.rest.starts_with(b"[") {
            self.class()?
        } else {
            let item = self.item()?;
            self.set_of(item)
        };
        Ok(set.to_string())
    }

    /// Reads from after a group's opening to its end. Flags set inside it end with it.
    fn group(&mut self, flags: Flags) -> Parsed<String> {
        if self.depth == MAX_DEPTH {
            return Err(format!("its groups are nested more than {MAX_DEPTH} deep"));
        }
        let outer = (self.flags, self.depth);
        (self.flags, self.depth) = (flags, self.depth + 1);
        let mut text = format!("(?:{}", self.sequence(None)?);
        while self.take("|") {
            _ = write!(text, "|{}", self.sequence(None)?);
        }
        (self.flags, self.depth) = outer;
        if self.take(")") { Ok(text + ")") } else { Err("a '(' is not closed".into()) }
    }

    fn skip_group_name(&mut self) -> Parsed<()> {
        if !self.rest.starts_with(b"?") {
            return Ok(());
        }
        if self.take("?<") || self.take("?P<") {
            let name = self.take_while(usize::MAX, |it| it.is_ascii_alphanumeric() || *it == b'_');
            if !name.is_empty() && self.take(">") {
                return Ok(());
            }
        }
        Err("lookbehinds, atomic groups, and flags other than i and s are not supported".into())
    }

    /// Reads `(?i-s` and the like, if `end` comes after it.
    fn new_flags(&mut self, end: u8) -> Option<Flags> {
        let (mut flags, mut turns_on) = (self.flags, true);
        for (index, &letter) in self.rest.strip_prefix(b"(?")?.iter().enumerate() {
            match letter {
                b'i' => flags.ignores_case = turns_on,
                b's' => flags.dot_matches_newline = turns_on,
                b'-' if turns_on => turns_on = false,
                _ if letter == end => {
                    self.rest = &self.rest[index + 3..];
                    return Some(flags);
                }
                _ => break,
            }
        }
        None
    }

    fn quantifier(&mut self) -> Parsed<Option<String>> {
        let symbol = ["*", "+", "?"].into_iter().find(|symbol| self.take(symbol));
        let Some(text) = symbol.map(String::from).or_else(|| self.counts()) else {
            return Ok(None);
        };
        if self.take("+") {
            return Err("possessive repetition, such as '*+', is not supported".into());
        }
        self.take("?"); // Being lazy changes where a match ends, but not whether there is one.
        Ok(Some(text))
    }

    /// Reads `{2}`, `{2,}` or `{2,5}`. Any other brace is an ordinary character.
    fn counts(&mut self) -> Option<String> {
        let mut ahead = Parser { rest: self.rest.strip_prefix(b"{")?, ..*self };
        let least = ahead.take_while(usize::MAX, u8::is_ascii_digit);
        let comma = if ahead.take(",") { "," } else { "" };
        let most = ahead.take_while(usize::MAX, u8::is_ascii_digit);
        (!least.is_empty() && ahead.take("}")).then(|| {
            self.rest = ahead.rest;
            format!("{{{least}{comma}{most}}}")
        })
    }

    fn class(&mut self) -> Parsed<ByteSet> {
        if let [_, b':' | b'=', ..] = self.rest {
            return Err("a class must not begin with ':' or '='; write [[:alpha:]] or [\\:]".into());
        }
        self.take("[");
        let is_negated = self.take("^");
        // The first member may be a `]`.
        let mut set = self.class_member()?;
        while !self.take("]") {
            set = set.union(self.class_member()?);
        }
        Ok(set.negated_if(is_negated))
    }

    fn class_member(&mut self) -> Parsed<ByteSet> {
        let first = self.class_item()?;
        // After a set, as in `[\w-.]`, and at the end of the class, a hyphen stands for itself.
        let (&Item::Byte(first), [b'-', next, ..]) = (&first, self.rest) else {
            return Ok(self.set_of(first));
        };
        if *next == b']' {
            return Ok(self.literals(first, first));
        }
        self.take("-");
        match self.class_item()? {
            Item::Byte(last) if first <= last => Ok(self.literals(first, last)),
            _ => Err("a range in a class must go from a character to a later one".into()),
        }
    }

    fn class_item(&mut self) -> Parsed<Item> {
        if !matches!(self.rest, [b'[', b':' | b'.' | b'=', ..]) {
            return self.item();
        }
        let is_posix = self.take("[:");
        let is_negated = self.take("^");
        let name = match &*self.take_while(usize::MAX, u8::is_ascii_lowercase) {
            "upper" | "lower" if self.flags.ignores_case => "alpha".into(),
            name => name.to_owned(),
        };
        let set = ByteSet::named(name.as_bytes()).filter(|_| is_posix && self.take(":]"));
        let set = set.ok_or(r"that POSIX class is not supported; for a plain '[', write \[")?;
        Ok(Item::Set(set.negated_if(is_negated).into()))
    }

    /// Reads a character or an escape.
    fn item(&mut self) -> Parsed<Item> {
        let first = self.next().ok_or("a '[' is not closed")?;
        if first != b'\\' {
            return Ok(Item::Byte(first));
        }
        let letter = self.next().ok_or("it ends in a backslash")?;
        let class = match letter.to_ascii_lowercase() {
            b'd' => ByteSet::named(b"digit"),
            b's' => ByteSet::named(b"space"),
            b'w' => ByteSet::named(b"word"),
            _ => None,
        };
        if let Some(set) = class {
            return Ok(Item::Set(set.negated_if(letter.is_ascii_uppercase()).into()));
        }
        Ok(Item::Byte(match letter {
            b't' => b'\t',
            b'n' => b'\n',
            b'r' => b'\r',
            b'f' => b'\x0c',
            b'x' => u8::from_str_radix(&self.take_while(2, u8::is_ascii_hexdigit), 16)
                .map_err(|_| r"\x needs two hexadecimal digits")?,
            b'b' => return Err(r"\b is not supported; write (\W|$) or (^|\W)".into()),
            _ if letter.is_ascii_alphanumeric() => {
                return Err(format!(r"\{} is not supported here", char::from(letter)));
            }
            _ => letter,
        }))
    }

    fn set_of(&self, item: Item) -> ByteSet {
        match item {
            Item::Byte(byte) => self.literals(byte, byte),
            Item::Set(set) => *set,
        }
    }

    fn literals(&self, first: u8, last: u8) -> ByteSet {
        let set = ByteSet::range(first, last);
        if self.flags.ignores_case { set.in_either_case() } else { set }
    }

    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    /// Skips `text` if it comes next, and returns whether it did.
    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, most: usize, test: fn(&u8) -> bool) -> String {
        let taken = self.rest.iter().copied().take(most).take_while(test);
        let taken: String = taken.map(char::from).collect();
        self.rest = &self.rest[taken.len()..];
        taken
    }
}
