//! Carries a provider's reasoning through a caller that speaks another API.
//!
//! We store nothing, and the one field that every SDK sends back untouched is a thinking block's
//! signature, or a reasoning item's encrypted content. So the state goes there: our mark, the format's
//! version, a dot, and JSON in base64. For a call by Gemini the JSON is
//!
//! ```json
//! {"message": {}, "calls": {"0": {"google": {"thought_signature": "..."}, "tower_ai": {"provider": "g"}}}}
//! ```
//!
//! It is not secret, and not trusted. It holds only what a chat caller could send as `extra_content`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tower_ai::ai::Relayed;

const VERSION: &str = "1.";

#[derive(Deserialize)]
pub(super) struct State {
    pub(super) message: BTreeMap<String, Box<RawValue>>,
    pub(super) calls: BTreeMap<usize, Box<RawValue>>,
}

/// No provider wants as many fields of a message back.
const MAX_FIELDS: usize = 16;

pub(super) fn write(message: &Map<String, Value>, calls: &BTreeMap<usize, Value>) -> String {
    let json = json!({"message": message, "calls": calls}).to_string();
    [Relayed::MARK, VERSION, &BASE64.encode(json)].concat()
}

/// For reasoning that is only shown.
pub(super) fn empty() -> String {
    [Relayed::MARK, VERSION].concat()
}

/// `None` for a provider's own signature, and for one that was damaged or is of a later version.
pub(super) fn read(signature: &str) -> Option<State> {
    let encoded = signature
        .strip_prefix(Relayed::MARK)?
        .strip_prefix(VERSION)?;
    let mut state: State = serde_json::from_slice(&BASE64.decode(encoded).ok()?).ok()?;
    (state.message).retain(|name, _| !matches!(&**name, "role" | "content" | "tool_calls"));
    (state.message.len() <= MAX_FIELDS).then_some(state)
}
