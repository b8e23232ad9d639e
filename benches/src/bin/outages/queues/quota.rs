//! A `Client` with one provider, whose quota is a strict window of 600 a minute.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use benches::OURS;
use benches::report::Bound::{AtLeast, AtMost, Under};
use benches::report::Report;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower_ai::{ChatRequest, Client, Priority, Provider};
use tower_ai_testkit::{MockProvider, Reply};

use crate::load::{Load, Request, answers, exponential, percentile, secs, share_answered};

const PER_MINUTE: u32 = 600;
const PER_SECOND: f64 = PER_MINUTE as f64 / 60.0;
const LASTS: Duration = secs(600);

/// The subject that has none of the features under test.
const PLAIN: &str = "first-in-first-out";

/// Each subject to run, with its own value of the setting under test.
fn subjects<T>(has_peers: bool, plain: T, ours: T) -> impl Iterator<Item = (&'static str, T)> {
    let plain = has_peers.then_some((PLAIN, plain));
    plain.into_iter().chain([(OURS, ours)])
}

/// Whether the client is told the quota, or has only the provider's headers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Known {
    Set,
    Learned,
}

struct World {
    ai: Client,
    mock: MockProvider,
    start: Instant,
}

impl World {
    /// An answer takes 1 s and then a further 3 s on average. Its text is when it was asked for.
    fn new(known: Known, sheds: bool, seed: u64) -> Result<Self> {
        let (random, start) = (Mutex::new(fastrand::Rng::with_seed(!seed)), Instant::now());
        let reply = Reply::from_fn(move |_| {
            let takes = 1.0 + 3.0 * exponential(&mut random.lock().expect("no panic"));
            Reply::text(start.elapsed().as_millis().to_string())
                .delay(Duration::from_secs_f64(takes))
        });
        let mock = MockProvider::builder(reply).requests_per_minute(PER_MINUTE);
        let mock = mock.log_limit(1).build()?;
        let mut provider = Provider::openai_compatible("a", "http://127.0.0.1/v1", "model")
            .http_service(mock.clone())
            .shed_overload(sheds);
        if known == Known::Set {
            provider = provider.requests_per_minute(PER_MINUTE.into());
        }
        let ai = Client::builder().provider(provider).build()?;
        Ok(Self { ai, mock, start })
    }

    async fn offer(&self, load: Load, request: ChatRequest) -> Vec<Request> {
        let call = || {
            let (ai, request) = (self.ai.clone(), request.clone());
            async move { ai.chat(request).await.is_ok() }
        };
        load.offer(call).await
    }

    /// How long each request of a load waited until the provider was asked.
    async fn waits(&self, load: Load) -> Vec<Duration> {
        let (sender, waits) = std::sync::mpsc::channel();
        let call = || {
            let (ai, sender, sent) = (self.ai.clone(), sender.clone(), self.start.elapsed());
            async move {
                let asked = ai
                    .chat("hello")
                    .await
                    .ok()
                    .and_then(|it| it.text().parse().ok());
                let wait = asked.map(|ms| Duration::from_millis(ms).saturating_sub(sent));
                wait.is_some_and(|wait| sender.send(wait).is_ok())
            }
        };
        let requests = load.offer(call).await;
        let mut waits: Vec<_> = waits.try_iter().collect();
        waits.resize(requests.len(), Duration::MAX);
        waits
    }
}

fn load(times_the_quota: f64, lasts: Duration, patience: Duration, seed: u64) -> Load {
    Load {
        per_second: times_the_quota * PER_SECOND,
        lasts,
        patience,
        seed,
    }
}

fn share_under(waits: &[Duration], limit: Duration) -> f64 {
    waits.iter().filter(|&&wait| wait < limit).count() as f64 / waits.len() as f64
}

