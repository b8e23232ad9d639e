//! Tells where one tool call ends and the next begins.
//!
//! In the standard, a call's pieces share an `index`, and the first has its id and name. Real
//! servers also give every call index 0, or none; raise the index with each piece; and repeat the
//! id and the name on every piece. So a piece goes by its id if it can, and then by its index.
//!
//! A piece with a name and no id is the hard case. It starts a new call if the call at its index has
//! another name, or if that call's arguments end in `}` and its own could be a beginning. So at one
//! index, `tide {"a":` then `tide 1}` is one call, and `tide {"a":1}` then `tide {"a":2}` is two.
//!
//! A *slot* is the provider's index. The index that we hand on counts the calls from 0.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tower_ai_core::Verdict;

use super::open_call::OpenCall;
use super::reader::{Piece, Reader, ReplyFault};
use crate::{Delta, ToolCall, ToolCallDelta};

const MAX_TOOL_CALLS: usize = 4096;

/// Starts the id that we give to a tool call that came without one.
pub(crate) const INVENTED_ID: &str = "call_local_";

fn hash(text: &str) -> Option<u64> {
    (!text.is_empty()).then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(text))
}

impl Reader {
    /// The latest call to which the provider gave this index.
    pub(crate) fn call_in(&self, slot: Option<u64>) -> Option<&OpenCall> {
        self.calls.iter().rfind(|call| call.slot == slot)
    }

    pub(crate) fn call_with(&self, id: &str) -> Option<&OpenCall> {
        self.calls
            .iter()
            .rfind(|call| Some(call.id_hash) == hash(id))
    }

    pub(crate) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// The call that `piece` continues, if any.
    fn continued(&self, slot: Option<u64>, piece: &ToolCall) -> Option<usize> {
        let (id, name) = (hash(&piece.id), hash(&piece.name));
        let find = |test: &dyn Fn(&OpenCall) -> bool| self.calls.iter().rposition(test);
        let in_slot = |call: &OpenCall| call.slot == slot;
        let has_id = |call: &OpenCall| Some(call.id_hash) == id;
        if name.is_none() {
            // With no name it starts no call, unless it brings a new id to a new index.
            let last = self.calls.len().checked_sub(1).filter(|_| id.is_none());
            return find(&|call| has_id(call) && in_slot(call))
                .or_else(|| find(&has_id))
                .or_else(|| find(&in_slot))
                .or(last);
        }
        let may_open = piece.arguments.is_empty() || piece.arguments.starts_with('{');
        let same_name = |call: &OpenCall| call.name_hash.is_none() || call.name_hash == name;
        if id.is_some() {
            return find(&|call| has_id(call) && in_slot(call))
                .or_else(|| find(&|call| has_id(call) && same_name(call) && !call.looks_closed));
        }
        find(&in_slot).filter(|&at| {
            let call = &self.calls[at];
            same_name(call) && !(call.looks_closed && may_open)
        })
    }

    /// Adds to a call, or starts one. A call that is `whole` continues no other.
    pub(crate) fn tool_call(
        &mut self,
        slot: Option<u64>,
        mut piece: ToolCall,
        whole: bool,
    ) -> Result<(), ReplyFault> {
        self.content();
        self.unbilled.add(piece.name.len() + piece.arguments.len());
        if self.choice > 0 {
            return Ok(());
        }
        let continued = (!whole).then(|| self.continued(slot, &piece)).flatten();
        let index = continued.unwrap_or(self.calls.len());
        if continued.is_some() {
            piece.id.clear();
        } else if index == MAX_TOOL_CALLS {
            let reason = format!("more than {MAX_TOOL_CALLS} tool calls");
            return Err(ReplyFault::Stopped(Verdict::Transient, reason));
        } else {
            if piece.id.is_empty() {
                piece.id = format!("{INVENTED_ID}{:016x}", fastrand::u64(..));
            }
            self.calls.push(OpenCall {
                slot,
                id_hash: hash(&piece.id).unwrap_or_default(),
                name_hash: None,
                has_arguments: false,
                looks_closed: false,
                has_label: false,
            });
        }

        let call = &mut self.calls[index];
        call.slot = slot;
        match call.name_hash {
            Some(_) => piece.name.clear(),
            None => call.name_hash = hash(&piece.name),
        }
        if !piece.arguments.trim_end().is_empty() {
            call.has_arguments = true;
            call.looks_closed = piece.arguments.trim_end().ends_with('}');
        }
        // A new call carries the reasoning that came before it. Any `extra_content` of the
        // provider's is labelled too, so that it goes back to no other.
        let is_owed = continued.is_none() && (self.keeper.owes_label || self.keeper.has_blocks());
        if !call.has_label && (is_owed || !piece.extra.is_null()) {
            self.keeper.label(&mut piece.extra);
            (call.has_label, self.keeper.owes_label) = (true, false);
        }
        let call = Box::new(piece);
        self.pieces
            .push_back(Piece::Delta(Delta::ToolCall(ToolCallDelta { index, call })));
        Ok(())
    }

    /// Adds to the arguments of the call in `slot`.
    pub(crate) fn more_arguments(
        &mut self,
        slot: Option<u64>,
        more: &str,
    ) -> Result<(), ReplyFault> {
        self.tool_call(slot, ToolCall::new("", "", more), false)
    }
}
