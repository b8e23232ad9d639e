//! One breaker and one quota for a whole axum server. It calls itself to show them at work.
//!
//! `cargo run -p example-axum`

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_ai::BoxError;
use tower_ai::breaker::{Breaker, BreakerLayer};
use tower_ai::http::{Http, RespondLayer};
use tower_ai::ratelimit::{Limiter, Quota, RateLimitLayer};

const OPEN_FOR: Duration = Duration::from_secs(1);

fn app() -> Result<Router, BoxError> {
    let breaker = Breaker::builder("shop")
        .consecutive_failures(3)
        .open_for(OPEN_FOR)
        .build()?;
    let limiter = Limiter::builder("shop", Quota::per_minute(6))
        .max_wait(Duration::ZERO) // Answer 429 instead of queueing.
        .ignore_hints() // A handler's own 429 must not pause every caller.
        .build()?;
    let layers = ServiceBuilder::new()
        .layer(RespondLayer::new())
        .layer(BreakerLayer::new(breaker).classifier(Http::new()))
        .layer(RateLimitLayer::new(limiter).classifier(Http::new()));

    Ok(Router::new()
        .route("/stock", get("12 in stock"))
        .route("/orders", get(StatusCode::INTERNAL_SERVER_ERROR))
        .layer(layers))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app()?).into_future());

    println!("Three failures open the circuit for every route and connection:");
    for path in ["/stock", "/orders", "/orders", "/orders", "/stock"] {
        show(address, path).await?;
    }
    tokio::time::sleep(2 * OPEN_FOR).await;
    println!("It closes again, and then the quota of six a minute runs out:");
    for _ in 0..3 {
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
