//! Servers that are only nearly compatible.

use std::sync::{Arc, Mutex};

use ai_http_service::{Api, ChatRequest, Endpoint, EndpointBuilder, Error, StreamRequest, Verdict};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{ServiceExt, service_fn};

use crate::dialects::{calling, result, sent};
use crate::support::*;

/// A server that gives a 400 with whatever `objection` finds in a body.
struct Picky {
    endpoint: Endpoint,
    bodies: Arc<Mutex<Vec<String>>>,
}

impl Picky {
    fn new(
        builder: EndpointBuilder,
        objection: impl Fn(&str) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        let (bodies, objection) = (Arc::new(Mutex::new(Vec::new())), Arc::new(objection));
        let seen = Arc::clone(&bodies);
        let server = service_fn(move |request: Request<Full<Bytes>>| {
            let (seen, objection) = (Arc::clone(&seen), Arc::clone(&objection));
            async move {
                let body = request.collect().await.unwrap().to_bytes();
                let body = String::from_utf8(body.into()).unwrap();
                let (status, reply) =
                    objection(&body).map_or((200, OK.into()), |it| (400, it.to_string()));
                seen.lock().unwrap().push(body);
                Response::builder().status(status).body::<String>(reply)
            }
        });
        Self {
            endpoint: builder.transport(server).build().unwrap(),
            bodies,
        }
    }

    fn refusing(text: &'static str, words: &'static str) -> Self {
        Self::new(builder(Api::OpenAi), move |body| {
            body.contains(text).then(|| error(words))
        })
    }

    /// The result of a stream, and the bodies that it took.
    async fn ask(&self, request: ChatRequest) -> (Result<(), Error>, Vec<String>) {
        let result = self.endpoint.clone().oneshot(StreamRequest(request)).await;
        (
            result.map(drop),
            std::mem::take(&mut self.bodies.lock().unwrap()),
        )
    }
}

fn error(message: &str) -> Value {
    json!({"error": {"message": message}})
}

const LONG_ID: &str = "call_abcdefghijklmnopqrstuvwx";

/// A tool loop that another provider began, as an SDK echoes it.
fn history() -> ChatRequest {
    let mut reply = calling(&[LONG_ID], "");
    (reply["reasoning_content"], reply["parsed"]) = (json!("Hm."), json!(null));
    let rules = json!({"role": "developer", "content": "Be brief."});
    let messages =
        json!([rules, {"role": "user", "content": "hi"}, reply, result(LONG_ID, "noon")]);
    request(json!({"messages": messages, "user": "u-1", "seed": 7, "temperature": 0.5}))
}

const OBJECTIONS: [(&str, &str); 6] = [
    (LONG_ID, "a tool call's id must be 9 letters or digits"),
    (
        "reasoning_content",
        "'messages.2' : property 'reasoning_content' is unsupported",
    ),
    ("developer", "Unexpected message role."),
    (
        "parsed",
        "messages.2.assistant.parsed: Extra inputs are not permitted",
    ),
    (
        "stream_options",
        "Unrecognized request argument supplied: stream_options",
    ),
    ("\"seed\"", "Unknown field: seed"),
];

#[tokio::test]
async fn a_harmless_refusal_is_adapted_to_and_remembered() {
    for (text, words) in OBJECTIONS {
        let server = Picky::refusing(text, words);
        let (result, bodies) = server.ask(history()).await;
        assert!(result.is_ok() && bodies.len() == 2, "{words}");
        let kept = OBJECTIONS
            .iter()
            .filter(|(other, _)| bodies[1].contains(other));
        // The plainest form has other ids, no `developer` and no echoes.
        let is_plainest = [LONG_ID, "developer", "parsed"].contains(&text);
        assert!(
            kept.count() == 6 - if is_plainest { 3 } else { 1 } && bodies[1].contains("u-1"),
            "{}",
            bodies[1]
        );
        assert_eq!(server.ask(history()).await.1, bodies[1..]);
    }
}

