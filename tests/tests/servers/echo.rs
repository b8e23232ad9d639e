//! A scripted tonic service and its client, written as tonic's code generator would.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::{pending, ready};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::server::NamedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, IntoRequest, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceBuilder, service_fn};
use tower_ai::breaker::{Breaker, BreakerLayer};
use tower_ai::grpc::{AttemptBody, AttemptLayer, CallLayer, Grpc};
use tower_ai::http::{ReplayBody, ReplayLayer};
use tower_ai::ratelimit::{Limiter, RateLimitLayer};
use tower_ai::retry::{Backoff, Jitter, RetryLayer, RetryPolicy};

use crate::{hourly, listen, millis};

const PATH: PathAndQuery = PathAndQuery::from_static("/test.Echo/Say");
const PUSHBACK: &str = "grpc-retry-pushback-ms";

/// What to do with a call instead of only echoing its messages.
#[derive(Clone)]
pub(crate) enum Step {
    /// Answers trailers-only, after reading this many messages.
    Refuse(usize, Status),
    /// Echoes every message, then fails in the trailers.
    EndWith(Status),
    /// Reads the request and sends its headers. After this long it ends, with no message.
    EndEmpty(Duration, Option<Status>),
    Hang,
}

pub(crate) fn refuse(code: Code) -> Step {
    Step::Refuse(0, Status::new(code, "scripted"))
}

pub(crate) fn push_back(code: Code, millis: &str) -> Step {
    let mut status = Status::new(code, "scripted");
    let metadata = status.metadata_mut();
    metadata.insert(PUSHBACK, millis.parse().unwrap());
    Step::Refuse(0, status)
}

pub(crate) fn pushback(status: &Status) -> Duration {
    let value = status.metadata().get(PUSHBACK).unwrap();
    millis(value.to_str().unwrap().parse().unwrap())
}

#[derive(Clone, Default)]
pub(crate) struct Echo {
    script: Arc<Mutex<VecDeque<Step>>>,
    seen: Arc<Mutex<Vec<MetadataMap>>>,
}

impl Echo {
    pub(crate) fn new(script: impl IntoIterator<Item = Step>) -> Self {
        Self {
            script: Arc::new(Mutex::new(script.into_iter().collect())),
            seen: Arc::default(),
        }
    }

    /// The metadata of each call so far.
    pub(crate) fn seen(&self) -> Vec<MetadataMap> {
        self.seen.lock().unwrap().clone()
    }

    pub(crate) async fn serve(&self) -> Endpoint {
        let (listener, address) = listen().await;
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let server = Server::builder().add_service(self.clone());
        tokio::spawn(server.serve_with_incoming(incoming));
        endpoint(address)
    }

    async fn say(
        self,
        request: Request<Streaming<String>>,
    ) -> Result<Response<BoxStream<'static, Result<String, Status>>>, Status> {
        self.seen.lock().unwrap().push(request.metadata().clone());
        let step = self.script.lock().unwrap().pop_front();
        let messages = request.into_inner();
        let end = match step {
            None => None,
            Some(Step::EndWith(status)) => Some(Err(status)),
            Some(Step::EndEmpty(after, status)) => {
                messages.count().await;
                let end = stream::once(tokio::time::sleep(after));
                let end = end.flat_map(move |()| stream::iter(status.clone().map(Err)));
                let mut response = Response::new(end.boxed());
                response.metadata_mut().insert("zone", 7.into());
                return Ok(response);
            }
            Some(Step::Hang) => pending().await,
            Some(Step::Refuse(after, status)) => {
                messages.take(after).count().await;
                return Err(status);
            }
        };
        Ok(Response::new(messages.chain(stream::iter(end)).boxed()))
    }
}

impl NamedService for Echo {
    const NAME: &'static str = "test.Echo";
}

impl Service<http::Request<Body>> for Echo {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let echo = self.clone();
        let say = service_fn(move |request| echo.clone().say(request));
        let mut grpc = tonic::server::Grpc::new(ProstCodec::<String, String>::default());
        Box::pin(async move { Ok(grpc.streaming(say, request).await) })
    }
}

