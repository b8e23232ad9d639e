//! `ClientService` over the providers in a config file, with tokens and bounds around it.

mod bounds;
mod caller;
mod log;
mod operator;
mod server;
mod settings;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode};
use axum::{Router, middleware};
use clap::{Parser, value_parser};
use tokio::net::lookup_host;
use tower_ai::Client;
use tower_ai_serve::{ClientService, refusal};

use bounds::Bodies;
use caller::Tokens;
use server::Server;
use settings::Settings;

const API_ROUTES: [&str; 7] = [
    "/v1/chat/completions",
    "/v1/embeddings",
    "/v1/messages",
    "/v1/models",
    "/v1/models/{*name}",
    "/v1/rerank",
    "/v1/responses",
];

/// Serves OpenAI's and Anthropic's APIs from the first provider that answers.
///
/// Exits with 0 once drained, 1 if requests were cut off, and 2 if it cannot start.
#[derive(Parser)]
struct Args {
    /// The providers, models and tenants, as TOML. SIGHUP reads it again.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Where to listen, such as 127.0.0.1:8000. Port 0 picks a free one.
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// Share quotas and circuits with the other gateways that use this Redis.
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Require the token in this environment variable. Repeat it for each caller.
    /// With a tenant's name, that tenant's limits in the config apply.
    #[arg(long, value_name = "[TENANT=]VARIABLE")]
    token_env: Vec<String>,
    /// Require the token in this variable for the status page and metrics, which then show every tenant.
    /// A browser asks for it as a password. It opens nothing else.
    #[arg(long, value_name = "VARIABLE")]
    operator_token_env: Option<String>,
    /// Listen beyond loopback with no --token-env, so that anyone who can connect spends the keys.
    #[arg(long)]
    open: bool,
    /// The largest request body.
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20)]
    max_body_bytes: usize,
    /// The most that all request bodies may take together. It is at least the largest. They need up to
    /// ten times as much memory.
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 20)]
    max_buffered_bytes: usize,
    /// The most connections from callers. Others wait to be accepted.
    #[arg(long, value_name = "COUNT", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..1 << 28))]
    max_connections: u32,
    /// How long a caller may take to send a head or a body, or go without reading its answer.
    #[arg(long, value_name = "SECONDS", default_value_t = 75, value_parser = value_parser!(u32).range(1..))]
    caller_timeout_seconds: u32,
    /// How long requests in flight may go on after SIGTERM or Ctrl-C.
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain_seconds: u64,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let (mut log, _written_on_drop) = log::start();

    let patience = Duration::from_secs(args.caller_timeout_seconds.into());
    let (code, error) = match start(&args, patience).await {
        Ok((server, client)) => {
            let drain = Duration::from_secs(args.drain_seconds);
            let served = (server.run(args.max_connections as usize, patience, drain)).await;
            if let Err(error) = client.flush().await {
                tracing::warn!(%error, "the last costs were not recorded");
            }
            match served {
                Ok(()) => return ExitCode::SUCCESS,
                Err(error) => (1, error),
            }
        }
        Err(error) => (2, error),
    };
    _ = log.write_all(format!("error: {error:#}\n").as_bytes());
    ExitCode::from(code)
}

async fn start(args: &Args, patience: Duration) -> anyhow::Result<(Server, Client)> {
    let tokens = Tokens::from_env(&args.token_env)?;
    let (file, redis) = (args.config.clone(), args.redis.clone());
    let settings = Settings {
        file,
        redis,
        tokens: tokens.clone(),
    };
    let metrics = operator::record_metrics()?;
    let client = settings.read()?.build()?;
    for name in client.providers() {
        let fits = HeaderValue::from_str(&name).is_ok();
        anyhow::ensure!(fits, "the provider name {name:?} cannot go in a header");
    }
    settings.reload_on_signal(client.clone())?;

    let (is_shared, is_open) = (tokens.names_several_tenants(), tokens.is_empty());
    let bodies = Bodies::new(
        args.max_body_bytes,
        args.max_buffered_bytes,
        is_shared,
        patience,
    );
    let status = operator::routes(client.health().clone(), metrics);
    let (for_callers, for_operators) = match &args.operator_token_env {
        Some(variable) => (Router::new(), operator::guard(status, variable, &tokens)?),
        None => (status, Router::new()),
    };
    let service = ClientService::new(client.clone()).max_body_bytes(args.max_body_bytes);
    let api = (API_ROUTES.iter())
        .fold(Router::new(), |api, path| {
            api.route_service(path, service.clone())
        })
        .route_layer(middleware::from_fn_with_state(bodies, bounds::buffer));
    let app = for_callers
        .merge(api)
        .fallback(async |it: Request| refusal(&it, StatusCode::NOT_FOUND, "no such route"))
        .method_not_allowed_fallback(async |it: Request| {
            refusal(
                &it,
                StatusCode::METHOD_NOT_ALLOWED,
                "wrong method for the route",
            )
        })
        .layer(middleware::from_fn_with_state(tokens, caller::admit))
        .layer(middleware::from_fn(log::turned_away))
        .merge(for_operators)
        .layer(middleware::from_fn(log::identify));
    let cannot_listen = || format!("cannot listen on {}", args.listen);
    let addresses: Vec<_> = lookup_host(&args.listen)
        .await
        .with_context(cannot_listen)?
        .collect();
    let is_local = addresses
        .iter()
        .all(|it| it.ip().to_canonical().is_loopback());
    anyhow::ensure!(
        is_local || !is_open || args.open,
        "anyone who can reach {} could spend the providers' keys: give --token-env, listen on 127.0.0.1, or give --open",
        args.listen
    );
    let server = Server::bind(&addresses, app).await;
    Ok((server.with_context(cannot_listen)?, client))
}
