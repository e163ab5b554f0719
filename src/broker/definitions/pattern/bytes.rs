//! RabbitMQ matches a name byte by byte, and takes each byte for a Latin-1 character.
//! `regex-lite` matches characters. So each byte of a name is turned into one character.

use std::borrow::Cow;
use std::fmt;

/// Stands for a newline that is not the name's last byte. PCRE's `$` matches at the end, and before
/// a final newline. With the other newlines out of the way, that is what `(?m:$)` does.
const INNER_NEWLINE: char = '\u{100}';
/// No byte turns into this character.
const NO_BYTE: char = '\u{101}';

pub fn as_characters(name: &str) -> Cow<'_, str> {
    if name.is_ascii() && !name.contains('\n') {
        return name.into();
    }
    let character = |(index, byte)| match byte {
        b'\n' if index + 1 < name.len() => INNER_NEWLINE,
        _ => char::from(byte),
    };
    name.bytes().enumerate().map(character).collect()
}

/// The bytes that one position of a name may hold: a literal, a class or a dot.
#[derive(Clone, Copy)]
pub struct ByteSet([bool; 256]);

impl ByteSet {
    pub fn matching(test: impl Fn(char) -> bool) -> Self {
        Self(std::array::from_fn(|byte| test(char::from(byte as u8))))
    }

    pub fn range(first: u8, last: u8) -> Self {
        Self::matching(|it| (first.into()..=last.into()).contains(&it))
    }

    /// The class that POSIX calls `name`, as in `[[:alpha:]]`.
    pub fn named(name: &[u8]) -> Option<Self> {
        Some(Self::matching(match name {
            b"alpha" => char::is_alphabetic,
            b"lower" => char::is_lowercase,
            b"upper" => char::is_uppercase,
            b"digit" => |it: char| it.is_ascii_digit(),
            b"xdigit" => |it: char| it.is_ascii_hexdigit(),
            b"alnum" => |it: char| it.is_alphabetic() || it.is_ascii_digit(),
            b"word" => |it: char| it.is_alphabetic() || it.is_ascii_digit() || it == '_',
            b"space" => |it: char| matches!(it, '\t'..='\r' | ' '),
            b"ascii" => |it: char| it.is_ascii(),
            _ => return None,
        }))
    }

    pub fn union(self, other: Self) -> Self {
        Self::matching(|it| self.contains(it) || other.contains(it))
    }

    pub fn negated_if(self, is_negated: bool) -> Self {
        Self(self.0.map(|is_in| is_in != is_negated))
    }

    pub fn in_either_case(self) -> Self {
        Self::matching(|one| {
            // The two cases of a Latin-1 letter differ in one bit.
            let other = char::from(one as u8 ^ 0x20);
            self.contains(one) || (self.contains(other) && one.min(other).is_uppercase())
        })
    }

    fn contains(&self, character: char) -> bool {
        self.0.get(character as usize) == Some(&true)
    }
}

/// Writes the set as a class in `regex-lite`'s syntax.
impl fmt::Display for ByteSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("[")?;
        let mut first = 0;
        for run in self.0.chunk_by(|one, next| one == next) {
            if run[0] {
                write!(out, r"\x{first:02X}-\x{:02X}", first + run.len() - 1)?;
            }
            first += run.len();
        }
        if self.contains('\n') {
            write!(out, "{INNER_NEWLINE}")?;
        } else if !self.0.contains(&true) {
            write!(out, "{NO_BYTE}")?; // A class cannot be empty.
        }
        out.write_str("]")
    }
}
