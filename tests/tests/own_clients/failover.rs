//! A streamed tool loop by each SDK, with the first provider down and the second of any dialect.

use async_openai::types::chat::{CreateChatCompletionRequest, FinishReason};
use async_openai::types::responses::{CreateResponse, OutputItem, ResponseStreamEvent};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tower_ai::async_openai::HttpService;
use tower_ai::reqwest::Layered;
use tower_ai::{Api, Client, Provider};
use tower_ai_serve::ClientService;
use tower_ai_testkit::{MockProvider, Received, Reply};

/// Each backup, with what shows that it got its reasoning back.
const BACKUPS: [(Api, &str, &str); 4] = [
    (Api::OpenAi, "deepseek-chat", "Ask the port."),
    (Api::Anthropic, "claude-sonnet-4-6", "\"signature\""),
    (Api::Gemini, "gemini-3-pro", "\"thoughtSignature\""),
    (Api::Responses, "gpt-6", "\"encrypted_content\":"),
];

fn model(request: &Received) -> Reply {
    match request.body.to_string().contains("06:40") {
        true => Reply::text("At 06:40."),
        false => Reply::tool_call("tide", json!({"port": "Brest"})).reasoning("Ask the port."),
    }
    .checks_history()
}

/// `keeps_reasoning` is false for an SDK whose types have no place for it.
async fn with_each_backup(keeps_reasoning: bool, tool_loop: impl AsyncFn(Layered) -> String) {
    for (api, name, state) in BACKUPS {
        let (down, backup) = (
            MockProvider::new(Reply::status(503)),
            MockProvider::new(Reply::from_fn(model)),
        );
        let ai = Client::builder()
            .provider(Provider::openai("gpt-6").key("test").http_service(down))
            .provider(
                Provider::new("backup", api, "http://127.0.0.1/v1", name)
                    .host_rules(if api == Api::OpenAi {
                        "deepseek"
                    } else {
                        "none"
                    })
                    .http_service(backup.clone()),
            );
        let answer = tool_loop(ClientService::new(ai.build().unwrap()).in_process()).await;
        assert_eq!((&*answer, backup.calls()), ("At 06:40.", 2), "{api}");
        let last = backup.requests()[1].body.to_string();
        assert!(
            !keeps_reasoning || last.contains(state) && !last.contains("skip_thought"),
            "{last}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn async_openai_by_chat() {
    with_each_backup(false, async |http| {
        let openai = async_openai::Client::new().with_http_service(HttpService::new(http));
        let mut messages = vec![json!({"role": "user", "content": "Low tide?"})];
        loop {
            let tools = json!([{"type": "function", "function": {"name": "tide"}}]);
            let request: CreateChatCompletionRequest =
                serde_json::from_value(json!({"model": "any", "messages": messages, "tools": tools})).unwrap();
            let mut stream = openai.chat().create_stream(request).await.unwrap();
            let (mut text, mut id, mut arguments, mut finish) = (String::new(), None, String::new(), None);
            while let Some(mut chunk) = stream.try_next().await.unwrap() {
                let choice = chunk.choices.remove(0);
                text.extend(choice.delta.content);
                for piece in choice.delta.tool_calls.into_iter().flatten() {
                    id = id.or(piece.id);
                    arguments.extend(piece.function.and_then(|it| it.arguments));
                }
                finish = finish.or(choice.finish_reason);
            }
            if finish != Some(FinishReason::ToolCalls) {
                return text;
            }
            let call = json!({"id": id, "type": "function", "function": {"name": "tide", "arguments": arguments}});
            messages.push(json!({"role": "assistant", "tool_calls": [call]}));
            messages.push(json!({"role": "tool", "tool_call_id": id, "content": "06:40"}));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn async_openai_by_responses() {
    with_each_backup(true, async |http| {
        let openai = async_openai::Client::new().with_http_service(HttpService::new(http));
        let mut input = vec![json!({"role": "user", "content": "Low tide?"})];
        loop {
            let tools = json!([{"type": "function", "name": "tide"}]);
            let request: CreateResponse =
                serde_json::from_value(json!({"input": input, "tools": tools})).unwrap();
            let stream = openai.responses().create_stream(request).await.unwrap();
            let Some(ResponseStreamEvent::ResponseCompleted(last)) =
                stream.try_collect::<Vec<_>>().await.unwrap().pop()
            else {
                panic!("the stream should end whole");
            };
            let Some(OutputItem::FunctionCall(call)) = last.response.output.last() else {
                return last.response.output_text().unwrap();
            };
            input.extend(last.response.output.iter().map(|item| json!(item)));
            input.push(
                json!({"type": "function_call_output", "call_id": call.call_id, "output": "06:40"}),
            );
        }
    })
    .await;
}

#[cfg(feature = "rig")]
#[tokio::test(start_paused = true)]
async fn rig_by_each_api() {
    use rig_core::completion::{CompletionRequest, ToolDefinition};
    use rig_core::message::{Message, ToolResultContent};
    use rig_core::providers::anthropic::AnthropicConfig;
    use rig_core::providers::openai::OpenAIConfig;

    macro_rules! tool_loop {
        ($model:expr) => {{
            let (model, mut history) = ($model, Vec::new());
            let mut prompt = Message::user("Low tide?");
            loop {
                let tide = ToolDefinition::new("tide".try_into().unwrap(), "Times", json!({"type": "object"}));
                let request = CompletionRequest::new(prompt.clone()).messages(history.clone());
                let stream = model.stream(request.tool(tide).max_tokens(4000)).unwrap();
                let reply = stream.finish().await.unwrap();
                let Some(call) = reply.tool_calls().next() else {
                    break reply.text();
                };
                history.extend([prompt, reply.message().unwrap()]);
                prompt = Message::tool_results(vec![call.result(vec![ToolResultContent::text("06:40")])]);
            }
        }};
    }
    let openai = |http| OpenAIConfig::new("unused").connect(http);
    with_each_backup(false, async |http| tool_loop!(openai(http).chat("gpt-6"))).await;
    with_each_backup(true, async |http| {
        tool_loop!(openai(http).responses("gpt-6"))
    })
    .await;
    let anthropic = |http| AnthropicConfig::new("unused").connect(http);
    with_each_backup(true, async |http| {
        tool_loop!(anthropic(http).completion("claude-sonnet-4-6"))
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn reqwest_names_a_tenant_and_a_deadline_and_gets_a_status_however_late() {
    let hung = Provider::openai("m")
        .key("test")
        .http_service(MockProvider::new(Reply::hang()));
    let (sender, records) = std::sync::mpsc::channel();
    let ai = Client::builder()
        .provider(hung)
        .on_record(move |it| sender.send(it.clone()).unwrap());
    let request = reqwest::Client::new()
        .post("http://127.0.0.1/v1/responses")
        .header("x-ai-tenant", "acme")
        .header("x-ai-deadline", "45s")
        .json(&json!({"input": "Low tide?", "stream": true}));
    let response = ClientService::new(ai.build().unwrap())
        .in_process()
        .send(request)
        .await
        .unwrap();
    let record = records.try_recv().unwrap();
    assert_eq!(
        (record.tenant.as_deref(), record.elapsed.as_secs()),
        (Some("acme"), 45)
    );
    assert_eq!(response.status(), 504);
    assert_eq!(
        response.json::<Value>().await.unwrap()["error"]["code"],
        "transient"
    );
}
