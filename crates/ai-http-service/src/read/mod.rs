//! Reads what providers send. Each reply or event is parsed once, and its fields tell its dialect.

mod complaint;
mod document;
mod loose;
mod shapes;
mod usage;
mod vector;
mod wording;

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;
use tower_ai_core::{Usage, Verdict};

use crate::{Delta, FinishReason, ToolCall, ToolCallDelta};
pub(crate) use complaint::{Complaint, by_status};
use document::Document;

const MAX_TOOL_CALLS: usize = 4096;

/// Starts the id that we give to a tool call that came without one.
pub(crate) const INVENTED_ID: &str = "call_local_";

/// What is wrong with a reply whose status is a success.
pub(crate) enum Fault {
    /// It holds an error.
    Reported(Box<Complaint>),
    /// It is not JSON, or holds no answer.
    Unreadable,
    /// The provider gave up, for this reason.
    Stopped(Verdict, String),
}

/// Something to hand on from a stream.
pub(crate) enum Piece {
    Delta(Delta),
    /// An OpenAI chunk as it was sent. It comes before the deltas that were read from it.
    Chunk {
        json: Bytes,
        usage_only: bool,
    },
}

/// The kind of document last read.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Shape {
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

/// What is known of an answer so far.
#[derive(Default)]
pub(crate) struct Reader {
    pub(crate) pieces: VecDeque<Piece>,
    pub(crate) shape: Shape,
    pub(crate) model: Option<Arc<str>>,
    pub(crate) usage: Option<Usage>,
    pub(crate) vectors: Vec<Vec<f32>>,
    /// Why the first choice stopped.
    pub(crate) finish: Option<FinishReason>,
    pub(crate) several_choices: bool,
    /// There has been text, reasoning or a tool call.
    pub(crate) has_content: bool,
    /// Some of the content is of a kind that no `Delta` carries, such as an image.
    pub(crate) has_media: bool,
    /// An event has come that was more than a keep-alive. Whoever keeps the time clears it.
    pub(crate) progressed: bool,
    /// The event that ends a stream has come.
    pub(crate) terminated: bool,
    /// One bit for each choice that has content and no finish reason yet.
    unfinished: u128,
    /// The choice being read. Only the first is handed on as deltas.
    choice: u64,
    calls: Vec<OpenCall>,
}

struct OpenCall {
    /// The provider's index for it.
    slot: Option<u64>,
    id_hash: u64,
    has_arguments: bool,
}

impl Reader {
    /// Reads a whole reply.
    pub(crate) fn reply(&mut self, json: &[u8]) -> Result<(), Fault> {
        self.read(json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(json), true)?;
        if self.shape == Shape::Unknown {
            return Err(Fault::Unreadable);
        }
        self.terminated = true;
        Ok(())
    }

