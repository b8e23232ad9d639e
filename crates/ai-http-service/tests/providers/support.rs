use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ai_http_service::{
    Ai, Api, ChatReply, ChatRequest, ChatStream, Delta, Endpoint, EndpointBuilder, InspectLayer,
    StreamRequest,
};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_core::{Classify, Completion, Error, Outcome, TimedOut, Verdict};

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(crate) const STOP: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";
pub(crate) const DONE: &str = "data: [DONE]\n\n";
pub(crate) const PING: &str = ": keep-alive\n\n";
pub(crate) const OK: &str = r#"{"choices":[{"message":{"content":"ok"},"finish_reason":"stop"}]}"#;

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn event(json: Value) -> String {
    format!("data: {json}\n\n")
}

pub(crate) fn text(text: &str) -> String {
    event(json!({"choices": [{"delta": {"content": text}}]}))
}

#[derive(Clone)]
pub(crate) enum Step {
    Send(Bytes),
    Wait(Duration),
    Reset,
}

pub(crate) fn send(bytes: impl Into<Bytes>) -> Step {
    Step::Send(bytes.into())
}

pub(crate) fn wait(seconds: u64) -> Step {
    Step::Wait(secs(seconds))
}

type Steps = Box<dyn Iterator<Item = Step> + Send>;

/// A provider that gives every request the same response.
#[derive(Clone)]
pub(crate) struct Script {
    status: u16,
    headers: HeaderMap,
    steps: Arc<dyn Fn() -> Steps + Send + Sync>,
    requests: Arc<Mutex<Vec<Request<Bytes>>>>,
    /// Each body holds a clone.
    bodies: Arc<()>,
}

impl Script {
    pub(crate) fn new<I>(status: u16, steps: I) -> Self
    where
        I: IntoIterator<Item = Step, IntoIter: Send> + Clone + Send + Sync + 'static,
    {
        let steps = Arc::new(move || Box::new(steps.clone().into_iter()) as Steps);
        Self {
            status,
            headers: HeaderMap::new(),
            steps,
            requests: Arc::default(),
            bodies: Arc::default(),
        }
    }

    pub(crate) fn reply(status: u16, body: impl ToString) -> Self {
        Self::new(status, [send(body.to_string())])
    }

    pub(crate) fn sse<I>(steps: I) -> Self
    where
        I: IntoIterator<Item = Step, IntoIter: Send> + Clone + Send + Sync + 'static,
    {
        Self::new(200, steps).header("content-type", "text/event-stream")
    }

    pub(crate) fn events(events: impl IntoIterator<Item = Value>) -> Self {
        Self::sse([send(events.into_iter().map(event).collect::<String>())])
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(
            http::HeaderName::try_from(name).unwrap(),
            value.parse().unwrap(),
        );
        self
    }

    pub(crate) fn response(&self) -> Response<Body> {
        let open = Arc::clone(&self.bodies);
        let frames = stream::iter((self.steps)()).filter_map(move |step| {
            let _ = &open;
            async move {
                match step {
                    Step::Send(bytes) => Some(Ok(Frame::data(bytes))),
                    Step::Reset => Some(Err(io::ErrorKind::ConnectionReset.into())),
                    Step::Wait(time) => {
                        tokio::time::sleep(time).await;
                        None
                    }
                }
            }
        });
        let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
        *response.status_mut() = self.status.try_into().unwrap();
        *response.headers_mut() = self.headers.clone();
        response
    }

    /// How many response bodies have not been dropped.
    pub(crate) fn open_bodies(&self) -> usize {
        Arc::strong_count(&self.bodies) - Arc::strong_count(&self.requests)
    }

