//! What an answer has cost when its provider has not said.
//!
//! Most providers state usage in a stream's last event, but bill for what they wrote before a stream
//! was dropped or cut. So the reader counts the content that has come since output was last stated.
//! Four bytes make about a token in any script, and no piece of a stream is less than one.
//!
//! Reasoning that a stream neither shows nor states is taken to be as long as the caller expects.
//!
//! Say Anthropic opens with 900 tokens in and 1 out, and 35 pieces with 180 bytes follow before the
//! caller hangs up. The estimate is 900 in and 1 + 45 out.

use tower_ai_core::Usage;

use crate::Price;
use crate::tokens::tokens_written;

#[derive(Default)]
pub(crate) struct Unbilled {
    bytes: u64,
    pub(super) pieces: u64,
    pub(super) shows_reasoning: bool,
    /// What to take the prompt and the reasoning for, if the provider never says.
    pub(crate) expected: Usage,
    /// What the provider seems to charge, if it states costs and no price is set.
    pub(crate) price: Option<Price>,
}

impl Unbilled {
    pub(crate) fn add(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes as u64);
        self.pieces += u64::from(bytes > 0);
    }

    pub(super) fn clear(&mut self) {
        (self.bytes, self.pieces) = (0, 0);
    }

    pub(super) fn tokens(&self) -> u64 {
        tokens_written(self.bytes).max(self.pieces)
    }
}
