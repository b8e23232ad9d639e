//! Layers beneath your own async-openai client.
//!
//! ```
//! use async_openai::Client;
//! use tower_ai::{GuardLayer, async_openai::HttpService, reqwest::Layered};
//!
//! let http = Layered::new(reqwest::Client::new(), GuardLayer::new("openai"));
//! let openai = Client::new().with_http_service(HttpService::new(http));
//! ```

use std::task::{Context, Poll};

use ai_http_service::ProviderError;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use futures_util::future::BoxFuture;
use reqwest::Response;
use tower::Service;
use tower_ai_core::{Error, Outcome};

use crate::reqwest::{Layered, failure};

/// What `Client::with_http_service` takes. It replaces async-openai's own retry.
///
/// A provider's refusal is still an `OpenAIError::ApiError`. A rejection, a timeout, a failed
/// connection or a failure inside a 200 is an `OpenAIError::Boxed` that holds an [`Error`].
#[derive(Clone, Debug)]
pub struct HttpService(Layered);

impl HttpService {
    /// Sends async-openai's requests through `client`.
    pub fn new(client: Layered) -> Self {
        Self(client)
    }
}

impl Service<HttpRequestFactory> for HttpService {
    type Response = Response;
    type Error = OpenAIError;
    type Future = BoxFuture<'static, Result<Self::Response, OpenAIError>>;

    // The layers are readied later, so that no place in them is held while an upload is opened.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), OpenAIError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, factory: HttpRequestFactory) -> Self::Future {
        let client = self.0.clone();
        Box::pin(async move {
            let request = factory.build().await.map_err(|error| match error {
                OpenAIError::Reqwest(error) => boxed(failure(error)),
                other => other,
            })?;
            let response = client.execute(request).await;
            response.and_then(expose_failure).map_err(boxed)
        })
    }
}

/// Makes an error of a failure inside a 200, which async-openai may take for an empty stream.
fn expose_failure(mut response: Response) -> Result<Response, Error> {
    if response.status().is_success()
        && let Some(&outcome) = response.extensions().get::<Outcome>()
        && let Some(found) = response.extensions_mut().remove::<ProviderError>()
    {
        let mut error = Error::new(outcome, found);
        *error.report_mut() = response.extensions_mut().remove().unwrap_or_default();
        return Err(error);
    }
    Ok(response)
}

fn boxed(error: Error) -> OpenAIError {
    OpenAIError::Boxed(error.into())
}
