//! Runs a file of prompts as fast as the quotas allow, and resumes where it stopped.

mod input;
mod output;
mod patience;
mod record;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tower_ai::{Config, Usage};

use input::Line;
use output::{Output, why_incomplete};
use patience::{Patience, READ_AHEAD};

/// Sends each prompt in a file to the first provider that answers it.
///
/// Run it again to resume: ids that have an answer are skipped, and failed ones are retried. Exits
/// with 0 if every line has an answer, 1 if not, and 2 for a bad call, config or file.
#[derive(Parser)]
struct Args {
    /// The providers, as TOML.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// One JSON object a line, with `id` and `prompt`.
    #[arg(long, value_name = "IN.jsonl")]
    input: PathBuf,
    /// One JSON object a line, with `id` and `text` or `error`.
    #[arg(long, value_name = "OUT.jsonl")]
    output: PathBuf,
    /// How many prompts to have in flight.
    #[arg(long, default_value = "64")]
    concurrency: std::num::NonZeroUsize,
    /// How long to wait out an outage before writing failures. A quota is waited for however long.
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    outage_wait: Duration,
}

#[derive(Default)]
struct Counts {
    answered: u64,
    incomplete: u64,
    failed: u64,
    usage: Usage,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Args::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = Config::load(&args.config)?
        .builder()?
        .no_static_answer()
        .build()?;
    let in_input = || args.input.display().to_string();
    let in_output = || args.output.display().to_string();
    let bar = progress_bar(input::count(&args.input).with_context(in_input)?)?;
    let lines = input::read(&args.input).with_context(in_input)?;
    let concurrency = args.concurrency.get();
    let patience = Patience::new(client.clone(), concurrency, args.outage_wait, bar.clone());
    if let (Ok(input), Ok(output)) = (args.input.canonicalize(), args.output.canonicalize()) {
        ensure!(
            input != output || !input.is_file(),
            "--input and --output are the same file"
        );
    }
    let (mut output, mut ids) = Output::resume(&args.output).with_context(in_output)?;

    let (mut skipped, mut bad, mut read_error) = (0, 0, None);
    let lines = lines.map_while(|line| line.map_err(|error| read_error = Some(error)).ok());
    let todo = lines.filter_map(|Line { number, job }| {
        match job.and_then(|job| Ok((ids.claim(&job.id)?, job))) {
            Ok((true, job)) => return Some(job),
            Ok((false, _)) => skipped += 1,
            Err(problem) => {
                bad += 1;
                bar.suspend(|| eprintln!("{}: line {number}: {problem}", in_input()));
            }
        }
        // Shortening the bar keeps what was not run out of the rate and the time left.
        bar.dec_length(1);
        None
    });

    let mut counts = Counts::default();
    let mut results = stream::iter(todo)
        .map(async |job| (job.id, patience.chat(job.prompt).await))
        .buffer_unordered(concurrency.saturating_add(READ_AHEAD));
    while let Some((id, (result, usage))) = results.next().await {
        output.write(&id, &result).with_context(in_output)?;
        // A bad key fails every line alike, and should not have to be dug out of the output.
        if let (Err(error), 0) = (&result, counts.failed) {
            bar.suspend(|| eprintln!("the first failure, for the id {}: {error}", id.written));
        }
        counts.answered += u64::from(result.is_ok());
        counts.incomplete +=
            u64::from(result.as_ref().is_ok_and(|it| why_incomplete(it).is_some()));
        counts.failed += u64::from(result.is_err());
        counts.usage = counts.usage + usage;
        bar.set_message(cost(counts.usage));
        bar.inc(1);
    }
    drop(results);
    if let Err(error) = client.flush().await {
        bar.suspend(|| eprintln!("the last costs were not recorded: {error}"));
    }

    let (
        Counts {
            answered,
            incomplete,
            failed,
            usage,
        },
        took,
    ) = (counts, bar.elapsed());
    bar.finish_and_clear();
    eprintln!(
        "{answered} answered, {failed} failed, {skipped} done before, {bad} bad lines; \
         {} tokens, {}, {took:.1?}",
        usage.total_tokens(),
        cost(usage),
    );
    if incomplete > 0 {
        eprintln!("{incomplete} of the answers were cut off, filtered or empty: see `incomplete`");
    }
    read_error.map_or(Ok(()), Err).with_context(in_input)?;
    Ok(ExitCode::from(u8::from(failed + bad > 0)))
}

fn progress_bar(lines: Option<u64>) -> anyhow::Result<ProgressBar> {
    let style =
        ProgressStyle::with_template("{wide_bar} {pos}/{len}  {per_sec:1}  {eta} left  {msg}")?;
    Ok(lines
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style))
}

fn cost(usage: Usage) -> String {
    usage.cost.map_or("cost unknown".to_owned(), |dollars| {
        format!("${dollars:.4}")
    })
}
