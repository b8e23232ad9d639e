//! An answer for a server to send on, to a caller who does not speak chat.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::Stream;
use serde_json::{Map, Value};
use tower_ai_core::{Error, opaque_debug};

use super::{ChatStream, Delta, ToolCallDelta};
use crate::read::reader::Piece;
use crate::reasoning::{MAX_STATE_BYTES, merge};
use crate::tokens::json_size;

/// A piece of a [`Relay`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Relayed {
    /// Server-sent events as they came, in the API of a [native](crate::ChatRequest::native) request.
    /// A relay that gives one gives nothing else.
    Events(Bytes),
    /// More of the visible text.
    Text(String),
    /// More of a refusal.
    Refusal(String),
    /// More of the model's reasoning.
    Reasoning(String),
    /// The start of a tool call, or more of its arguments.
    ToolCall(ToolCallDelta),
    /// What the provider wants back with the results of its calls. It comes before a call or at the
    /// end, and replaces what came earlier under the same names.
    State {
        /// Fields of the assistant's message.
        message: Map<String, Value>,
        /// The `extra_content` of calls, by their index.
        calls: BTreeMap<usize, Value>,
    },
}

impl Relayed {
    /// What a translated reply's signature or encrypted content must start with, and its reasoning's
    /// id after `rs_`. Reasoning with this mark is kept from providers of that API.
    pub const MARK: &str = "towerai";
}

/// A [`ChatStream`] with all that is needed to write it in another API.
#[must_use = "streams do nothing unless polled"]
pub struct Relay {
    stream: ChatStream,
    is_native: bool,
    is_refusing: bool,
    calls_begun: usize,
    message: Map<String, Value>,
    has_new_message: bool,
    calls: BTreeMap<usize, Value>,
    state_bytes: usize,
    /// A call that waits behind the state that came before it.
    next: Option<Relayed>,
}

opaque_debug!(Relay);

impl ChatStream {
    /// The stream for a server to send on in the API of its [native](crate::ChatRequest::native) request.
    pub fn into_relay(mut self) -> Relay {
        self.restarts = false;
        Relay {
            stream: self,
            is_native: false,
            is_refusing: false,
            calls_begun: 0,
            message: Map::new(),
            has_new_message: false,
            calls: BTreeMap::new(),
            state_bytes: 0,
            next: None,
        }
    }
}

impl Relay {
    /// The stream, which knows its usage and finish reason once it has ended.
    pub fn get_ref(&self) -> &ChatStream {
        &self.stream
    }

    fn take_in(&mut self, piece: Piece) -> Option<Relayed> {
        match piece {
            Piece::Event(bytes) => {
                self.is_native = true;
                return Some(Relayed::Events(bytes));
            }
            _ if self.is_native => {}
            Piece::Delta(Delta::Text(text)) if self.is_refusing => {
                return Some(Relayed::Refusal(text));
            }
            Piece::Delta(Delta::Text(text)) => return Some(Relayed::Text(text)),
            Piece::Delta(Delta::Reasoning(text)) => {
                if let Some(field) = self
                    .stream
                    .reasoning_field()
                    .filter(|_| self.fits(text.len()))
                {
                    match self.message.entry(field).or_insert(Value::Null) {
                        Value::String(so_far) => so_far.push_str(&text),
                        other => *other = text.clone().into(),
                    }
                    self.has_new_message = true;
                }
                return Some(Relayed::Reasoning(text));
            }
            Piece::Delta(Delta::ToolCall(piece)) => return self.take_in_call(piece),
            Piece::State(state) if self.fits(state.values().map(json_size).sum()) => {
                for (name, more) in state {
                    merge(self.message.entry(name).or_insert(Value::Null), more);
                }
                self.has_new_message = true;
            }
            Piece::Refusal => self.is_refusing = true,
            Piece::State(_) | Piece::Chunk { .. } | Piece::Delta(Delta::Discard) => {}
        }
        None
    }

    fn take_in_call(&mut self, mut piece: ToolCallDelta) -> Option<Relayed> {
        let extra = piece.call.extra.take();
        if !extra.is_null() && self.fits(json_size(&extra)) {
            merge(self.calls.entry(piece.index).or_default(), extra);
        }
        let is_new = piece.index >= self.calls_begun;
        self.calls_begun = self.calls_begun.max(piece.index + 1);
        self.next = Some(Relayed::ToolCall(piece));
        let state = is_new.then(|| self.new_state()).flatten();
        state.or_else(|| self.next.take())
    }

    /// Past the limit nothing more is kept, and the loop goes on without it.
    fn fits(&mut self, bytes: usize) -> bool {
        self.state_bytes = self.state_bytes.saturating_add(bytes);
        self.state_bytes <= MAX_STATE_BYTES
    }

    fn new_state(&mut self) -> Option<Relayed> {
        let has_new_message = replace(&mut self.has_new_message, false);
        let is_wanted = self.calls_begun > 0 && self.state_bytes <= MAX_STATE_BYTES;
        (is_wanted && (has_new_message || !self.calls.is_empty())).then(|| Relayed::State {
            message: match has_new_message {
                true => self.message.clone(),
                false => Map::new(),
            },
            calls: take(&mut self.calls),
        })
    }
}

impl Stream for Relay {
    type Item = Result<Relayed, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let mut next = this.next.take();
        while next.is_none() {
            next = match ready!(this.stream.poll_piece(cx)) {
                Some(Ok(piece)) => this.take_in(piece),
                Some(Err(error)) => {
                    this.calls_begun = 0;
                    return Poll::Ready(Some(Err(error)));
                }
                None => return Poll::Ready(this.new_state().map(Ok)),
            };
        }
        Poll::Ready(next.map(Ok))
    }
}
