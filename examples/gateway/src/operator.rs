//! The status page, its JSON and the metrics, and who may read them.

use std::collections::HashMap;
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tower_ai::health::Health;
use tower_ai_serve::refusal;

use crate::caller::{Checked, Tenant, Tokens};

const BUCKET_SECONDS: [f64; 11] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

const METRICS_ARE_FOR_OPERATORS: &str = "the metrics show every tenant: start the gateway with --operator-token-env, and use that token";

/// Makes a browser ask for a password, and send it with each refresh.
const CHALLENGE: &str = r#"Basic realm="gateway status", charset="UTF-8""#;

/// Installs the process's metrics recorder. Layers built before it would lose their help texts.
pub(crate) fn record_metrics() -> anyhow::Result<PrometheusHandle> {
    let builder = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS)?;
    Ok(builder.install_recorder()?)
}

/// Also starts the tasks that keep the figures fresh.
pub(crate) fn routes(health: Health, metrics: PrometheusHandle) -> Router {
    let upkeep = metrics.clone();
    // Samples pile up until they are scraped or swept, and nobody may be scraping.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    tokio::spawn(health.keep_watch());

    let page = async |State(health): State<Health>, request: Request| {
        let health = health.finding(&wanted_id(&request));
        Html(tenant(&request).map_or_else(|| health.page(), |it| health.page_for(it)))
    };
    let json = async |State(health): State<Health>, request: Request| {
        let health = health.finding(&wanted_id(&request));
        Json(tenant(&request).map_or_else(|| health.status(), |it| health.status_for(it)))
    };
    let metrics = async move |request: Request| match tenant(&request) {
        Some(_) => Err(refusal(
            &request,
            StatusCode::FORBIDDEN,
            METRICS_ARE_FOR_OPERATORS,
        )),
        None => Ok(([(CONTENT_TYPE, PROMETHEUS_TEXT)], metrics.render())),
    };
    Router::new()
        .route("/health", get(page))
        .route("/health.json", get(json))
        .route("/metrics", get(metrics))
        .with_state(health)
}

fn wanted_id(request: &Request) -> String {
    let query = Query::<HashMap<String, String>>::try_from_uri(request.uri());
    (query.ok().and_then(|mut it| it.remove("request"))).unwrap_or_default()
}

/// Who is reading, unless it is an operator.
fn tenant(request: &Request) -> Option<&str> {
    request.extensions().get::<Checked>()?;
    request.extensions().get().map(|Tenant(name)| &**name)
}

/// Opens `routes` to the token in `variable` alone, which must not be one that can spend money.
pub(crate) fn guard(routes: Router, variable: &str, callers: &Tokens) -> anyhow::Result<Router> {
    let token = std::env::var(variable).unwrap_or_default();
    let token = token.trim().as_bytes();
    anyhow::ensure!(!token.is_empty(), "{variable} holds no token");
    anyhow::ensure!(
        !callers.has(token),
        "{variable} holds a caller's token; give operators one of their own"
    );
    let known = Sha256::digest(token);
    let admit = move |request: Request, next: Next| async move {
        let given = presented_token(&request).unwrap_or_default();
        if Sha256::digest(given.trim_ascii()).ct_eq(&known).into() {
            return next.run(request).await;
        }
        let error = refusal(
            &request,
            StatusCode::UNAUTHORIZED,
            "missing or wrong operator token",
        );
        ([(WWW_AUTHENTICATE, CHALLENGE)], error).into_response()
    };
    Ok(routes.route_layer(middleware::from_fn(admit)))
}

/// A scraper's bearer token, or a browser's password under any user name.
fn presented_token(request: &Request) -> Option<Vec<u8>> {
    let header = str::from_utf8(request.headers().get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, credentials) = header.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            pair.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}
