//! The many ways in which providers say the same thing. The expectations are model-labelled.

use ai_http_service::FinishReason;
use serde_json::{Value, json};
use tower_ai_core::Verdict::{self, *};

use crate::support::*;

async fn verdict(status: u16, body: &Value) -> Verdict {
    let reply = Script::reply(status, body).chat().await;
    reply.map_or_else(|error| error.verdict(), |_| Success)
}

fn said(message: &str) -> Value {
    json!({"error": {"message": message, "type": "invalid_request_error"}})
}

fn gemini(parts: Value, reason: &str) -> Value {
    json!({"candidates": [{"content": {"parts": parts}, "finishReason": reason}]})
}

#[tokio::test]
async fn a_code_means_the_same_in_any_place_and_case_and_under_a_200() {
    for (status, code, expected) in [
        (429, "contract_spend_limit_reached", Unusable),
        (429, "billing_not_active", Unusable),
        (429, "exceeded_current_quota_error", Unusable),
        (400, "billing_hard_limit_reached", Unusable),
        (400, "organization_on_hold", Unusable),
        (400, "cmek_key_disabled", Unusable),
        (400, "model_decommissioned", Unusable),
        (400, "invalid_model", Unusable),
        (403, "permission_denied", Unusable),
        (403, "organization_media_urls_disabled", Unfit),
        (400, "image_dimensions_too_large", Unfit),
        (400, "image_content_policy_violation", Unfit),
        (400, "cyber_policy", Unfit),
        (400, "tool_use_failed", Unfit),
        (400, "failed_to_download_image", Invalid),
        (400, "invalid_argument", Invalid),
        (429, "too_many_requests", Throttled),
    ] {
        for code in [code.to_owned(), code.to_uppercase()] {
            for error in [
                json!({"code": code}),
                json!({"type": code}),
                json!({"details": {"error_code": code}}),
            ] {
                let body = json!({"error": error});
                for status in [status, 200] {
                    assert_eq!(verdict(status, &body).await, expected, "{status} {body}");
                }
            }
        }
    }
}

#[tokio::test]
async fn an_error_under_a_200_may_state_its_status_in_any_form() {
    for name in ["code", "status", "status_code"] {
        for status in [json!(429), json!("429"), json!(429.0)] {
            let body = json!({"error": {name: status}});
            assert_eq!(verdict(200, &body).await, Throttled, "{body}");
        }
    }
}

#[tokio::test]
async fn what_another_model_would_take_is_unfit_even_through_a_relay() {
    for message in [
        "Your input exceeds the context window of this model.",
        "This model's maximum prompt length is 100 but the request contains 200 tokens",
        "Please reduce the length of the messages or completion.",
        "Input is too long for requested model.",
        "`inputs` tokens + `max_new_tokens` must be <= 100",
        "max_tokens: 9000 > 8192, which is the maximum allowed number of output tokens",
        "This model supports at most 100 completion tokens",
        "Invalid 'max_output_tokens': integer below minimum value.",
        "at most 100 requests can be in one batch",
        "`temperature` is deprecated for this model.",
        "`temperature` and `top_p` cannot both be specified for this model.",
        "tool_choice: forcing tool use is not supported with this model.",
        "For 'object' type, 'additionalProperties' must be explicitly set to false",
        "stop_sequences: each stop sequence must contain non-whitespace",
        "Content Exists Risk",
    ] {
        let raw = said(message).to_string();
        let relayed =
            json!({"error": {"message": "Provider returned error", "metadata": {"raw": raw}}});
        for (status, body) in [(400, said(message)), (422, said(message)), (400, relayed)] {
            assert_eq!(verdict(status, &body).await, Unfit, "{status} {body}");
        }
    }
}

#[tokio::test]
async fn a_bad_key_model_or_balance_under_a_400_is_unusable() {
    for body in [
        json!({"code": "invalid-argument", "error": "Incorrect API key provided: xa***yz."}),
        said("You've reached your API usage limits."),
        said("demo/chat:free is not a valid model ID"),
    ] {
        assert_eq!(verdict(400, &body).await, Unusable, "{body}");
    }
}

#[tokio::test]
async fn the_callers_own_words_echoed_do_not_make_a_provider_unusable() {
    for message in [
        "Invalid value: 'credit balance'.",
        "Unknown name \"model not exist\" in the payload",
        "unknown variant `incorrect api key`",
        "Unrecognized request argument supplied: API usage limits",
    ] {
        assert_eq!(verdict(400, &said(message)).await, Unfit, "{message}");
    }
}

