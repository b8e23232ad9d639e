//! A reply as Responses writes it. A stream's last event holds the whole reply, so all of it is kept.

use std::collections::VecDeque;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tower_ai::ai::Relayed;
use tower_ai::{Error, FinishReason};

use crate::translate::{Asked, Block, Ending, Kind, Object, ReplyWriter, Step, event, new_id};

pub(crate) struct Writer {
    /// Each item's id ends in it, with the item's index.
    id: String,
    model: String,
    created_at: u64,
    echoed: Echoed,
    blocks: Vec<Block>,
    events_sent: u64,
}

/// What a reply repeats of its request, and SDKs' types require.
#[derive(Serialize)]
struct Echoed {
    tools: Box<RawValue>,
    tool_choice: Box<RawValue>,
    parallel_tool_calls: Box<RawValue>,
}

#[derive(Serialize)]
struct Response<'a> {
    #[serde(flatten)]
    fields: Value,
    #[serde(flatten)]
    echoed: &'a Echoed,
}

#[derive(Serialize)]
struct LifeEvent<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    sequence_number: u64,
    response: Response<'a>,
}

/// The names that differ between the kinds of prose.
struct ProseNames {
    /// Of the events that add and end its part, and of those that bring its text.
    part_events: &'static str,
    text_events: &'static str,
    index_field: &'static str,
    text_field: &'static str,
}

fn prose_names(kind: &Kind) -> Option<ProseNames> {
    let (part_events, text_events, index_field, text_field) = match kind {
        Kind::Text => ("content_part", "output_text", "content_index", "text"),
        Kind::Refusal => ("content_part", "refusal", "content_index", "refusal"),
        Kind::Thought => (
            "reasoning_summary_part",
            "reasoning_summary_text",
            "summary_index",
            "text",
        ),
        Kind::Hidden(_) | Kind::Call { .. } => return None,
    };
    Some(ProseNames {
        part_events,
        text_events,
        index_field,
        text_field,
    })
}

