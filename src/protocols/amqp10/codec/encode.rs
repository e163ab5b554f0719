//! Writing values.

use super::value::{DESCRIBED, Items, Value};

impl Value<'_> {
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let mut fixed = |code: u8, bytes: &[u8]| {
            out.push(code);
            out.extend_from_slice(bytes);
        };
        match self {
            Self::Null => out.push(0x40),
            Self::Boolean(boolean) => out.push(if boolean { 0x41 } else { 0x42 }),
            Self::Ubyte(number) => fixed(0x50, &[number]),
            Self::Ushort(number) => fixed(0x60, &number.to_be_bytes()),
            Self::Uint(0) => out.push(0x43),
            Self::Uint(number @ ..=255) => fixed(0x52, &[number as u8]),
            Self::Uint(number) => fixed(0x70, &number.to_be_bytes()),
            Self::Ulong(number) => fixed(0x80, &number.to_be_bytes()),
            Self::Byte(number) => fixed(0x51, &number.to_be_bytes()),
            Self::Short(number) => fixed(0x61, &number.to_be_bytes()),
            Self::Int(number) => fixed(0x71, &number.to_be_bytes()),
            Self::Long(number) => fixed(0x81, &number.to_be_bytes()),
            Self::Float(number) => fixed(0x72, &number.to_be_bytes()),
            Self::Double(number) => fixed(0x82, &number.to_be_bytes()),
            Self::Decimal(bytes) if bytes.len() == 4 => fixed(0x74, bytes),
            Self::Decimal(bytes) if bytes.len() == 8 => fixed(0x84, bytes),
            Self::Decimal(bytes) => fixed(0x94, bytes),
            Self::Char(character) => fixed(0x73, &character.to_be_bytes()),
            Self::Timestamp(time) => fixed(0x83, &time.to_be_bytes()),
            Self::Uuid(bytes) => fixed(0x98, bytes),
            Self::Binary(bytes) => write_sized(out, 0xa0, bytes),
            Self::String(bytes) => write_sized(out, 0xa1, bytes),
            Self::Symbol(bytes) => write_sized(out, 0xa3, bytes),
            Self::List(items) => write_items(Compound::list(out), items),
            Self::Map(items) => write_items(Compound::map(out), items),
            Self::Array(items) => {
                let code = items.shared_code.unwrap_or(0x40);
                write_items(Compound::array(out, &[code]), items);
            }
            Self::Described(described) => out.extend_from_slice(described.0),
        }
    }
}

#[inline]
fn write_size(out: &mut Vec<u8>, short_code: u8, size: usize) {
    if let Ok(size) = u8::try_from(size) {
        out.extend_from_slice(&[short_code, size]);
    } else {
        out.push(short_code | 0x10);
        out.extend_from_slice(&(size as u32).to_be_bytes());
    }
}

#[inline]
fn write_sized(out: &mut Vec<u8>, short_code: u8, bytes: &[u8]) {
    write_size(out, short_code, bytes.len());
    out.extend_from_slice(bytes);
}

fn write_items(mut compound: Compound, items: Items) {
    compound.out.extend_from_slice(items.bytes);
    compound.count = items.count;
}

/// Starts a binary value. The caller appends its `size` bytes.
pub fn write_binary_prefix(out: &mut Vec<u8>, size: usize) {
    write_size(out, 0xa0, size);
}

/// Starts a described value. The caller appends the value that it describes.
#[inline]
pub fn write_descriptor(out: &mut Vec<u8>, code: u8) {
    out.extend_from_slice(&[DESCRIBED, 0x53, code]);
}

/// Writes an array of symbols, each at most 255 bytes long.
pub fn write_symbols(out: &mut Vec<u8>, symbols: &[&str]) {
    let mut array = Compound::array(out, &[0xa3]);
    for symbol in symbols {
        let item = array.item();
        item.push(symbol.len() as u8);
        item.extend_from_slice(symbol.as_bytes());
    }
}

/// A list, map or array that is being written. Dropping it fills in its size and its count.
pub struct Compound<'a> {
    out: &'a mut Vec<u8>,
    /// Where the size and the count go, which take four bytes each.
    start: usize,
    count: u32,
}

impl<'a> Compound<'a> {
    #[inline]
    fn new(out: &'a mut Vec<u8>, code: u8) -> Self {
        out.extend_from_slice(&[code, 0, 0, 0, 0, 0, 0, 0, 0]);
        Self { start: out.len() - 8, out, count: 0 }
    }

    #[inline]
    pub fn list(out: &'a mut Vec<u8>) -> Self {
        Self::new(out, 0xd0)
    }

    #[inline]
    pub fn map(out: &'a mut Vec<u8>) -> Self {
        Self::new(out, 0xd1)
    }

    fn array(out: &'a mut Vec<u8>, item_code: &[u8]) -> Self {
        let array = Self::new(out, 0xf0);
        array.out.extend_from_slice(item_code);
        array
    }

    /// An array whose items are added with `map_item`.
    pub fn array_of_maps(out: &'a mut Vec<u8>) -> Self {
        Self::array(out, &[0xd1])
    }

    /// An array whose items are added with `string_item`.
    pub fn array_of_strings(out: &'a mut Vec<u8>) -> Self {
        Self::array(out, &[0xb1])
    }

    pub fn map_item(&mut self) -> Compound<'_> {
        let out = self.item();
        out.extend_from_slice(&[0; 8]);
        Compound { start: out.len() - 8, out, count: 0 }
    }

    pub fn string_item(&mut self, text: &[u8]) {
        self.item().extend_from_slice(&(text.len() as u32).to_be_bytes());
        self.out.extend_from_slice(text);
    }

    /// Counts one more item, which the caller writes to the buffer that is returned.
    #[inline]
    pub fn item(&mut self) -> &mut Vec<u8> {
        self.count += 1;
        self.out
    }

    /// Adds a key to a map. The caller writes its value to the buffer that is returned.
    #[inline]
    pub fn key(&mut self, key: Value) -> &mut Vec<u8> {
        key.write(self.item());
        self.item()
    }

    #[inline]
    pub fn entry(&mut self, key: Value, value: Value) {
        value.write(self.key(key));
    }
}

impl Drop for Compound<'_> {
    #[inline]
    fn drop(&mut self) {
        let size = (self.out.len() - self.start - 4) as u32;
        self.out[self.start..][..4].copy_from_slice(&size.to_be_bytes());
        self.out[self.start + 4..][..4].copy_from_slice(&self.count.to_be_bytes());
    }
}
