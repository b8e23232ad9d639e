//! The status page, its JSON and the metrics.

use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusBuilder;
use tower_ai::health::Health;

const BUCKET_SECONDS: [f64; 11] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Also installs the process's metrics recorder, and starts the tasks that keep the figures fresh.
pub(crate) fn routes(health: Health) -> anyhow::Result<Router> {
    let metrics = PrometheusBuilder::new()
        .set_buckets(&BUCKET_SECONDS)?
        .install_recorder()?;
    let upkeep = metrics.clone();
    // Samples pile up until they are scraped or swept, and nobody may be scraping.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    tokio::spawn(health.keep_watch());

    let page = async |State(health): State<Health>| Html(health.page());
    let json = async |State(health): State<Health>| Json(health.status());
    let metrics = async move || ([(CONTENT_TYPE, PROMETHEUS_TEXT)], metrics.render());
    Ok(Router::new()
        .route("/health", get(page))
        .route("/health.json", get(json))
        .route("/metrics", get(metrics))
        .with_state(health))
}