fn part(block: &Block) -> Value {
    match block.kind {
        Kind::Refusal => json!({"type": "refusal", "refusal": block.text}),
        Kind::Thought => json!({"type": "summary_text", "text": block.text}),
        _ => json!({"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}),
    }
}

fn call_ids(body: &mut Object<'_>) -> Result<Vec<String>, Error> {
    let items = body.parts("input")?.into_iter();
    items
        .filter_map(|mut item| item.take("call_id").transpose())
        .collect()
}

impl Writer {
    fn item_id(&self, at: usize, kind: &Kind) -> String {
        match kind {
            Kind::Text | Kind::Refusal => format!("msg_{}{at}", self.id),
            Kind::Thought | Kind::Hidden(_) => format!("rs_{}{}{at}", Relayed::MARK, self.id),
            Kind::Call { .. } => format!("fc_{}{at}", self.id),
        }
    }

    fn item(&self, at: usize, block: &Block, is_done: bool) -> Value {
        let status = if is_done { "completed" } else { "in_progress" };
        let parts = Vec::from_iter(
            prose_names(&block.kind)
                .filter(|_| is_done)
                .map(|_| part(block)),
        );
        let mut item = match &block.kind {
            Kind::Text | Kind::Refusal => {
                json!({"type": "message", "role": "assistant", "status": status, "content": parts})
            }
            Kind::Thought | Kind::Hidden(_) => {
                let encrypted = is_done.then_some(&block.signature);
                json!({"type": "reasoning", "summary": parts, "encrypted_content": encrypted})
            }
            Kind::Call { id, name } => {
                json!({"type": "function_call", "status": status, "call_id": id, "name": name, "arguments": block.text})
            }
        };
        item["id"] = self.item_id(at, &block.kind).into();
        item
    }

    /// The reply, which is under way if it has no `ending`.
    fn response(&self, ending: Option<&Ending>) -> Response<'_> {
        let cut_by = ending.and_then(|it| match it.reason {
            FinishReason::Length => Some("max_output_tokens"),
            FinishReason::ContentFilter => Some("content_filter"),
            _ => None,
        });
        let usage = ending.map(|Ending { usage, .. }| {
            json!({
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.total_tokens(),
            })
        });
        let mut fields = json!({
            "id": format!("resp_{}", self.id),
            "object": "response",
            "created_at": self.created_at,
            "model": self.model,
            "status": match (ending, cut_by) {
                (None, _) => "in_progress",
                (_, None) => "completed",
                _ => "incomplete",
            },
            "incomplete_details": cut_by.map(|reason| json!({"reason": reason})),
            "error": null,
            "store": false,
            "usage": usage,
        });
        let items = self.blocks.iter().enumerate();
        fields["output"] = items
            .map(|(at, block)| self.item(at, block, true))
            .collect();
        let echoed = &self.echoed;
        Response { fields, echoed }
    }

    fn send_life_event(
        &mut self,
        events: &mut VecDeque<Bytes>,
        ending: Option<&Ending>,
        name: Option<&str>,
    ) {
        let response = self.response(ending);
        let name = name
            .or(response.fields["status"].as_str())
            .unwrap_or_default();
        let (kind, sequence_number) = (&format!("response.{name}"), self.events_sent);
        events.push_back(event(
            kind,
            &LifeEvent {
                kind,
                sequence_number,
                response,
            },
        ));
        self.events_sent += 1;
    }

    /// The names and fields of the events for `step`, which has been applied to the last block.
    fn events_for(&self, step: Step, at: usize, block: &Block) -> Vec<(String, Value)> {
        let id = self.item_id(at, &block.kind);
        let of_item = |stage: &str, is_done| {
            (
                format!("output_item.{stage}"),
                json!({"item": self.item(at, block, is_done)}),
            )
        };
        let of_call = |stage: &str, mut fields: Value| {
            fields["item_id"] = json!(id);
            (format!("function_call_arguments.{stage}"), fields)
        };
        let Some(names) = prose_names(&block.kind) else {
            return match (step, &block.kind) {
                (Step::Open(_), _) => vec![of_item("added", false)],
                (Step::More(text), _) => vec![of_call("delta", json!({"delta": text}))],
                (Step::Close(_), Kind::Call { name, .. }) => vec![
                    of_call("done", json!({"name": name, "arguments": block.text})),
                    of_item("done", true),
                ],
                (Step::Close(_), _) => vec![of_item("done", true)],
            };
        };
        let of_prose = |events: &str, stage: &str, field: &str, value: Value| {
            let mut fields = json!({"item_id": id, names.index_field: 0});
            fields[field] = value;
            if events == "output_text" {
                fields["logprobs"] = json!([]);
            }
            (format!("{events}.{stage}"), fields)
        };
        match step {
            Step::Open(_) => vec![
                of_item("added", false),
                of_prose(names.part_events, "added", "part", part(block)),
            ],
            Step::More(text) => vec![of_prose(names.text_events, "delta", "delta", text.into())],
            Step::Close(_) => vec![
                of_prose(
                    names.text_events,
                    "done",
                    names.text_field,
                    json!(block.text),
                ),
                of_prose(names.part_events, "done", "part", part(block)),
                of_item("done", true),
            ],
        }
    }
}

impl ReplyWriter for Writer {
    const KEEPS_ALL: bool = true;

    fn new(request: &[u8], model: &str) -> (Self, Asked) {
        // A stored answer may be given to a request that cannot be read.
        let mut body = Object::read(request).unwrap_or_default();
        let mut echo = |name, unset: &str| {
            let unset = || RawValue::from_string(unset.to_owned()).unwrap_or_default();
            // An event's data is one line.
            let one_line =
                |json: &RawValue| RawValue::from_string(json.get().replace(['\n', '\r'], " ")).ok();
            body.raw(name).and_then(one_line).unwrap_or_else(unset)
        };
        let echoed = Echoed {
            tools: echo("tools", "[]"),
            tool_choice: echo("tool_choice", "\"auto\""),
            parallel_tool_calls: echo("parallel_tool_calls", "true"),
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let writer = Self {
            id: new_id(""),
            model: model.to_owned(),
            created_at: now.unwrap_or_default().as_secs(),
            echoed,
            blocks: Vec::new(),
            events_sent: 0,
        };
        let asked = Asked {
            shows_reasoning: true,
            call_ids: call_ids(&mut body).into_iter().flatten().collect(),
        };
        (writer, asked)
    }

    fn whole(mut self, blocks: Vec<Block>, ending: &Ending) -> Bytes {
        self.blocks = blocks;
        serde_json::to_vec(&self.response(Some(ending)))
            .unwrap_or_default()
            .into()
    }

    fn begin(&mut self, events: &mut VecDeque<Bytes>) {
        self.send_life_event(events, None, Some("created"));
        self.send_life_event(events, None, None);
    }

    fn step(&mut self, step: Step, events: &mut VecDeque<Bytes>) {
        Block::apply(&mut self.blocks, &step);
        let Some((at, block)) = self.blocks.iter().enumerate().next_back() else {
            return;
        };
        for (name, mut fields) in self.events_for(step, at, block) {
            let name = format!("response.{name}");
            (fields["type"], fields["output_index"]) = (json!(name), at.into());
            fields["sequence_number"] = self.events_sent.into();
            events.push_back(event(&name, &fields));
            self.events_sent += 1;
        }
    }

    fn end(&mut self, ending: &Ending, events: &mut VecDeque<Bytes>) {
        self.send_life_event(events, Some(ending), None);
    }
}
