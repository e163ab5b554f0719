//! A WebSocket as a stream of bytes, once its HTTP handshake is over.
//!
//! MQTT and STOMP delimit their own packets, so message boundaries mean nothing here. Payloads are
//! unmasked where they were read and passed on as they arrive: no frame is ever held whole, and so
//! no declared size can claim memory.

use std::io::{self, Cursor, ErrorKind, IoSlice};

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::stream::Stream;

const MAX_CONTROL_SIZE: u64 = 125;

pub struct WebSocket {
    pub inner: Stream,
    /// The frame that is arriving, once its header has.
    incoming: Option<Incoming>,
    /// The start of a header, or the payload so far of a control frame.
    partial: Vec<u8>,
    /// Whether the last data frame said that its message goes on.
    is_mid_message: bool,
    /// Why nothing more is read.
    ended: Option<CloseCode>,
    /// The rest of a header, or of a control frame, that is being sent.
    unsent: Vec<u8>,
    /// How much payload the data frame that is being sent still lacks.
    payload_due: usize,
    /// The payload of the latest ping that is not yet answered.
    ping: Option<Vec<u8>>,
}

struct Incoming {
    opcode: OpCode,
    /// Rotated so that its first byte applies to the next byte of payload.
    mask: [u8; 4],
    missing: u64,
}

impl WebSocket {
    pub fn new(inner: Stream) -> Self {
        Self {
            inner,
            incoming: None,
            partial: Vec::new(),
            is_mid_message: false,
            ended: None,
            unsent: Vec::new(),
            payload_due: 0,
            ping: None,
        }
    }

    /// Like [`Stream::read`]. A read that brings no payload counts as interrupted.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        if self.ended.is_some() {
            return Ok((0, false));
        }
        let carried = if self.incoming.is_none() { self.partial.len() } else { 0 };
        let (count, is_more) = self.inner.read(&mut buffer[carried..])?;
        if count == 0 {
            return Ok((0, false));
        }
        buffer[..carried].copy_from_slice(&self.partial[..carried]);
        self.partial.drain(..carried);
        let decoded = self.decode(&mut buffer[..carried + count]);
        let size = decoded.inspect_err(|_| self.ended = Some(CloseCode::Protocol))?;
        _ = self.write_control(); // What cannot go now goes before the next data frame.
        match size {
            0 if self.ended.is_some() => Ok((0, false)),
            0 => Err(if is_more { ErrorKind::Interrupted } else { ErrorKind::WouldBlock }.into()),
            _ => Ok((size, is_more || self.ended.is_some())),
        }
    }

    /// Sends the bytes in binary frames. Returns how many of them went; the caller must offer the
    /// rest again.
    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        if self.payload_due == 0 {
            self.write_control()?;
            self.payload_due = slices.iter().map(|slice| slice.len()).sum();
            self.begin_frame(OpCode::Data(Data::Binary), self.payload_due);
        }
        let mut room = self.payload_due;
        let payload = slices.iter().map(|slice| {
            let part = &slice[..slice.len().min(room)];
            room -= part.len();
            part
        });
        let parts = [&self.unsent[..]].into_iter().chain(payload).filter(|part| !part.is_empty());
        let written = self.inner.write(&parts.map(IoSlice::new).collect::<Vec<_>>())?;
        let of_header = self.unsent.drain(..written.min(self.unsent.len())).count();
        self.payload_due -= written - of_header;
        Ok(written - of_header)
    }

    /// Moves the payload of the data frames in `bytes` to its front, and returns its size.
    fn decode(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let (mut at, mut size) = (0, 0);
        while at < bytes.len() && self.ended.is_none() {
            if self.incoming.is_none() {
                let mut cursor = Cursor::new(&bytes[at..]);
                let Some((header, length)) = FrameHeader::parse(&mut cursor).map_err(invalid)?
                else {
                    self.partial.extend_from_slice(&bytes[at..]);
                    break;
                };
                at += cursor.position() as usize;
                self.incoming = Some(self.check(header, length)?);
            }
            let Some(frame) = &mut self.incoming else { break };
            let end = at + frame.missing.min((bytes.len() - at) as u64) as usize;
            frame.unmask(&mut bytes[at..end]);
            if let OpCode::Data(_) = frame.opcode {
                bytes.copy_within(at..end, size);
                size += end - at;
            } else {
                self.partial.extend_from_slice(&bytes[at..end]);
            }
            at = end;
            match self.incoming.take_if(|frame| frame.missing == 0).map(|frame| frame.opcode) {
                Some(OpCode::Control(Control::Close)) => self.ended = Some(CloseCode::Normal),
                Some(OpCode::Control(Control::Ping)) => self.ping = Some(self.partial.split_off(0)),
                Some(_) => self.partial.clear(),
                None => {}
            }
        }
        Ok(size)
    }

    fn check(&mut self, header: FrameHeader, length: u64) -> io::Result<Incoming> {
        let FrameHeader { is_final, rsv1, rsv2, rsv3, opcode, mask } = header;
        if rsv1 || rsv2 || rsv3 {
            return Err(invalid("a reserved bit is set"));
        }
        match opcode {
            OpCode::Data(kind) if (kind == Data::Continue) == self.is_mid_message => {
                self.is_mid_message = !is_final;
            }
            OpCode::Data(_) => return Err(invalid("the fragments of a message are out of order")),
            OpCode::Control(_) if is_final && length <= MAX_CONTROL_SIZE => {}
            OpCode::Control(_) => return Err(invalid("a control frame is fragmented or too long")),
        }
        let mask = mask.ok_or_else(|| invalid("a client's frame must be masked"))?;
        Ok(Incoming { opcode, mask, missing: length })
    }

    fn begin_frame(&mut self, opcode: OpCode, size: usize) {
        let header = FrameHeader { opcode, ..FrameHeader::default() };
        _ = header.format(size as u64, &mut self.unsent); // Writing to a vector cannot fail.
    }

    /// Sends the control frames that are due, unless a data frame is half sent.
    fn write_control(&mut self) -> io::Result<()> {
        while self.payload_due == 0 && (!self.unsent.is_empty() || self.ping.is_some()) {
            if let Some(payload) = self.ping.take_if(|_| self.unsent.is_empty()) {
                self.begin_frame(OpCode::Control(Control::Pong), payload.len());
                self.unsent.extend(payload);
            }
            let written = self.inner.write(&[IoSlice::new(&self.unsent)])?;
            self.unsent.drain(..written);
        }
        Ok(())
    }
}

/// Sends a close frame if the socket takes it at once. Without one a browser reports an error.
impl Drop for WebSocket {
    fn drop(&mut self) {
        let code = u16::from(self.ended.unwrap_or(CloseCode::Normal));
        self.begin_frame(OpCode::Control(Control::Close), size_of::<u16>());
        self.unsent.extend(code.to_be_bytes());
        self.ping = None;
        _ = self.write_control();
    }
}

impl Incoming {
    fn unmask(&mut self, payload: &mut [u8]) {
        for word in payload.chunks_mut(4) {
            word.iter_mut().zip(self.mask).for_each(|(byte, mask)| *byte ^= mask);
        }
        self.mask.rotate_left(payload.len() % 4);
        self.missing -= payload.len() as u64;
    }
}

fn invalid(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("bad WebSocket frame: {cause}"))
}
