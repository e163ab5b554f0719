//! The data types that packets are made of.

use memchr::memchr;

use super::reason::Error;

/// Takes fields from the front of a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..count).ok_or_else(truncated)
    }

    pub fn take_rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(truncated)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn varint(&mut self) -> Result<u32, Error> {
        let (value, size) = parse_varint(self.0)?.ok_or_else(truncated)?;
        self.0 = &self.0[size..];
        Ok(value)
    }

    pub fn binary(&mut self) -> Result<&'a [u8], Error> {
        let size = self.u16()?;
        self.take(size.into())
    }

    #[inline]
    pub fn string(&mut self) -> Result<&'a str, Error> {
        let bytes = self.binary()?;
        let text = str::from_utf8(bytes).ok().filter(|_| memchr(0, bytes).is_none());
        text.ok_or_else(|| Error::malformed("a string is not UTF-8, or holds a null character"))
    }
}

#[cold]
fn truncated() -> Error {
    Error::malformed("the packet ends in the middle of a field")
}

/// Reads a Variable Byte Integer. Returns its value and size, or `None` if it is incomplete.
pub fn parse_varint(bytes: &[u8]) -> Result<Option<(u32, usize)>, Error> {
    let mut value = 0;
    for index in 0..4 {
        let Some(&byte) = bytes.get(index) else { return Ok(None) };
        value |= u32::from(byte & 0x7F) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((value, index + 1)));
        }
    }
    Err(Error::malformed("a variable byte integer is longer than four bytes"))
}

pub fn varint_size(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

pub fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes a string or binary data. The caller keeps it within 65,535 bytes; more is cut off.
pub fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    let size = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
    out.extend_from_slice(&size.to_be_bytes());
    out.extend_from_slice(&bytes[..size.into()]);
}
