use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, TryFutureExt};
use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, HeaderName, Method, Request, Response, StatusCode};
use http_body::Body;
use tokio::time::Instant;
use tower_ai_core::http::Http;
use tower_ai_core::{BoxError, Deadline, Error, Outcome, Verdict};
use tower_layer::Layer;
use tower_service::Service;

use super::body::BodyKind;
use super::{BodyReader, InspectBody, InspectRules, Judge, Watch};
use crate::read::by_status;
use crate::read::reader::Reader;
use crate::secrets::Secrets;
use crate::{Price, ProviderError, SizeLimits, Timeouts};

/// Reads a provider's responses, in any dialect, so that the layers above can act on them.
///
/// It holds a reply until its end, and a stream until its first content. Then it puts an
/// [`Outcome`] in the response's extensions, and for a stream a
/// [`Completion`](tower_ai_core::Completion), where [`Ai`](crate::Ai) finds them. A failure that
/// the provider sent is still an `Ok` response, with its status, headers and bytes, and a
/// [`ProviderError`] in its extensions. Timeouts, replies that are cut or too large, and the inner
/// service's failures are errors.
///
/// Successes pass unread unless they answer a POST for chat, Responses or embeddings. So does a
/// body that is still compressed: put the layer above decompression.
///
/// ```
/// use ai_http_service::{Error, InspectLayer, Outcome, Verdict};
/// use http::{Request, Response};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let client = ServiceBuilder::new().layer(InspectLayer::new()).service_fn(|_| async {
///     Ok::<_, Error>(Response::new(r#"{"error":{"code":429}}"#.to_owned()))
/// });
/// let response = client.oneshot(Request::post("/v1/chat/completions").body(())?).await?;
/// assert_eq!(response.status(), 200);
/// assert_eq!(response.extensions().get().map(Outcome::verdict), Some(Verdict::Throttled));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct InspectLayer {
    rules: InspectRules,
}

impl InspectLayer {
    /// Inspection with the default timeouts and limits, and no price.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the timeouts. Until a response shows itself to be a stream, `reply` applies, unless
    /// the request has `accept: text/event-stream`.
    pub fn timeouts(mut self, timeouts: Timeouts) -> Self {
        self.rules.timeouts = timeouts;
        self
    }

    /// Sets the size limits.
    pub fn size_limits(mut self, limits: SizeLimits) -> Self {
        self.rules.limits = limits;
        self
    }

    /// Sets the price from which usage gets its cost.
    pub fn price(mut self, price: Price) -> Self {
        self.rules.price = Some(price);
        self
    }
}

impl<S> Layer<S> for InspectLayer {
    type Service = InspectService<S>;

    fn layer(&self, inner: S) -> InspectService<S> {
        InspectService {
            inner,
            rules: self.rules,
        }
    }
}

/// The service that [`InspectLayer`] makes.
#[derive(Clone, Debug)]
pub struct InspectService<S> {
    inner: S,
    rules: InspectRules,
}