#[tokio::test]
async fn a_server_may_name_its_objections_one_at_a_time() {
    let server = Picky::new(builder(Api::OpenAi), |body| {
        OBJECTIONS
            .iter()
            .find(|(text, _)| body.contains(text))
            .map(|(_, words)| error(words))
    });
    let (result, bodies) = server.ask(history()).await;
    assert!(result.is_ok());
    let messages = &serde_json::from_str::<Value>(&bodies[4]).unwrap()["messages"];
    let id = messages[3]["tool_call_id"].as_str().unwrap();
    assert!(id.len() == 9 && messages[2]["tool_calls"][0]["id"] == id);
    assert_eq!(messages[0]["role"], "system");
}

#[tokio::test]
async fn the_question_is_never_adapted() {
    for (field, value) in [
        ("logprobs", json!(true)),
        ("reasoning_effort", json!("low")),
        ("x_new", json!(1)),
    ] {
        let server = Picky::new(builder(Api::OpenAi), move |_| {
            Some(error(&format!("Unknown field `{field}`")))
        });
        let (result, bodies) = server.ask(history().field(field, value)).await;
        assert_eq!(
            (result.unwrap_err().verdict(), bodies.len()),
            (Verdict::Invalid, 1)
        );
    }
}

#[tokio::test]
async fn nothing_is_learned_from_a_failed_resend_a_bad_value_or_an_echo() {
    let echo =
        json!({"detail": [{"loc": ["body", "user", "x"], "msg": "No.", "input": {"a": "`seed`"}}]});
    for (refused, objection, calls) in [
        ("poison", error("Unknown field `seed`"), 2),
        ("\"seed\":7", error("`seed` is out of range"), 2),
        ("poison", echo, 2),
    ] {
        let server = Picky::new(builder(Api::OpenAi), move |body| {
            body.contains(refused).then(|| objection.clone())
        });
        assert_eq!(server.ask(history().user("poison")).await.1.len(), calls);
        let (result, bodies) = server.ask(history().field("seed", 8)).await;
        assert!(result.is_ok() && bodies[0].contains("\"seed\":8") && bodies[0].contains("u-1"));
    }
}

#[tokio::test]
async fn the_cap_goes_under_the_name_that_the_server_takes() {
    let words = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.";
    let server = Picky::refusing("max_tokens", words);
    let capped = || ChatRequest::from("hi").max_output_tokens(50);
    let (result, bodies) = server.ask(capped()).await;
    assert!(result.is_ok() && bodies[1].contains("\"max_completion_tokens\":50"));
    assert_eq!(server.ask(capped()).await.1, bodies[1..]);

    let server = Picky::refusing("50", "'max_tokens' or 'max_completion_tokens' is too large");
    assert_eq!(server.ask(capped()).await.1.len(), 1);
}

#[tokio::test]
async fn sampling_is_left_out_for_a_model_that_refuses_it_but_a_bad_value_is_not() {
    let warm = || ChatRequest::from("hi").temperature(0.2);
    let words = "Unsupported value: 'temperature' does not support 0.2 with this model.";
    let (result, bodies) = Picky::refusing("temperature", words).ask(warm()).await;
    assert!(result.is_ok() && bodies.len() == 2);

    let server = Picky::refusing("temperature", "temperature: range: 0..0.1");
    let (result, bodies) = server.ask(warm()).await;
    assert!(result.is_err() && bodies.len() == 1);
}

#[tokio::test]
async fn a_model_that_takes_the_other_form_of_thinking_gets_it() {
    let words =
        "thinking.type.enabled is not supported for this model. Use thinking.type.adaptive.";
    let server = Picky::new(builder(Api::Anthropic), move |body| {
        body.contains("budget_tokens").then(|| error(words))
    });
    let (result, bodies) = server
        .ask(ChatRequest::from("hi").field("reasoning_effort", "low"))
        .await;
    assert!(result.is_ok() && bodies[1].contains("adaptive"));
}

#[tokio::test]
async fn a_user_that_anthropic_refuses_is_left_out_of_that_request_alone() {
    let server = Picky::new(builder(Api::Anthropic), |body| {
        body.contains('@')
            .then(|| error("metadata.user_id: this looks like an address"))
    });
    let asked_by = |user: &str| ChatRequest::from("hi").field("user", user);
    let (result, bodies) = server.ask(asked_by("ann@example.com")).await;
    assert!(result.is_ok() && bodies.len() == 2);
    let (result, bodies) = server.ask(asked_by("u-1")).await;
    assert!(result.is_ok() && bodies[0].contains("u-1"));
}

