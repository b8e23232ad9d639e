use std::time::Duration;

use http::request::Builder;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_ai::ai::RequestOptions;
use tower_ai::{Api, Client, ClientBuilder, Provider};
use tower_ai_serve::ClientService;
use tower_ai_testkit::{Ending, MockProvider, Reply};

pub(crate) const APIS: [Api; 4] = [Api::OpenAi, Api::Anthropic, Api::Gemini, Api::Responses];

/// Those whose requests pass through.
pub(crate) const NATIVE: [Api; 2] = [Api::Anthropic, Api::Responses];

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn provider(name: &str, api: Api, mock: &MockProvider) -> Provider {
    let model = match api {
        Api::OpenAi => "deepseek-chat",
        Api::Anthropic => "claude-sonnet-4-5",
        Api::Gemini => "gemini-3-pro",
        _ => "gpt-6",
    };
    Provider::new(name, api, "http://127.0.0.1/v1", format!("{model}-{name}"))
        .host_rules(if api == Api::OpenAi {
            "deepseek"
        } else {
            "none"
        })
        .http_service(mock.clone())
}

pub(crate) fn client(providers: impl IntoIterator<Item = Provider>) -> ClientBuilder {
    let client = Client::builder().retry(|it| it.max_attempts(1));
    providers.into_iter().fold(client, ClientBuilder::provider)
}

pub(crate) fn serve(client: ClientBuilder) -> ClientService {
    ClientService::new(client.build().unwrap())
}

/// A service over the one provider `a`.
pub(crate) fn over(api: Api, reply: Reply) -> (ClientService, MockProvider) {
    let mock = MockProvider::new(reply);
    (serve(client([provider("a", api, &mock)])), mock)
}

pub(crate) fn post(api: Api) -> Builder {
    post_to(match api {
        Api::Anthropic => "/v1/messages",
        Api::Responses => "/v1/responses",
        _ => "/v1/chat/completions",
    })
}

pub(crate) fn post_to(path: &str) -> Builder {
    Request::post(path).header("content-type", "application/json")
}

pub(crate) fn tenant(name: &str) -> RequestOptions {
    let mut options = RequestOptions::default();
    options.tenant = Some(name.into());
    options
}

/// The least that `api` takes, with `more` fields.
pub(crate) fn hi(api: Api, more: Value) -> Value {
    let mut body = match api {
        Api::Responses => json!({"model": "any", "input": "Low tide"}),
        _ => {
            json!({"model": "any", "max_tokens": 4000, "messages": [{"role": "user", "content": "Low tide"}]})
        }
    };
    body.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    body
}

pub(crate) fn streamed(api: Api) -> Value {
    hi(api, json!({"stream": true}))
}

/// A chat server's stream with these deltas.
pub(crate) fn chat_stream(deltas: impl IntoIterator<Item = Value>, finish: &str) -> Reply {
    let last = json!({"index": 0, "delta": {}, "finish_reason": finish});
    let choices = deltas
        .into_iter()
        .map(|delta| json!({"index": 0, "delta": delta}));
    let events = choices
        .chain([last])
        .map(|it| format!("data: {}\n\n", json!({"choices": [it]})));
    Reply::chunks(events.chain(["data: [DONE]\n\n".into()]), Ending::Clean)
}

pub(crate) fn last_body(mock: &MockProvider) -> Value {
    mock.requests().pop().unwrap().body
}

pub(crate) struct Answer(pub(crate) Response<String>);

pub(crate) async fn ask(service: &ClientService, request: Builder, body: impl ToString) -> Answer {
    let response = service
        .clone()
        .oneshot(request.body(body.to_string()).unwrap());
    let (head, body) = response.await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    Answer(Response::from_parts(
        head,
        String::from_utf8(body.into()).unwrap(),
    ))
}

impl Answer {
    pub(crate) fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.0
            .headers()
            .get(name)
            .map_or("", |it| it.to_str().unwrap())
    }

    pub(crate) fn text(&self) -> &str {
        self.0.body()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    /// Checks that each event that has a name is named for its type.
    pub(crate) fn events(&self) -> Vec<Value> {
        let events = self.text().split_terminator("\n\n");
        let read = |event: &str| {
            let (name, data) = event.split_once("data: ").unwrap();
            let data: Value = serde_json::from_str(data).unwrap_or_default();
            assert!(
                name.is_empty() || name == format!("event: {}\n", data["type"].as_str().unwrap())
            );
            data
        };
        events.filter(|it| !it.starts_with(':')).map(read).collect()
    }

    /// The blocks or items of a reply, put together as an SDK would if it is a stream.
    pub(crate) fn output(&self) -> Vec<Value> {
        assert_eq!(self.status(), 200, "{}", self.text());
        let list = |it: &Value| it.as_array().unwrap().clone();
        if self.header("content-type") == "application/json" {
            let reply = self.json();
            return list(reply.get("content").unwrap_or(&reply["output"]));
        }
        let (mut blocks, mut open) = (Vec::<Value>::new(), None);
        for event in self.events() {
            match event["type"].as_str().unwrap() {
                "response.completed" | "response.incomplete" => {
                    return list(&event["response"]["output"]);
                }
                "message_stop" => return blocks,
                "content_block_start" => {
                    assert!(open.replace(event["content_block"].clone()).is_none());
                }
                "content_block_delta" => {
                    assert_eq!(event["index"], blocks.len());
                    let (block, fields) =
                        (open.as_mut().unwrap(), event["delta"].as_object().unwrap());
                    let (name, more) = fields.iter().find(|it| it.0 != "type").unwrap();
                    let so_far = block[name].as_str().unwrap_or_default();
                    block[name] = [so_far, more.as_str().unwrap()].concat().into();
                }
                "content_block_stop" => {
                    let mut block = open.take().unwrap();
                    if let Some(json) = block.as_object_mut().unwrap().remove("partial_json") {
                        block["input"] = serde_json::from_str(json.as_str().unwrap()).unwrap();
                    }
                    blocks.push(block);
                }
                _ => {}
            }
        }
        panic!("the stream did not end whole: {}", self.text());
    }

    pub(crate) fn kinds(&self) -> Vec<String> {
        let kind = |it: &Value| it["type"].as_str().unwrap().to_owned();
        self.output().iter().map(kind).collect()
    }
}