/// A channel to `service` that needs no socket, so that time can be paused.
pub(crate) async fn in_memory<S>(service: S) -> Channel
where
    S: Service<http::Request<Body>, Response = http::Response<AttemptBody<Body>>>,
    S: Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<tower::BoxError> + Send,
{
    let (near, far) = tokio::io::duplex(1 << 16);
    let incoming = stream::iter([Ok::<_, Infallible>(far)]).chain(stream::pending());
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    let mut near = Some(TokioIo::new(near));
    let connector = service_fn(move |_| ready(near.take().ok_or("there is one connection")));
    let endpoint = Endpoint::from_static("http://127.0.0.1");
    endpoint.connect_with_connector(connector).await.unwrap()
}

pub(crate) fn endpoint(address: SocketAddr) -> Endpoint {
    Endpoint::from_shared(format!("http://{address}")).unwrap()
}

pub(crate) type Layered =
    BoxCloneSyncService<http::Request<Body>, http::Response<AttemptBody<Body>>, tower_ai::Error>;

/// Every layer over a channel. Retry makes 3 attempts, 1 ms apart.
pub(crate) fn layered(
    endpoint: &Endpoint,
    breaker: &Breaker,
    limiter: Limiter,
    grpc: Grpc,
) -> Layered {
    let policy = RetryPolicy::builder().backoff(Backoff::constant(millis(1)));
    let policy = policy.jitter(Jitter::None).build().unwrap();
    let channel = ServiceBuilder::new()
        .layer(CallLayer::new())
        .layer(ReplayLayer::new().max_bytes(1024))
        .layer(RetryLayer::new().policy(policy).classifier(grpc))
        .layer(BreakerLayer::new(breaker.clone()).classifier(grpc))
        .layer(RateLimitLayer::new(limiter).classifier(grpc))
        .layer(AttemptLayer::new())
        .map_request(|request: http::Request<ReplayBody>| request.map(Body::new))
        .service(endpoint.connect_lazy());
    BoxCloneSyncService::new(channel)
}

#[derive(Clone)]
pub(crate) struct Client<T = Layered>(pub(crate) tonic::client::Grpc<T>);

impl Client {
    pub(crate) fn guarded(endpoint: &Endpoint, breaker: &Breaker) -> Self {
        Self::new(layered(endpoint, breaker, hourly(1000), Grpc::new()))
    }
}

impl Client<Channel> {
    /// tonic alone, on a connection of its own.
    pub(crate) fn plain(endpoint: &Endpoint) -> Self {
        Self::new(endpoint.connect_lazy())
    }
}

impl<T> Client<T>
where
    T: tonic::client::GrpcService<Body, ResponseBody: Send + 'static, Error: std::fmt::Debug>,
    <T::ResponseBody as tonic::codegen::Body>::Error: Into<tower::BoxError>,
{
    pub(crate) fn new(channel: T) -> Self {
        Self(tonic::client::Grpc::new(channel))
    }

    pub(crate) async fn unary(
        &mut self,
        request: impl IntoRequest<String>,
    ) -> Result<Response<String>, Status> {
        self.0.ready().await.unwrap();
        let request = request.into_request();
        self.0.unary(request, PATH, ProstCodec::default()).await
    }

    pub(crate) async fn hello(&mut self) -> Result<Response<String>, Status> {
        self.unary("hello".to_owned()).await
    }

    pub(crate) async fn open(
        &mut self,
        request: Request<impl Stream<Item = String> + Send + 'static>,
    ) -> Result<Streaming<String>, Status> {
        self.0.ready().await.unwrap();
        let response = self.0.streaming(request, PATH, ProstCodec::default());
        Ok(response.await?.into_inner())
    }

    /// The messages that came back, and the status.
    pub(crate) async fn stream(&mut self, messages: &[&str]) -> (Vec<String>, Code) {
        let messages: Vec<_> = messages.iter().map(|&text| text.to_owned()).collect();
        let mut received = Vec::new();
        let call = async {
            let mut replies = self.open(Request::new(stream::iter(messages))).await?;
            while let Some(reply) = replies.try_next().await? {
                received.push(reply);
            }
            Ok::<_, Status>(())
        };
        let code = call
            .await
            .map_or_else(|status| status.code(), |()| Code::Ok);
        (received, code)
    }
}

/// A request stream that the test feeds.
pub(crate) fn feed() -> (
    tokio::sync::mpsc::UnboundedSender<String>,
    Request<BoxStream<'static, String>>,
) {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let messages = stream::poll_fn(move |cx| receiver.poll_recv(cx));
    (sender, Request::new(messages.boxed()))
}
