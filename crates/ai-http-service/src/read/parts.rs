//! What replies have in common, whatever their dialect, and what follows no standard.

use serde_json::value::RawValue;

use super::Loose;
use super::document::{Document, Embedding, Function, Part};
use super::reader::{DocumentKind, Reader, ReplyFault};
use crate::{Delta, ToolCall};

impl Reader {
    /// Text, or a list of parts. Some relays pass on Anthropic's blocks as they are.
    pub(crate) fn parts(&mut self, content: &Loose<'_, Part<'_>>) -> Result<(), ReplyFault> {
        for item in content.items() {
            self.text(Delta::Text, item.text());
            item.object().map_or(Ok(()), |part| self.whole_part(part))?;
        }
        Ok(())
    }

    pub(crate) fn whole_part(&mut self, part: &Part<'_>) -> Result<(), ReplyFault> {
        if part.kind.text() != "tool_use" {
            self.prose(part);
            return Ok(());
        }
        let input = part.input.map_or("{}", RawValue::get);
        self.tool_call(
            None,
            ToolCall::new(part.id.text(), part.name.text(), input),
            true,
        )
    }

    /// The text or the reasoning in a part.
    pub(crate) fn prose(&mut self, part: &Part<'_>) {
        for thought in part.thinking.items() {
            self.text(Delta::Reasoning, Part::text_of(thought));
        }
        let kind = if part.kind.text().starts_with("reasoning") {
            Delta::Reasoning
        } else {
            Delta::Text
        };
        self.text(kind, part.text.text());
        self.refusal(part.refusal.text());
    }

    pub(super) fn embeddings(&mut self, document: &Document<'_>) {
        let lists = [&document.data, &document.embeddings, &document.embedding];
        let mut items: Vec<_> = lists.into_iter().flat_map(Loose::objects).collect();
        let is_in_place = |(item, place): (&&Embedding<'_>, u64)| {
            item.embedding.is_list && matches!(item.index, Loose::Number(index) if index == place)
        };
        let are_in_place = items.iter().zip(0..).all(is_in_place);
        items.sort_by_key(|item| item.index.number());
        let vectors = items.iter().map(|item| item.embedding.floats.take());
        self.vectors
            .extend(vectors.filter(|vector| !vector.is_empty()));
        if !self.vectors.is_empty() {
            let count = self.vectors.len();
            let is_whole_list = matches!(&document.data, Loose::List(data) if data.len() == count);
            self.needs_mending = !(are_in_place && is_whole_list);
            self.shape = if document.data.is_present() {
                DocumentKind::OpenAi
            } else {
                DocumentKind::Native
            };
        }
    }

    /// Looks for text where servers that follow no standard put it.
    pub(crate) fn salvage(&mut self, document: &Document<'_>) -> Result<(), ReplyFault> {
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
            self.shape = DocumentKind::Odd;
        }
        Ok(())
    }
}

impl Part<'_> {
    /// An item of a list that may hold strings or parts.
    pub(crate) fn text_of<'b>(item: &'b Loose<'_, Self>) -> &'b str {
        item.object().map_or(item.text(), |part| part.text.text())
    }
}

impl Function<'_> {
    pub(crate) fn to_call(&self) -> ToolCall {
        ToolCall::new(self.id.text(), self.name.text(), arguments(self.arguments))
    }
}

/// OpenAI sends a call's arguments as a string of JSON, and others as the JSON itself.
pub(crate) fn arguments(json: Option<&RawValue>) -> String {
    let json = json.map_or("", RawValue::get);
    serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())
}
