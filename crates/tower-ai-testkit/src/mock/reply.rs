//! The script's vocabulary.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use super::dialect::MockThinking;
use super::dialect::common::{MockAnswer, MockError, MockUsage};
use super::{Ending, Received};

/// What a [`MockProvider`](super::MockProvider) does with a request.
///
/// ```
/// use std::time::Duration;
/// use tower_ai_testkit::{Ending, Reply};
///
/// let slow = Reply::text("Four words, slowly sent").gap(Duration::from_millis(50));
/// let broken = Reply::text("Two words then a reset").break_after(2, Ending::Cut);
/// let proxy_page = Reply::raw(504, "<h1>Gateway Timeout</h1>").header("content-type", "text/html");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Reply {
    pub(super) kind: ReplyKind,
    pub(super) headers: Vec<(String, String)>,
    pub(super) delay: Duration,
    pub(super) gap: Duration,
    pub(super) break_after: Option<(usize, Ending)>,
    pub(super) thinking: MockThinking,
    pub(super) checks_history: bool,
    usage: Option<MockUsage>,
}

#[derive(Clone)]
pub(super) enum ReplyKind {
    Answer(MockAnswer),
    Refusal(MockError),
    Raw(u16, Bytes),
    Chunks(Arc<[Bytes]>, Ending),
    Hang,
    Reset,
    Computed(Arc<dyn Fn(&Received) -> Reply + Send + Sync>),
}

tower_ai_core::opaque_debug!(Reply);

impl Reply {
    pub(super) fn of(kind: ReplyKind) -> Self {
        Self {
            kind,
            headers: Vec::new(),
            delay: Duration::ZERO,
            gap: Duration::ZERO,
            break_after: None,
            thinking: MockThinking::default(),
            checks_history: false,
            usage: None,
        }
    }

    /// Answers a chat with this text, a word at a time if streamed.
    ///
    /// An embeddings request gets a unit vector for each input: the same for the same text, as
    /// floats, with 8 dimensions unless it asks for another number (up to 4,096).
    pub fn text(text: impl Into<String>) -> Self {
        Self::of(ReplyKind::Answer(MockAnswer::Text(text.into())))
    }

    /// Answers with the text of the request's last turn.
    pub fn echo() -> Self {
        Self::from_fn(|request| Self::text(request.prompt()))
    }

    /// Answers with a call of the tool `name`.
    pub fn tool_call(name: impl Into<String>, arguments: Value) -> Self {
        Self::of(ReplyKind::Answer(MockAnswer::ToolCall(
            name.into(),
            arguments,
        )))
    }

    /// Fails with this status and an error body in the provider's shape.
    pub fn status(status: u16) -> Self {
        Self::of(ReplyKind::Refusal(MockError::Status(status)))
    }

    /// A 429 that asks for this wait, in the provider's way.
    pub fn throttled(wait: Duration) -> Self {
        Self::of(ReplyKind::Refusal(MockError::Throttled(wait)))
    }

    /// What the provider says when the account has no money left.
    pub fn out_of_credit() -> Self {
        Self::of(ReplyKind::Refusal(MockError::OutOfCredit))
    }

    /// Exactly this status and body, on any path. The content type is JSON unless a
    /// [header](Self::header) says otherwise.
    pub fn raw(status: u16, body: impl Into<Bytes>) -> Self {
        Self::of(ReplyKind::Raw(status, body.into()))
    }

    /// A 200 event stream of exactly these chunks, on any path.
    pub fn chunks(chunks: impl IntoIterator<Item = impl Into<Bytes>>, ending: Ending) -> Self {
        Self::of(ReplyKind::Chunks(
            chunks.into_iter().map(Into::into).collect(),
            ending,
        ))
    }

    /// Never answers.
    pub fn hang() -> Self {
        Self::of(ReplyKind::Hang)
    }

    /// Drops the connection without answering. As a service, fails with `ConnectionReset`.
    pub fn reset() -> Self {
        Self::of(ReplyKind::Reset)
    }

    /// Works out a reply for each request. The closure may use the mock itself.
    pub fn from_fn(compute: impl Fn(&Received) -> Self + Send + Sync + 'static) -> Self {
        Self::of(ReplyKind::Computed(Arc::new(compute)))
    }

    /// Sets a header. One that HTTP does not allow fails the call.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Waits this long before the reply's head.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Waits this long before each chunk of the body. In a stream, each event is a chunk.
    pub fn gap(mut self, gap: Duration) -> Self {
        self.gap = gap;
        self
    }

    /// Ends a stream early, after this many pieces of content (or raw chunks), with no terminal
    /// event. A body that is not a stream stops halfway.
    pub fn break_after(mut self, pieces: usize, ending: Ending) -> Self {
        self.break_after = Some((pieces, ending));
        self
    }

    /// Reasons with this text before answering, signed or encrypted in the provider's way.
    pub fn reasoning(mut self, text: impl Into<String>) -> Self {
        self.thinking.text = Some(text.into());
        self
    }

    /// In a stream, opens a block of reasoning after this many words of the answer, and sends only
    /// pings for `time`. OpenAI's chat and Gemini have no such block, and send the pings alone.
    pub fn thinks_silently(mut self, time: Duration, after_words: usize) -> Self {
        self.thinking.silence = Some((time, after_words));
        self
    }

    /// Answers a chat only if its history keeps the API's rules, and otherwise gives a 400.
    ///
    /// Calls must have results, ids must fit, foreign fields are refused, and reasoning must be
    /// this model's own and unchanged. A model whose name starts with `deepseek` or `mistral` has
    /// that host's rules.
    pub fn checks_history(mut self) -> Self {
        self.checks_history = true;
        self
    }

    /// Reports and charges these token counts instead of counting.
    pub fn usage(mut self, input: u64, output: u64) -> Self {
        self.usage = Some(MockUsage { input, output });
        self
    }

    /// Runs closures until a plain reply is left. Settings on the way add up, and the inner win.
    pub(super) fn resolve(mut self, request: &Received) -> Self {
        while let ReplyKind::Computed(compute) = &self.kind {
            let inner = compute(request);
            self.headers.extend(inner.headers);
            self.kind = inner.kind;
            self.delay = self.delay.saturating_add(inner.delay);
            self.gap = self.gap.saturating_add(inner.gap);
            self.break_after = inner.break_after.or(self.break_after);
            self.thinking.text = inner.thinking.text.or(self.thinking.text);
            self.thinking.silence = inner.thinking.silence.or(self.thinking.silence);
            self.checks_history |= inner.checks_history;
            self.usage = inner.usage.or(self.usage);
        }
        self
    }

    pub(super) fn tokens(&self, request: &Received) -> MockUsage {
        let answer = match &self.kind {
            ReplyKind::Answer(answer) => Some(answer),
            _ => None,
        };
        self.usage
            .unwrap_or_else(|| MockUsage::count(request, answer))
    }
}
