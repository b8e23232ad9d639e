//! The axum recipes of `docs/servers.md`, on paused time.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{MatchedPath, Request};
use axum::routing::get;
use futures_util::future::join_all;
use http::StatusCode;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tower::{ServiceBuilder, ServiceExt};
use tower_ai::breaker::{Breaker, BreakerLayer, Breakers};
use tower_ai::http::{Http, RespondLayer};
use tower_ai::ratelimit::{Limiter, Limits, RateLimitLayer};
use tower_ai::retry::TimeoutLayer;

use crate::millis;

fn circuit_for_each_route(routes: Router) -> (Router, Breakers<String>) {
    let breakers = Breakers::new(1_000, |route: &String| Breaker::new(route.as_str())).unwrap();
    let route = |request: &Request| {
        let route = request.extensions().get::<MatchedPath>();
        route.map_or("other", MatchedPath::as_str).to_owned()
    };
    let layers = ServiceBuilder::new()
        .layer(RespondLayer::new())
        .layer(BreakerLayer::keyed(breakers.clone(), route).classifier(Http::new()))
        .layer(TimeoutLayer::new(Duration::from_secs(10)));
    (routes.route_layer(layers), breakers)
}

fn shed_overload(routes: Router, at_once: u64) -> Router {
    let limiter = Limiter::builder("shop", Limits::new().in_flight(at_once))
        .max_wait(millis(250))
        .ignore_hints()
        .build()
        .unwrap();
    let limit = RateLimitLayer::new(limiter).classifier(Http::new());
    routes.layer((RespondLayer::new(), limit))
}

async fn status(app: &Router, path: &str) -> u16 {
    let request = Request::get(path).body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap().status().into()
}

fn shop() -> Router {
    let admin = Router::new().route("/users", get("3 users"));
    Router::new()
        .route("/stock/{item}", get("12 in stock"))
        .route("/orders/{id}", get(StatusCode::INTERNAL_SERVER_ERROR))
        .route("/reports/{id}", get(pending::<()>))
        .nest("/admin", admin)
}

#[tokio::test(start_paused = true)]
async fn a_route_that_fails_or_hangs_leaves_the_others_answering() {
    for (route, failure) in [("orders", 500), ("reports", 504)] {
        let app = shed_overload(circuit_for_each_route(shop()).0, 4);
        let mut statuses = Vec::new();
        for id in 0..20 {
            statuses.push(status(&app, &format!("/{route}/{id}")).await);
            assert_eq!(status(&app, &format!("/stock/{id}")).await, 200);
            assert_eq!(status(&app, "/admin/users").await, 200);
        }
        assert!(
            statuses[0] == failure && statuses.contains(&503),
            "{statuses:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn callers_paths_make_no_circuits() {
    let (app, breakers) = circuit_for_each_route(shop());
    for id in 0..50 {
        assert_eq!(status(&app, &format!("/stock/{id}?page={id}")).await, 200);
        assert_eq!(status(&app, &format!("/missing/{id}")).await, 404);
    }
    let keys = Vec::from_iter(breakers.entries().into_iter().map(|(key, _)| key));
    assert_eq!(keys, ["/stock/{item}"]);
}

/// The share of its capacity that a server of 100 ms jobs answers, from callers who wait a second.
async fn answered(workers: u32, load: u32, guard: impl Fn(Router) -> Router) -> f64 {
    const SECONDS: u32 = 20;
    let pool = Arc::new(Semaphore::new(workers as usize));
    let work = async move || {
        let _worker = pool.acquire().await;
        sleep(millis(100)).await;
    };
    let app = guard(Router::new().route("/", get(work)));
    let capacity = workers * 10;
    let calls = (0..capacity * load * SECONDS).map(|at| {
        let app = app.clone();
        tokio::spawn(async move {
            sleep(millis(1000) * at / (capacity * load)).await;
            timeout(millis(1000), status(&app, "/")).await == Ok(200)
        })
    });
    let answers = join_all(calls).await.into_iter().flatten().filter(|&ok| ok);
    answers.count() as f64 / f64::from(capacity * SECONDS)
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_answers_all_that_it_can() {
    for (workers, load) in [(2, 5), (8, 2)] {
        let bare = answered(workers, load, |routes| routes).await;
        let guard = |routes| shed_overload(circuit_for_each_route(routes).0, workers.into());
        let guarded = answered(workers, load, guard).await;
        assert!(bare < 0.2 && guarded > 0.95, "{bare} and {guarded}");
    }
}
