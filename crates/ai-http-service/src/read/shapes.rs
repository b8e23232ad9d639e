//! What each API's replies and events mean.

use serde_json::value::RawValue;
use tower_ai_core::Verdict;

use super::document::{Candidate, Choice, Document, Function, Message, Part};
use super::loose::Loose;
use super::{Fault, Reader, Shape, is_unset, no_error};
use crate::{Delta, ToolCall};

impl Reader {
    pub(super) fn dispatch(&mut self, document: &Document<'_>, whole: bool) -> Result<(), Fault> {
        let kind = document.kind.text();
        let blocked = document
            .prompt_feedback
            .object()
            .map_or("", |feedback| feedback.reason.text());
        if !is_unset(blocked) {
            Err(Fault::Stopped(Verdict::Unfit, blocked.to_owned()))
        } else if document.choices.is_present() || document.object.text() == "chat.completion.chunk"
        {
            self.openai(document, whole)
        } else if document.candidates.is_present() {
            document
                .candidates
                .objects()
                .try_for_each(|candidate| self.gemini(candidate))
        } else if kind.starts_with("response.") {
            self.responses_event(document)
        } else if kind.starts_with("message_") || kind.starts_with("content_block_") {
            self.anthropic_event(document)
        } else if !whole {
            Ok(())
        } else if document.object.text() == "response" {
            self.responses_reply(document)
        } else if kind == "message" && document.content.is_present() {
            self.shape = Shape::Native;
            self.parts(&document.content)?;
            self.stop(document.stop_reason.text())
        } else {
            self.embeddings(document);
            self.salvage(document)
        }
    }

    fn openai(&mut self, document: &Document<'_>, whole: bool) -> Result<(), Fault> {
        if !whole {
            let usage_only = document.choices.items().is_empty() && document.usage.is_present();
            self.shape = Shape::OpenAiChunk { usage_only };
        }
        for (position, choice) in (0..).zip(document.choices.objects()) {
            no_error(choice.error)?;
            self.select(choice.index.number().filter(|_| !whole).unwrap_or(position));
            self.choice(choice, whole)?;
            self.stop(choice.finish_reason.text())?;
        }
        if whole && self.shape == Shape::Unknown {
            self.salvage(document)?;
        }
        Ok(())
    }

    fn choice(&mut self, choice: &Choice<'_>, whole: bool) -> Result<(), Fault> {
        let (usual, other) = if whole {
            (&choice.message, &choice.delta)
        } else {
            (&choice.delta, &choice.message)
        };
        // Some servers repeat the whole message in a stream's last chunk.
        let message = usual
            .object()
            .or(other.object().filter(|_| !self.has_content));
        if let Some(message) = message {
            self.message(message, whole)?;
        }
        let standard = message.is_some_and(|message| message.content.is_present());
        let strays = [
            message.map_or("", |m| m.text.text()),
            choice.text.text(),
            choice.content.text(),
            usual.text(),
        ];
        let stray = strays
            .into_iter()
            .find(|text| !standard && !text.is_empty());
        self.text(Delta::Text, stray.unwrap_or_default());
        if whole && self.choice == 0 {
            let answered = message.is_some() || choice.finish_reason.is_present();
            self.shape = match (usual.object(), stray) {
                (Some(_), None) => Shape::OpenAi,
                (None, None) if !answered => Shape::Unknown,
                _ => Shape::Odd,
            };
        }
        Ok(())
    }

    fn message(&mut self, message: &Message<'_>, whole: bool) -> Result<(), Fault> {
        // Servers that send the reasoning in two of these send the same text in both.
        match [message.reasoning_content.text(), message.reasoning.text()] {
            ["", ""] => message.reasoning_details.objects().for_each(|detail| {
                self.content();
                self.text(Delta::Reasoning, detail.text.text());
                self.text(Delta::Reasoning, detail.summary.text());
            }),
            ["", reasoning] | [reasoning, _] => self.text(Delta::Reasoning, reasoning),
        }
        self.parts(&message.content)?;
        self.text(Delta::Text, message.refusal.text());
        for call in message.tool_calls.objects() {
            // A custom tool takes free text, and its call cannot be sent back as a function's.
            if call.custom.object().is_some() {
                self.media();
                continue;
            }
            let google = call
                .extra_content
                .object()
                .and_then(|extra| extra.google.object());
            let piece = ToolCall {
                id: call.id.text().to_owned(),
                signature: google
                    .map_or("", |google| google.thought_signature.text())
                    .to_owned(),
                ..call.function.object().map(tool_call).unwrap_or_default()
            };
            self.tool_call(call.index.number(), piece, whole)?;
        }
        let others = [&message.function_call, &message.audio, &message.images];
        if others.iter().any(|other| other.objects().next().is_some()) {
            self.media();
        }
        Ok(())
    }

    /// Text, or a list of parts or of Anthropic's blocks.
    fn parts(&mut self, content: &Loose<'_, Part<'_>>) -> Result<(), Fault> {
        for item in content.items() {
            self.text(Delta::Text, item.text());
            match item.object() {
                Some(block) if block.kind.text() == "tool_use" => {
                    self.tool_call(
                        None,
                        tool_use(block, block.input.map_or("{}", RawValue::get)),
                        true,
                    )?;
                }
                Some(part) => self.part(part),
                None => {}
            }
        }
        Ok(())
    }

    fn part(&mut self, part: &Part<'_>) {
        for thought in part.thinking.items() {
            self.text(
                Delta::Reasoning,
                thought.object().map_or(thought.text(), |t| t.text.text()),
            );
        }
        let kind = if part.kind.text().starts_with("reasoning") {
            Delta::Reasoning
        } else {
            Delta::Text
        };
        self.text(kind, part.text.text());
        self.text(Delta::Text, part.refusal.text());
    }

