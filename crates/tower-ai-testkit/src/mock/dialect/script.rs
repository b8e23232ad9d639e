//! An answer as the blocks that a model writes, and a stream as timed events.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use super::Received;
use super::common::{MockAnswer, model};

/// How often a provider that is thinking shows that the connection is alive.
const PING_EVERY: Duration = Duration::from_secs(5);

/// A longer silence has fewer pings, so that the script stays small.
const MAX_PINGS: u32 = 1000;

#[derive(Clone, Default)]
pub(in crate::mock) struct MockThinking {
    pub(in crate::mock) text: Option<String>,
    /// A block with no content: how long it lasts, and how many words come before it.
    pub(in crate::mock) silence: Option<(Duration, usize)>,
}

pub(super) enum Block<'a> {
    /// Its text, and how long it is silent.
    Thought(&'a str, Duration),
    Text(&'a str),
    Call {
        id: String,
        name: &'a str,
        arguments: &'a Value,
    },
}

pub(super) fn blocks<'a>(
    request: &Received,
    answer: &'a MockAnswer,
    thinking: &'a MockThinking,
    id: &str,
) -> Vec<Block<'a>> {
    let (silence, words_before) = thinking.silence.unwrap_or_default();
    let mut blocks = Vec::from_iter(
        thinking
            .text
            .as_deref()
            .map(|it| Block::Thought(it, Duration::ZERO)),
    );
    let silent = thinking.silence.map(|_| Block::Thought("", silence));
    match answer {
        MockAnswer::Text(text) => {
            let (early, late) = text.split_at(words(text).take(words_before).map(str::len).sum());
            blocks.extend((!early.is_empty()).then_some(Block::Text(early)));
            blocks.extend(silent);
            blocks.extend((early.is_empty() || !late.is_empty()).then_some(Block::Text(late)));
        }
        MockAnswer::ToolCall(name, arguments) => {
            // Scripted reasoning is for tests of tool loops, where Anthropic refuses an id that recurs.
            let id = match thinking.text {
                Some(_) => format!("{id}_{}", request.turns().len()),
                None => id.to_owned(),
            };
            blocks.extend(silent);
            blocks.push(Block::Call {
                id,
                name,
                arguments,
            });
        }
    }
    blocks
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(' ')
}

/// A signature that only the model named in `request` accepts, and only for the same `content`.
pub(super) fn sign(request: &Received, content: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    (model(request), content).hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// A stream's events, each with the wait before it. It can be broken at a known point.
#[derive(Default)]
pub(in crate::mock) struct Events {
    chunks: Vec<(Duration, Bytes)>,
    /// Where each piece of content stands among the chunks.
    content: Vec<usize>,
    /// Where the events that end the stream begin.
    closing: Option<usize>,
}

impl Events {
    pub(in crate::mock) fn raw(chunks: &[Bytes]) -> Self {
        let mut events = Self::default();
        chunks
            .iter()
            .cloned()
            .for_each(|chunk| events.content(chunk));
        events
    }

    /// Adds an event that is no content.
    pub(super) fn frame(&mut self, event: Bytes) {
        self.chunks.push((Duration::ZERO, event));
    }

    pub(super) fn content(&mut self, event: Bytes) {
        self.content.push(self.chunks.len());
        self.frame(event);
    }

    pub(super) fn close(&mut self, event: Bytes) {
        self.closing.get_or_insert(self.chunks.len());
        self.frame(event);
    }

    /// Sends nothing but `ping` for `time`.
    pub(super) fn wait(&mut self, time: Duration, ping: &'static str) {
        let pings = (time.div_duration_f64(PING_EVERY).ceil() as u32).min(MAX_PINGS);
        let mut left = time;
        for to_come in (1..=pings).rev() {
            let gap = left / to_come;
            left -= gap;
            self.chunks.push((gap, ping.into()));
        }
    }

    pub(in crate::mock) fn all(self) -> Vec<(Duration, Bytes)> {
        self.chunks
    }

    /// The stream up to the end of this many pieces of content. For none, it stops before the first.
    pub(in crate::mock) fn first(mut self, pieces: usize) -> Vec<(Duration, Bytes)> {
        let last = self.content[..pieces.min(self.content.len())].last();
        let end = last.map(|at| at + 1).or(self.content.first().copied());
        self.chunks.truncate(end.or(self.closing).unwrap_or(0));
        self.chunks
    }
}
