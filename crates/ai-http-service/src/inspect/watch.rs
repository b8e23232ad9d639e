//! Follows a stream from its first byte to its verdict.

use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use tokio::time::{Instant, Sleep, sleep_until};
use tower_ai_core::kit::{after, note_alive};
use tower_ai_core::{
    BoxError, Completer, Completion, Deadline, Error, Outcome, TimedOut, Usage, Verdict,
};

use super::sse::{Oversize, Splitter, SseEvent};
use super::{BodyReader, Judge};
use crate::read::ErrorBody;
use crate::read::reader::{Piece, Reader, ReplyFault};

/// How long the body's end is awaited after the last event, so that the connection can be reused.
const LINGER: Duration = Duration::from_millis(100);

/// A caller who leaves a stream after waiting this long for more was probably left waiting by a hang.
const LONG_SILENCE: Duration = Duration::from_secs(5);

pub(crate) struct Watch<B> {
    pub(crate) reader: Reader,
    pub(super) source: BodyReader<B>,
    judge: Judge,
    splitter: Splitter,
    /// In a stream that goes on as it came, the bytes of the event that is still arriving.
    unrelayed: Vec<u8>,
    silence: SinceProgress,
    /// How long a block of reasoning may be silent, if the request has a deadline.
    thinking_time: Option<Duration>,
    /// Taken when the verdict is in.
    completer: Option<Completer>,
    pub(super) failure: Option<Error>,
}

/// What has gone by since the stream last made progress.
#[derive(Default)]
struct SinceProgress {
    bytes: usize,
    /// Only time spent waiting for the provider counts, so a slow reader causes no timeout.
    waited: Duration,
    waiting_since: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl SinceProgress {
    fn waited_in_all(&self) -> Duration {
        self.waited + self.waiting_since.map_or(Duration::ZERO, |it| it.elapsed())
    }

    fn poll_expired(&mut self, cx: &mut Context<'_>, allowed: Duration) -> Poll<()> {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let end = after(since, allowed.saturating_sub(self.waited));
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(end)));
        // The timer is moved on only when it rings, and not for every event.
        while timer.deadline() != end {
            if timer.deadline() < end {
                ready!(timer.as_mut().poll(cx));
            }
            timer.as_mut().reset(end);
        }
        timer.as_mut().poll(cx)
    }
}

impl<B: Body<Error: Into<BoxError>>> Watch<B> {
    pub(crate) fn new(
        judge: Judge,
        source: BodyReader<B>,
        reader: Reader,
        deadline: Option<Deadline>,
    ) -> (Box<Self>, Completion) {
        let (completer, completion) = Completion::channel();
        let mut splitter = Splitter::default();
        splitter.feed(Bytes::copy_from_slice(&source.held));
        let watch = Self {
            reader,
            thinking_time: deadline.map(|it| it.length()),
            source,
            judge,
            splitter,
            unrelayed: Vec::new(),
            silence: SinceProgress::default(),
            completer: Some(completer),
            failure: None,
        };
        (Box::new(watch), completion)
    }

    /// What the provider stated, or an estimate if the answer broke off before it did.
    pub(crate) fn usage(&self) -> Option<Usage> {
        match self.reader.has_unbilled_content() && !self.reader.is_whole() {
            true => Some(self.reader.estimate(self.judge.rules.price)),
            false => self.judge.usage(&self.reader),
        }
    }

    pub(crate) fn awaits_only_usage(&self) -> bool {
        self.completer.is_some() && self.reader.is_whole()
    }

    pub(crate) fn id_in_body(&self) -> Option<String> {
        self.judge.request_id(self.reader.id.as_deref())
    }

    pub(crate) fn reply_limit(&self) -> usize {
        self.judge.rules.limits.reply
    }

    pub(crate) fn too_long(&self) -> Error {
        self.judge
            .too_large("the reply", self.judge.rules.reply_limit(false))
    }