    fn anthropic_event(&mut self, event: &Document<'_>) -> Result<(), Fault> {
        self.progressed = true;
        let slot = event.index.number();
        // The provider's own tools stream their input too, but are no calls for the caller to run.
        let call = self.calls.iter().rfind(|call| call.slot == slot);
        let more = |arguments: &str| ToolCall {
            arguments: arguments.to_owned(),
            ..ToolCall::default()
        };
        let part = event.content_block.object().or(event.delta.object());
        match (event.kind.text(), part) {
            ("message_start", _) => event
                .message
                .objects()
                .try_for_each(|start| self.note(start))?,
            ("message_delta", Some(delta)) => self.stop(delta.stop_reason.text())?,
            ("message_stop", _) => self.terminated = true,
            ("content_block_stop", _) if call.is_some_and(|call| !call.has_arguments) => {
                self.tool_call(slot, more("{}"), false)?;
            }
            (_, Some(block)) if block.kind.text() == "tool_use" => {
                let input = block
                    .input
                    .map(RawValue::get)
                    .filter(|input| input.contains('"'));
                self.tool_call(slot, tool_use(block, input.unwrap_or_default()), true)?;
            }
            (_, Some(delta)) if call.is_some() && !delta.partial_json.text().is_empty() => {
                self.tool_call(slot, more(delta.partial_json.text()), false)?;
            }
            (_, Some(part)) => self.part(part),
            (_, None) => {}
        }
        Ok(())
    }

    fn gemini(&mut self, candidate: &Candidate<'_>) -> Result<(), Fault> {
        self.select(candidate.index.number().unwrap_or(0));
        if candidate.content.is_present() || candidate.finish_reason.is_present() {
            self.shape = Shape::Native;
        }
        for part in candidate
            .content
            .objects()
            .flat_map(|content| content.parts.objects())
        {
            let kind = if part.thought.is_present() {
                Delta::Reasoning
            } else {
                Delta::Text
            };
            self.text(kind, part.text.text());
            if let Some(function) = part.function_call.object() {
                let mut call = tool_call(function);
                call.signature = part.thought_signature.text().to_owned();
                if call.arguments.is_empty() {
                    call.arguments.push_str("{}");
                }
                self.tool_call(None, call, true)?;
            }
            if part.inline_data.is_present() {
                self.media();
            }
        }
        self.stop(candidate.finish_reason.text())
    }

    fn responses_event(&mut self, event: &Document<'_>) -> Result<(), Fault> {
        let (kind, delta) = (event.kind.text(), event.delta.text());
        self.progressed |= !matches!(kind, "response.in_progress" | "response.queued");
        let response = event.response.object();
        response.map_or(Ok(()), |response| self.note(response))?;
        match kind {
            "response.output_text.delta" | "response.refusal.delta" => {
                self.text(Delta::Text, delta)
            }
            "response.failed" => self.stop("error")?,
            "response.completed" | "response.incomplete" => {
                match response {
                    Some(response) if !self.has_content => self.responses_reply(response)?,
                    _ => self.stop(response.map_or("stop", responses_reason))?,
                }
                self.terminated = true;
            }
            _ if kind.ends_with(".delta") && !delta.is_empty() => self.content(),
            _ if kind.ends_with(".partial_image") => self.media(),
            _ => {}
        }
        Ok(())
    }

    fn responses_reply(&mut self, response: &Document<'_>) -> Result<(), Fault> {
        self.shape = Shape::Native;
        for item in response.output.objects() {
            self.parts(&item.content)?;
            if item.kind.text().ends_with("_call") {
                self.media();
            }
        }
        self.stop(responses_reason(response))
    }

    fn embeddings(&mut self, document: &Document<'_>) {
        let lists = [&document.data, &document.embeddings, &document.embedding];
        let mut items: Vec<_> = lists.into_iter().flat_map(Loose::objects).collect();
        items.sort_by_key(|item| item.index.number());
        let vectors = items.iter().map(|item| item.embedding.0.take());
        self.vectors
            .extend(vectors.filter(|vector| !vector.is_empty()));
        if !self.vectors.is_empty() {
            self.shape = if document.data.is_present() {
                Shape::OpenAi
            } else {
                Shape::Native
            };
        }
    }

    /// Looks for text where servers that follow no standard put it.
    fn salvage(&mut self, document: &Document<'_>) -> Result<(), Fault> {
        let message = document.message.object().map(|message| &message.content);
        for content in [Some(&document.content), message].into_iter().flatten() {
            if !self.has_content {
                self.parts(content)?;
            }
        }
        for text in [
            document.text.text(),
            document.output_text.text(),
            document.response.text(),
        ] {
            if !self.has_content {
                self.text(Delta::Text, text);
            }
        }
        if self.has_content {
            self.shape = Shape::Odd;
        }
        Ok(())
    }
}

fn responses_reason<'a>(response: &'a Document<'_>) -> &'a str {
    match (response.status.text(), response.incomplete_details.object()) {
        ("failed", _) => "error",
        (_, Some(details)) if !details.reason.text().is_empty() => details.reason.text(),
        _ => "stop",
    }
}

fn tool_use(block: &Part<'_>, arguments: &str) -> ToolCall {
    ToolCall {
        id: block.id.text().to_owned(),
        name: block.name.text().to_owned(),
        arguments: arguments.to_owned(),
        signature: String::new(),
    }
}

fn tool_call(function: &Function<'_>) -> ToolCall {
    // OpenAI sends the arguments as a string of JSON, and others as the JSON itself.
    let json = function.arguments.map_or("", RawValue::get);
    ToolCall {
        id: function.id.text().to_owned(),
        name: function.name.text().to_owned(),
        arguments: serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()),
        signature: String::new(),
    }
}
