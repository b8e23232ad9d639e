use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::routing::get;
use axum::{Router, middleware};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tower::{Service, ServiceBuilder};
use tower_ai::Error;
use tower_ai::breaker::{Breaker, BreakerLayer, State};
use tower_ai::http::{Http, RespondLayer};
use tower_ai::ratelimit::{Limiter, Limits, RateLimitLayer};
use tower_ai::retry::TimeoutLayer;

use crate::{assert_most_of_an_hour, hourly, listen, millis, opens_after, tally};

struct Connection(SendRequest<String>);

impl Connection {
    async fn to(address: SocketAddr) -> Self {
        let socket = TokioIo::new(TcpStream::connect(address).await.unwrap());
        let (sender, driver) = hyper::client::conn::http1::handshake(socket).await.unwrap();
        tokio::spawn(driver);
        Self(sender)
    }

    async fn get(&mut self, path: &str) -> Response<String> {
        self.0.ready().await.unwrap();
        let request = Request::get(path).body(String::new()).unwrap();
        let (head, body) = self.0.send_request(request).await.unwrap().into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        Response::from_parts(head, String::from_utf8(body.into()).unwrap())
    }
}

/// One request on a connection of its own.
async fn fetch(address: SocketAddr, path: &str) -> Response<String> {
    Connection::to(address).await.get(path).await
}

fn retry_after(response: &Response<String>) -> Duration {
    let seconds = response.headers()["retry-after"].to_str().unwrap();
    Duration::from_secs(seconds.parse().unwrap())
}

/// Two routes that answer with the status in the path, and one that never answers.
fn routes() -> Router {
    let answer = async |Path(code): Path<u16>| (StatusCode::from_u16(code).unwrap(), "handled");
    Router::new()
        .route("/a/{code}", get(answer))
        .route("/b/{code}", get(answer))
        .route("/hang", get(pending::<()>))
}

async fn serve_axum(app: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

async fn serve_hyper<S>(service: S) -> SocketAddr
where
    S: Service<Request<Incoming>, Response = Response<Body>> + Clone + Send + 'static,
    S: Service<Request<Incoming>, Error: std::error::Error + Send + Sync, Future: Send>,
{
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(socket), service));
        }
    });
    address
}

#[derive(Clone, Copy, Debug)]
enum Server {
    Axum,
    Hyper,
}

const SERVERS: [Server; 2] = [Server::Axum, Server::Hyper];

impl Server {
    async fn guarded(self, breaker: &Breaker, limiter: Limiter) -> SocketAddr {
        let layers = ServiceBuilder::new()
            .layer(RespondLayer::new())
            .layer(BreakerLayer::new(breaker.clone()).classifier(Http::new()))
            .layer(RateLimitLayer::new(limiter).classifier(Http::new()));
        match self {
            Self::Axum => serve_axum(routes().layer(layers)).await,
            Self::Hyper => serve_hyper(layers.service(routes())).await,
        }
    }
}

#[tokio::test]
async fn failures_on_ten_connections_and_two_routes_open_one_circuit() {
    for server in SERVERS {
        let breaker = opens_after(10);
        let address = server.guarded(&breaker, hourly(100)).await;
        for path in ["/a/500", "/b/500"].repeat(5) {
            let response = fetch(address, path).await;
            assert_eq!(response.status(), 500, "{server:?}");
            assert_eq!(response.body(), "handled");
        }
        for path in ["/a/200", "/b/200"] {
            let response = fetch(address, path).await;
            assert_eq!(response.status(), 503, "{server:?}");
            assert_most_of_an_hour(retry_after(&response));
            assert_eq!(response.body(), "");
        }
    }
}

#[tokio::test]
async fn one_quota_spans_connections_and_routes() {
    for server in SERVERS {
        let breaker = opens_after(1);
        let address = server.guarded(&breaker, hourly(7)).await;
        let paths = ["/a/200", "/b/200"].repeat(10);
        let calls = paths.into_iter().map(|path| fetch(address, path));
        let responses = futures_util::future::join_all(calls).await;

        let refused: Vec<_> = responses.iter().filter(|r| r.status() != 200).collect();
        assert_eq!(refused.len(), 13, "{server:?}");
        for response in refused {
            assert_eq!(response.status(), 429);
            assert_most_of_an_hour(retry_after(response));
        }
        assert_eq!(tally(&breaker), [7, 0, 13]);
    }
}

