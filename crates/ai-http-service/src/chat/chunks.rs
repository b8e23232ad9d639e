use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::Stream;
use serde_json::{Value, json};
use tower_ai_core::{Error, Verdict, opaque_debug};

use super::reply::{envelope, openai_usage};
use super::{ChatStream, Delta, FinishReason};
use crate::read::reader::Piece;

/// A [`ChatStream`] as OpenAI's server-sent events, each with its `data:` and its blank line.
///
/// The chunks of an OpenAI-compatible provider pass through with all their fields, mended
/// where their shape would break a client. `data: [DONE]`
/// follows only a finished answer; a broken one ends with an error.
#[must_use = "streams do nothing unless polled"]
pub struct OpenAiEvents {
    stream: ChatStream,
    envelope: Value,
    include_usage: bool,
    /// The provider's own chunks are being sent, so its deltas would be repeats.
    verbatim: bool,
    role_sent: bool,
    /// `content`, or `refusal` once one has begun.
    text_field: &'static str,
    next: NextChunk,
}

enum NextChunk {
    Content,
    Usage,
    Done,
    Ended,
}

opaque_debug!(OpenAiEvents);

impl OpenAiEvents {
    pub(super) fn new(stream: ChatStream, include_usage: bool) -> Self {
        Self {
            envelope: envelope("chat.completion.chunk", &stream.receipt),
            stream,
            include_usage,
            verbatim: false,
            role_sent: false,
            text_field: "content",
            next: NextChunk::Content,
        }
    }

    fn choice(&mut self, mut delta: Value, finish: Option<FinishReason>) -> Bytes {
        if !std::mem::replace(&mut self.role_sent, true) {
            delta["role"] = "assistant".into();
        }
        let finish = finish.as_ref().map(|it| FinishReason::to_openai(Some(it)));
        self.envelope["choices"] = json!([{"index": 0, "delta": delta, "finish_reason": finish}]);
        event(self.envelope.to_string().as_bytes())
    }

    fn write(&mut self, piece: Piece) -> Option<Bytes> {
        let delta = match piece {
            Piece::Chunk { json, usage_only } => {
                self.verbatim = true;
                return (self.include_usage || !usage_only).then(|| event(&json));
            }
            _ if self.verbatim => return None,
            Piece::Delta(Delta::Discard) | Piece::Event(_) => return None,
            Piece::Refusal => {
                self.text_field = "refusal";
                return None;
            }
            Piece::State(fields) => fields.into(),
            Piece::Delta(Delta::Text(text)) => json!({self.text_field: text}),
            Piece::Delta(Delta::Reasoning(text)) => json!({"reasoning_content": text}),
            Piece::Delta(Delta::ToolCall(piece)) => {
                let mut call = piece.call.to_openai();
                call["index"] = piece.index.into();
                json!({"tool_calls": [call]})
            }
        };
        Some(self.choice(delta, None))
    }
}

fn event(data: &[u8]) -> Bytes {
    let mut event = [b"data: ", data, b"\n\n"].concat();
    // JSON has line breaks only between its tokens, and here one would end the field.
    let breaks = event[..6 + data.len()]
        .iter_mut()
        .filter(|byte| **byte == b'\n');
    breaks.for_each(|byte| *byte = b' ');
    event.into()
}

impl Stream for OpenAiEvents {
    type Item = Result<Bytes, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            let written = match this.next {
                NextChunk::Content => match ready!(this.stream.poll_piece(cx)) {
                    // OpenAI's events cannot take anything back.
                    Some(Ok(Piece::Delta(Delta::Discard))) => {
                        this.next = NextChunk::Ended;
                        let broken = Error::new(Verdict::Transient, "the answer broke off");
                        return Poll::Ready(Some(Err(broken)));
                    }
                    Some(Ok(piece)) => this.write(piece),
                    Some(Err(error)) => {
                        this.next = NextChunk::Ended;
                        return Poll::Ready(Some(Err(error)));
                    }
                    None => {
                        this.next = NextChunk::Usage;
                        let finish = this
                            .stream
                            .finish_reason()
                            .cloned()
                            .or(Some(FinishReason::Stop));
                        (!this.verbatim).then(|| this.choice(json!({}), finish))
                    }
                },
                NextChunk::Usage => {
                    this.next = NextChunk::Done;
                    let wanted = this.include_usage && !this.verbatim;
                    this.stream.usage().filter(|_| wanted).map(|usage| {
                        this.envelope["choices"] = json!([]);
                        this.envelope["usage"] = openai_usage(usage);
                        event(this.envelope.to_string().as_bytes())
                    })
                }
                NextChunk::Done => {
                    this.next = NextChunk::Ended;
                    Some(event(b"[DONE]"))
                }
                NextChunk::Ended => return Poll::Ready(None),
            };
            if let Some(event) = written {
                return Poll::Ready(Some(Ok(event)));
            }
        }
    }
}

impl ChatStream {
    /// The stream as the body of an OpenAI streaming reply, for a gateway to send on.
    ///
    /// `include_usage` is the caller's `stream_options.include_usage`.
    pub fn into_openai(mut self, include_usage: bool) -> OpenAiEvents {
        self.restarts = false;
        OpenAiEvents::new(self, include_usage)
    }
}
