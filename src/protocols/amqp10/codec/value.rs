//! AMQP 1.0's type system, and reading it.
//!
//! A value is a one-byte format code followed by its bytes. Lists, maps and arrays state their
//! size, so reading one only notes where its items are. They are read when somebody asks for them.

use std::fmt;

/// Bounds the recursion over values inside each other.
pub const MAX_NESTING: usize = 32;

/// Why some bytes are not what they claim to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    Truncated,
    UnknownFormatCode(u8),
    NotUtf8,
    NestedTooDeep,
    /// A list, map or array claims more items than it has bytes, or a map an odd number.
    BadCount,
    WrongType,
    /// The named field of a record has the wrong type, or is mandatory and missing.
    BadField(&'static str),
    /// Any other rule that was broken, as a sentence.
    Rule(&'static str),
}

impl fmt::Display for Malformed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => write!(out, "the bytes end in the middle of a value"),
            Self::UnknownFormatCode(code) => write!(out, "unknown format code {code:#04x}"),
            Self::NotUtf8 => write!(out, "a string or symbol is not UTF-8"),
            Self::NestedTooDeep => write!(out, "values nest more than {MAX_NESTING} deep"),
            Self::BadCount => write!(out, "a list, map or array has an impossible item count"),
            Self::WrongType => write!(out, "a value has the wrong type"),
            Self::BadField(name) => {
                write!(out, "the field {name} is missing or has the wrong type")
            }
            Self::Rule(rule) => out.write_str(rule),
        }
    }
}