#[tokio::test]
async fn a_connection_outlives_a_rejection() {
    for server in SERVERS {
        let breaker = opens_after(1);
        let mut connection = Connection::to(server.guarded(&breaker, hourly(9)).await).await;
        breaker.force_open();
        let response = connection.get("/a/200").await;
        assert_eq!(response.status(), 503, "{server:?}");
        assert!(!retry_after(&response).is_zero());
        breaker.reset();
        assert_eq!(connection.get("/a/200").await.status(), 200);
    }
}

#[tokio::test]
async fn callers_mistakes_leave_the_circuit_closed() {
    for server in SERVERS {
        let breaker = opens_after(1);
        let address = server.guarded(&breaker, hourly(9)).await;
        for (path, status) in [("/a/401", 401), ("/a/429", 429), ("/a/x", 400), ("/c", 404)] {
            assert_eq!(fetch(address, path).await.status(), status, "{server:?}");
        }
        assert_eq!(tally(&breaker), [0, 0, 4]);
    }
}

#[tokio::test]
async fn a_full_house_is_503() {
    for server in SERVERS {
        let limiter = Limiter::builder("api", Limits::new().in_flight(1));
        let limiter = limiter.max_wait(Duration::ZERO).build().unwrap();
        let address = server.guarded(&opens_after(1), limiter.clone()).await;
        let place = limiter.try_acquire(0).unwrap();
        let response = fetch(address, "/a/200").await;
        assert_eq!(response.status(), 503, "{server:?}");
        assert_eq!(retry_after(&response), Duration::from_secs(1));
        drop(place);
        assert_eq!(fetch(address, "/a/200").await.status(), 200);
    }
}

#[tokio::test]
async fn a_handler_that_hangs_is_504_and_a_failure() {
    let breaker = opens_after(1);
    let layers = ServiceBuilder::new()
        .layer(RespondLayer::new())
        .layer(BreakerLayer::new(breaker.clone()).classifier(Http::new()))
        .layer(TimeoutLayer::new(millis(10)));
    let response = fetch(serve_axum(routes().layer(layers)).await, "/hang").await;
    assert_eq!(response.status(), 504);
    assert!(!response.headers().contains_key("retry-after"));
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test]
async fn one_routes_open_circuit_does_not_open_the_whole_servers() {
    let (route, whole) = (opens_after(1), opens_after(1));
    let guard = |breaker: &Breaker| {
        let breaker = BreakerLayer::new(breaker.clone()).classifier(Http::new());
        (RespondLayer::new(), breaker)
    };
    let app = routes().route("/own", get("own").layer(guard(&route)));
    let address = serve_axum(app.layer(guard(&whole))).await;
    route.force_open();
    assert_eq!(fetch(address, "/own").await.status(), 503);
    assert_eq!(fetch(address, "/a/200").await.status(), 200);
}

#[tokio::test]
async fn a_layer_further_out_can_render_the_error() {
    let render = async |mut response: Response<Body>| {
        if let Some(error) = response.extensions_mut().remove::<Arc<Error>>() {
            *response.body_mut() = error.verdict().as_str().into();
        }
        response
    };
    let breaker = opens_after(1);
    let layers = ServiceBuilder::new()
        .layer(middleware::map_response(render))
        .layer(RespondLayer::new())
        .layer(BreakerLayer::new(breaker.clone()));
    let address = serve_axum(routes().layer(layers)).await;
    breaker.force_open();
    let response = fetch(address, "/a/200").await;
    assert_eq!(response.status(), 503);
    assert_eq!(response.body(), "rejected");
}

#[tokio::test]
async fn a_services_own_error_is_502_and_its_text_stays_private() {
    let service = ServiceBuilder::new()
        .layer(RespondLayer::new())
        .service_fn(|_| async { Err(io::Error::other("password is hunter2")) });
    let response = fetch(serve_hyper(service).await, "/").await;
    assert_eq!(response.status(), 502);
    assert_eq!(response.body(), "");
}

#[tokio::test]
async fn a_service_that_cannot_be_readied_is_502_and_never_called() {
    #[derive(Clone)]
    struct Dead;

    impl Service<Request<Incoming>> for Dead {
        type Response = Response<Body>;
        type Error = io::Error;
        type Future = std::future::Ready<io::Result<Response<Body>>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Err(io::Error::other("worker has stopped")))
        }

        fn call(&mut self, _: Request<Incoming>) -> Self::Future {
            std::future::ready(Ok(Response::default()))
        }
    }

    let service = ServiceBuilder::new().layer(RespondLayer::new());
    let address = serve_hyper(service.service(Dead)).await;
    assert_eq!(fetch(address, "/").await.status(), 502);
}
