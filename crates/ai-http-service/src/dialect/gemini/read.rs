use serde_json::json;

use crate::Delta;
use crate::read::document::{Candidate, Document, GeminiPart};
use crate::read::reader::{DocumentKind, Reader, ReplyFault, is_unset};

/// Why the prompt was blocked, if it was.
pub(super) fn block_reason<'a>(document: &'a Document<'_>) -> Option<&'a str> {
    Some(document.prompt_feedback.object()?.reason.text()).filter(|reason| !is_unset(reason))
}

pub(super) fn read(reader: &mut Reader, document: &Document<'_>) -> Result<(), ReplyFault> {
    if let Some(reason) = block_reason(document) {
        return Err(ReplyFault::Filtered(reason.to_owned()));
    }
    document
        .candidates
        .objects()
        .try_for_each(|each| candidate(reader, each))
}

fn candidate(reader: &mut Reader, candidate: &Candidate<'_>) -> Result<(), ReplyFault> {
    reader.select(candidate.index.number().unwrap_or(0));
    if candidate.content.is_present() || candidate.finish_reason.is_present() {
        reader.shape = DocumentKind::Native;
    }
    let contents = candidate.content.objects();
    let mut parts = contents.flat_map(|content| content.parts.objects());
    parts.try_for_each(|each| part(reader, each))?;
    reader.stop(candidate.finish_reason.text())
}

fn part(reader: &mut Reader, part: &GeminiPart<'_>) -> Result<(), ReplyFault> {
    let kind = if part.thought.is_present() {
        Delta::Reasoning
    } else {
        Delta::Text
    };
    reader.text(kind, part.text.text());
    if part.inline_data.is_present() {
        reader.media();
    }
    let signature = Some(part.thought_signature.text()).filter(|it| !it.is_empty());
    let Some(function) = part.function_call.object() else {
        if let Some(signature) = signature.filter(|_| reader.is_first_choice() && !reader.has_media)
        {
            reader.mark_text(json!({"signature": signature}));
        }
        return Ok(());
    };
    let mut call = function.to_call();
    if let Some(signature) = signature {
        call.extra = json!({"google": {"thought_signature": signature}});
    }
    if call.arguments.is_empty() {
        call.arguments.push_str("{}");
    }
    reader.tool_call(None, call, true)
}
