//! Finding a request's body in the input, whether it has a `Content-Length` or comes in chunks.

use httparse::Status;

use super::http::{Failure, Request};

/// The longest line that gives a chunk's size, or a trailer field.
const MAX_LINE: usize = 4096;

/// What comes next in the input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BodyReader {
    /// This many more bytes of a body with a `Content-Length`.
    Sized(u64),
    ChunkSize,
    /// This many more bytes of a chunk.
    ChunkData(u64),
    /// The line break after a chunk.
    ChunkEnd,
    /// Header lines after the last chunk, which are ignored, up to an empty line.
    Trailer,
}

impl BodyReader {
    pub const DONE: Self = Self::Sized(0);

    /// Refuses a request whose end is ambiguous, since a proxy might find a different end.
    pub fn new(request: &Request) -> Result<Self, Failure> {
        let lengths: Vec<_> = request.headers("content-length").collect();
        let encodings: Vec<_> = request.headers("transfer-encoding").collect();
        let bad_length = || Failure::bad("Content-Length must be one number");
        match (&lengths[..], &encodings[..]) {
            ([], []) => Ok(Self::DONE),
            ([length], []) => length.parse().map(Self::Sized).map_err(|_| bad_length()),
            (_, []) => Err(bad_length()),
            ([], [encoding]) if encoding.eq_ignore_ascii_case("chunked") => Ok(Self::ChunkSize),
            ([], _) => {
                Err(Failure::new(501, "not_implemented", "Transfer-Encoding must be chunked"))
            }
            _ => Err(Failure::bad("give Content-Length or Transfer-Encoding, not both")),
        }
    }

    /// How many more bytes of body the client has announced so far.
    pub fn announced(self) -> u64 {
        if let Self::Sized(size) | Self::ChunkData(size) = self { size } else { 0 }
    }

    /// Takes the next part off the front of `input`, and returns the bytes of body in it, which
    /// may be none. Returns `None` if the body is complete or more input is needed.
    pub fn read<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Failure> {
        if let Self::Sized(missing) | Self::ChunkData(missing) = self {
            let (data, rest) = input.split_at((*missing).min(input.len() as u64) as usize);
            (*missing, *input) = (*missing - data.len() as u64, rest);
            if *self == Self::ChunkData(0) {
                *self = Self::ChunkEnd;
            }
            return Ok(Some(data).filter(|data| !data.is_empty()));
        }
        let Some(line) = take_line(input)? else { return Ok(None) };
        *self = match (*self, line) {
            (Self::ChunkEnd, b"\r\n") => Self::ChunkSize,
            (Self::Trailer, b"\r\n") => Self::DONE,
            (Self::Trailer, _) => Self::Trailer,
            (Self::ChunkSize, [b'0'..=b'9' | b'a'..=b'f' | b'A'..=b'F', ..]) => {
                match httparse::parse_chunk_size(line) {
                    Ok(Status::Complete((_, 0))) => Self::Trailer,
                    Ok(Status::Complete((_, size))) => Self::ChunkData(size),
                    _ => return Err(malformed()),
                }
            }
            _ => return Err(malformed()),
        };
        Ok(Some(&[]))
    }
}

fn take_line<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Failure> {
    match input.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
        Some(end) => Ok(input.split_off(..=end)),
        None if input.len() < MAX_LINE => Ok(None),
        None => Err(malformed()),
    }
}

fn malformed() -> Failure {
    Failure::bad("the body is not valid chunked encoding")
}
