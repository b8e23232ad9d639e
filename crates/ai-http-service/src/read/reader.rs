//! What has been read of one answer so far.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tower_ai_core::{Usage, Verdict};

use super::document::Document;
use super::error_body::ErrorBody;
use super::loose;
use super::open_call::OpenCall;
use super::unbilled::Unbilled;
use crate::price::priced;
use crate::reasoning::{EXTRA, ReasoningKeeper, TEXT_MARK};
use crate::{Api, Delta, FinishReason, Price};

/// Finish reasons by which an engine says that it did not finish, in lower case.
const GAVE_UP: [&str; 13] = [
    "abort",
    "aborted",
    "canceled",
    "cancelled",
    "engine_overloaded",
    "error",
    "failed",
    "insufficient_system_resource",
    "malformed_response",
    "network_error",
    "other",
    "server_error",
    "timeout",
];

/// What is wrong with a reply whose status is a success.
pub(crate) enum ReplyFault {
    /// It holds an error.
    Reported(Box<ErrorBody>),
    /// It is not JSON, or holds no answer.
    Unreadable,
    /// The provider gave up, for this reason.
    Stopped(Verdict, String),
    /// A filter stopped it before any content, for this reason.
    Filtered(String),
}

/// Something to hand on from a stream.
#[derive(Clone)]
pub(crate) enum Piece {
    Delta(Delta),
    /// Fields of the assistant's message that hold its reasoning for the next turn.
    State(Map<String, Value>),
    /// An OpenAI chunk that a gateway can send on. It comes before the deltas that were read from it.
    Chunk {
        json: Bytes,
        usage_only: bool,
    },
    /// The bytes of an event in the request's own API, with its framing. It too comes before its deltas.
    Event(Bytes),
    /// The text from here on is a refusal.
    Refusal,
}

/// The kind of document last read.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum DocumentKind {
    #[default]
    Unknown,
    /// A standard OpenAI reply, which a gateway can send on as it is.
    OpenAi,
    OpenAiChunk {
        usage_only: bool,
    },
    /// A standard reply or event of another API.
    Native,
    /// It follows no standard, but has text.
    Odd,
}

/// What a model said on the way to its answer.
#[derive(Default)]
pub(crate) struct Commentary {
    /// The message that is arriving is some.
    pub(crate) is_open: bool,
    pub(crate) text: String,
    /// Where its messages are among the keeper's blocks.
    pub(crate) places: Vec<usize>,
}

/// What is known of an answer so far.
#[derive(Default)]
pub(crate) struct Reader {
    /// The dialect that is tried first.
    api: Api,
    /// The request was in that API, and so far the answer is too, so it goes on as it came.
    pub(crate) is_relayed: bool,
    /// A whole reply need not be of any kind that we know.
    pub(crate) takes_any_json: bool,
    pub(crate) keeper: ReasoningKeeper,
    pub(crate) pieces: VecDeque<Piece>,
    pub(crate) shape: DocumentKind,
    pub(crate) model: Option<Arc<str>>,
    /// The provider's name for the reply.
    pub(crate) id: Option<String>,
    pub(crate) usage: Option<Usage>,
    pub(crate) unbilled: Unbilled,
    pub(crate) vectors: Vec<Vec<f32>>,
    /// Why the first choice stopped.
    pub(crate) finish: Option<FinishReason>,
    pub(crate) several_choices: bool,
    /// There has been text, reasoning or a tool call.
    pub(crate) has_content: bool,
    /// There has been visible text.
    pub(crate) has_text: bool,
    is_refusing: bool,
    /// Some of the content is of a kind that no `Delta` carries, such as an image.
    pub(crate) has_media: bool,
    /// An event has come that was more than a keep-alive. The idle timeout clears it as it restarts.
    pub(crate) progressed: bool,
    /// The event that ends a stream has come.
    pub(crate) terminated: bool,
    /// A block of reasoning is open, in which a provider may send nothing for minutes.
    pub(crate) is_thinking: bool,
    /// The block of Anthropic's that is arriving.
    pub(crate) open_block: Option<Value>,
    /// Responses has sent deltas of text, and of reasoning, so its finished items repeat them.
    pub(crate) streams_text: bool,
    pub(crate) streams_reasoning: bool,
    /// Responses' commentary, until it is known whether a final answer follows.
    pub(crate) commentary: Commentary,
    /// The field in which an OpenAI-compatible server sent its reasoning.
    pub(crate) reasoning_field: Option<&'static str>,
    pub(crate) has_labelled_message: bool,
    /// How many OpenAI documents have had a choice. The first must name the role.
    pub(crate) documents_with_choices: u64,
    /// The OpenAI document last read cannot be sent on as it is.
    pub(crate) needs_mending: bool,
    /// One bit for each choice that has content and no finish reason yet. Choices from 127 share one.
    unfinished: u128,
    /// The choice being read. Only the first is handed on as deltas.
    pub(super) choice: u64,
    pub(super) calls: Vec<OpenCall>,
}

