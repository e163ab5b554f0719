//! Writing JSON straight into a response, with no tree of values in between.

use crate::broker::name::Name;
use crate::message::{Table, TableBuf, Value};

pub trait ToJson {
    fn write(&self, output: &mut Vec<u8>);
}

/// An object being written. If `columns` is not empty, only those fields are written.
pub struct Object<'a> {
    output: &'a mut Vec<u8>,
    columns: &'a [String],
}

impl Object<'_> {
    pub fn write<R>(
        output: &mut Vec<u8>,
        columns: &[String],
        fill: impl FnOnce(&mut Object) -> R,
    ) -> R {
        output.push(b'{');
        let result = fill(&mut Object { output, columns });
        output.push(b'}');
        result
    }

    /// Writes the first fields of an object and leaves it open, for a job to add the rest.
    pub fn open(output: &mut Vec<u8>, fill: impl FnOnce(&mut Object)) {
        Self::write(output, &[], fill);
        output.pop();
    }

    /// Leaves the field out where `field` would write null.
    pub fn optional(&mut self, name: &str, value: Option<impl ToJson>) -> &mut Self {
        if value.is_some() { self.field(name, value) } else { self }
    }

    pub fn field(&mut self, name: &str, value: impl ToJson) -> &mut Self {
        if self.begin(name) {
            value.write(self.output);
        }
        self
    }

    pub fn object(&mut self, name: &str, fill: impl FnOnce(&mut Object)) -> &mut Self {
        if self.begin(name) {
            Object::write(self.output, &[], fill);
        }
        self
    }

    pub fn objects<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        mut fill: impl FnMut(T, &mut Object),
    ) -> &mut Self {
        if self.begin(name) {
            write_list(self.output, items, |item, output| {
                Object::write(output, &[], |object| fill(item, object));
            });
        }
        self
    }

    /// Writes the field's name, if the field is wanted.
    fn begin(&mut self, name: &str) -> bool {
        let is_wanted = self.columns.is_empty() || self.columns.iter().any(|it| it == name);
        if is_wanted {
            write_key(self.output, name);
        }
        is_wanted
    }
}

/// The most bytes that `text` can take as a JSON string, without its quotes.
pub fn escaped_size(text: &str) -> usize {
    let size = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    text.bytes().map(size).sum()
}

/// Writes a comma, unless what follows is the first in its list or object.
pub fn separate(output: &mut Vec<u8>) {
    if !matches!(output.last(), None | Some(b'[' | b'{')) {
        output.push(b',');
    }
}

pub fn write_key(output: &mut Vec<u8>, key: &str) {
    separate(output);
    key.write(output);
    output.push(b':');
}

fn write_list<T>(
    output: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    output.push(b'[');
    for item in items {
        separate(output);
        write(item, output);
    }
    output.push(b']');
}

/// Text that is JSON already.
pub struct Raw<'a>(pub &'a str);

impl ToJson for Raw<'_> {
    fn write(&self, output: &mut Vec<u8>) {
        output.extend_from_slice(self.0.as_bytes());
    }
}

macro_rules! by_serde {
    ($($kind:ty),*) => {$(
        impl ToJson for $kind {
            fn write(&self, output: &mut Vec<u8>) {
                serde_json::to_writer(output, self).expect("a vector takes all that is written");
            }
        }
    )*};
}

by_serde!(bool, u8, u16, u32, u64, usize, i64, f64, str, String, Vec<String>, serde_json::Value);

impl<T: ToJson + ?Sized> ToJson for &T {
    fn write(&self, output: &mut Vec<u8>) {
        (**self).write(output);
    }
}

impl<T: ToJson> ToJson for Option<T> {
    fn write(&self, output: &mut Vec<u8>) {
        match self {
            Some(value) => value.write(output),
            None => Raw("null").write(output),
        }
    }
}

impl ToJson for Name {
    fn write(&self, output: &mut Vec<u8>) {
        (**self).write(output);
    }
}

/// As a string, with U+FFFD for bytes that are not UTF-8.
impl ToJson for [u8] {
    fn write(&self, output: &mut Vec<u8>) {
        String::from_utf8_lossy(self).write(output);
    }
}

impl ToJson for TableBuf {
    fn write(&self, output: &mut Vec<u8>) {
        self.as_table().write(output);
    }
}

impl ToJson for Table<'_> {
    fn write(&self, output: &mut Vec<u8>) {
        Object::write(output, &[], |object| {
            self.iter().for_each(|(key, it)| _ = object.field(&String::from_utf8_lossy(key), it));
        });
    }
}

impl ToJson for Value<'_> {
    fn write(&self, output: &mut Vec<u8>) {
        match *self {
            Self::Boolean(boolean) => boolean.write(output),
            Self::Integer(integer, _) => integer.write(output),
            Self::Float(float) => f64::from(float).write(output),
            Self::Double(double) => double.write(output),
            Self::Decimal(places, digits) => {
                (f64::from(digits) / 10f64.powi(places.into())).write(output);
            }
            Self::Text(bytes) | Self::Bytes(bytes) => bytes.write(output),
            Self::Timestamp(seconds) => seconds.write(output),
            Self::Array(array) => write_list(output, array.iter(), |it, output| it.write(output)),
            Self::Table(table) => table.write(output),
            Self::Void => Raw("null").write(output),
        }
    }
}
