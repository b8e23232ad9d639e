//! A tonic client over three backends. Its settings come from a file, which changes halfway, and at
//! the end its metrics are scraped.
//!
//! `cargo run -p example-tonic`. The service is gRPC's health check, whose generated code comes in
//! a crate. Your own generated client and server take the same layers.

mod client;
#[cfg(test)]
mod peer;
mod server;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{self, Write};

use metrics_exporter_prometheus::PrometheusBuilder;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower_ai::ratelimit::Quota;
use tower_ai::{BoxError, Report};

use client::Backends;
use server::Server;

const SETTINGS: &str = include_str!("../client.toml");

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    run(&mut io::stdout()).await
}

async fn run(out: &mut impl Write) -> Result<(), BoxError> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let a = Server::start("a", Quota::per_minute(1))?;
    let b = Server::start("b", Quota::per_second(100))?;
    let c = Server::start("c", Quota::per_second(100))?;
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, SETTINGS)?;
    let backends = Backends::new([&a, &b, &c].map(|it| (it.name, it.channel.clone())).into())?;
    backends.load(file.path())?;

    let mut client = HealthClient::new(backends.channel.clone());
    let mut check = async |scene: &str| {
        let story = match client.check(HealthCheckRequest::default()).await {
            Ok(response) => response.extensions().get().map(story).unwrap_or_default(),
            Err(status) => format!("{:?}", status.code()),
        };
        writeln!(out, "{scene:<26}{story}")
    };

    check("healthy").await?;
    check("a's quota is spent").await?;
    a.stop().await?;
    b.stop().await?;
    check("a and b are gone").await?;

    // An operator has the circuits open sooner. They keep the failure that each has counted.
    fs::write(&file, SETTINGS.replace("failures = 10", "failures = 2"))?;
    backends.load(file.path())?;
    check("two failures are enough").await?;
    check("their circuits are open").await?;
    c.stop().await?;
    check("all are gone").await?;

    // A server would give this text at `/metrics`.
    Ok(write!(out, "\n{}", metrics.render())?)
}

fn story(report: &Report) -> String {
    let attempts = report.attempts.iter().map(|attempt| {
        let backend = attempt.provider.as_deref().unwrap_or_default();
        format!("{backend} {}", attempt.verdict)
    });
    Vec::from_iter(attempts).join(", ")
}
