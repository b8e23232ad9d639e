//! Ties tool results to their calls, and rewrites the ids for a provider that would refuse them.
//!
//! An id is always rewritten the same way, so a provider's prompt cache still matches.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet, VecDeque};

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

/// Finds the call that a result answers. `T` is what a dialect needs to know of that call.
///
/// Some servers use an id again in a later turn, or for several calls in one turn. So a result
/// belongs to the latest turn that has its id, and within that turn results take the calls in order.
pub(super) struct CallsById<'a, T> {
    turn: usize,
    calls: HashMap<&'a str, SameId<T>>,
}

/// The calls of one turn that share an id.
struct SameId<T> {
    turn: usize,
    /// The call that the next result answers. The last one stays here, for any surplus results.
    next: T,
    later: VecDeque<T>,
}

impl<'a, T: Clone> CallsById<'a, T> {
    pub(super) fn new() -> Self {
        Self {
            turn: 0,
            calls: HashMap::new(),
        }
    }

    pub(super) fn start_turn(&mut self) {
        self.turn += 1;
    }

    pub(super) fn add(&mut self, id: &'a str, call: T) {
        let turn = self.turn;
        match self.calls.get_mut(id) {
            Some(same) if same.turn == turn => same.later.push_back(call),
            _ => {
                let (next, later) = (call, VecDeque::new());
                self.calls.insert(id, SameId { turn, next, later });
            }
        }
    }

    /// The call that the next result with this id answers.
    pub(super) fn answer(&mut self, id: &str) -> Option<T> {
        let same = self.calls.get_mut(id)?;
        Some(match same.later.pop_front() {
            Some(following) => std::mem::replace(&mut same.next, following),
            None => same.next.clone(),
        })
    }
}

/// Ids for Anthropic, which refuses one that recurs or has more than letters, digits, `_` and `-`.
pub(super) struct UniqueIds<'a> {
    taken: HashSet<String>,
    written: CallsById<'a, String>,
}

impl<'a> UniqueIds<'a> {
    pub(super) fn new() -> Self {
        Self {
            taken: HashSet::new(),
            written: CallsById::new(),
        }
    }

    pub(super) fn start_turn(&mut self) {
        self.written.start_turn();
    }

    pub(super) fn of_call(&mut self, id: &'a str) -> String {
        let mut written = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        while written.is_empty() || self.taken.contains(&written) {
            written = format!("{written}_{}", self.taken.len());
        }
        self.taken.insert(written.clone());
        self.written.add(id, written.clone());
        written
    }

    pub(super) fn of_result(&mut self, id: &str) -> String {
        self.written.answer(id).unwrap_or_else(|| id.to_owned())
    }
}
