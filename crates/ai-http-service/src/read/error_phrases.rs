//! The codes and phrases by which providers name a failure. All are in lower case.

pub(super) const OUT_OF_MONEY: &[&str] = &[
    // OpenAI
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "billing_hard_limit_reached",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    // Anthropic
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    // Alibaba
    "arrearage",
    // Moonshot
    "exceeded_current_quota_error",
];

pub(super) const SPENT_PHRASES: &[&str] = &[
    "per day",
    "per-day",
    "prepayment credits",
    // Z.ai, SiliconFlow and xAI give a 429 for an empty balance.
    "insufficient balance",
    "balance is insufficient",
    "insufficient credit",
    "insufficient funds",
    "balance is too low",
    "balance is empty",
    "please recharge",
    "out of credits",
    "all available credits",
];

pub(super) const BAD_KEY: &[&str] = &["authentication_error", "invalid_api_key", "unauthenticated"];

/// Under a 400, these still mean that no request would be served.
pub(super) const UNUSABLE: &[&str] = &[
    // Gemini
    "api_key_invalid",
    "failed_precondition",
    // Anthropic
    "organization_on_hold",
    "claude_code_key_creator_not_member",
    "cmek_key_disabled",
    "cmek_key_network_blocked",
    "cmek_not_approved",
    "inference_geo_required",
    // OpenRouter, Groq, Mistral
    "model_not_found",
    "model_decommissioned",
    "invalid_model",
];

pub(super) const UNUSABLE_PHRASES: &[&str] = &[
    "credit balance",
    "api usage limits",
    "incorrect api key",
    "model not exist",
    "not a valid model id",
    "model not found",
    "supported api model names",
    "no model loaded",
    "no models loaded",
    "account is in good standing",
    "insufficient balance",
];

pub(super) const TOO_LONG: &[&str] = &["context_length_exceeded", "exceed_context_size_error"];

pub(super) const TOO_LONG_PHRASES: &[&str] = &[
    "context length",
    "context limit",
    "context size",
    "context window",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum number of tokens",
    "maximum prompt length",
    "maximum input length",
    "maximum allowed input length",
    "range of input length",
    "reduce the length of the messages",
    "tokens exceed the configured limit",
    "model token limit",
    "`max_new_tokens` must be",
];

pub(super) const FILTERED: &[&str] = &[
    "content_filter",
    "content_policy_violation",
    "image_content_policy_violation",
    "misalignment_policy_violation",
    "bio_policy",
    "cyber_policy",
    "refusal",
];

pub(super) const FILTERED_PHRASES: &[&str] = &[
    "content filtering policy",
    "content exists risk",
    "usage policy",
    "safety system",
];

/// The other reasons why this provider cannot take a request.
pub(super) const UNFIT: &[&str] = &[
    // Too large
    "image_too_large",
    "image_file_too_large",
    "image_dimensions_too_large",
    "available_tools_limit_exceeded",
    "request_json_values_limit_exceeded",
    // Beyond this model or account
    "unsupported_parameter",
    "unsupported_value",
    "unsupported_image_media_type",
    "image_too_small",
    "organization_media_urls_disabled",
    "organization_url_fetch_disabled",
    "data_residency_mismatch",
    "tool_use_failed",
];

pub(super) const UNFIT_PHRASES: &[&str] = &[
    // The batch is too large.
    "requests can be in one batch",
    "too many inputs",
    // The output cap is.
    "maximum allowed number of output tokens",
    "supports at most",
    // A schema is.
    "schema is too complex",
    "schemas contains too many",
    "too many strict tools",
    "circular reference",
    // Responses takes no cap under 16, where the other APIs do.
    "'max_output_tokens': integer below minimum",
    // Another model would take it.
    "does not support",
    "not supported",
    "not enabled for this model",
    "unsupported content",
    "pooling type",
    "deprecated for this model",
    "cannot both be specified",
    "must be explicitly set to false",
    "non-whitespace",
    "trailing whitespace",
];

/// A status that would mean a bad key or model, for what only this request asks.
pub(super) const UNFIT_UNDER_403_OR_404: &[&str] = &[
    // Gemini, for an upload that has expired
    "permission to access the file",
    "cachedcontent not found",
    // Responses, for an item that it never stored
    "item with id",
    // OpenRouter, for images, tools or a parameter
    "no endpoints found that",
];

/// llama.cpp gives a 500 for requests that it will never take.
pub(super) const UNFIT_UNDER_500: &[&str] = &[
    "too large to process",
    "input is not supported",
    "requires --jinja",
    "cannot use both",
    // The model's chat template refused the conversation.
    "jinja exception",
    "chat template",
    "roles must alternate",
];

/// The status that a code stands for, when it comes inside a 200.
pub(super) fn status_of(code: &str) -> Option<u16> {
    Some(match code {
        _ if code.starts_with("rate_limit_") || OUT_OF_MONEY.contains(&code) => 429,
        "resource_exhausted" | "slow_down" | "too_many_requests" => 429,
        _ if BAD_KEY.contains(&code) => 401,
        "billing_error" => 402,
        "permission_error" | "permission_denied" => 403,
        "not_found_error" | "not_found" => 404,
        "request_too_large" => 413,
        "image_parse_error" | "empty_image_file" | "image_file_not_found" => 400,
        "failed_to_download_image" => 400,
        _ if code.starts_with("invalid_") || UNUSABLE.contains(&code) => 400,
        _ => return None,
    })
}
