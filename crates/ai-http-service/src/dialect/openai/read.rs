use serde_json::{Map, Value};

use crate::compact::parsed;
use crate::read::Loose;
use crate::read::document::{Choice, Document, Function, Message, WireCall};
use crate::read::reader::{DocumentKind, Piece, Reader, ReplyFault, no_error};
use crate::reasoning::EXTRA;
use crate::{Delta, FinishReason, ToolCall};

pub(super) fn read(
    reader: &mut Reader,
    document: &Document<'_>,
    whole: bool,
) -> Result<(), ReplyFault> {
    if !whole {
        let usage_only = document.choices.items().is_empty() && document.usage.is_present();
        reader.shape = DocumentKind::OpenAiChunk { usage_only };
        reader.needs_mending |= !matches!(document.choices, Loose::List(_));
    }
    for (position, each) in (0..).zip(document.choices.objects()) {
        no_error(each.error)?;
        reader.select(each.index.number().filter(|_| !whole).unwrap_or(position));
        reader.documents_with_choices += u64::from(position == 0);
        let (is_first, message) = (
            reader.documents_with_choices == 1,
            each.message.object().or(each.delta.object()),
        );
        // Clients need each choice's index, and the role in the first. A body that names no model
        // either is too far from OpenAI's for those to help, and is sent on as it came.
        reader.needs_mending |= document.model.is_present()
            && (!each.index.is_present()
                || is_first && message.is_some_and(|it| !it.role.is_present()));
        choice(reader, each, whole)?;
        let reason = each.finish_reason.text();
        reader.needs_mending |= each.finish_reason.is_present() && !FinishReason::is_openai(reason);
        reader.stop(reason)?;
    }
    if whole && reader.shape == DocumentKind::Unknown {
        reader.salvage(document)?;
    }
    Ok(())
}

fn choice(reader: &mut Reader, choice: &Choice<'_>, whole: bool) -> Result<(), ReplyFault> {
    let (usual, other) = if whole {
        (&choice.message, &choice.delta)
    } else {
        (&choice.delta, &choice.message)
    };
    // Some servers repeat the whole message in a stream's last chunk.
    let found = usual
        .object()
        .or(other.object().filter(|_| !reader.has_content));
    if let Some(found) = found {
        message(reader, found, whole)?;
    }
    let standard = found.is_some_and(|message| message.content.is_present());
    // Places where servers put the text when it is not in `content`.
    let strays = [
        found.map_or("", |m| m.text.text()),
        choice.text.text(),
        choice.content.text(),
        usual.text(),
    ];
    let stray = strays
        .into_iter()
        .find(|text| !standard && !text.is_empty());
    reader.text(Delta::Text, stray.unwrap_or_default());
    reader.needs_mending |= usual.object().is_none() || stray.is_some();
    if whole && reader.is_first_choice() {
        let answered = found.is_some() || choice.finish_reason.is_present();
        reader.shape = match (usual.object(), stray) {
            (Some(_), None) => DocumentKind::OpenAi,
            (None, None) if !answered => DocumentKind::Unknown,
            _ => DocumentKind::Odd,
        };
    }
    Ok(())
}

fn message(reader: &mut Reader, message: &Message<'_>, whole: bool) -> Result<(), ReplyFault> {
    reasoning(reader, message);
    reader.needs_mending |= !matches!(message.content, Loose::Absent | Loose::Text(_))
        || !matches!(message.tool_calls, Loose::Absent | Loose::List(_));
    reader.parts(&message.content)?;
    reader.refusal(message.refusal.text());
    for each in message.tool_calls.objects() {
        call(reader, each, whole)?;
    }
    // Some relays write every field of a message, with blanks for those that they do not mean.
    let mut others = [&message.function_call, &message.audio]
        .into_iter()
        .flat_map(Loose::objects);
    if others.any(|other| !other.is_blank()) || message.images.objects().next().is_some() {
        reader.media();
    }
    Ok(())
}

fn reasoning(reader: &mut Reader, message: &Message<'_>) {
    let mut state = Map::new();
    for (name, json) in [
        ("reasoning_details", message.reasoning_details),
        ("reasoning_items", message.reasoning_items),
        ("thinking_blocks", message.thinking_blocks),
        (EXTRA, message.extra_content),
    ] {
        let value = json.map(parsed).unwrap_or_default();
        if value.get(0).is_some() || value.as_object().is_some_and(|it| !it.is_empty()) {
            state.insert(name.to_owned(), value);
        }
    }
    // Servers that send the reasoning in two fields send the same text in both.
    let details = state.get("reasoning_details").and_then(Value::as_array);
    match [message.reasoning_content.text(), message.reasoning.text()] {
        ["", ""] => {
            for detail in details.into_iter().flatten() {
                reader.content();
                for prose in ["text", "summary"] {
                    reader.text(Delta::Reasoning, detail[prose].as_str().unwrap_or_default());
                }
            }
        }
        [text, other] => {
            let (field, text) = match text {
                "" => ("reasoning", other),
                _ => ("reasoning_content", text),
            };
            reader.text(Delta::Reasoning, text);
            reader.reasoning_field = Some(field);
            reader.keeper.owes_label |= !reader.has_calls();
        }
    }
    if state.is_empty() || !reader.is_first_choice() || !reader.keeper.is_active() {
        return;
    }
    reader.keeper.owes_label |= !reader.has_calls() && !state.contains_key(EXTRA);
    // Once only, since OpenAI's SDK joins the strings of a field that a stream repeats.
    if !std::mem::replace(&mut reader.has_labelled_message, true) {
        reader
            .keeper
            .label(state.entry(EXTRA).or_insert(Value::Null));
        reader.needs_mending = true;
    }
    reader.pieces.push_back(Piece::State(state));
}

fn call(reader: &mut Reader, call: &WireCall<'_>, whole: bool) -> Result<(), ReplyFault> {
    // A custom tool takes free text, and its call cannot be sent back as a function's.
    if call.is_custom() {
        reader.media();
        return Ok(());
    }
    let function = call.function.object();
    let piece = ToolCall {
        id: call.id.text().to_owned(),
        extra: Some(call.extra_content.map(parsed).unwrap_or_default())
            .filter(Value::is_object)
            .unwrap_or_default(),
        ..function.map(Function::to_call).unwrap_or_default()
    };
    let (id, name, extra) = (piece.id.clone(), piece.name.clone(), piece.extra.clone());
    reader.tool_call(call.index.number(), piece, whole)?;

    let arguments = function.and_then(|function| function.arguments);
    reader.needs_mending |= arguments.map_or(whole, |json| !json.get().starts_with('"'))
        || call.custom.is_present()
        || (!id.is_empty() && call.kind.text() != "function");
    // If the reader changed the call's id, name, label or index, clients need the change too.
    if let (true, Some(Piece::Delta(Delta::ToolCall(read)))) =
        (reader.is_first_choice(), reader.pieces.back())
    {
        reader.needs_mending |= (id, name) != (read.call.id.clone(), read.call.name.clone())
            || extra != read.call.extra
            || (!whole
                && !matches!(call.index, Loose::Number(index) if index == read.index as u64));
    }
    Ok(())
}
