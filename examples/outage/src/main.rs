//! Takes a mock provider through throttling, an outage and recovery, on real sockets.
//!
//! The same traffic goes through a `Client` with a second provider, and straight to a twin of the
//! first provider with no layers at all. Then a provider with no backup has a brownout.

mod brownout;
mod tally;

use std::net::SocketAddr;
use std::time::Duration;

use axum::response::Html;
use axum::routing::get;
use clap::Parser;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};
use tower::ServiceExt;
use tower_ai::ai::Endpoint;
use tower_ai::{Api, ChatReply, ChatRequest, Client, Error, Provider};
use tower_ai_testkit::{MockProvider, Reply};

use tally::Tally;

const REQUESTS_A_SECOND: u32 = 20;

/// Shows a provider outage with and without the layers. It needs no key and no network.
#[derive(Parser)]
struct Args {
    /// Serve the live status page here, such as 127.0.0.1:8080, and repeat until interrupted.
    #[arg(long, value_name = "ADDR")]
    serve: Option<SocketAddr>,
}

struct Phase {
    name: &'static str,
    seconds: u32,
    reply: Reply,
    is_sick: bool,
}

fn phases() -> [Phase; 4] {
    let ms = Duration::from_millis;
    let phase = |name, seconds, reply, is_sick| Phase {
        name,
        seconds,
        reply,
        is_sick,
    };
    [
        phase("healthy", 2, answer(40), false),
        phase(
            "throttling",
            3,
            Reply::throttled(ms(1000)).delay(ms(10)),
            true,
        ),
        phase("down", 6, Reply::status(503).delay(ms(400)), true),
        phase("healed", 5, answer(40), false),
    ]
}

fn answer(millis: u64) -> Reply {
    Reply::text("Low tide is at noon.").delay(Duration::from_millis(millis))
}

/// One way of sending the traffic, with its own copy of the first provider.
struct Side {
    primary: MockProvider,
    calls: JoinSet<(Duration, Result<ChatReply, Error>)>,
    tally: Tally,
}

impl Side {
    fn new() -> Self {
        Self {
            primary: MockProvider::new(answer(40)),
            calls: JoinSet::new(),
            tally: Tally::default(),
        }
    }

    fn send(&mut self, call: impl Future<Output = Result<ChatReply, Error>> + Send + 'static) {
        self.calls.spawn(async move {
            let start = Instant::now();
            let result = call.await;
            (start.elapsed(), result)
        });
    }

    /// Counts the calls that have ended, and says who answered them.
    fn collect(&mut self) -> String {
        let ended: Vec<_> = std::iter::from_fn(|| self.calls.try_join_next())
            .flatten()
            .collect();
        self.tally.add(ended)
    }

    async fn finish(&mut self) -> Tally {
        self.tally
            .add(std::mem::take(&mut self.calls).join_all().await);
        std::mem::take(&mut self.tally)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let (mut with, mut without) = (Side::new(), Side::new());
    let primary = with.primary.listen().await?;
    let backup = MockProvider::new(answer(60)).listen().await?;
    let twin = without.primary.listen().await?;

    let client = Client::builder()
        .provider(Provider::openai_compatible(
            "primary",
            primary.url(),
            "demo",
        ))
        .provider(Provider::openai_compatible("backup", backup.url(), "demo"))
        .build()?;
    let bare = Endpoint::builder("primary", Api::OpenAi, twin.url(), "demo").build()?;

    if let Some(address) = args.serve {
        let listener = tokio::net::TcpListener::bind(address).await?;
        println!("Status page: http://{}/\n", listener.local_addr()?);
        let health = client.health().clone();
        let page = axum::Router::new().route("/", get(async move || Html(health.page())));
        tokio::spawn(axum::serve(listener, page).into_future());
    }
    loop {
        run(&client, &bare, &mut with, &mut without).await;
        tally::print_table(
            ["with layers", "without layers"],
            with.finish().await,
            without.finish().await,
        );
        if args.serve.is_none() {
            return brownout::run().await;
        }
    }
}

async fn run(client: &Client, bare: &Endpoint, with: &mut Side, without: &mut Side) {
    println!("{REQUESTS_A_SECOND} requests a second to two mock providers on loopback.\n");
    let row = |time: &str, phase: &str, circuits: &str, with: &str, without: &str| {
        println!("{time:>4}  {phase:<12}{circuits:<35}{with:<24}{without}");
    };
    row(
        "time",
        "primary is",
        "circuits",
        "answered with layers",
        "without",
    );
    let (start, mut ticks) = (
        Instant::now(),
        interval(Duration::from_secs(1) / REQUESTS_A_SECOND),
    );
    ticks.tick().await;
    for phase in phases() {
        let before = [&with, &without].map(|side| side.primary.set(phase.reply.clone()).calls());
        for _ in 0..phase.seconds {
            for _ in 0..REQUESTS_A_SECOND {
                let (client, request) = (client.clone(), ChatRequest::from("When is low tide?"));
                without.send(bare.clone().oneshot(request.clone()));
                with.send(async move { client.chat(request).await });
                ticks.tick().await;
            }
            let time = format!("{:.0}s", start.elapsed().as_secs_f32());
            row(
                &time,
                phase.name,
                &circuits(client),
                &with.collect(),
                &without.collect(),
            );
        }
        if phase.is_sick {
            with.tally.sent_while_sick += with.primary.calls() - before[0];
            without.tally.sent_while_sick += without.primary.calls() - before[1];
        }
    }
}

fn circuits(client: &Client) -> String {
    let states = client.providers().filter_map(|name| {
        let state = client.breaker(&name)?.state();
        Some(format!("{name} {state}"))
    });
    states.collect::<Vec<_>>().join(", ")
}