fn without_bom(json: &[u8]) -> &[u8] {
    json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(json)
}

impl Reader {
    /// A reader for an endpoint. The default one only judges, and keeps no reasoning.
    pub(crate) fn new(api: Api) -> Self {
        Self {
            api,
            ..Self::default()
        }
    }

    /// Reads a whole reply.
    pub(crate) fn reply(&mut self, json: &[u8]) -> Result<(), ReplyFault> {
        if !json.trim_ascii_start().starts_with(b"{") {
            self.stop_relaying();
        }
        self.read(without_bom(json), true)?;
        if self.shape == DocumentKind::Unknown && !self.takes_any_json {
            return Err(ReplyFault::Unreadable);
        }
        self.terminate();
        Ok(())
    }

    /// The whole reply that was read from `json`, if a gateway can send it on.
    pub(crate) fn relayable(&self, json: Vec<u8>) -> Option<Bytes> {
        // A reply inside a list can be read, but OpenAI's clients need an object.
        let is_object = without_bom(&json).trim_ascii_start().starts_with(b"{");
        (self.shape == DocumentKind::OpenAi && is_object).then(|| {
            let json = Bytes::from(json.into_boxed_slice());
            self.mended(json.slice_ref(without_bom(&json)), 0, "message")
        })
    }

    /// Has the answer translated after all, unless some of it may have gone on.
    pub(crate) fn stop_relaying(&mut self) {
        if self.is_relayed && !self.has_begun() {
            self.is_relayed = false;
            self.pieces.retain(|it| !matches!(it, Piece::Event(_)));
        }
    }

    pub(crate) fn terminate(&mut self) {
        self.label_message();
        self.terminated = true;
    }

    /// Reads one event of a stream.
    pub(crate) fn event(&mut self, json: &Bytes) -> Result<(), ReplyFault> {
        if json.trim_ascii() == b"[DONE]" {
            self.terminate();
            return Ok(());
        }
        let at = self.pieces.len();
        self.read(json, false)?;
        if let DocumentKind::OpenAiChunk { usage_only } = self.shape {
            let json = self.mended(json.clone(), at, "delta");
            self.pieces.insert(at, Piece::Chunk { json, usage_only });
        }
        Ok(())
    }

    /// Whether the answer has begun, so that no other provider may be asked.
    pub(crate) fn has_begun(&self) -> bool {
        self.has_content || self.finish.is_some()
    }

    /// Whether the answer would be whole if nothing more came.
    pub(crate) fn is_whole(&self) -> bool {
        (self.finish.is_some() && self.unfinished == 0) || (self.terminated && self.has_begun())
    }