    /// Reads up to the first content, holding the bytes. Returns the outcome so far.
    pub(super) async fn open(&mut self) -> Outcome {
        while self.completer.is_some() && !self.reader.has_begun() {
            let was_thinking = self.reader.is_thinking;
            if self.read_event() {
                if self.reader.is_thinking && !was_thinking {
                    note_alive();
                }
                continue;
            }
            let limit = self.judge.rules.limits.held;
            if self
                .source
                .held
                .len()
                .saturating_sub(self.splitter.pending())
                > limit
            {
                self.abort(
                    self.judge
                        .too_large("what came before any content", ("size_limits.held", limit)),
                );
            } else if let Some(data) = poll_fn(|cx| self.source.poll_data(cx)).await {
                self.source.held.extend_from_slice(&data);
                self.splitter.feed(data);
            } else {
                self.end_of_body();
            }
        }
        let outcome = match &self.failure {
            Some(error) => error.outcome(),
            None => self.judge.outcome(Verdict::Success),
        };
        // What the headers say of waits and quotas is stale by the time of a late verdict.
        self.judge.headers.clear();
        outcome
    }

    /// Like [`open`](Self::open), for a caller who wants pieces and not bytes.
    pub(crate) async fn open_pieces(&mut self) -> Result<Outcome, Error> {
        let outcome = self.open().await;
        self.source.held = Vec::new();
        self.failure.take().map_or(Ok(outcome), Err)
    }

    pub(crate) fn poll_piece(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Piece, Error>>> {
        loop {
            if let Some(piece) = self.reader.pieces.pop_front() {
                return Poll::Ready(Some(Ok(piece)));
            }
            if let Some(error) = self.failure.take() {
                return Poll::Ready(Some(Err(error)));
            }
            // Some servers add a line of their own after the last event.
            if self.reader.is_relayed
                && self.reader.terminated
                && !self.splitter.unread().is_empty()
            {
                return Poll::Ready(Some(Ok(Piece::Event(take(self.splitter.unread())))));
            }
            if !self.read_event() && ready!(self.poll_data(cx)).is_none() && self.is_drained() {
                return Poll::Ready(None);
            }
        }
    }

    fn is_drained(&self) -> bool {
        self.reader.pieces.is_empty() && self.failure.is_none()
    }

    /// Reads every event that has arrived, for a caller who wants bytes and not pieces.
    pub(super) fn skip_events(&mut self) {
        while self.read_event() {
            self.reader.pieces.clear();
        }
    }

    /// The next frame. Once this returns `None`, the verdict is in.
    pub(super) fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let super::InspectRules {
            timeouts, limits, ..
        } = self.judge.rules;
        if take(&mut self.reader.progressed) {
            (self.silence.bytes, self.silence.waited) = (0, Duration::ZERO);
        }
        if self.silence.bytes.saturating_sub(self.splitter.pending()) > limits.held {
            self.cut(self.judge.too_large(
                "what came with no content",
                ("size_limits.held", limits.held),
            ));
        }
        let is_due_to_write = !self.reader.is_thinking;
        match self.source.poll_data(cx) {
            Poll::Ready(Some(data)) => {
                if let Some(since) = self.silence.waiting_since.take() {
                    self.silence.waited += since.elapsed();
                    if let Some(completer) = self.completer.as_ref().filter(|_| is_due_to_write) {
                        completer.note_heard(self.silence.waited);
                    }
                }
                self.silence.bytes = self.silence.bytes.saturating_add(data.len().max(1));
                self.splitter.feed(data.clone());
                return Poll::Ready(Some(data));
            }
            Poll::Ready(None) => self.end_of_body(),
            Poll::Pending => {
                let limit = match self.thinking_time.filter(|_| self.reader.is_thinking) {
                    Some(time) if time > timeouts.idle => TimedOut::new("deadline", time),
                    _ => TimedOut::new("timeouts.idle", timeouts.idle),
                };
                let allowed = if self.completer.is_some() {
                    limit.after()
                } else {
                    LINGER
                };
                let expired = self.silence.poll_expired(cx, allowed);
                if let Some(completer) = self.completer.as_ref().filter(|_| is_due_to_write)
                    && let Some(since) = self.silence.waiting_since
                {
                    completer.note_silent(since - self.silence.waited);
                }
                ready!(expired);
                let outcome = Outcome::new(Verdict::Transient).with_usage(self.usage());
                self.cut(Error::new(outcome, limit));
            }
        }
        Poll::Ready(None)
    }