impl<S, A, B> Service<Request<A>> for InspectService<S>
where
    S: Service<Request<A>, Response = Response<B>>,
    S::Error: Into<BoxError> + 'static,
    S::Future: Send + 'static,
    B: Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<InspectBody<B>>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<A>) -> Self::Future {
        let call = Inspection {
            rules: self.rules,
            secrets: Arc::new(Secrets::of(request.uri(), request.headers())),
            route: RouteKind::of(request.method(), request.uri().path()),
            wants_stream: is_event_stream(request.headers(), ACCEPT),
            start: Instant::now(),
            deadline: Deadline::effective(request.extensions().get().copied()),
        };
        let secrets = Arc::clone(&call.secrets);
        let response = self
            .inner
            .call(request)
            .map_err(move |error| secrets.hide(error.into()));
        Box::pin(call.inspect(response))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum RouteKind {
    Chat,
    Embeddings,
    Other,
}

impl RouteKind {
    fn of(method: &Method, path: &str) -> Self {
        match path.trim_end_matches('/').rsplit(['/', ':']).next() {
            // With no path, the inner service knows where to go.
            Some("") => Self::Chat,
            // A GET of `/chat/completions` lists stored ones.
            _ if method != Method::POST => Self::Other,
            Some("embeddings" | "embedContent" | "batchEmbedContents") => Self::Embeddings,
            Some(
                "completions"
                | "responses"
                | "messages"
                | "generateContent"
                | "streamGenerateContent",
            ) => Self::Chat,
            _ => Self::Other,
        }
    }
}

fn is_event_stream(headers: &HeaderMap, name: HeaderName) -> bool {
    let kind = b"text/event-stream";
    let start = headers
        .get(name)
        .and_then(|value| value.as_bytes().get(..kind.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(kind))
}

struct Inspection {
    rules: InspectRules,
    secrets: Arc<Secrets>,
    route: RouteKind,
    wants_stream: bool,
    start: Instant,
    deadline: Option<Deadline>,
}

impl Inspection {
    async fn inspect<B: Body<Error: Into<BoxError>>>(
        self,
        response: impl Future<Output = Result<Response<B>, Error>>,
    ) -> Result<Response<InspectBody<B>>, Error> {
        let Self {
            rules,
            secrets,
            route,
            wants_stream,
            start,
            deadline,
        } = self;
        let clock = rules.clock(start, wants_stream);
        let (mut head, body) = clock.run(response).await??.into_parts();
        let (status, headers) = (head.status, head.headers.clone());
        let judge = Judge {
            rules,
            secrets,
            status,
            headers,
        };
        let mut source = BodyReader::new(body);

        let encoding = head.headers.get(CONTENT_ENCODING);
        let outcome = if route == RouteKind::Other
            && (status.as_u16() < 400 || status == StatusCode::NOT_FOUND)
        {
            // A file that is missing says nothing against the key or the model.
            Http::outcome(status, &head.headers)
        } else if encoding.is_some_and(|encoding| encoding != "identity") {
            by_status(status, &head.headers)
        } else if !status.is_success() {
            note(&mut head, &judge.refusal(&mut source, clock).await)
        } else {
            let limit = rules.reply_limit(route == RouteKind::Embeddings);
            if is_event_stream(&head.headers, CONTENT_TYPE)
                || clock.run(sniff_stream(&mut source, limit.1)).await?
            {
                let (mut watch, completion) = Watch::new(
                    judge,
                    source,
                    Reader::default(),
                    Deadline::effective(deadline),
                );
                let outcome = rules.clock(start, true).run(watch.open()).await?;
                let outcome = match &watch.failure {
                    Some(error) => note(&mut head, error),
                    None => outcome,
                };
                head.extensions.insert(outcome);
                if outcome.is_success() {
                    head.extensions.insert(completion);
                }
                return Ok(Response::from_parts(
                    head,
                    InspectBody(BodyKind::Stream(watch)),
                ));
            }
            rules
                .clock(start, false)
                .run(judge.receive(&mut source, limit))
                .await??;
            let mut reader = Reader::default();
            match judge.read(&source.held, &mut reader) {
                Ok(()) => judge
                    .outcome(Verdict::Success)
                    .with_usage(judge.usage(&reader)),
                Err(error) => note(&mut head, &error),
            }
        };
        head.extensions.insert(outcome);
        Ok(Response::from_parts(
            head,
            InspectBody(BodyKind::Judged(source.into(), judge.secrets)),
        ))
    }
}

/// Leaves what is wrong with a response in its extensions, and returns what that means.
fn note(head: &mut Parts, error: &Error) -> Outcome {
    let found = error.downcast_ref().cloned();
    head.extensions
        .insert(found.unwrap_or_else(|| ProviderError {
            prompt_fault: None,
            status: Some(head.status),
            code: None,
            message: error.to_string(),
            request_id: None,
        }));
    error.outcome()
}

/// Whether a body starts as a `data:` or `event:` field or a comment does. Relays mislabel streams.
async fn sniff_stream<B: Body<Error: Into<BoxError>>>(
    source: &mut BodyReader<B>,
    limit: usize,
) -> bool {
    let telling = |byte: &&u8| byte.is_ascii_graphic();
    source
        .hold(limit, |frame| frame.iter().any(|byte| telling(&byte)))
        .await;
    matches!(source.held.iter().find(telling), Some(b'd' | b'e' | b':'))
}
