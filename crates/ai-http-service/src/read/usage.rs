use serde::Deserialize;
use serde_json::value::RawValue;
use tower_ai_core::Usage;

use super::loose::Loose;

/// Token counts, under every dialect's names.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct TokenCounts<'a> {
    prompt_tokens: Loose<'a>,
    completion_tokens: Loose<'a>,
    total_tokens: Loose<'a>,
    prompt_tokens_details: Loose<'a, Details<'a>>,
    completion_tokens_details: Loose<'a, Details<'a>>,
    prompt_cache_hit_tokens: Loose<'a>,
    num_cached_tokens: Loose<'a>,
    cached_tokens: Loose<'a>,
    input_tokens: Loose<'a>,
    output_tokens: Loose<'a>,
    input_tokens_details: Loose<'a, Details<'a>>,
    output_tokens_details: Loose<'a, Details<'a>>,
    cache_creation_input_tokens: Loose<'a>,
    cache_read_input_tokens: Loose<'a>,
    cache_creation: Loose<'a, Details<'a>>,
    /// Anthropic's counts for each model that ran. The others leave out compaction and advisors.
    iterations: Loose<'a, TokenCounts<'a>>,
    cost: Option<&'a RawValue>,
    cost_details: Loose<'a, Details<'a>>,
    is_byok: Loose<'a>,
    cost_in_usd_ticks: Loose<'a>,
    #[serde(rename = "promptTokenCount")]
    prompt: Loose<'a>,
    #[serde(rename = "toolUsePromptTokenCount")]
    tool_use_prompt: Loose<'a>,
    #[serde(rename = "cachedContentTokenCount")]
    cached_content: Loose<'a>,
    #[serde(rename = "candidatesTokenCount")]
    candidates: Loose<'a>,
    #[serde(rename = "thoughtsTokenCount")]
    thoughts: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Details<'a> {
    cached_tokens: Loose<'a>,
    reasoning_tokens: Loose<'a>,
    thinking_tokens: Loose<'a>,
    cache_write_tokens: Loose<'a>,
    cache_creation_input_tokens: Loose<'a>,
    cache_write_tokens_details: Loose<'a, Details<'a>>,
    ttl_12h_tokens: Loose<'a>,
    ephemeral_1h_input_tokens: Loose<'a>,
    ephemeral_24h_input_tokens: Loose<'a>,
    upstream_inference_cost: Option<&'a RawValue>,
}

/// xAI states costs in these.
const TICKS_IN_A_DOLLAR: f64 = 1e10;

/// A number of dollars, bare or as the total in Perplexity's list of costs.
fn dollars(json: Option<&RawValue>) -> Option<f64> {
    #[derive(Deserialize)]
    struct Itemised {
        total_cost: f64,
    }
    let json = json?.get();
    let total = |_| serde_json::from_str(json).map(|it: Itemised| it.total_cost);
    let dollars = json.parse().or_else(total).ok();
    dollars.filter(|it| (0.0..f64::INFINITY).contains(it))
}

fn sum(counts: &[&Loose<'_>]) -> Option<u64> {
    counts
        .iter()
        .filter_map(|count| count.number())
        .reduce(u64::saturating_add)
}

impl TokenCounts<'_> {
    fn stated_cost(&self) -> Option<f64> {
        let ticks = || Some(self.cost_in_usd_ticks.number()? as f64 / TICKS_IN_A_DOLLAR);
        // With the user's own key, OpenRouter's cost is only its fee, and the model's maker bills the rest.
        let upstream = (self.cost_details.object())
            .filter(|_| matches!(self.is_byok, Loose::True))
            .and_then(|details| dollars(details.upstream_inference_cost));
        Some(dollars(self.cost).or_else(ticks)? + upstream.unwrap_or(0.0))
    }

    /// Raises `usage` to these counts. A stream's are cumulative, and each may leave some out.
    pub(super) fn update(&self, usage: &mut Option<Usage>) {
        let anthropic = [
            &self.input_tokens,
            &self.cache_creation_input_tokens,
            &self.cache_read_input_tokens,
        ];
        // xAI, and Gemini's OpenAI-compatible API, count reasoning in the total alone.
        let rest = || {
            self.total_tokens
                .number()?
                .checked_sub(self.prompt_tokens.number()?)
        };
        let output = (self.completion_tokens.number())
            .map(|visible| visible.max(rest().unwrap_or(0)))
            .or(self.output_tokens.number())
            .or(sum(&[&self.candidates, &self.thoughts]));
        let input = (self.prompt_tokens.number())
            .or(sum(&anthropic))
            .or(sum(&[&self.prompt, &self.tool_use_prompt]))
            .or_else(|| self.total_tokens.number()?.checked_sub(output.unwrap_or(0)));
        if input.is_none() && output.is_none() {
            return;
        }
        let of_input = self
            .prompt_tokens_details
            .object()
            .or(self.input_tokens_details.object());
        let cached = (of_input.and_then(|details| details.cached_tokens.number()))
            .or(self.prompt_cache_hit_tokens.number())
            .or(self.num_cached_tokens.number())
            .or(self.cached_tokens.number())
            .or(self.cache_read_input_tokens.number())
            .or(self.cached_content.number());
        let written = (of_input.and_then(|details| details.cache_write_tokens.number()))
            .or(of_input.and_then(|details| details.cache_creation_input_tokens.number()))
            .or(self.cache_creation_input_tokens.number());
        let by_lifetime = (of_input
            .and_then(|details| details.cache_write_tokens_details.object()))
        .or(self.cache_creation.object());
        let written_for_long = by_lifetime.and_then(|kept| {
            sum(&[
                &kept.ttl_12h_tokens,
                &kept.ephemeral_1h_input_tokens,
                &kept.ephemeral_24h_input_tokens,
            ])
        });
        let of_output = self
            .completion_tokens_details
            .object()
            .or(self.output_tokens_details.object());
        let reasoning = of_output.and_then(|details| {
            (details.reasoning_tokens.number()).or(details.thinking_tokens.number())
        });

        let ran = self.iterations.objects().filter_map(|counts| {
            let mut usage = None;
            counts.update(&mut usage);
            usage
        });
        let ran: Usage = ran.sum();

        let usage = usage.get_or_insert_default();
        usage.cost = self.stated_cost().or(usage.cost);
        // Gemini's early events may overstate the prompt, so its latest count wins, not its largest.
        if self.prompt.number() > Some(0) {
            usage.input_tokens = 0;
        }
        for (total, count, in_iterations) in [
            (&mut usage.input_tokens, input, ran.input_tokens),
            (&mut usage.output_tokens, output, ran.output_tokens),
            (&mut usage.cached_tokens, cached, ran.cached_tokens),
            (
                &mut usage.cache_write_tokens,
                written,
                ran.cache_write_tokens,
            ),
            (
                &mut usage.long_cache_write_tokens,
                written_for_long,
                ran.long_cache_write_tokens,
            ),
            (
                &mut usage.reasoning_tokens,
                reasoning.or(self.thoughts.number()),
                ran.reasoning_tokens,
            ),
        ] {
            *total = count.unwrap_or(0).max(in_iterations).max(*total);
        }
    }
}
