//! Requests that outlive their process, on the apalis job queue.

mod input;
mod job;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use apalis::prelude::*;
use apalis_sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteStorage};
use clap::{Parser, Subcommand};
use tower_ai::{Config, Record};

use job::Job;

/// Another of apalis's backends, such as `PostgresStorage<Job>`, goes here and in [`open`].
type Storage = SqliteStorage<Job>;

/// Keeps prompts in a database until a provider has answered them.
#[derive(Parser)]
struct Args {
    /// The queue, which is made if it is missing.
    #[arg(long, value_name = "FILE", default_value = "jobs.db")]
    database: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Adds the prompts on standard input: one JSON object a line, with `id` and `prompt`, and
    /// optionally `tenant`, `model`, `only` and `max_cost`. An id that is there already is skipped.
    Add,
    /// Answers them until Ctrl-C, and prints a JSON line for each.
    Work {
        /// The providers, as TOML.
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// How many prompts to have in flight.
        #[arg(long, default_value = "16")]
        concurrency: std::num::NonZeroUsize,
    },
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let storage = open(&args.database).await;
    let mut storage = storage.with_context(|| args.database.display().to_string())?;
    let Command::Work {
        config,
        concurrency,
    } = args.command
    else {
        let requests = input::read(io::stdin())?;
        let count = requests.len();
        let tasks = requests.into_iter().map(|it| Job::new(it).into_task());
        storage.push_all(futures_util::stream::iter(tasks)).await?;
        eprintln!("accepted {count}");
        return Ok(());
    };

    // A job can wait for a real answer.
    let client = Config::load(config)?
        .builder()?
        .no_static_answer()
        .build()?;
    // apalis refuses the name of a worker that it has heard from lately, as after a crash.
    WorkerBuilder::new(Record::new_id())
        .backend(
            storage
                .clone()
                .poll_with_interval(Duration::from_millis(250)),
        )
        .concurrency(concurrency.get())
        .catch_panic()
        .data((client.clone(), storage))
        .build(job::run)
        .run_until(tokio::signal::ctrl_c())
        .await?;
    Ok(client.flush().await?)
}

async fn open(path: &Path) -> anyhow::Result<Storage> {
    let options = SqliteConnectOptions::new().filename(path);
    let options = options
        .create_if_missing(true)
        .pragma("journal_mode", "WAL");
    let pool = SqlitePoolOptions::new().max_connections(1);
    let pool = pool.connect_with(options).await?;
    // `SqliteStorage::setup` would also turn off syncing, so that a power cut could lose jobs.
    SqliteStorage::migrations().run(&pool).await?;
    // The jobs of a worker that was killed are taken over once it has missed these heartbeats.
    let config = apalis_sqlite::Config::default()
        .queue("chat")
        .heartbeat_interval(Duration::from_secs(2))
        .missed_heartbeats(5);
    Ok(SqliteStorage::new(&pool).with_config(config))
}
