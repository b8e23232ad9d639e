use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::Stream;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tower_ai_core::{Completion, Error, Usage, Verdict};

use super::{ChatReply, Delta, FinishReason, ReplyContent};
use crate::Price;
use crate::endpoint::ReplyBody;
use crate::error::unsent;
use crate::inspect::Watch;
use crate::read::reader::Piece;
use crate::receipt::{Receipt, receipt_methods};
use crate::tokens::json_size;

/// How long a stream that was dropped at its finish reason is read on.
const USAGE_WAIT: Duration = Duration::from_secs(2);

/// An answer as it arrives. Dropping it closes the request.
///
/// It ends with `None` only if the provider finished the answer. Otherwise its last item is an error.
#[must_use = "streams do nothing unless polled"]
pub struct ChatStream {
    live: Live,
    /// The warning to give if it ends at its output cap.
    if_cut: Option<String>,
    replay: VecDeque<Piece>,
    finish: Option<FinishReason>,
    /// That of the reply that is replayed.
    reasoning_field: Option<&'static str>,
    collectors: Vec<Collector>,
    started: bool,
    /// Whether the reader can discard what it has read.
    pub(super) restarts: bool,
    restart: Option<Restart>,
    pub(crate) completion: Option<Completion>,
    pub(crate) receipt: Box<Receipt>,
}

type NextStream = BoxFuture<'static, Result<ChatStream, Error>>;

enum Restart {
    Possible(Box<dyn FnOnce(Error) -> NextStream + Send>),
    UnderWay(NextStream),
}

/// The provider's stream, until it has ended.
struct Live(Option<Box<Watch<ReplyBody>>>);

/// The usage comes after the finish reason, and only it tells of hidden reasoning.
impl Drop for Live {
    fn drop(&mut self) {
        let finished = self.0.take().filter(|watch| watch.awaits_only_usage());
        if let (Some(mut watch), Ok(runtime)) = (finished, Handle::try_current()) {
            let read_on =
                async move { while poll_fn(|cx| watch.poll_piece(cx)).await.is_some() {} };
            runtime.spawn(async { timeout(USAGE_WAIT, read_on).await });
        }
    }
}

struct Collector {
    answer: ReplyContent,
    size: usize,
    max_bytes: usize,
    callback: Box<dyn FnOnce(ChatReply) + Send>,
}

receipt_methods!(ChatStream);

impl ChatStream {
    pub(crate) fn live(
        watch: Box<Watch<ReplyBody>>,
        completion: Completion,
        receipt: Box<Receipt>,
        if_cut: Option<String>,
    ) -> Self {
        Self {
            live: Live(Some(watch)),
            if_cut,
            completion: Some(completion),
            ..Self::empty(receipt)
        }
    }

    fn empty(receipt: Box<Receipt>) -> Self {
        Self {
            live: Live(None),
            if_cut: None,
            replay: VecDeque::new(),
            finish: None,
            reasoning_field: None,
            collectors: Vec::new(),
            started: false,
            restarts: false,
            restart: None,
            completion: None,
            receipt,
        }
    }

    /// Gives a better guess at the prompt, the reasoning and the price, for if the provider never states its usage.
    #[doc(hidden)]
    pub fn assume(&mut self, expected: Usage, price: Option<Price>) {
        if let Some(watch) = &mut self.live.0 {
            (watch.reader.unbilled.expected, watch.reader.unbilled.price) = (expected, price);
        }
    }

    /// Why the model stopped, once the stream has ended.
    pub fn finish_reason(&self) -> Option<&FinishReason> {
        self.finish.as_ref()
    }

    /// Whether the stream has ended before any content, for no reason such as the cap or a filter.
    pub fn is_empty(&self) -> bool {
        match &self.live.0 {
            Some(watch) => {
                !watch.reader.has_content
                    && !FinishReason::excuses_silence(watch.reader.finish.as_ref())
            }
            None => {
                !self.started
                    && self.replay.is_empty()
                    && !FinishReason::excuses_silence(self.finish.as_ref())
            }
        }
    }

    /// Has a client's stream start again if it breaks, with [`Delta::Discard`] between the two answers.
    ///
    /// Call it before reading. The source, usage and finish reason are then those of the latest answer.
    pub fn restarting(mut self) -> Self {
        self.restarts = true;
        self
    }

    /// Says how to get another stream after the error that breaks this one, if its reader wants that.
    ///
    /// The new stream is given the attempts so far. An error is passed on as it is.
    pub fn restart_with(
        mut self,
        restart: impl FnOnce(Error) -> BoxFuture<'static, Result<Self, Error>> + Send + 'static,
    ) -> Self {
        self.restart = Some(Restart::Possible(Box::new(restart)));
        self
    }

    /// Reads the whole stream into a reply, which can go in the next request with its reasoning.
    ///
    /// A client's stream that breaks starts again, within the request's attempts, deadline and cap.
    /// It fails if no stream ends whole, or if it outgrows `size_limits.reply`, or has already been read from.
    /// To show the deltas on the way, use [`on_complete`](Self::on_complete).
    pub async fn into_reply(mut self) -> Result<ChatReply, Error> {
        if self.started {
            return Err(unsent(
                Verdict::Invalid,
                "the stream has already been read from".into(),
            ));
        }
        self.restarts = true;
        let (mut answer, mut size) = (ReplyContent::default(), 0_usize);
        while let Some(piece) = poll_fn(|cx| self.poll_piece(cx)).await.transpose()? {
            size = size_after(size, &piece);
            answer.add(piece);
            if let Some(watch) = &self.live.0 {
                if size > watch.reply_limit() {
                    return Err(watch.too_long());
                }
                answer.conclude(&watch.reader);
            }
        }
        answer.finish = self.finish;
        Ok(ChatReply {
            answer: Arc::new(answer),
            receipt: self.receipt,
        })
    }

