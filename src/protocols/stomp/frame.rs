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

use memchr::{memchr, memchr_iter};

use super::error::Error;

/// The most bytes in a frame's command and headers together.
pub const MAX_HEAD_SIZE: usize = 64 << 10;

/// A view of a frame in the input.
#[derive(Debug)]
pub struct Frame<'a> {
    pub command: &'a str,
    /// Names and values. Only those that had escapes in them are copies.
    pub headers: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub body: &'a [u8],
    /// The whole frame.
    pub bytes: &'a [u8],
}

impl Frame<'_> {
    /// If a header is repeated, the first one counts.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    /// Roughly the work of reading it, in the steps of the broker's work budget.
    pub fn cost(&self) -> usize {
        4 + (self.bytes.len() - self.body.len()) / 16
    }

    /// A header that must be a number, if it is there.
    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        self.header(name).map(|value| parse_number(name, value)).transpose()
    }

    /// A header that must be `true` or `false`, if it is there.
    pub fn flag(&self, name: &str) -> Result<Option<bool>, Error> {
        match self.header(name) {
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

        let (frame, body_start) = parse_head(&input[..zero])?;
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

/// A frame with its command and headers, and the offset after the empty line that ends them.
fn parse_head(input: &[u8]) -> Result<(Frame<'_>, usize), Error> {
    let size = head_size(&input[..input.len().min(MAX_HEAD_SIZE)]).ok_or_else(|| {
        Error::malformed(match input.len() > MAX_HEAD_SIZE {
            true => format!("no empty line ends the headers within {MAX_HEAD_SIZE} bytes"),
            false => "the frame needs an empty line after its command and headers".into(),
        })
    })?;
    let head = str::from_utf8(&input[..size])
        .map_err(|_| Error::malformed("the headers are not UTF-8".into()))?;
    let has_escapes = memchr(b'\\', head.as_bytes()).is_some();
    let text = |text| if has_escapes { unescape(text) } else { Ok(Cow::from(text)) };
    let mut line_start = 0;
    let mut lines = memchr_iter(b'\n', head.as_bytes()).map(|end| {
        let line = &head[std::mem::replace(&mut line_start, end + 1)..end];
        line.strip_suffix('\r').unwrap_or(line)
    });
    let (command, mut headers) = (lines.next().unwrap_or_default(), Vec::with_capacity(8));
    for line in lines.take_while(|line| !line.is_empty()) {
        let colon = line.bytes().position(|byte| byte == b':');
        let colon = colon
            .ok_or_else(|| Error::malformed(format!("the header line {line:?} has no colon")))?;
        headers.push((text(&line[..colon])?, text(&line[colon + 1..])?));
    }
    Ok((Frame { command, headers, body: &[], bytes: &[] }, size))
}

/// The offset after the first empty line.
fn head_size(input: &[u8]) -> Option<usize> {
    memchr_iter(b'\n', input).find_map(|line_end| match input[line_end + 1..] {
        [b'\n', ..] => Some(line_end + 2),
        [b'\r', b'\n', ..] => Some(line_end + 3),
        _ => None,
    })
}

fn unescape(text: &str) -> Result<Cow<'_, str>, Error> {
    let (mut plain, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => match characters.next() {
                Some('\\') => '\\',
                Some('c') => ':',
                Some('n') => '\n',
                Some('r') => '\r',
                _ => {
                    return Err(Error::malformed(
                        r"a header has an escape other than \\, \c, \n and \r".into(),
                    ));
                }
            },
            other => other,
        });
    }
    Ok(plain.into())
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

    pub fn number(&mut self, name: impl AsRef<[u8]>, value: impl itoa::Integer) -> &mut Self {
        self.header(name, "").append_number(value)
    }

    /// Adds text to the value of the last header.
    pub fn append(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let text = text.as_ref();
        // Unlike `any`, a fold does not stop early, so the compiler tests many bytes at a time.
        if !text
            .iter()
            .fold(false, |found, byte| found | matches!(byte, b'\\' | b':' | b'\n' | b'\r' | 0))
        {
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

    pub fn append_number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.0.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self
    }

    /// Ends the headers. The caller appends a body of `size` bytes, and then [`FRAME_END`].
    pub fn start_body(&mut self, size: usize) {
        if size > 0 {
            self.number("content-length", size);
        }
        self.0.extend_from_slice(b"\n\n");
    }

    pub fn finish(&mut self, body: &[u8]) {
        self.start_body(body.len());
        self.0.extend_from_slice(body);
        self.0.extend_from_slice(FRAME_END);
    }
}
