//! A provider with no backup that fails three calls in ten: too few to give up on it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::interval;
use tower::ServiceExt;
use tower_ai::ai::Endpoint;
use tower_ai::{Api, ChatRequest, Client, Provider};
use tower_ai_testkit::Reply;

use crate::{REQUESTS_A_SECOND, Side, answer, tally};

const SECONDS: u32 = 5;

/// Errors come at once and answers take a while, as with a real model.
fn sick() -> Reply {
    let calls = AtomicU32::new(0);
    Reply::from_fn(move |_| match calls.fetch_add(1, Relaxed) % 10 {
        2 | 3 | 7 => Reply::status(503),
        _ => answer(800),
    })
}

pub(crate) async fn run() -> anyhow::Result<()> {
    println!("Now one provider alone, which fails 3 calls in 10 for {SECONDS} s.");
    let (mut with, mut without) = (Side::new(), Side::new());
    let lone = with.primary.set(sick()).listen().await?;
    let twin = without.primary.set(sick()).listen().await?;
    let provider = Provider::openai_compatible("lone", lone.url(), "demo");
    let client = Client::builder().provider(provider).build()?;
    let bare = Endpoint::builder("lone", Api::OpenAi, twin.url(), "demo").build()?;

    let mut ticks = interval(Duration::from_secs(1) / REQUESTS_A_SECOND);
    for _ in 0..SECONDS * REQUESTS_A_SECOND {
        ticks.tick().await;
        let (client, request) = (client.clone(), ChatRequest::from("When is low tide?"));
        without.send(bare.clone().oneshot(request.clone()));
        with.send(async move { client.chat(request).await });
    }
    let (mut ours, mut theirs) = (with.finish().await, without.finish().await);
    ours.sent_while_sick = with.primary.calls();
    theirs.sent_while_sick = without.primary.calls();
    tally::print_table(["Client", "no library"], ours, theirs);
    Ok(())
}