    /// Assembles the reply as the stream is read, and gives it to `callback` at the end.
    ///
    /// `callback` is not called if the stream fails, is dropped, has already been read from, has
    /// several choices or content that no delta carries, or holds more than `max_bytes`.
    pub fn on_complete(
        mut self,
        max_bytes: usize,
        callback: impl FnOnce(ChatReply) + Send + 'static,
    ) -> Self {
        if !self.started {
            let callback = Box::new(callback);
            self.collectors.push(Collector {
                answer: ReplyContent::default(),
                size: 0,
                max_bytes,
                callback,
            });
        }
        self
    }

    pub(super) fn poll_piece(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Piece, Error>>> {
        self.started = true;
        // It holds the prompt and the request's record open, so it goes as soon as it is of no use.
        (self.restart).take_if(|it| !self.restarts && matches!(it, Restart::Possible(_)));
        if let Some(Restart::UnderWay(next)) = &mut self.restart {
            let next = ready!(next.as_mut().poll(cx));
            return Poll::Ready(Some(self.go_on_with(next)));
        }
        let next = match &mut self.live.0 {
            Some(watch) => ready!(watch.poll_piece(cx)),
            None => self.replay.pop_front().map(Ok),
        };
        Poll::Ready(match next {
            Some(Ok(piece)) => Some(Ok(self.collect(piece))),
            Some(Err(mut error)) => {
                let collectors = std::mem::take(&mut self.collectors);
                self.end(Some(&error));
                *error.report_mut() = self.receipt.report.clone();
                if let Some(Restart::Possible(restart)) = self.restart.take() {
                    (self.collectors, self.restart) =
                        (collectors, Some(Restart::UnderWay(restart(error))));
                    return self.poll_piece(cx);
                }
                Some(Err(error))
            }
            None => {
                self.restart = None;
                self.end(None);
                None
            }
        })
    }

    /// The field in which an OpenAI-compatible provider wants its reasoning back.
    pub(super) fn reasoning_field(&self) -> Option<&'static str> {
        (self.live.0.as_ref()).map_or(self.reasoning_field, |it| it.reader.reasoning_field)
    }

    fn collect(&mut self, piece: Piece) -> Piece {
        self.collectors.retain_mut(|it| it.add(&piece));
        piece
    }

    fn go_on_with(&mut self, next: Result<Self, Error>) -> Result<Piece, Error> {
        self.restart = None;
        let mut collectors = std::mem::take(&mut self.collectors);
        let broken = std::mem::replace(self, next?);
        self.receipt.report.prepend(broken.receipt.report.attempts);
        (self.started, self.restarts) = (true, broken.restarts);
        self.collectors.append(&mut collectors);
        Ok(self.collect(Piece::Delta(Delta::Discard)))
    }

    fn end(&mut self, error: Option<&Error>) {
        if let Some(watch) = self.live.0.take() {
            self.receipt.usage = watch.usage();
            self.finish = watch.reader.finish.clone();
            let is_cut = self.finish == Some(FinishReason::Length);
            (self.receipt.warnings).extend(self.if_cut.take_if(|_| is_cut));
            if let Some(attempt) = self.receipt.report.attempts.last_mut() {
                attempt.verdict = error.map_or(Verdict::Success, Error::verdict);
                attempt.error = error.map(Error::to_string);
                attempt.usage = self.receipt.usage;
            }
            if watch.reader.several_choices || watch.reader.has_media {
                self.collectors.clear();
            }
            for collector in &mut self.collectors {
                collector.answer.conclude(&watch.reader);
            }
        }
        for Collector {
            answer, callback, ..
        } in self.collectors.drain(..)
        {
            let answer = Arc::new(ReplyContent {
                finish: self.finish.clone(),
                ..answer
            });
            callback(ChatReply {
                answer,
                receipt: self.receipt.clone(),
            });
        }
    }
}

impl Collector {
    /// Adds `piece`, unless it does not fit.
    fn add(&mut self, piece: &Piece) -> bool {
        self.size = size_after(self.size, piece);
        let fits = self.size <= self.max_bytes;
        if fits {
            self.answer.add(piece.clone());
        }
        fits
    }
}

/// The size of an answer's content once `piece` is added.
fn size_after(size: usize, piece: &Piece) -> usize {
    size.saturating_add(match piece {
        Piece::Delta(Delta::Discard) => return 0,
        Piece::Delta(delta) => delta.size(),
        Piece::State(state) => state.values().map(json_size).sum(),
        Piece::Chunk { .. } | Piece::Event(_) | Piece::Refusal => 0,
    })
}

impl Stream for ChatStream {
    type Item = Result<Delta, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            return Poll::Ready(match ready!(self.poll_piece(cx)) {
                Some(Ok(Piece::Delta(delta))) => Some(Ok(delta)),
                Some(Ok(_)) => continue,
                Some(Err(error)) => Some(Err(error)),
                None => None,
            });
        }
    }
}

impl From<ChatReply> for ChatStream {
    fn from(reply: ChatReply) -> Self {
        let answer = Arc::unwrap_or_clone(reply.answer);
        Self {
            finish: answer.finish.clone(),
            reasoning_field: answer.reasoning_field,
            replay: answer.into_pieces().collect(),
            ..Self::empty(reply.receipt)
        }
    }
}
