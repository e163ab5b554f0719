//! The types that methods and properties are made of, each read and written in one place.

use std::fmt;

/// Why some bytes are not what they claim to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    Truncated,
    TrailingBytes,
    NotUtf8,
    UnknownMethod,
    UnknownFieldType(u8),
    NestedTooDeep,
    FrameTooLarge { size: u32, limit: u32 },
    BadFrameEnd,
}

impl fmt::Display for Malformed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => write!(out, "the frame ends in the middle of a field"),
            Self::TrailingBytes => write!(out, "the frame goes on after its last field"),
            Self::NotUtf8 => write!(out, "Malformed UTF-8 in shortstr"),
            Self::UnknownMethod => write!(out, "unknown class or method"),
            Self::UnknownFieldType(letter) => {
                write!(out, "unknown field type '{}' in a table", letter.escape_ascii())
            }
            Self::NestedTooDeep => {
                write!(out, "tables nest more than {} deep", super::table::MAX_NESTING)
            }
            Self::FrameTooLarge { size, limit } => {
                write!(out, "frame size {size} is larger than frame_max {limit}")
            }
            Self::BadFrameEnd => write!(out, "the frame does not end in 0xCE"),
        }
    }
}

impl std::error::Error for Malformed {}

/// Takes fields from the front of a frame's payload.
pub struct Reader<'a> {
    rest: &'a [u8],
    /// Adjacent bits share an octet. These are its bits not yet read, under a leading 1.
    bits: u16,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, bits: 0 }
    }

    #[inline(always)]
    pub fn read<T: Field<'a>>(&mut self) -> Result<T, Malformed> {
        T::read(self)
    }

    #[inline(always)]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        let (taken, rest) = self.rest.split_at_checked(count).ok_or(Malformed::Truncated)?;
        *self = Self::new(rest);
        Ok(taken)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn finish(&self) -> Result<(), Malformed> {
        if self.rest.is_empty() { Ok(()) } else { Err(Malformed::TrailingBytes) }
    }
}

/// Appends fields to a buffer.
pub struct Writer<'a> {
    buffer: &'a mut Vec<u8>,
    /// Where the next bit goes in the last octet; zero if that octet holds no bits.
    next_bit: u8,
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut Vec<u8>) -> Self {
        Self { buffer, next_bit: 0 }
    }

    #[inline(always)]
    pub fn write<'b>(&mut self, field: impl Field<'b>) -> &mut Self {
        field.write(self);
        self
    }

    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.next_bit = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// Writes whatever `fill` writes, led by its size in four octets.
    #[inline]
    pub fn sized(&mut self, fill: impl FnOnce(&mut Self)) {
        self.write(0u32);
        let start = self.buffer.len();
        fill(self);
        let size = (self.buffer.len() - start) as u32;
        self.buffer[start - 4..start].copy_from_slice(&size.to_be_bytes());
    }
}

/// A type with a form on the wire.
pub trait Field<'a>: Copy {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
    fn write(self, writer: &mut Writer);
}

macro_rules! big_endian {
    ($($number:ty)*) => {$(
        impl Field<'_> for $number {
            #[inline(always)]
            fn read(reader: &mut Reader) -> Result<Self, Malformed> {
                let octets = reader.bytes(size_of::<Self>())?.try_into();
                octets.map(Self::from_be_bytes).map_err(|_| Malformed::Truncated)
            }

            #[inline(always)]
            fn write(self, writer: &mut Writer) {
                writer.bytes(&self.to_be_bytes());
            }
        }
    )*};
}

big_endian!(u8 u16 u32 u64 i8 i16 i32 i64 f32 f64);

impl Field<'_> for bool {
    #[inline(always)]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        if reader.bits <= 1 {
            reader.bits = 0x100 | u16::from(reader.read::<u8>()?);
        }
        let bit = reader.bits & 1 == 1;
        reader.bits >>= 1;
        Ok(bit)
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer) {
        if writer.next_bit == 0 {
            writer.write(u8::from(self)).next_bit = 1;
        } else if let (true, Some(octet)) = (self, writer.buffer.last_mut()) {
            *octet |= writer.next_bit;
        }
        writer.next_bit <<= 1;
    }
}

/// A short string of any bytes. Past 255 it is cut.
impl<'a> Field<'a> for &'a [u8] {
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let size: u8 = reader.read()?;
        reader.bytes(size.into())
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer) {
        let size = self.len().min(255);
        writer.write(size as u8).bytes(&self[..size]);
    }
}

/// A short string that must be UTF-8.
impl<'a> Field<'a> for &'a str {
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        str::from_utf8(reader.read()?).map_err(|_| Malformed::NotUtf8)
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer) {
        writer.write(self.as_bytes());
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LongString<'a>(pub &'a [u8]);

/// Shows only the size, since this is the type that carries passwords.
impl fmt::Debug for LongString<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "<{} bytes>", self.0.len())
    }
}

impl<'a> Field<'a> for LongString<'a> {
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let size: u32 = reader.read()?;
        reader.bytes(size as usize).map(Self)
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer) {
        writer.write(self.0.len() as u32).bytes(self.0);
    }
}