#[tokio::test]
async fn a_known_host_needs_no_refusal() {
    let at = |url| Endpoint::builder("a", Api::OpenAi, url, "demo");
    for (endpoint, kept) in [
        (at("https://API.mistral.ai/v1"), &[][..]),
        (at("https://relay.test/v1").host_rules("Mistral"), &[]),
        (
            at("https://api.groq.com/openai/v1"),
            &[LONG_ID, "developer", "\"seed\""],
        ),
        (
            at("https://api.deepseek.com"),
            &[LONG_ID, "reasoning_content", "\"seed\""],
        ),
        (
            at("https://notmistral.ai/v1"),
            &[
                LONG_ID,
                "reasoning_content",
                "developer",
                "parsed",
                "\"seed\"",
            ],
        ),
    ] {
        let body = sent(endpoint, history()).await.1.to_string();
        let found: Vec<_> = OBJECTIONS
            .iter()
            .map(|it| it.0)
            .filter(|text| body.contains(text))
            .collect();
        assert_eq!(found, kept);
    }
    let error = builder(Api::OpenAi)
        .host_rules("mistrel")
        .build()
        .unwrap_err();
    assert!(error.to_string().contains("host_rules") && error.to_string().contains("mistral"));
}

#[tokio::test]
async fn a_base_url_that_is_a_whole_url_is_named_in_the_404() {
    for (url, is_named) in [
        ("http://127.0.0.1/v1/chat/completions/", true),
        ("http://127.0.0.1/v1", false),
    ] {
        let endpoint =
            Script::reply(404, "").behind(Endpoint::builder("a", Api::OpenAi, url, "demo"));
        let error = chat(endpoint).await.unwrap_err();
        assert_eq!(
            (error.to_string().contains("`base_url`"), error.verdict()),
            (is_named, Verdict::Unusable)
        );
    }
}

#[tokio::test]
async fn a_refused_field_is_told_from_a_missing_one_in_a_validators_list() {
    let fault =
        |field, words| json!({"loc": ["body", "messages", 2, field], "msg": words, "input": "Hm."});
    let faults = [
        fault("tool_call_id", "Field required"),
        fault("reasoning_content", "Extra inputs are not permitted"),
    ];
    let objection = json!({"object": "error", "message": {"detail": faults}});
    let server = Picky::new(builder(Api::OpenAi), move |body| {
        body.contains("reasoning_content")
            .then(|| objection.clone())
    });
    let (result, bodies) = server.ask(history()).await;
    assert!(result.is_ok() && bodies.len() == 2);
}

#[tokio::test]
async fn one_refused_thinking_level_does_not_cost_later_requests_theirs() {
    for (words, next) in [
        (
            "Thinking level MINIMAL is not supported for this model.",
            "thinkingLevel",
        ),
        (
            "Thinking level is not supported for this model.",
            "thinkingBudget",
        ),
    ] {
        let server = Picky::new(builder(Api::Gemini), move |body| {
            body.contains("minimal").then(|| error(words))
        });
        let asking = |effort: &str| ChatRequest::from("hi").field("reasoning_effort", effort);
        let (result, bodies) = server.ask(asking("minimal")).await;
        assert!(result.is_ok() && bodies[1].contains("thinkingBudget"));
        let (_, bodies) = server.ask(asking("high")).await;
        assert!(bodies[0].contains(next), "{words}");
    }
}

#[tokio::test]
async fn a_refused_echo_is_found_in_any_letter_case() {
    let server = Picky::refusing(
        "providerOptions",
        "property 'providerOptions' is unsupported",
    );
    let reply = json!({"role": "assistant", "content": "Hi.", "providerOptions": {"a": 1}});
    let (result, bodies) = server
        .ask(request(json!({"messages": [reply]})).user("hi"))
        .await;
    assert!(result.is_ok() && bodies.len() == 2);
}