    fn read(&mut self, json: &[u8], whole: bool) -> Result<(), ReplyFault> {
        let json = str::from_utf8(json).map_err(|_| ReplyFault::Unreadable)?;
        let parsed = loose::parse::<Document<'_>>(json).ok_or(ReplyFault::Unreadable)?;
        (self.shape, self.needs_mending) = (DocumentKind::Unknown, false);
        // Without `alt=sse`, Gemini sends a stream's events as one list.
        parsed.objects().try_for_each(|document| {
            if document.kind.text() == "error" || document.object.text() == "error" {
                return Err(ReplyFault::Reported(ErrorBody::read(json).into()));
            }
            let stated_output = |reader: &Self| reader.usage.map_or(0, |it| it.output_tokens);
            let before = stated_output(self);
            let read = self
                .note(document)
                .and_then(|()| self.dispatch(document, whole));
            if stated_output(self) > before {
                self.unbilled.clear();
            }
            read
        })
    }

    /// Tries the endpoint's own dialect and then the others, since a relay may answer in any.
    fn dispatch(&mut self, document: &Document<'_>, whole: bool) -> Result<(), ReplyFault> {
        let mut apis = [self.api].into_iter().chain(Api::ALL);
        let api = apis.find(|api| api.dialect().recognises(document, whole));
        if api.map_or(whole, |api| api != self.api) {
            self.stop_relaying();
        }
        match api {
            Some(api) => api.dialect().read(self, document, whole),
            None if whole => {
                self.embeddings(document);
                self.salvage(document)
            }
            None => Ok(()),
        }
    }

    /// Takes what any kind of document may have.
    pub(crate) fn note(&mut self, document: &Document<'_>) -> Result<(), ReplyFault> {
        if let Some(counts) = document.usage.object().or(document.usage_metadata.object()) {
            counts.update(&mut self.usage);
        }
        if self.model.is_none() {
            let names = [document.model.text(), document.model_version.text()];
            self.model = names
                .into_iter()
                .find(|name| !name.is_empty())
                .map(Arc::from);
        }
        if self.id.is_none() {
            let ids = [document.id.text(), document.response_id.text()];
            self.id = ids.into_iter().find(|id| !id.is_empty()).map(String::from);
        }
        no_error(document.error)
    }

    /// Notes that the choice being read has content.
    pub(crate) fn content(&mut self) {
        self.has_content = true;
        self.progressed = true;
        self.unfinished |= 1 << self.choice.min(127);
    }

    /// Notes content that no [`Delta`] carries.
    pub(crate) fn media(&mut self) {
        self.has_media = true;
        self.content();
    }

    pub(crate) fn is_first_choice(&self) -> bool {
        self.choice == 0
    }

    pub(crate) fn select(&mut self, choice: u64) {
        self.choice = choice;
        self.several_choices |= choice > 0;
    }

    pub(crate) fn text(&mut self, kind: fn(String) -> Delta, text: &str) {
        if !text.is_empty() {
            self.content();
            self.unbilled.add(text.len());
            if self.choice == 0 {
                self.hand_on(kind(text.to_owned()));
            }
        }
    }

    /// Hands on text that has been counted already.
    pub(crate) fn hand_on(&mut self, delta: Delta) {
        self.has_text |= delta.text().is_some();
        self.unbilled.shows_reasoning |= matches!(delta, Delta::Reasoning(_));
        self.pieces.push_back(Piece::Delta(delta));
    }

    pub(crate) fn refusal(&mut self, text: &str) {
        if !text.is_empty() && self.choice == 0 && !std::mem::replace(&mut self.is_refusing, true) {
            self.pieces.push_back(Piece::Refusal);
        }
        self.text(Delta::Text, text);
    }

    /// Notes a part of a kind that only a caller of the same API can use, such as a hosted tool's work.
    pub(crate) fn native_only(&mut self) {
        if self.is_relayed {
            self.media();
        }
    }

    /// Keeps a block of reasoning that the provider will want back.
    pub(crate) fn keep(&mut self, block: &Value) {
        if self.has_text && !self.keeper.has_marked_text {
            self.mark_text(json!({}));
        }
        self.keeper.keep(block);
    }

    /// Notes the text's place among the blocks, with `details` that the provider will want back.
    pub(crate) fn mark_text(&mut self, mut details: Value) {
        details["type"] = TEXT_MARK.into();
        self.keeper.keep(&details);
        self.keeper.has_marked_text = true;
    }

