//! Spans and events. None of them carries an error's text, which may quote a prompt.

use tracing::Span;
use tracing::field::Empty;

use crate::call::{CountedAs, EndedCall};

/// The fields that OpenTelemetry's conventions for generative AI want when a span starts.
#[derive(Clone, Debug)]
pub(crate) struct GenAi {
    pub(crate) operation: String,
    pub(crate) provider: String,
    pub(crate) model: String,
}

impl GenAi {
    pub(crate) fn span(&self, monitor: &str) -> Span {
        tracing::info_span!(
            "gen_ai",
            otel.name = format_args!("{} {}", self.operation, self.model),
            otel.kind = "client",
            otel.status_code = Empty,
            provider = monitor,
            gen_ai.operation.name = self.operation,
            gen_ai.provider.name = self.provider,
            gen_ai.request.model = self.model,
            // These three are for the service beneath to record, since only it knows them.
            tenant = Empty,
            request_id = Empty,
            gen_ai.response.model = Empty,
            gen_ai.response.time_to_first_chunk = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty,
            gen_ai.usage.reasoning.output_tokens = Empty,
            cost = Empty,
            usage_is_estimate = Empty,
            "error.type" = Empty,
        )
    }
}

pub(crate) fn call_ended(span: &Span, provider: &str, call: &EndedCall) {
    let failed = !matches!(call.counted_as, CountedAs::Succeeded | CountedAs::Abandoned);
    if !span.is_disabled() {
        fill(span, call, failed);
    }
    if failed {
        let _entered = span.enter();
        let (verdict, seconds) = (call.label(), call.elapsed.as_secs_f64());
        let (timed_out, mid_stream) = (call.timed_out, call.first_token.is_some());
        if call.counted_as == CountedAs::Failed {
            tracing::warn!(
                provider,
                verdict,
                seconds,
                timed_out,
                mid_stream,
                "call failed"
            );
        } else {
            tracing::info!(
                provider,
                verdict,
                seconds,
                timed_out,
                mid_stream,
                "call failed"
            );
        }
    }
}

fn fill(span: &Span, call: &EndedCall, failed: bool) {
    if let Some(time) = call.first_token {
        span.record("gen_ai.response.time_to_first_chunk", time.as_secs_f64());
    }
    if let Some(usage) = call.usage {
        // OpenTelemetry's integers are signed.
        let record = |field, tokens: u64| span.record(field, i64::try_from(tokens).ok());
        record("gen_ai.usage.input_tokens", usage.input_tokens);
        record("gen_ai.usage.output_tokens", usage.output_tokens);
        if usage.cached_tokens > 0 {
            record("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens);
        }
        if usage.cache_write_tokens > 0 {
            record(
                "gen_ai.usage.cache_creation.input_tokens",
                usage.cache_write_tokens,
            );
        }
        span.record("cost", usage.cost);
        span.record("usage_is_estimate", usage.is_estimate.then_some(true));
        if usage.reasoning_tokens > 0 {
            record(
                "gen_ai.usage.reasoning.output_tokens",
                usage.reasoning_tokens,
            );
        }
    }
    if failed {
        let kind = if call.timed_out {
            "timeout"
        } else {
            call.label()
        };
        span.record("error.type", kind);
        span.record("otel.status_code", "ERROR");
    }
}
