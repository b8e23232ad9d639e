use std::convert::Infallible;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tower_ai::ai::RequestOptions;
use tower_ai::{BoxError, Client};
use tower_service::Service;

use crate::answer::Call;
use crate::error::ApiError;
use crate::models;
use crate::options::{add_headers, request_id};
use crate::response::ServiceBody;
use crate::route::{Protocol, Route};

/// Serves chat, Responses, Anthropic's Messages, embeddings, rerank and the list of models from a
/// [`Client`]. Clones share the client.
///
/// It goes by the path after `/v1`, whatever the host. It checks no token, and sends none of a caller's
/// keys on.
///
/// A middleware that knows the caller puts a [`RequestOptions`] in the request's extensions. What that
/// sets outranks the request's `x-ai-` headers and its `model`. The extensions are dropped when the
/// answer begins. A response has a [`Report`](tower_ai::Report) in its own if the request reached the client.
#[derive(Clone, Debug)]
pub struct ClientService {
    client: Client,
    max_body_bytes: usize,
    trusts_tenant_header: bool,
    keeps_alive: bool,
}

impl ClientService {
    /// Serves `client`.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            max_body_bytes: 32 << 20,
            trusts_tenant_header: false,
            keeps_alive: true,
        }
    }

    /// Sets the largest request body. The default is 32 MiB, which is Anthropic's own limit.
    #[must_use]
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.max_body_bytes = bytes;
        self
    }

    /// Lets a request name its tenant in `x-ai-tenant`. Any caller can then spend any tenant's budget.
    #[must_use]
    pub fn trust_tenant_header(mut self) -> Self {
        self.trusts_tenant_header = true;
        self
    }

    /// The service as an HTTP client for reqwest, async-openai or rig, which opens no port.
    ///
    /// The caller is your own program, so `x-ai-tenant` is trusted. No proxy is in between, so a stream
    /// has no keep-alives, and its head always waits for its first content.
    #[cfg(feature = "reqwest")]
    pub fn in_process(mut self) -> tower_ai::reqwest::Layered {
        self.keeps_alive = false;
        tower_ai::reqwest::Layered::over(self.trust_tenant_header())
    }

    async fn serve<B>(self, mut request: Request<B>) -> Response<ServiceBody>
    where
        B: Body<Error: Into<BoxError>>,
    {
        let protocol = Protocol::of(&request);
        let mut options: RequestOptions = request.extensions_mut().remove().unwrap_or_default();
        let id = options
            .id
            .get_or_insert_with(|| request_id(request.headers()));
        let id = HeaderValue::from_str(id);
        let allowed = Route::of(request.uri().path()).map(Route::method);
        let answer = self.answer(request, options, protocol).await;
        let mut response = answer.unwrap_or_else(|error| error.into_response(protocol));

        let allowed = allowed.filter(|_| response.status() == StatusCode::METHOD_NOT_ALLOWED);
        let headers = response.headers_mut();
        headers.extend(allowed.and_then(|it| Some((ALLOW, it.as_str().parse().ok()?))));
        if let Ok(id) = id {
            // Anthropic's SDKs read this name.
            if protocol == Protocol::Messages {
                headers.insert("request-id", id.clone());
            }
            headers.insert("x-request-id", id);
        }
        response
    }

    async fn answer<B>(
        self,
        request: Request<B>,
        mut options: RequestOptions,
        protocol: Protocol,
    ) -> Result<Response<ServiceBody>, ApiError>
    where
        B: Body<Error: Into<BoxError>>,
    {
        let (head, body) = request.into_parts();
        let method = if head.method == Method::HEAD {
            Method::GET
        } else {
            head.method
        };
        let route = match Route::of(head.uri.path()) {
            None => return Err(ApiError::new(StatusCode::NOT_FOUND, "no such route")),
            Some(route) if route.method() != method => {
                return Err(ApiError::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "wrong method for the route",
                ));
            }
            Some(Route::Models) => return Ok(models::list(&self.client, protocol)),
            Some(Route::Model(name)) => return models::one(&self.client, name, protocol),
            Some(route) => route,
        };
        add_headers(&mut options, &head.headers, self.trusts_tenant_header)?;
        // Any web page can make a browser post another type, without asking first.
        if !is_json(&head.headers) {
            let problem = "the request must have `Content-Type: application/json`";
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, problem));
        }
        let call = Call {
            body: read(body, self.max_body_bytes).await?,
            client: self.client,
            protocol,
            options,
            headers: head.headers,
            extensions: head.extensions,
            keeps_alive: self.keeps_alive,
        };
        match route {
            Route::Messages => call.messages().await,
            Route::Responses => call.responses().await,
            Route::Embeddings => call.embeddings().await,
            Route::Rerank => call.rerank().await,
            _ => call.chat().await,
        }
    }
}

fn is_json(headers: &HeaderMap) -> bool {
    let kind = headers
        .get(CONTENT_TYPE)
        .and_then(|it| it.to_str().ok()?.split(';').next());
    let kind = kind.unwrap_or_default().trim().to_ascii_lowercase();
    kind == "application/json" || (kind.starts_with("application/") && kind.ends_with("+json"))
}

async fn read(body: impl Body<Error: Into<BoxError>>, limit: usize) -> Result<Bytes, ApiError> {
    match Limited::new(body, limit).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            let problem = format!("the body is over the limit of {limit} bytes");
            Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, problem))
        }
        Err(_) => Err(ApiError::bad_request("the body could not be read")),
    }
}

impl<B> Service<Request<B>> for ClientService
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ServiceBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let service = self.clone();
        Box::pin(async move { Ok(service.serve(request).await) })
    }
}
