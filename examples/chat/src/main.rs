//! One chat call through the providers in a config file.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use futures_util::StreamExt;
use serde_json::json;
use tower_ai::{Client, Config, Error, FinishReason, Report};

/// Sends a prompt to the first provider that answers it.
///
/// Exits with 0 for an answer, 1 for none or a broken one, and 2 for a bad call or config.
#[derive(Parser)]
struct Args {
    /// The providers, as TOML.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Show the answer as it arrives.
    #[arg(long)]
    stream: bool,
    /// Print one JSON object: text, source, attempts and error.
    #[arg(long)]
    json: bool,
    /// What to ask.
    prompt: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Args::parse();
    let client = match Config::load(&args.config).and_then(|config| config.build()) {
        Ok(client) => client,
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::from(2);
        }
    };

    let mut text = String::new();
    let result = ask(&client, &args, |more| {
        text.push_str(more);
        if !args.json {
            print(more);
        }
    })
    .await;
    if let Err(error) = client.flush().await {
        eprintln!("the cost was not recorded: {error}");
    }

    let (report, finish) = match &result {
        Ok((report, finish)) => (report, finish.as_ref()),
        Err(error) => (error.report(), None),
    };
    if args.json {
        let attempts = report.attempts.iter().map(|attempt| {
            json!({
                "provider": attempt.provider.as_deref(),
                "verdict": attempt.verdict.as_str(),
                "waited_ms": attempt.waited.as_millis(),
                "error": attempt.error,
            })
        });
        let object = json!({
            "text": text,
            "source": report.source.as_ref().map(|source| source.as_str()),
            "finish_reason": finish.map(FinishReason::as_str),
            "attempts": attempts.collect::<Vec<_>>(),
            "tokens": report.usage().total_tokens(),
            "cost": report.usage().cost,
            "error": result.as_ref().err().map(Error::to_string),
        });
        print(&format!("{object}\n"));
    } else {
        if !text.is_empty() {
            print("\n");
        }
        match (&result, &report.source) {
            (Err(error), _) => eprintln!("error: {error}"),
            (Ok(_), Some(source)) => eprintln!("(from {source}; {})", summary(report)),
            (Ok(_), None) => {}
        }
    }
    ExitCode::from(u8::from(result.is_err()))
}

/// Hands the answer's text to `deliver`, whole or piece by piece.
async fn ask(
    client: &Client,
    args: &Args,
    mut deliver: impl FnMut(&str),
) -> Result<(Report, Option<FinishReason>), Error> {
    if !args.stream {
        let reply = client.chat(args.prompt.as_str()).await?;
        deliver(reply.text());
        return Ok((reply.report().clone(), reply.finish_reason().cloned()));
    }
    let mut stream = client.stream(args.prompt.as_str()).await?;
    while let Some(delta) = stream.next().await {
        deliver(delta?.text().unwrap_or_default());
    }
    Ok((stream.report().clone(), stream.finish_reason().cloned()))
}

fn summary(report: &Report) -> String {
    let attempts = report.attempts.iter().map(|attempt| {
        format!(
            "{}: {}",
            attempt.provider.as_deref().unwrap_or("?"),
            attempt.verdict
        )
    });
    attempts.collect::<Vec<_>>().join(", ")
}

/// Unlike `print!`, this does not panic when the reader of a pipe has gone.
fn print(text: &str) {
    let mut out = io::stdout();
    let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
}
