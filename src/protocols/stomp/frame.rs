//! STOMP's frames. Each is text that a person can type:
//!
//! ```text
//! SEND
//! destination:/queue/jobs
//!
//! resize photo 7^@
//! ```
//! A command, headers, an empty line, a body, and a zero byte. A body that contains zero bytes
//! needs a `content-length` header. Line ends between frames are heart-beats.

use std::borrow::Cow;
use std::io::Write;

use memchr::{memchr, memchr_iter};

use super::error::Error;

/// The most bytes in a frame's command and headers together.
pub const MAX_HEAD_SIZE: usize = 64 << 10;

/// A view of a frame in the input.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub command: &'a str,
    /// The header lines, already checked, with their escapes still in them.
    headers: &'a str,
    pub body: &'a [u8],
    /// The whole frame.
    pub bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> + use<'a> {
        split_headers(self.headers).map(|(name, value)| (unescape(name), unescape(value)))
    }

    /// If a header is repeated, the first one counts.
    pub fn header(&self, name: &str) -> Option<Cow<'a, str>> {
        let value = |line: &'a str| line.strip_prefix(name)?.strip_prefix(':');
        self.headers.lines().find_map(value).map(unescape)
    }

    /// Roughly the work of reading it, in the steps of the broker's budget.
    pub fn cost(&self) -> usize {
        4 + self.headers.len() / 8
    }

    /// A header that must be a number, if it is there.
    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        self.header(name).map(|value| parse_number(name, &value)).transpose()
    }

    /// A header that must be `true` or `false`, if it is there.
    pub fn flag(&self, name: &str) -> Result<Option<bool>, Error> {
        match self.header(name).as_deref() {
            None => Ok(None),
            Some("true" | "True") => Ok(Some(true)),
            Some("false" | "False") => Ok(Some(false)),
            Some(other) => Err(Error::invalid_header(name, other, "true or false")),
        }
    }
}

pub fn parse_number<T: std::str::FromStr>(name: &str, value: &str) -> Result<T, Error> {
    value.trim().parse().map_err(|_| Error::invalid_header(name, value, "a whole number in range"))
}

/// How many bytes of heart-beats are at the front of `input`.
pub fn count_heart_beats(input: &[u8]) -> usize {
    input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()
}

/// Finds frames in a connection's input. It remembers how far it has searched, so that a frame
/// which arrives in many pieces is not read again from its start for each piece.
#[derive(Default)]
pub struct Decoder {
    /// The current frame's closing zero byte is known not to come before this offset.
    earliest_end: usize,
}

impl Decoder {
    /// The frame at the front of `input`, or `None` if it has not all arrived. In that case the
    /// next call must be given the same bytes again, and whatever has followed them.
    pub fn decode<'a>(
        &mut self,
        input: &'a [u8],
        max_size: usize,
    ) -> Result<Option<Frame<'a>>, Error> {
        let too_large = || Error::malformed(format!("the frame is larger than {max_size} bytes"));
        let input = &input[..input.len().min(max_size)];
        let unsearched = input.get(self.earliest_end..).unwrap_or_default();
        let Some(zero) = memchr(0, unsearched).map(|offset| self.earliest_end + offset) else {
            self.earliest_end = self.earliest_end.max(input.len());
            return if input.len() == max_size { Err(too_large()) } else { Ok(None) };
        };

        let (head, body_start) = split_head(&input[..zero])?;
        let (command, headers) = head.split_once('\n').unwrap_or((head, ""));
        check_headers(headers)?;
        let command = command.trim_end_matches('\r');
        let frame = Frame { command, headers, body: &[], bytes: &[] };
        let end = match frame.number::<usize>("content-length").map_err(Error::into_fatal)? {
            Some(length) => body_start.saturating_add(length),
            None => zero,
        };
        match input.get(end) {
            Some(0) => {
                self.earliest_end = 0;
                Ok(Some(Frame { body: &input[body_start..end], bytes: &input[..=end], ..frame }))
            }
            None if end >= max_size => Err(too_large()),
            None => {
                self.earliest_end = end;
                Ok(None)
            }
            Some(_) => Err(Error::malformed("the body is longer than its content-length".into())),
        }
    }
}

