//! A thinking model's tool loop, against mocks that hold each API to its rules on history.

use serde_json::{Value, json};
use tower::ServiceExt;
use tower_ai::ai::{Endpoint, ReasoningEffort};
use tower_ai::{Api, ChatReply, ChatRequest, StreamRequest};
use tower_ai_testkit::{MockProvider, Reply};

/// Each API, and a model of it. Nothing tells an endpoint of DeepSeek's or Mistral's rules.
const MODELS: [(Api, &str); 7] = [
    (Api::OpenAi, "deepseek-chat"),
    (Api::OpenAi, "mistral-large"),
    (Api::OpenAi, "plain"),
    (Api::Anthropic, "claude-sonnet-4-5"),
    (Api::Anthropic, "claude-opus-4-7"),
    (Api::Gemini, "gemini-3-pro"),
    (Api::Responses, "gpt-6"),
];

struct Thinker {
    endpoint: Endpoint,
    mock: MockProvider,
}

impl Thinker {
    fn new(name: &str, (api, model): (Api, &str)) -> Self {
        let call = Reply::tool_call("tide", json!({"port": "Brest"}));
        let mock = MockProvider::new(call.reasoning(format!("{name} is musing")).checks_history());
        let endpoint = Endpoint::builder(name, api, "http://127.0.0.1/v1", model);
        let endpoint = endpoint.transport(mock.clone()).build().unwrap();
        Self { endpoint, mock }
    }

    async fn ask(&self, request: &ChatRequest, streamed: bool) -> ChatReply {
        let endpoint = self.endpoint.clone();
        let reply = if streamed {
            let stream = endpoint.oneshot(StreamRequest(request.clone())).await;
            async { stream?.into_reply().await }.await
        } else {
            endpoint.oneshot(request.clone()).await
        };
        reply.unwrap_or_else(|error| panic!("{error}: {}", self.last_body()))
    }

