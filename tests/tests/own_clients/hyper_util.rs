use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, ServiceExt};
use tower_ai::{Error, GuardBody, GuardLayer, GuardService};

use crate::support::*;

struct Hyper {
    client: GuardService,
    url: String,
}

impl Hyper {
    async fn post(&self, stream: bool) -> Result<Response<GuardBody>, Error> {
        let request = Request::post(&self.url).header("authorization", format!("Bearer {KEY}"));
        let request = request.body(question(stream).to_string()).unwrap();
        let call = tokio::spawn(self.client.clone().oneshot(request));
        call.await.unwrap()
    }
}

impl Caller for Hyper {
    fn connect(guard: &GuardLayer, base_url: &str) -> Self {
        Self {
            client: guard.layer(legacy::Client::builder(TokioExecutor::new()).build_http()),
            url: format!("{base_url}/chat/completions"),
        }
    }

    async fn chat(&self) -> Result<String, Failure> {
        let response = self.post(false).await?;
        read_reply(response.status(), &response.collect().await?.to_bytes())
    }

    async fn stream(&self, text: &mut String) -> Result<(), Failure> {
        read_events(self.post(true).await?.into_data_stream(), text).await
    }
}

test_every_promise!(Hyper);
