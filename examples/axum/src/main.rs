//! An axum server with a circuit for each route and one quota. It calls itself to show them at work.
//!
//! `cargo run -p example-axum`

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::http::StatusCode;
use axum::routing::get;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_ai::BoxError;
use tower_ai::breaker::{Breaker, BreakerLayer, Breakers};
use tower_ai::http::{Http, RespondLayer};
use tower_ai::ratelimit::{Limiter, Quota, RateLimitLayer};

fn app() -> Result<Router, BoxError> {
    let breakers = Breakers::new(1_000, |route: &String| Breaker::new(route.as_str()))?;
    // A pattern such as `/orders/{id}`, so callers cannot add circuits.
    let route = |request: &Request| {
        let route = request.extensions().get();
        route.map_or("other", MatchedPath::as_str).to_owned()
    };
    let limiter = Limiter::builder("shop", Quota::per_minute(8))
        .max_wait(Duration::ZERO) // Answer 429 instead of queueing.
        .ignore_hints() // A handler's own 429 must not pause every caller.
        .build()?;
    let layers = ServiceBuilder::new()
        .layer(RespondLayer::new())
        .layer(BreakerLayer::keyed(breakers, route).classifier(Http::new()))
        .layer(RateLimitLayer::new(limiter).classifier(Http::new()));

    Ok(Router::new()
        .route("/stock", get("12 in stock"))
        .route("/orders/{id}", get(StatusCode::INTERNAL_SERVER_ERROR))
        .route_layer(layers))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app()?).into_future());

    println!("Five failures open one route's circuit, for every connection:");
    for id in 1..=6 {
        show(address, &format!("/orders/{id}")).await?;
    }
    println!("The other route still answers, until the quota of eight a minute runs out:");
    for _ in 0..4 {
        show(address, "/stock").await?;
    }
    Ok(())
}

/// Makes one request on a new connection, and prints the answer.
async fn show(address: SocketAddr, path: &str) -> Result<(), BoxError> {
    let client = Client::builder(TokioExecutor::new()).build_http::<String>();
    let response = client
        .get(format!("http://{address}{path}").parse()?)
        .await?;
    print!("  GET {path}: {}", response.status());
    if let Some(seconds) = response.headers().get("retry-after") {
        print!(", retry after {} s", seconds.to_str()?);
    }
    println!();
    Ok(())
}