#[tokio::test]
async fn a_wait_is_found_however_it_is_put() {
    let headers = json!({"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 7});
    for body in [
        said("Please try again after 7 seconds"),
        said("Please wait 7 seconds before retrying."),
        json!({"error": {"metadata": {"headers": headers}}}),
    ] {
        let error = Script::reply(429, &body).chat().await.unwrap_err();
        assert_eq!(error.retry_after(), Some(secs(7)), "{body}");
    }
}

#[tokio::test]
async fn a_stop_that_means_failure_is_no_success() {
    let openai = |reason| json!({"choices": [{"finish_reason": reason}]});
    let call = json!({"type": "tool_use", "id": "t", "name": "tide", "input": {}});
    let half = || json!([{"text": "Half"}]);
    for (body, expected) in [
        (
            json!({"type": "message", "content": [call], "stop_reason": "schema_enforcement_failed"}),
            Unfit,
        ),
        (gemini(half(), "MALFORMED_RESPONSE"), Transient),
        (gemini(json!([]), "PUP_LIMITED_DISABLED"), Unusable),
        (gemini(json!([]), "MISSING_THOUGHT_SIGNATURE"), Unfit),
        (gemini(json!([]), "UNEXPECTED_TOOL_CALL"), Unfit),
        (gemini(json!([]), "ESCALATION"), Unfit),
        (gemini(half(), "LANGUAGE"), Success),
        (openai("content_filter: PROHIBITED_CONTENT"), Unfit),
        (
            openai("function_call_filter: MALFORMED_FUNCTION_CALL"),
            Unfit,
        ),
        (openai("safety"), Unfit),
        (openai("ERROR"), Transient),
    ] {
        assert_eq!(verdict(200, &body).await, expected, "{body}");
    }
}

#[tokio::test]
async fn a_finish_reason_has_its_common_meaning_or_its_own_spelling() {
    for (reason, expected) in [
        ("CONTINUATION", FinishReason::Length),
        ("model_length", FinishReason::Length),
        ("MODEL_ARMOR", FinishReason::ContentFilter),
        ("New: Kind", FinishReason::Other("New: Kind".into())),
    ] {
        let script = Script::reply(200, gemini(json!([{"text": "x"}]), reason));
        assert_eq!(
            script.chat().await.unwrap().finish_reason(),
            Some(&expected)
        );
    }
}

#[tokio::test]
async fn an_unspecified_reason_neither_blocks_nor_finishes_a_stream() {
    let mut chunk = gemini(json!([{"text": "Half"}]), "FINISH_REASON_UNSPECIFIED");
    chunk["promptFeedback"] = json!({"blockReason": "BLOCKED_REASON_UNSPECIFIED"});
    let (text, error) = drain(&mut Script::events([chunk]).stream().await.unwrap()).await;
    assert_eq!((&*text, error.unwrap().verdict()), ("Half", Transient));
}

#[tokio::test]
async fn reasoning_is_counted_as_output_wherever_it_is_reported() {
    for (counts, reasoning) in [
        (
            json!({"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42, "completion_tokens_details": {"reasoning_tokens": 5}}),
            5,
        ),
        (
            json!({"prompt_tokens": 30, "completion_tokens": 7, "total_tokens": 42, "completion_tokens_details": {"reasoning_tokens": 5}}),
            5,
        ),
        (
            json!({"prompt_tokens": 30, "completion_tokens": 7, "total_tokens": 42}),
            0,
        ),
        (
            json!({"prompt_tokens": "30", "completion_tokens": "12", "total_tokens": 0}),
            0,
        ),
        (
            json!({"input_tokens": 30, "output_tokens": 12, "output_tokens_details": {"thinking_tokens": 5}}),
            5,
        ),
    ] {
        let script = Script::reply(200, json!({"choices": [{"message": {}}], "usage": counts}));
        let usage = script.chat().await.unwrap().usage().unwrap();
        let found = (
            usage.input_tokens,
            usage.output_tokens,
            usage.reasoning_tokens,
        );
        assert_eq!(found, (30, 12, reasoning), "{counts}");
    }
}

#[tokio::test]
async fn a_custom_tools_call_is_not_taken_for_a_nameless_function() {
    let call = json!({"id": "c", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}});
    let body = json!({"choices": [{"message": {"tool_calls": [call]}}]});
    let reply = Script::reply(200, &body).chat().await.unwrap();
    assert_eq!((reply.tool_calls().len(), reply.warnings().len()), (0, 1));
    assert_eq!(reply.to_openai(), body);
}

#[tokio::test]
async fn what_looks_like_a_key_is_hidden_though_we_never_saw_it() {
    let said = async |message: &str| {
        let script = Script::reply(401, serde_json::json!({"error": {"message": message}}));
        script.chat().await.unwrap_err().to_string()
    };
    for (before, key, after) in [
        ("No such user as ", "sk-proj-abcDEF_ghi-jkl", "."),
        (
            "Incorrect API key provided: '",
            "team-secret-4711",
            "'. Try again.",
        ),
        ("Header was Bearer ", "a1b2.c3d4.e5f6", ""),
        ("(", "0123456789abcdef0123456789abcdef", ") is revoked"),
    ] {
        assert_eq!(
            said(&format!("{before}{key}{after}")).await,
            format!("HTTP 401: {before}***{after}")
        );
    }
    for harmless in [
        "This key cannot use claude-sonnet-4-5-20250929… Ça va?",
        "Quote req_0123456789abcdef0123456789abcdef to support.",
        "Unknown key: prompt_cache_retention",
    ] {
        assert_eq!(said(harmless).await, format!("HTTP 401: {harmless}"));
    }
}
