//! The format on disk: file names, frames and statements. `docs/storage.md` describes them.
//!
//! Nothing here trusts its input: any bytes decode either to a value or to `None`.

mod frame;
mod name;
mod statement;

pub use frame::{DATA_OVERHEAD, FRAME_HEADER, Frame, Place};
pub use name::{Latest, Marker, Name};
pub use statement::{PageState, Statement};

/// Format 2 only adds to format 1, so an upgrade rewrites nothing.
pub const VERSION: u64 = 2;

/// Takes `N` bytes off the front of `bytes`.
fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