#[tokio::test]
async fn a_claude_that_always_thinks_is_asked_for_the_least() {
    let claude = Endpoint::builder("a", Api::Anthropic, "http://127.0.0.1/v1", "claude-fable-5");
    let server = Picky::new(claude, |body| {
        body.contains("disabled")
            .then(|| error("thinking.type.disabled is not supported for this model."))
    });
    let (result, bodies) = server
        .ask(ChatRequest::from("hi").field("reasoning_effort", "none"))
        .await;
    assert!(
        result.is_ok() && bodies[1].contains(r#""effort":"low""#),
        "{bodies:?}"
    );
}

#[tokio::test]
async fn an_effort_that_mistral_lacks_is_unfit_unless_another_is_named_for_it() {
    let words = "reasoning_effort='medium' is not supported for this model.";
    let server = Picky::new(builder(Api::OpenAi).host_rules("mistral"), move |body| {
        body.contains("medium").then(|| error(words))
    });
    let request = ChatRequest::from("hi").field("reasoning_effort", "medium");
    let (result, bodies) = server.ask(request.clone()).await;
    assert_eq!(
        (result.unwrap_err().verdict(), bodies.len()),
        (Verdict::Unfit, 1)
    );
    let named = request.field_for("a", "reasoning_effort", "high");
    assert!(server.ask(named).await.0.is_ok());
}

fn of(tenant: &str) -> ChatRequest {
    ChatRequest::from("hi").tenant(tenant)
}

#[tokio::test]
async fn a_lesson_holds_for_its_own_tenant_unless_we_added_the_field() {
    for (text, words) in OBJECTIONS {
        let server = Picky::refusing(text, words);
        let calls = async |tenant| server.ask(history().tenant(tenant)).await.1.len();
        let for_another = if text == "stream_options" { 1 } else { 2 };
        assert_eq!(
            [calls("x").await, calls("x").await, calls("y").await],
            [2, 1, for_another]
        );
    }
}

#[tokio::test]
async fn a_field_that_has_been_accepted_is_given_up_for_one_request_only() {
    let marked = |ttl: &str| {
        let part = json!({"type": "text", "text": "hi", "cache_control": {"ttl": ttl}});
        request(json!({"messages": [{"role": "user", "content": [part]}]}))
    };
    let penalised = |by: f64| ChatRequest::from("hi").field("presence_penalty", by);
    for (api, field, good, bad) in [
        (Api::Anthropic, "cache_control", marked("5m"), marked("333")),
        (
            Api::OpenAi,
            "presence_penalty",
            penalised(0.5),
            penalised(333.0),
        ),
    ] {
        for is_accepted_first in [true, false] {
            let server = Picky::new(builder(api), move |body| {
                body.contains("333").then(|| error(field))
            });
            let mut requests = [good.clone().tenant("y"), bad.clone().tenant("x")];
            requests.rotate_left(usize::from(!is_accepted_first));
            for request in requests.into_iter().chain([good.clone().tenant("x")]) {
                let is_good = !serde_json::to_string(&request).unwrap().contains("333");
                let (result, bodies) = server.ask(request).await;
                assert!(result.is_ok() && bodies.last().unwrap().contains(field) == is_good);
            }
        }
    }
}

#[tokio::test]
async fn a_caller_s_mistake_costs_no_param_and_no_field_of_ours() {
    let server = Picky::new(builder(Api::OpenAi).param("store", false), |body| {
        let words = "`metadata` needs `store`, and `stream_options` too";
        (body.contains("\"no\"") || body.contains("metadata")).then(|| error(words))
    });
    for request in [
        of("x").field("store", "no"),
        of("z").field("metadata", 1),
        of("x"),
        of("y"),
    ] {
        let (result, bodies) = server.ask(request).await;
        let last = bodies.last().unwrap();
        assert!(
            result.is_ok() && last.contains("\"store\":false") && last.contains("include_usage")
        );
    }

    let server = Picky::new(builder(Api::OpenAi).param("seed", 7), |body| {
        (body.contains("odd") && body.contains("seed")).then(|| error("Unknown field `seed`"))
    });
    assert!(
        server.ask(of("x").user("odd")).await.0.is_ok(),
        "it may never take the param"
    );
    assert!(server.ask(of("y")).await.1[0].contains("seed"));
    assert!(
        server.ask(of("x").user("odd")).await.0.is_err(),
        "now it has taken it"
    );
}