    /// Hands on the blocks that no call has taken.
    fn label_message(&mut self) {
        if self.keeper.has_blocks() {
            let mut extra = Value::Null;
            self.keeper.label(&mut extra);
            let state = Map::from_iter([(EXTRA.to_owned(), extra)]);
            self.pieces.push_back(Piece::State(state));
        }
    }

    /// Takes a finish reason in any provider's words. Some reasons mean that there is no answer.
    pub(crate) fn stop(&mut self, reason: &str) -> Result<(), ReplyFault> {
        if is_unset(reason) {
            return Ok(());
        }
        let stopped = |verdict| Err(ReplyFault::Stopped(verdict, reason.to_owned()));
        // Gemini's OpenAI-compatible API writes `content_filter: SAFETY`.
        let name = reason
            .split(':')
            .next()
            .unwrap_or(reason)
            .to_ascii_lowercase();
        let finish = match (&*name, FinishReason::from_wire(&name)) {
            (name, _) if GAVE_UP.contains(&name) => {
                return stopped(Verdict::Transient);
            }
            (
                "malformed_function_call" | "function_call_filter" | "schema_enforcement_failed",
                _,
            ) => {
                return stopped(Verdict::Unfit);
            }
            ("pup_limited_disabled", _) => return stopped(Verdict::Unusable),
            (
                "language"
                | "unexpected_tool_call"
                | "too_many_tool_calls"
                | "missing_thought_signature"
                | "no_image",
                _,
            ) if !self.has_content => {
                return stopped(Verdict::Unfit);
            }
            // Its own API's SDK expects a reply that says so.
            (_, Some(FinishReason::ContentFilter)) if !self.has_content && !self.is_relayed => {
                return Err(ReplyFault::Filtered(reason.to_owned()));
            }
            // Gemini has no reason of its own for a turn that ends in calls.
            _ if matches!(reason, "STOP" | "UNEXPECTED_TOOL_CALL") && self.has_calls() => {
                FinishReason::ToolCalls
            }
            (_, Some(finish)) => finish,
            (_, None) => FinishReason::Other(reason.chars().take(64).collect()),
        };
        self.progressed |= self.finish.is_none();
        self.unfinished &= !(1 << self.choice.min(127));
        if self.choice == 0 {
            self.finish = Some(finish);
            self.is_thinking = false;
            self.label_message();
        }
        Ok(())
    }

    /// Whether content has come that no stated usage covers.
    pub(crate) fn has_unbilled_content(&self) -> bool {
        self.unbilled.pieces > 0
    }

    /// The stated usage, with a guess at what it leaves out.
    pub(crate) fn estimate(&self, price: Option<Price>) -> Usage {
        let stated = self.usage.unwrap_or_default();
        let mut usage = match stated.input_tokens {
            0 => self.unbilled.expected,
            _ => stated,
        };
        let is_hidden =
            self.has_content && !self.unbilled.shows_reasoning && stated.reasoning_tokens == 0;
        let hidden = self.unbilled.expected.reasoning_tokens * u64::from(is_hidden);
        usage.reasoning_tokens = stated.reasoning_tokens.max(hidden);
        usage.output_tokens =
            (stated.output_tokens.max(hidden)).saturating_add(self.unbilled.tokens());
        usage.is_estimate = true;
        priced(usage, price.or(self.unbilled.price))
    }
}

/// Whether a reason is none. Gemini may spell out the zero of an enum.
pub(crate) fn is_unset(reason: &str) -> bool {
    reason.is_empty() || reason.ends_with("_UNSPECIFIED")
}

pub(crate) fn no_error(error: Option<&RawValue>) -> Result<(), ReplyFault> {
    match error.map(|error| ErrorBody::read(error.get())) {
        Some(error_body) if !error_body.is_blank() => Err(ReplyFault::Reported(error_body.into())),
        _ => Ok(()),
    }
}