    /// Reads one event of a stream.
    pub(crate) fn event(&mut self, json: &Bytes) -> Result<(), Fault> {
        if json.trim_ascii() == b"[DONE]" {
            self.terminated = true;
            return Ok(());
        }
        let at = self.pieces.len();
        self.read(json, false)?;
        if let Shape::OpenAiChunk { usage_only } = self.shape {
            self.pieces.insert(
                at,
                Piece::Chunk {
                    json: json.clone(),
                    usage_only,
                },
            );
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

    fn read(&mut self, json: &[u8], whole: bool) -> Result<(), Fault> {
        let json = str::from_utf8(json).map_err(|_| Fault::Unreadable)?;
        let parsed = loose::parse::<Document<'_>>(json).ok_or(Fault::Unreadable)?;
        self.shape = Shape::Unknown;
        // Without `alt=sse`, Gemini sends a stream's events as one list.
        parsed.objects().try_for_each(|document| {
            if document.kind.text() == "error" || document.object.text() == "error" {
                return Err(Fault::Reported(Complaint::read(json).into()));
            }
            self.note(document)?;
            self.dispatch(document, whole)
        })
    }

    /// Takes what any kind of document may have.
    fn note(&mut self, document: &Document<'_>) -> Result<(), Fault> {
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
        no_error(document.error)
    }

    fn content(&mut self) {
        self.has_content = true;
        self.progressed = true;
        self.unfinished |= 1 << self.choice.min(127);
    }

    fn media(&mut self) {
        self.has_media = true;
        self.content();
    }

    fn select(&mut self, choice: u64) {
        self.choice = choice;
        self.several_choices |= choice > 0;
    }

    fn text(&mut self, kind: fn(String) -> Delta, text: &str) {
        if !text.is_empty() {
            self.content();
            if self.choice == 0 {
                self.pieces.push_back(Piece::Delta(kind(text.to_owned())));
            }
        }
    }

    /// Adds to the call in `slot`, or starts one. A call that is `whole` continues no other.
    fn tool_call(
        &mut self,
        slot: Option<u64>,
        mut call: ToolCall,
        whole: bool,
    ) -> Result<(), Fault> {
        self.content();
        if self.choice > 0 {
            return Ok(());
        }
        let id_hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&call.id);
        // Some servers give every call the same index, and some repeat the id on every piece.
        let named = !call.id.is_empty() && !call.name.is_empty();
        let open = self.calls.iter().rposition(|open| open.slot == slot);
        let open = open.filter(|&at| !whole && (!named || self.calls[at].id_hash == id_hash));
        let index = open.unwrap_or(self.calls.len());
        if open.is_some() {
            call.id.clear();
            if named {
                call.name.clear();
            }
        } else if index == MAX_TOOL_CALLS {
            let reason = format!("more than {MAX_TOOL_CALLS} tool calls");
            return Err(Fault::Stopped(Verdict::Transient, reason));
        } else {
            if call.id.is_empty() {
                call.id = format!("{INVENTED_ID}{:016x}", fastrand::u64(..));
            }
            self.calls.push(OpenCall {
                slot,
                id_hash,
                has_arguments: false,
            });
        }
        self.calls[index].has_arguments |= !call.arguments.is_empty();
        let call = Box::new(call);
        self.pieces
            .push_back(Piece::Delta(Delta::ToolCall(ToolCallDelta { index, call })));
        Ok(())
    }

    fn stop(&mut self, reason: &str) -> Result<(), Fault> {
        if is_unset(reason) {
            return Ok(());
        }
        let stopped = |verdict| Err(Fault::Stopped(verdict, reason.to_owned()));
        // Gemini's OpenAI-compatible API writes `content_filter: SAFETY`.
        let name = reason
            .split(':')
            .next()
            .unwrap_or(reason)
            .to_ascii_lowercase();
        let finish = match (&*name, FinishReason::from_wire(&name)) {
            ("error" | "insufficient_system_resource" | "malformed_response", _) => {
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
            )
            | (_, Some(FinishReason::ContentFilter))
                if !self.has_content =>
            {
                return stopped(Verdict::Unfit);
            }
            _ if reason == "STOP" && !self.calls.is_empty() => FinishReason::ToolCalls,
            (_, Some(finish)) => finish,
            (_, None) => FinishReason::Other(reason.chars().take(64).collect()),
        };
        self.progressed |= self.finish.is_none();
        self.unfinished &= !(1 << self.choice.min(127));
        if self.choice == 0 {
            self.finish = Some(finish);
        }
        Ok(())
    }
}

/// Whether a reason is none. Gemini may spell out the zero of an enum.
fn is_unset(reason: &str) -> bool {
    reason.is_empty() || reason.ends_with("_UNSPECIFIED")
}

fn no_error(error: Option<&RawValue>) -> Result<(), Fault> {
    match error.map(|error| Complaint::read(error.get())) {
        Some(complaint) if !complaint.is_blank() => Err(Fault::Reported(complaint.into())),
        _ => Ok(()),
    }
}
