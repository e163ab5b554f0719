//! The Rust types that the fields of a record can have.

use super::value::{Malformed, Value};

/// A Rust type that stands for some of AMQP's values.
pub trait Field<'a>: Copy {
    fn from_value(value: Value<'a>) -> Result<Self, Malformed>;

    fn write(self, out: &mut Vec<u8>);

    /// Null fields at the end of a record are not written.
    fn is_null(&self) -> bool {
        false
    }

    fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        bytes
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Symbol<'a>(pub &'a str);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Binary<'a>(pub &'a [u8]);

macro_rules! numbers {
    ($($number:ty => $variant:ident,)*) => {$(
        impl Field<'_> for $number {
            #[inline]
            fn from_value(value: Value) -> Result<Self, Malformed> {
                if let Value::$variant(number) = value { Ok(number) } else { Err(Malformed::WrongType) }
            }

            #[inline]
            fn write(self, out: &mut Vec<u8>) {
                Value::$variant(self).write(out);
            }
        }
    )*};
}

numbers! {
    u8 => Ubyte,
    u16 => Ushort,
    u32 => Uint,
    u64 => Ulong,
}

/// A boolean that is left out is false.
impl Field<'_> for bool {
    #[inline]
    fn from_value(value: Value) -> Result<Self, Malformed> {
        match value {
            Value::Boolean(boolean) => Ok(boolean),
            Value::Null => Ok(false),
            _ => Err(Malformed::WrongType),
        }
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        Value::Boolean(self).write(out);
    }

    fn is_null(&self) -> bool {
        !self
    }
}

impl<'a> Field<'a> for &'a str {
    fn from_value(value: Value<'a>) -> Result<Self, Malformed> {
        let text = value.as_text().ok_or(Malformed::WrongType)?;
        str::from_utf8(text).map_err(|_| Malformed::NotUtf8)
    }

    fn write(self, out: &mut Vec<u8>) {
        Value::string(self).write(out);
    }
}

impl<'a> Field<'a> for Symbol<'a> {
    fn from_value(value: Value<'a>) -> Result<Self, Malformed> {
        <&str>::from_value(value).map(Self)
    }

    fn write(self, out: &mut Vec<u8>) {
        Value::symbol(self.0).write(out);
    }
}

impl<'a> Field<'a> for Binary<'a> {
    #[inline]
    fn from_value(value: Value<'a>) -> Result<Self, Malformed> {
        if let Value::Binary(bytes) = value { Ok(Self(bytes)) } else { Err(Malformed::WrongType) }
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        Value::Binary(self.0).write(out);
    }
}

/// A field that can have any type, or that is only passed on.
impl<'a> Field<'a> for Value<'a> {
    #[inline]
    fn from_value(value: Self) -> Result<Self, Malformed> {
        Ok(value)
    }

    fn write(self, out: &mut Vec<u8>) {
        self.write(out);
    }

    fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    #[inline]
    fn from_value(value: Value<'a>) -> Result<Self, Malformed> {
        if value.is_null() { Ok(None) } else { T::from_value(value).map(Some) }
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        match self {
            Some(field) => field.write(out),
            None => Value::Null.write(out),
        }
    }

    fn is_null(&self) -> bool {
        self.is_none()
    }
}
