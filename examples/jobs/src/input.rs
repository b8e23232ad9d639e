//! The prompts to add.

use std::io::{self, Read};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use tower_ai::ChatRequest;

/// A misspelt `only` must not send a prompt to every provider.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    id: String,
    prompt: String,
    tenant: Option<String>,
    model: Option<String>,
    only: Option<Vec<String>>,
    max_cost: Option<f64>,
}

/// All of them, or an error that names the first bad line and quotes none of it.
pub(crate) fn read(input: impl Read) -> anyhow::Result<Vec<ChatRequest>> {
    let text = io::read_to_string(input).context("the prompts cannot be read")?;
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    let request = |(line, number): (&str, u64)| {
        let line: Line = serde_json::from_str(line).map_err(|error| {
            anyhow!(
                "line {number}, column {}: expected a JSON object with the strings `id` and `prompt`, \
                 and no other keys than `tenant`, `model`, `only` and `max_cost`",
                error.column()
            )
        })?;
        let mut request = ChatRequest::from(line.prompt).id(line.id);
        let options = request.options_mut();
        (options.tenant, options.model) = (line.tenant, line.model);
        (options.only, options.max_cost) = (line.only, line.max_cost);
        Ok(request)
    };
    let filled = lines.filter(|(line, _)| !line.trim().is_empty());
    filled.map(request).collect()
}
