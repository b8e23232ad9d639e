//! Rewrites the ids of tool calls for a provider that would refuse them.
//!
//! An id is always rewritten the same way, so a provider's prompt cache still matches.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::Chat;
use crate::quirks::Quirk;

/// `id`, or a digest of it if the server limits the length or the characters of ids.
pub(super) fn fitted<'a>(chat: &Chat<'_>, id: &'a str) -> Cow<'a, str> {
    let is_nine = id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if (is_nine || !chat.has(Quirk::NineCharacterCallIds))
        && (id.len() <= 40 || !chat.has(Quirk::ShortCallIds))
    {
        return id.into();
    }
    // FNV-1a, which is the same in every build and on every replica.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = id.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    let digit = |place| char::from_digit((hash / 36_u64.pow(place) % 36) as u32, 36);
    (0..9).filter_map(digit).collect::<String>().into()
}

/// Other providers' ids have characters that Anthropic refuses, and some recur in later turns.
#[derive(Default)]
pub(super) struct UniqueIds {
    taken: HashSet<String>,
    /// What each of the caller's ids was last written as.
    latest: HashMap<String, String>,
}

impl UniqueIds {
    pub(super) fn of_call(&mut self, id: &str) -> String {
        let mut written = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        while written.is_empty() || self.taken.contains(&written) {
            written = format!("{written}_{}", self.taken.len());
        }
        self.taken.insert(written.clone());
        self.latest.insert(id.to_owned(), written.clone());
        written
    }

    pub(super) fn of_result(&self, id: &str) -> String {
        self.latest.get(id).map_or(id, String::as_str).to_owned()
    }
}