    pub(crate) fn behind(&self, builder: EndpointBuilder) -> Endpoint {
        let script = self.clone();
        let transport = service_fn(move |request: Request<Full<Bytes>>| {
            let script = script.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.unwrap().to_bytes();
                script
                    .requests
                    .lock()
                    .unwrap()
                    .push(Request::from_parts(head, body));
                Ok::<_, io::Error>(script.response())
            }
        });
        builder.transport(transport).build().unwrap()
    }

    pub(crate) fn endpoint(&self, api: Api) -> Endpoint {
        self.behind(builder(api))
    }

    pub(crate) fn calls(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    pub(crate) fn last_request(&self) -> Request<Bytes> {
        self.requests.lock().unwrap().last().unwrap().clone()
    }

    pub(crate) fn last_body(&self) -> Value {
        serde_json::from_slice(self.last_request().body()).unwrap()
    }

    pub(crate) async fn chat(&self) -> Result<ChatReply, Error> {
        chat(self.endpoint(Api::OpenAi)).await
    }

    pub(crate) async fn stream(&self) -> Result<ChatStream, Error> {
        open(self.endpoint(Api::OpenAi)).await
    }

    pub(crate) async fn inspect(&self) -> Result<Inspected, Error> {
        self.inspect_with(InspectLayer::new(), Request::post("/v1/chat/completions"))
            .await
    }

    pub(crate) async fn inspect_with(
        &self,
        layer: InspectLayer,
        request: http::request::Builder,
    ) -> Result<Inspected, Error> {
        let inner = service_fn(|_| std::future::ready(Ok::<_, io::Error>(self.response())));
        let response = layer
            .layer(inner)
            .oneshot(request.body(()).unwrap())
            .await?;
        let early = Classify::<Request<()>, _>::response(&Ai, &response);
        let late = Classify::<Request<()>, _>::completion(&Ai, &response).map(Late::watch);
        let (head, mut body) = response.into_parts();
        assert_eq!(
            (head.status.as_u16(), &head.headers),
            (self.status, &self.headers)
        );
        let (mut bytes, mut error) = (Vec::new(), None);
        while let Some(frame) = body.frame().await {
            assert!(error.is_none(), "a frame came after an error");
            match frame {
                Ok(frame) => bytes.extend_from_slice(frame.data_ref().unwrap()),
                Err(failure) => error = Some(failure),
            }
        }
        let late = late.map(|late| {
            late.get()
                .expect("the body has ended")
                .expect("it was read")
        });
        Ok(Inspected {
            early,
            late,
            bytes,
            error,
        })
    }
}

#[derive(Debug)]
pub(crate) struct Inspected {
    pub(crate) early: Outcome,
    pub(crate) late: Option<Outcome>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) error: Option<Error>,
}

/// What a completion has said: nothing yet, that it was abandoned, or an outcome.
pub(crate) struct Late(Arc<Mutex<Option<Option<Outcome>>>>);

impl Late {
    pub(crate) fn watch(completion: &Completion) -> Self {
        let seen = Arc::new(Mutex::new(None));
        let late = Self(Arc::clone(&seen));
        completion.on_end(move |outcome| *seen.lock().unwrap() = Some(outcome.copied()));
        late
    }

    pub(crate) fn of(stream: &ChatStream) -> Self {
        Self::watch(Classify::<(), _>::completion(&Ai, stream).unwrap())
    }

    pub(crate) fn get(&self) -> Option<Option<Outcome>> {
        *self.0.lock().unwrap()
    }

    pub(crate) fn verdict(&self) -> Option<Verdict> {
        Some(self.get()??.verdict())
    }
}

pub(crate) fn builder(api: Api) -> EndpointBuilder {
    Endpoint::builder("a", api, "http://127.0.0.1/v1", "demo")
}

pub(crate) async fn chat(endpoint: Endpoint) -> Result<ChatReply, Error> {
    endpoint.oneshot(ChatRequest::from("hi")).await
}

pub(crate) async fn open(endpoint: Endpoint) -> Result<ChatStream, Error> {
    endpoint.oneshot(StreamRequest("hi".into())).await
}

/// The visible text, and the error that ended it.
pub(crate) async fn drain(stream: &mut ChatStream) -> (String, Option<Error>) {
    let (mut text, mut error) = (String::new(), None);
    while let Some(item) = stream.next().await {
        assert!(error.is_none(), "an item came after an error");
        match item {
            Ok(Delta::Text(more)) => text += &more,
            Ok(_) => {}
            Err(failure) => error = Some(failure),
        }
    }
    (text, error)
}

/// What `on_complete` is given.
pub(crate) async fn assemble(stream: ChatStream, max_bytes: usize) -> Option<ChatReply> {
    let (sender, replies) = std::sync::mpsc::channel();
    drain(&mut stream.on_complete(max_bytes, move |reply| sender.send(reply).unwrap())).await;
    replies.try_recv().ok()
}

pub(crate) fn timeout_of(error: &Error) -> &'static str {
    assert_eq!(error.verdict(), Verdict::Transient);
    error
        .downcast_ref::<TimedOut>()
        .unwrap_or_else(|| panic!("{error}"))
        .setting()
}

pub(crate) fn request(body: Value) -> ChatRequest {
    serde_json::from_value(body).unwrap()
}