/// Ten minutes of overload, and then half the quota.
pub(super) async fn flood(
    report: &mut Report,
    times: u32,
    patience: Duration,
    known: Known,
    seed: u64,
    has_peers: bool,
) -> Result<()> {
    for (subject, sheds) in subjects(has_peers, false, true) {
        let world = World::new(known, sheds, seed)?;
        let afterwards = async {
            sleep(LASTS + secs(15)).await;
            world.waits(load(0.5, secs(120), patience, seed + 1)).await
        };
        let meanwhile = async {
            sleep(LASTS).await;
            world.waits(load(0.5, secs(15), patience, seed + 2)).await
        };
        let flood = world.offer(load(times.into(), LASTS, patience, seed), "hello".into());
        let (requests, _, afterwards) = tokio::join!(flood, meanwhile, afterwards);
        let in_time = |it: &&Request| it.took.is_some_and(|took| it.at + took < LASTS);
        let answered = requests.iter().filter(in_time).count() as f64;
        report.add(
            subject,
            "quota_answered",
            answered / (PER_SECOND * LASTS.as_secs_f64()),
        );
        report.add(subject, "median_s", percentile(&requests, 50));
        report.add(subject, "prompt_after", share_under(&afterwards, secs(2)));
    }
    report.expect_ours("quota_answered", AtLeast(0.9));
    report.expect_ours("median_s", Under(15.0));
    report.expect_ours("prompt_after", AtLeast(0.99));
    Ok(())
}

/// 64 workers who never rest, alone and then beside interactive requests at a tenth of the quota.
pub(super) async fn batch(
    report: &mut Report,
    known: Known,
    seed: u64,
    has_peers: bool,
) -> Result<()> {
    for (subject, priority) in subjects(has_peers, Priority::Normal, Priority::Background) {
        for is_alone in [true, false] {
            let world = World::new(known, subject == OURS, seed)?;
            let (mut workers, lost) = (JoinSet::new(), Arc::new(AtomicU32::new(0)));
            for _ in 0..64 {
                let (ai, lost) = (world.ai.clone(), Arc::clone(&lost));
                workers.spawn(async move {
                    loop {
                        if ai
                            .chat(ChatRequest::from("line").priority(priority))
                            .await
                            .is_err()
                        {
                            lost.fetch_add(1, Relaxed);
                            sleep(secs(1)).await;
                        }
                    }
                });
            }
            if is_alone {
                sleep(LASTS).await;
                let status = world.mock.status();
                let used = (status.calls - status.throttled) as f64;
                report.add(
                    subject,
                    "quota_alone",
                    used / (PER_SECOND * LASTS.as_secs_f64()),
                );
            } else {
                let waits = world.waits(load(0.1, LASTS, secs(20), seed)).await;
                report.add(subject, "prompt", share_under(&waits, secs(2)));
                report.add(subject, "lines_lost", lost.load(Relaxed).into());
            }
        }
    }
    report.expect_ours("prompt", AtLeast(0.99));
    report.expect_ours("quota_alone", AtLeast(0.95));
    report.expect_ours("lines_lost", AtMost(0.0));
    Ok(())
}

/// One tenant asks for 40% of the quota, and another for five times all of it.
pub(super) async fn tenants(
    report: &mut Report,
    known: Known,
    seed: u64,
    has_peers: bool,
) -> Result<()> {
    for (subject, names) in subjects(has_peers, ["", ""], ["modest", "flooding"]) {
        for (metric, patience) in [("modest", secs(600)), ("modest_30s", secs(30))] {
            let world = World::new(known, subject == OURS, seed)?;
            let [modest, flooding] = names.map(|name| ChatRequest::from("hello").tenant(name));
            let (modest, flooding) = tokio::join!(
                world.offer(load(0.4, LASTS, patience, seed), modest),
                world.offer(load(5.0, LASTS, patience, seed + 1), flooding),
            );
            report.add(subject, metric, share_answered(&modest));
            if metric == "modest_30s" {
                let answered = answers(&modest) + answers(&flooding);
                report.add(
                    subject,
                    "quota_answered",
                    answered / (PER_SECOND * LASTS.as_secs_f64()),
                );
            }
        }
    }
    report.expect_ours("modest", AtLeast(0.99));
    // The flood spends the first window before anyone is lost, and impatient callers cannot wait it out.
    report.expect_ours("modest_30s", AtLeast(0.9));
    Ok(())
}
