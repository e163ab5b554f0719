//! Unguessable bytes from a seed, so that the same seed replays the same run.

use sha2::{Digest, Sha256};

/// SHA-256 of the seed and a counter. For names, salts and seeded tests; not for a hot path.
#[derive(Clone)]
pub struct Random {
    seed: [u8; 32],
    counter: u64,
}

impl Random {
    pub fn new(seed: [u8; 32]) -> Self {
        Self { seed, counter: 0 }
    }

    pub fn bytes(&mut self) -> [u8; 32] {
        self.counter += 1;
        Sha256::new_with_prefix(self.seed)
            .chain_update(self.counter.to_be_bytes())
            .finalize()
            .into()
    }

    /// From 0 up to, but not including, 1.
    pub fn fraction(&mut self) -> f64 {
        let [a, b, c, d, ..] = self.bytes();
        f64::from(u32::from_le_bytes([a, b, c, d])) / (f64::from(u32::MAX) + 1.0)
    }

    /// 22 characters that are safe in a URL, as in `amq.gen-…` and `amq.ctag-…`.
    pub fn text(&mut self) -> String {
        use base64::Engine;
        base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(&self.bytes()[..16])
    }
}