impl std::error::Error for Malformed {}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Boolean(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// An IEEE 754 decimal of 4, 8 or 16 bytes.
    Decimal(&'a [u8]),
    Char(u32),
    /// Milliseconds since 1970.
    Timestamp(i64),
    Uuid(&'a [u8; 16]),
    Binary(&'a [u8]),
    /// Meant to be UTF-8, which is checked only where the text matters.
    String(&'a [u8]),
    Symbol(&'a [u8]),
    List(Items<'a>),
    /// Keys and values in turn.
    Map(Items<'a>),
    Array(Items<'a>),
    Described(Described<'a>),
}

/// What a described value means: a number, or the name that stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor<'a> {
    Code(u64),
    Name(&'a [u8]),
}

/// A descriptor and the value that it describes, still encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Described<'a>(pub(super) &'a [u8]);

impl<'a> Described<'a> {
    pub fn open(self) -> Result<(Descriptor<'a>, Value<'a>), Malformed> {
        let mut reader = Reader::new(self.0);
        Ok((reader.descriptor()?, reader.value()?))
    }
}

impl<'a> Value<'a> {
    /// The value that this program has itself encoded in `bytes`.
    pub fn decode(bytes: &'a [u8]) -> Self {
        Reader::new(bytes).value().unwrap_or_default()
    }

    pub fn string(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }

    pub fn symbol(text: &'a str) -> Self {
        Self::Symbol(text.as_bytes())
    }

    /// The bytes of a string or a symbol.
    pub fn as_text(self) -> Option<&'a [u8]> {
        if let Self::String(text) | Self::Symbol(text) = self { Some(text) } else { None }
    }

    /// The value under the string or symbol `key`, if this is a map that has one.
    pub fn get(self, key: &str) -> Option<Self> {
        let Self::Map(map) = self else { return None };
        let mut entries = map.entries().map_while(Result::ok);
        entries.find(|(name, _)| name.as_text() == Some(key.as_bytes())).map(|(_, value)| value)
    }

    /// Whether this is the symbol `name`, or an array that has it.
    pub fn has_symbol(self, name: &str) -> bool {
        let is_name = |value: Self| value.as_text() == Some(name.as_bytes());
        match self {
            Self::Array(items) => items.map_while(Result::ok).any(is_name),
            other => is_name(other),
        }
    }
}

/// The items of a list, map or array that have not been read yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Items<'a> {
    pub(super) count: u32,
    /// An array gives one format code for all its items. In a list or map each has its own.
    pub(super) shared_code: Option<u8>,
    pub(super) bytes: &'a [u8],
}

impl<'a> Items<'a> {
    /// The keys and values of a map.
    pub fn entries(mut self) -> impl Iterator<Item = Result<(Value<'a>, Value<'a>), Malformed>> {
        std::iter::from_fn(move || {
            let (key, value) = (self.next()?, self.next().unwrap_or(Err(Malformed::BadCount)));
            Some(key.and_then(|key| Ok((key, value?))))
        })
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Value<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        let mut reader = Reader::new(self.bytes);
        let item = match self.shared_code {
            Some(code) => reader.value_of(code),
            None => reader.value(),
        };
        self.bytes = reader.rest();
        if item.is_err() {
            self.count = 0;
        }
        Some(item)
    }
}

/// The format code that announces a described value.
pub(super) const DESCRIBED: u8 = 0x00;

/// Takes values from the front of some bytes.
#[derive(Clone, Copy)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// The bytes that have been read since the reader was `earlier`.
    pub fn since(&self, earlier: Self) -> &'a [u8] {
        &earlier.0[..earlier.0.len() - self.0.len()]
    }

    #[inline]
    pub fn value(&mut self) -> Result<Value<'a>, Malformed> {
        if self.0.first() == Some(&DESCRIBED) {
            return self.described();
        }
        let [code] = *self.array()?;
        self.value_of(code)
    }

    /// Reads the start of a described value. The value that it describes comes next.
    #[inline]
    pub fn descriptor(&mut self) -> Result<Descriptor<'a>, Malformed> {
        match *self.array()? {
            [DESCRIBED, 0x53] => Ok(Descriptor::Code(self.array::<1>()?[0].into())),
            [DESCRIBED, 0x44] => Ok(Descriptor::Code(0)),
            [DESCRIBED, 0x80] => Ok(Descriptor::Code(u64::from_be_bytes(*self.array()?))),
            [DESCRIBED, code @ (0xa3 | 0xb3)] => Ok(Descriptor::Name(self.sized(code)?)),
            [DESCRIBED, _] => Err(Malformed::Rule("a descriptor must be a ulong or a symbol")),
            _ => Err(Malformed::Rule("a performative or a section must be a described value")),
        }
    }

    /// Reads the start of a binary value, and returns how many bytes follow.
    pub fn binary_size(&mut self) -> Result<usize, Malformed> {
        match *self.array()? {
            [code @ (0xa0 | 0xb0)] => self.size(code),
            _ => Err(Malformed::Rule("a data section must hold a binary value")),
        }
    }

    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed::Truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<&'a [u8; N], Malformed> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(taken)
    }

    /// A size or a count. The codes 0xa_, 0xc_ and 0xe_ use one byte for it, the others four.
    #[inline]
    fn size(&mut self, code: u8) -> Result<usize, Malformed> {
        match code & 0x10 {
            0 => Ok(self.array::<1>()?[0].into()),
            _ => Ok(u32::from_be_bytes(*self.array()?) as usize),
        }
    }

    #[inline]
    fn sized(&mut self, code: u8) -> Result<&'a [u8], Malformed> {
        self.size(code).and_then(|size| self.bytes(size))
    }

    fn described(&mut self) -> Result<Value<'a>, Malformed> {
        let start = *self;
        let code = self.format_code()?;
        self.value_of(code)?;
        Ok(Value::Described(Described(self.since(start))))
    }

    /// Skips any descriptors, and returns the format code after them.
    fn format_code(&mut self) -> Result<u8, Malformed> {
        for _ in 0..MAX_NESTING {
            if self.0.first() != Some(&DESCRIBED) {
                return Ok(self.array::<1>()?[0]);
            }
            self.descriptor()?;
        }
        Err(Malformed::NestedTooDeep)
    }

    #[inline]
    fn items(&mut self, code: u8) -> Result<Items<'a>, Malformed> {
        let mut inside = Self(self.sized(code)?);
        let count = inside.size(code)?;
        // Array items can be zero bytes wide, so without this a few bytes could claim billions.
        if count > inside.0.len() {
            return Err(Malformed::BadCount);
        }
        Ok(Items { count: count as u32, shared_code: None, bytes: inside.0 })
    }

    /// If the items are described, their descriptor is skipped.
    fn array_items(&mut self, code: u8) -> Result<Items<'a>, Malformed> {
        let items = self.items(code)?;
        if items.count == 0 {
            return Ok(Items::default());
        }
        let mut inside = Self(items.bytes);
        let shared_code = Some(inside.format_code()?);
        Ok(Items { shared_code, bytes: inside.0, ..items })
    }

    #[inline]
    fn value_of(&mut self, code: u8) -> Result<Value<'a>, Malformed> {
        Ok(match code {
            0x40 => Value::Null,
            0x41 => Value::Boolean(true),
            0x42 => Value::Boolean(false),
            0x43 => Value::Uint(0),
            0x44 => Value::Ulong(0),
            0x45 => Value::List(Items::default()),
            0x50 => Value::Ubyte(u8::from_be_bytes(*self.array()?)),
            0x51 => Value::Byte(i8::from_be_bytes(*self.array()?)),
            0x52 => Value::Uint(u8::from_be_bytes(*self.array()?).into()),
            0x53 => Value::Ulong(u8::from_be_bytes(*self.array()?).into()),
            0x54 => Value::Int(i8::from_be_bytes(*self.array()?).into()),
            0x55 => Value::Long(i8::from_be_bytes(*self.array()?).into()),
            0x56 => Value::Boolean(*self.array()? != [0]),
            0x60 => Value::Ushort(u16::from_be_bytes(*self.array()?)),
            0x61 => Value::Short(i16::from_be_bytes(*self.array()?)),
            0x70 => Value::Uint(u32::from_be_bytes(*self.array()?)),
            0x71 => Value::Int(i32::from_be_bytes(*self.array()?)),
            0x72 => Value::Float(f32::from_be_bytes(*self.array()?)),
            0x73 => Value::Char(u32::from_be_bytes(*self.array()?)),
            0x74 => Value::Decimal(self.bytes(4)?),
            0x80 => Value::Ulong(u64::from_be_bytes(*self.array()?)),
            0x81 => Value::Long(i64::from_be_bytes(*self.array()?)),
            0x82 => Value::Double(f64::from_be_bytes(*self.array()?)),
            0x83 => Value::Timestamp(i64::from_be_bytes(*self.array()?)),
            0x84 => Value::Decimal(self.bytes(8)?),
            0x94 => Value::Decimal(self.bytes(16)?),
            0x98 => Value::Uuid(self.array()?),
            0xa0 | 0xb0 => Value::Binary(self.sized(code)?),
            0xa1 | 0xb1 => Value::String(self.sized(code)?),
            0xa3 | 0xb3 => Value::Symbol(self.sized(code)?),
            0xc0 | 0xd0 => Value::List(self.items(code)?),
            0xc1 | 0xd1 => Value::Map(self.items(code)?),
            0xe0 | 0xf0 => Value::Array(self.array_items(code)?),
            _ => return Err(Malformed::UnknownFormatCode(code)),
        })
    }
}