/// The command and headers, and the offset after the empty line that ends them.
fn split_head(frame: &[u8]) -> Result<(&str, usize), Error> {
    let searched = &frame[..frame.len().min(MAX_HEAD_SIZE)];
    for line_end in memchr_iter(b'\n', searched) {
        let body_start = match searched[line_end + 1..] {
            [b'\n', ..] => line_end + 2,
            [b'\r', b'\n', ..] => line_end + 3,
            _ => continue,
        };
        return match str::from_utf8(&frame[..=line_end]) {
            Ok(head) => Ok((head, body_start)),
            Err(_) => Err(Error::malformed("the headers are not UTF-8".into())),
        };
    }
    Err(Error::malformed(format!("no empty line ends the headers within {MAX_HEAD_SIZE} bytes")))
}

fn split_headers(headers: &str) -> impl Iterator<Item = (&str, &str)> {
    headers.lines().filter_map(|line| line.split_once(':'))
}

fn check_headers(headers: &str) -> Result<(), Error> {
    if let Some(line) = headers.lines().find(|line| !line.contains(':')) {
        return Err(Error::malformed(format!("the header line {line:?} has no colon")));
    }
    let mut rest = headers;
    while let Some((_, escaped)) = rest.split_once('\\') {
        rest = escaped.strip_prefix(['\\', 'c', 'n', 'r']).ok_or_else(|| {
            Error::malformed(r"a header has an escape other than \\, \c, \n and \r".into())
        })?;
    }
    Ok(())
}

fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let pieces = text.split(r"\\");
    let pieces = pieces.map(|piece| piece.replace(r"\c", ":").replace(r"\n", "\n"));
    pieces.map(|piece| piece.replace(r"\r", "\r")).collect::<Vec<_>>().join(r"\").into()
}

/// Appends a frame to a buffer: the command, then each header, then `finish` or `start_body`.
pub struct FrameWriter<'a>(&'a mut Vec<u8>);

/// What follows a body. The line end is there for people who read frames in a terminal.
pub const FRAME_END: &[u8] = b"\0\n";

impl<'a> FrameWriter<'a> {
    pub fn new(buffer: &'a mut Vec<u8>, command: impl AsRef<[u8]>) -> Self {
        buffer.extend_from_slice(command.as_ref());
        Self(buffer)
    }

    pub fn header(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.0.push(b'\n');
        self.append(name).0.push(b':');
        self.append(value)
    }

    pub fn number(&mut self, name: impl AsRef<[u8]>, value: impl Into<i128>) -> &mut Self {
        self.header(name, "").append_number(value)
    }

    /// Adds text to the value of the last header.
    pub fn append(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let text = text.as_ref();
        if !text.iter().any(|byte| matches!(byte, b'\\' | b':' | b'\n' | b'\r' | 0)) {
            self.0.extend_from_slice(text);
            return self;
        }
        for &byte in text {
            match byte {
                b'\\' => self.0.extend_from_slice(br"\\"),
                b':' => self.0.extend_from_slice(br"\c"),
                b'\n' => self.0.extend_from_slice(br"\n"),
                b'\r' => self.0.extend_from_slice(br"\r"),
                // STOMP has no escape for a zero byte, and clients would end the frame at one.
                0 => self.0.extend_from_slice("\u{fffd}".as_bytes()),
                _ => self.0.push(byte),
            }
        }
        self
    }

    pub fn append_number(&mut self, number: impl Into<i128>) -> &mut Self {
        write!(self.0, "{}", number.into()).expect("a vector takes any bytes");
        self
    }

    /// Ends the headers. The caller appends a body of `size` bytes, and then [`FRAME_END`].
    pub fn start_body(&mut self, size: usize) {
        if size > 0 {
            self.number("content-length", size as u64);
        }
        self.0.extend_from_slice(b"\n\n");
    }

    pub fn finish(&mut self, body: &[u8]) {
        self.start_body(body.len());
        self.0.extend_from_slice(body);
        self.0.extend_from_slice(FRAME_END);
    }
}
