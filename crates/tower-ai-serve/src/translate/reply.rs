//! Drives a [`ReplyWriter`] through a reply, whole or streamed.

use std::collections::{HashSet, VecDeque};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;
use tower_ai::ai::{Relay, Relayed};
use tower_ai::{ChatReply, ChatStream, Error, FinishReason, Record, Usage};

use super::blocks::{Block, Order, Step};
use crate::events::Events;

/// What a request says of how its reply is to be written.
#[derive(Default)]
pub(crate) struct Asked {
    pub(crate) shows_reasoning: bool,
    pub(crate) call_ids: HashSet<String>,
}

pub(crate) struct Ending {
    pub(crate) reason: FinishReason,
    pub(crate) has_refusal: bool,
    pub(crate) usage: Usage,
}

/// Writes one reply in one API.
pub(crate) trait ReplyWriter: Sized + Send + Unpin + 'static {
    /// Whether a stream's last event repeats all of it.
    const KEEPS_ALL: bool;

    /// For a reply by `model` to the request whose body is `request`.
    fn new(request: &[u8], model: &str) -> (Self, Asked);

    fn whole(self, blocks: Vec<Block>, ending: &Ending) -> Bytes;

    fn begin(&mut self, events: &mut VecDeque<Bytes>);

    fn step(&mut self, step: Step, events: &mut VecDeque<Bytes>);

    fn end(&mut self, ending: &Ending, events: &mut VecDeque<Bytes>);
}

pub(crate) fn event(name: &str, data: &impl Serialize) -> Bytes {
    let data = serde_json::to_string(data).unwrap_or_default();
    format!("event: {name}\ndata: {data}\n\n").into()
}

pub(crate) fn new_id(prefix: &str) -> String {
    prefix.to_owned() + &Record::new_id()
}

fn start<W: ReplyWriter>(stream: &ChatStream, request: &[u8], is_all_held: bool) -> (W, Order) {
    let model = Some(stream.model()).filter(|name| !name.is_empty());
    let (writer, asked) = W::new(request, model.unwrap_or(stream.source().as_str()));
    (
        writer,
        Order::new(asked.shows_reasoning, asked.call_ids, is_all_held),
    )
}

fn ending(stream: &ChatStream, order: &Order) -> Ending {
    Ending {
        reason: match stream.finish_reason().cloned() {
            Some(FinishReason::Length | FinishReason::Paused) => FinishReason::Length,
            Some(FinishReason::ContentFilter) => FinishReason::ContentFilter,
            // Some servers say `stop` after a call, and programs go by the reason.
            _ if order.has_calls => FinishReason::ToolCalls,
            _ => FinishReason::Stop,
        },
        has_refusal: order.has_refusal,
        usage: stream.usage().unwrap_or_default(),
    }
}

pub(crate) async fn translated_reply<W: ReplyWriter>(
    reply: ChatReply,
    request: &[u8],
) -> Result<Bytes, Error> {
    let mut relay = ChatStream::from(reply).into_relay();
    let (writer, mut order) = start::<W>(relay.get_ref(), request, false);
    while let Some(piece) = relay.try_next().await? {
        order.add(piece)?;
    }
    order.finish();
    let mut blocks = Vec::new();
    order
        .steps
        .drain(..)
        .for_each(|step| Block::apply(&mut blocks, &step));
    Ok(writer.whole(blocks, &ending(relay.get_ref(), &order)))
}

/// The events as they came if they are in the request's own API, and otherwise translated.
pub(crate) fn translated_stream<W: ReplyWriter>(stream: ChatStream, request: Bytes) -> Events {
    Translation::<W> {
        relay: Some(stream.into_relay()),
        request: Some(request),
        writing: None,
        ready: VecDeque::new(),
    }
    .boxed()
}

struct Translation<W> {
    /// `None` once it has ended.
    relay: Option<Relay>,
    /// Let go at the first piece, which shows whether there is anything to translate.
    request: Option<Bytes>,
    writing: Option<(W, Order)>,
    ready: VecDeque<Bytes>,
}

impl<W: ReplyWriter> Stream for Translation<W> {
    type Item = Result<Bytes, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        while let (Some(relay), true) = (&mut this.relay, this.ready.is_empty()) {
            let (piece, request) = (
                ready!(relay.poll_next_unpin(cx)).transpose()?,
                this.request.take(),
            );
            if let Some(Relayed::Events(as_they_came)) = piece {
                return Poll::Ready(Some(Ok(as_they_came)));
            }
            if let Some(request) = request {
                let (writer, _) =
                    this.writing
                        .insert(start(relay.get_ref(), &request, W::KEEPS_ALL));
                writer.begin(&mut this.ready);
            }
            let has_ended = piece.is_none();
            if let Some((writer, order)) = &mut this.writing {
                match piece {
                    Some(piece) => order.add(piece)?,
                    None => order.finish(),
                }
                (order.steps.drain(..)).for_each(|step| writer.step(step, &mut this.ready));
                if has_ended {
                    writer.end(&ending(relay.get_ref(), order), &mut this.ready);
                }
            }
            this.relay.take_if(|_| has_ended);
        }
        Poll::Ready(this.ready.pop_front().map(Ok))
    }
}