    /// Reads one event, if a whole one has arrived and the verdict is still open.
    fn read_event(&mut self) -> bool {
        if self.completer.is_none() {
            return false;
        }
        let limit = self.judge.rules.limits.event;
        let unread = (self.reader.is_relayed).then(|| self.splitter.unread().clone());
        let next = self.splitter.next(limit);
        let mut read = unread.unwrap_or_default();
        read.truncate(read.len().saturating_sub(self.splitter.unread().len()));
        match next {
            Ok(Some(event)) => {
                let at = self.reader.pieces.len();
                self.apply(event);
                self.relay(at, read);
            }
            Ok(None) => {
                self.unrelayed.extend_from_slice(&read);
                return false;
            }
            Err(Oversize) => self.abort(
                self.judge
                    .too_large("an event", ("size_limits.event", limit)),
            ),
        }
        true
    }

    /// Puts the event that ends with `bytes` before what was read from it. A failure is told in our own
    /// words, which quote no key.
    fn relay(&mut self, at: usize, mut bytes: Bytes) {
        if !self.unrelayed.is_empty() {
            self.unrelayed.extend_from_slice(&bytes);
            bytes = take(&mut self.unrelayed).into();
        }
        if self.reader.is_relayed && self.failure.is_none() {
            self.reader.pieces.insert(at, Piece::Event(bytes));
        }
    }

    fn apply(&mut self, event: SseEvent) {
        if matches!(event, SseEvent::Bare(_)) {
            self.reader.stop_relaying();
        }
        let (read, data) = match &event {
            SseEvent::Data(data) => (self.reader.event(data), data),
            // A server that ignores `stream` sends a whole reply.
            SseEvent::Bare(data) if !self.reader.has_begun() => (self.reader.reply(data), data),
            SseEvent::Bare(data) => (self.reader.event(data), data),
            SseEvent::Error(data) => {
                let error_body = ErrorBody::read(&String::from_utf8_lossy(data));
                (Err(ReplyFault::Reported(error_body.into())), data)
            }
        };
        match read {
            Err(fault) => self.settle(Some(self.judge.fault(fault, data, &self.reader))),
            Ok(()) if !self.reader.terminated => {}
            Ok(()) if self.reader.is_whole() || matches!(event, SseEvent::Bare(_)) => {
                self.settle(None)
            }
            Ok(()) => self.settle(Some(self.unfinished())),
        }
    }

    fn end_of_body(&mut self) {
        if self.completer.is_some()
            && let Some(event) = self.splitter.finish()
        {
            self.apply(event);
        }
        if self.completer.is_some() {
            let broken = self.source.broken.take();
            // A last event may lack its blank line.
            if broken.is_none() && self.reader.is_whole() && !self.unrelayed.is_empty() {
                self.relay(self.reader.pieces.len(), Bytes::new());
            }
            self.cut(broken.map_or_else(
                || self.unfinished(),
                |error| self.judge.secrets.clean(error),
            ));
        }
    }

    fn unfinished(&self) -> Error {
        let (problem, body) = if self.reader.has_begun() {
            ("the stream ended before the answer did", &[][..])
        } else {
            ("the stream ended with no content", &self.source.held[..])
        };
        self.judge.garbled(problem, body, self.usage())
    }

    /// Stops reading. That is harmless if the answer is already whole.
    fn cut(&mut self, error: Error) {
        self.source.close();
        self.settle((!self.reader.is_whole()).then_some(error));
    }

    fn abort(&mut self, error: Error) {
        self.source.close();
        self.settle(Some(error));
    }

    fn settle(&mut self, failure: Option<Error>) {
        let Some(completer) = self.completer.take() else {
            return;
        };
        let usage = self.usage();
        self.failure = failure.map(|error| usage.into_iter().fold(error, Error::with_usage));
        self.reader.progressed = true;
        match &self.failure {
            Some(error) => completer.fail(error.outcome().with_usage(usage), error),
            None => completer.complete_with_estimate(
                Some(Outcome::new(Verdict::Success).with_usage(usage)),
                self.reader.estimate(self.judge.rules.price),
            ),
        }
    }
}

/// The provider bills for what it wrote before the caller hung up.
impl<B> Drop for Watch<B> {
    fn drop(&mut self) {
        let Some(completer) = self.completer.take() else {
            return;
        };
        let (reader, waited) = (&self.reader, self.silence.waited_in_all());
        let usage = reader.estimate(self.judge.rules.price);
        let is_at_work = reader.progressed || reader.is_thinking || reader.is_whole();
        if waited >= LONG_SILENCE && !is_at_work {
            let why = format!("the stream was silent for {waited:.0?}, and its caller left");
            completer.fail(Outcome::new(Verdict::Transient).with_usage(usage), why);
        } else {
            completer.complete_with_estimate(None, usage);
        }
    }
}
