//! What a request can ask for that a [`Price`](crate::Price) knows nothing of.
//!
//! Under a cap or a budget, such a field is left out if the question is the same without it, and
//! otherwise the request is `Unfit`. What the operator set in `params` is taken to be in the price.

use serde_json::Value;
use tower_ai_core::{Error, Verdict};

use crate::compact::parsed;
use crate::dialect::is_blank;
use crate::error::unsent;
use crate::fields::{Fields, is_hosted};
use crate::quirks::{DEARER, Quirk};

/// They run the provider's own tools, make media, or bring in a prompt that we cannot see.
const REFUSED: [&str; 16] = [
    "audio",
    "background",
    "cachedContent",
    "cached_content",
    "compound_custom",
    "container",
    "conversation",
    "enable_search",
    "mcp_servers",
    "plugins",
    "previous_response_id",
    "prompt",
    "resumption",
    "search_parameters",
    "thread",
    "web_search_options",
];

/// The tiers that cost no more than the list price.
const PLAIN_TIERS: [&str; 5] = ["auto", "default", "flex", "on_demand", "standard_only"];

/// The quirks that leave such fields out of the `callers`' fields, unless one must be refused.
pub(super) fn left_out(callers: [&Fields; 2], params: &Fields) -> Result<Vec<Quirk>, Error> {
    let mut quirks = Vec::new();
    for (name, json) in callers.into_iter().flat_map(Fields::iter) {
        if params
            .0
            .get(name)
            .is_some_and(|set| set.get() == json.get())
        {
            continue;
        }
        if let Some(name) = DEARER.into_iter().find(|it| *it == name) {
            // The operator's tier may be cheaper than a plain one.
            let is_plain = PLAIN_TIERS.contains(&json.get().trim_matches('"'));
            if !is_plain || params.0.contains_key(name) {
                quirks.push(Quirk::RefusesCallers(name));
            }
        } else if is_unpriced(name, || parsed(json)) {
            return Err(refusal(name));
        }
    }
    Ok(quirks)
}

pub(super) fn refusal(field: &str) -> Error {
    let problem = format!("`{field}` has no price to check a cap or a budget against");
    unsent(Verdict::Unfit, problem)
}

fn is_unpriced(name: &str, value: impl Fn() -> Value) -> bool {
    let has_any =
        |is_dear: fn(&Value) -> bool| value().as_array().into_iter().flatten().any(is_dear);
    match name {
        // A lenient server may read a number in it where we do not.
        "n" => value()
            .as_str()
            .is_some_and(|it| it.parse::<u64>().is_err()),
        "modalities" => has_any(|it| it != "text"),
        "tools" => has_any(|it| {
            // Gemini's own tools have no type.
            let marks = ["type", "name", "function", "functionDeclarations"];
            is_hosted(&it["type"])
                || marks.iter().all(|name| it[name].is_null())
                || (it.get("functionDeclarations").is_some()
                    && it.as_object().is_some_and(|it| it.len() > 1))
        }),
        // An empty object turns a search on.
        _ => REFUSED.contains(&name) && (value().is_object() || !is_blank(&value())),
    }
}
