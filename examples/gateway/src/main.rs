//! An OpenAI-compatible server over the providers in a config file.

mod api;
mod caller;
mod error;
mod operator;
mod server;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::{Router, middleware};
use clap::Parser;
use tower_ai::Config;

use caller::Tokens;
use error::ApiError;
use server::Server;

/// Serves OpenAI's chat and embeddings API from the first provider that answers.
///
/// Exits with 0 once drained, 1 if requests were cut off, and 2 if it cannot start.
#[derive(Parser)]
struct Args {
    /// The providers, as TOML.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Where to listen, such as 127.0.0.1:8000. Port 0 picks a free one.
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// Share quotas and circuits with the other gateways that use this Redis.
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Require the bearer token in this environment variable. Repeat it for each caller.
    #[arg(long, value_name = "VARIABLE")]
    token_env: Vec<String>,
    /// Require the token in this variable for the status page and metrics, in place of a caller's.
    /// A browser asks for it as a password. It opens nothing else.
    #[arg(long, value_name = "VARIABLE")]
    operator_token_env: Option<String>,
    /// The largest request body.
    #[arg(long, value_name = "BYTES", default_value_t = 16 << 20)]
    max_body_bytes: usize,
    /// How long requests in flight may go on after SIGTERM or Ctrl-C.
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain_seconds: u64,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();

    let drain = Duration::from_secs(args.drain_seconds);
    let (code, error) = match start(&args).await {
        Ok(server) => match server.run(drain).await {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => (1, error),
        },
        Err(error) => (2, error),
    };
    eprintln!("error: {error:#}");
    ExitCode::from(code)
}

async fn start(args: &Args) -> anyhow::Result<Server> {
    let tokens = Tokens::from_env(&args.token_env)?;
    let mut config = Config::load(&args.config)?;
    if let Some(url) = &args.redis {
        config = config.redis(url);
    }
    let client = config.build()?;

    let status = operator::routes(client.health().clone())?;
    let (for_callers, for_operators) = match &args.operator_token_env {
        Some(variable) => (Router::new(), operator::guard(status, variable, &tokens)?),
        None => (status, Router::new()),
    };
    let app = for_callers
        .merge(api::routes(client)?)
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "no such route"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong method for the route")
        })
        .layer(DefaultBodyLimit::max(args.max_body_bytes))
        .layer(middleware::from_fn_with_state(tokens, caller::admit))
        .merge(for_operators);
    let server = Server::bind(&args.listen, app).await;
    server.with_context(|| format!("cannot listen on {}", args.listen))
}