    async fn take_turn(&self, request: ChatRequest, streamed: bool) -> ChatRequest {
        let reply = self.ask(&request, streamed).await;
        let [call] = reply.tool_calls() else {
            panic!("no call")
        };
        assert_eq!(call.arguments(), r#"{"port":"Brest"}"#);
        request.reply(&reply).tool_result(call.id(), "06:40")
    }

    fn last_body(&self) -> Value {
        self.mock.requests().pop().unwrap().body
    }

    /// How many turns in its last request had reasoning of its own.
    fn reasoning_returned(&self) -> usize {
        let body = self.last_body().to_string();
        let count = |text: &str| body.matches(text).count();
        match self.endpoint.api() {
            Api::Gemini => count("thoughtSignature") - count("skip_thought"),
            _ => count(" is musing"),
        }
    }

    fn wants_reasoning(&self) -> bool {
        !["mistral-large", "plain"].contains(&self.endpoint.model())
    }
}

fn question() -> ChatRequest {
    ChatRequest::from("When is high tide?")
        .system("Be brief.")
        .tool("tide", "Tide times", json!({"type": "object"}))
        .reasoning_effort(ReasoningEffort::Medium)
}

async fn move_between_every_pair(streamed: bool) {
    for (from, to) in MODELS
        .into_iter()
        .flat_map(|from| MODELS.map(|to| (from, to)))
    {
        // Bit `n` says who takes turn `n`. These move at each turn, and there and back.
        for route in [0b1110, 0b1100, 0b1000, 0b1010, 0b0110] {
            let pair = [Thinker::new("first", from), Thinker::new("second", to)];
            let (mut request, mut taken) = (question(), [0, 0]);
            for who in (0..4).map(|turn| route >> turn & 1) {
                let (thinker, other) = (&pair[who], pair[1 - who].endpoint.name());
                request = thinker.take_turn(request, streamed).await;
                let body = thinker.last_body().to_string();
                assert!(
                    !body.contains(other) && !body.contains("tower_ai"),
                    "{body}"
                );
                if thinker.wants_reasoning() {
                    assert_eq!(thinker.reasoning_returned(), taken[who], "{body}");
                }
                taken[who] += 1;
            }
            // Only a server whose rules must be learned refuses anything.
            for (thinker, turns) in pair.iter().zip(taken) {
                assert!(thinker.endpoint.api() == Api::OpenAi || thinker.mock.calls() == turns);
            }
        }
    }
}

#[tokio::test]
async fn a_loop_moves_between_every_pair_at_every_turn() {
    move_between_every_pair(false).await;
}

#[tokio::test]
async fn a_streamed_loop_moves_between_every_pair_at_every_turn() {
    move_between_every_pair(true).await;
}

/// The request after a client has passed its JSON through `edit`.
fn edited(request: &ChatRequest, edit: impl Fn(&mut Value)) -> ChatRequest {
    let mut body = serde_json::to_value(request).unwrap();
    edit(&mut body);
    serde_json::from_value(body).unwrap()
}

#[tokio::test]
async fn a_loop_goes_on_when_a_client_has_dropped_the_reasoning() {
    for model in MODELS {
        let thinker = Thinker::new("only", model);
        let request = thinker.take_turn(question(), false).await;
        let request = edited(&request, |body| {
            let call = &body["messages"][2]["tool_calls"][0];
            let call = json!({"id": call["id"], "type": "function", "function": call["function"]});
            body["messages"][2] = json!({"role": "assistant", "tool_calls": [call]});
        });
        thinker.take_turn(request, false).await;
        assert_eq!(thinker.reasoning_returned(), 0);
    }
}

#[tokio::test]
async fn reasoning_that_is_refused_is_dropped_for_that_request_alone() {
    for (api, model) in MODELS.into_iter().filter(|(api, _)| *api != Api::OpenAi) {
        // The same name, but another model, which cannot verify what the old one signed.
        let stale = Thinker::new("only", (api, "retired"))
            .take_turn(question(), false)
            .await;
        let thinker = Thinker::new("only", (api, model));
        let reply = thinker.ask(&stale, false).await;
        assert_eq!((thinker.mock.calls(), thinker.reasoning_returned()), (2, 0));
        assert!(reply.warnings()[0].contains("reasoning was refused"));

        let fresh = thinker.take_turn(question(), false).await;
        thinker.take_turn(fresh, false).await;
        assert_eq!(thinker.reasoning_returned(), 1);
    }
}

#[tokio::test]
async fn a_later_system_message_does_not_unbind_claudes_thinking() {
    let thinker = Thinker::new("only", (Api::Anthropic, "claude-fable-5-1"));
    let request = edited(&thinker.take_turn(question(), false).await, |body| {
        let reminder = json!({"role": "system", "content": "Use metres."});
        body["messages"].as_array_mut().unwrap().push(reminder);
    });
    thinker.take_turn(request, false).await;
    assert_eq!((thinker.mock.calls(), thinker.reasoning_returned()), (2, 1));
    assert_eq!(
        thinker.last_body()["messages"][2]["content"][1]["text"],
        "Use metres."
    );
}

#[tokio::test]
async fn the_mock_refuses_a_history_that_breaks_the_rules() {
    let hi = json!({"role": "user", "content": [{"type": "text", "text": "hi"}], });
    let call = json!({"id": "c", "type": "function", "function": {"name": "t", "arguments": "{}"}});
    let used = json!({"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "t", "input": {}}]});
    let result = json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}]});
    let thinking = json!({"type": "enabled", "budget_tokens": 1024});
    let unsigned = json!({"role": "model", "parts": [{"functionCall": {"name": "t"}}]});
    for (path, body, words) in [
        (
            "chat/completions",
            json!({"messages": [hi, {"role": "assistant", "tool_calls": [call]}]}),
            "followed by",
        ),
        (
            "messages",
            json!({"messages": [hi, used, hi]}),
            "tool_result",
        ),
        (
            "messages",
            json!({"messages": [hi, used, result], "thinking": thinking, "max_tokens": 2000}),
            "thinking block",
        ),
        (
            "models/m:generateContent",
            json!({"contents": [unsigned]}),
            "user's turn",
        ),
        (
            "models/m:generateContent",
            json!({"contents": [{"parts": [{"text": "hi"}]}, unsigned]}),
            "thought_signature",
        ),
        (
            "responses",
            json!({"input": [{"type": "function_call", "call_id": "c"}]}),
            "No tool output",
        ),
    ] {
        let request = http::Request::post(format!("/v1/{path}")).body(body.to_string());
        let mock = MockProvider::new(Reply::text("ok").checks_history());
        let response = mock.oneshot(request.unwrap()).await.unwrap();
        assert_eq!(response.status(), 400);
        let said = http_body_util::BodyExt::collect(response)
            .await
            .unwrap()
            .to_bytes();
        assert!(String::from_utf8_lossy(&said).contains(words), "{said:?}");
    }
}
