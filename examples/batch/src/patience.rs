//! A batch has more time than any one request: it waits for a quota, and sits out a short outage.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join;
use indicatif::ProgressBar;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower_ai::breaker::State;
use tower_ai::{ChatReply, ChatRequest, Client, Error, Rejection, TimedOut, Usage, Verdict};

/// The wait when an error gives no hint.
const PAUSE: Duration = Duration::from_secs(1);

/// A hint may be wrong by years. The limiter checks it once a minute, but only if someone asks.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// A wait this long is explained, or the job would look stuck.
const LONG: Duration = Duration::from_secs(5);

/// How many lines wait their turn, to take the place of those that fail during an outage.
pub(crate) const READ_AHEAD: usize = 256;

pub(crate) struct Patience {
    client: Client,
    places: Semaphore,
    outage_wait: Duration,
    /// When a prompt first met the current outage. Any answer ends it.
    down_since: Cell<Option<Instant>>,
    bar: ProgressBar,
    /// When a wait was last explained, and how long it was.
    explained: Cell<Option<(Instant, Duration)>>,
}

impl Patience {
    pub(crate) fn new(
        client: Client,
        concurrency: usize,
        outage_wait: Duration,
        bar: ProgressBar,
    ) -> Self {
        Self {
            client,
            places: Semaphore::new(concurrency.min(Semaphore::MAX_PERMITS)),
            outage_wait,
            down_since: Cell::new(None),
            bar,
            explained: Cell::new(None),
        }
    }

    /// The prompt's final result, and what all its tries used.
    pub(crate) async fn chat(&self, prompt: String) -> (Result<ChatReply, Error>, Usage) {
        let (mut request, mut usage) = (ChatRequest::from(prompt), Usage::default());
        let mut place = self.places.acquire().await;
        loop {
            // `join` polls in order, so the queues are seen just after this request would join one.
            let chat = self.client.chat(request.clone());
            let (result, was_queued) = join(chat, async { self.has_queue() }).await;
            let error = match result {
                Ok(reply) => {
                    if !reply.report().is_degraded() {
                        self.down_since.set(None);
                    }
                    usage = usage + reply.report().usage();
                    return (Ok(reply), usage);
                }
                Err(error) => error,
            };
            usage = usage + error.report().usage();
            let wait = error.retry_after().unwrap_or(PAUSE).min(LONGEST_SLEEP);
            if self.lacked_quota(&error, &request, was_queued) {
                // With no deadline it keeps its place in the limiter's queue, however long that is.
                request = request.deadline(Duration::MAX);
                if error.rejection() == Some(Rejection::QuotaSpent) {
                    sleep(wait.min(PAUSE)).await;
                    continue;
                }
            } else if !self.can_wait_out(&error, wait) {
                return (Err(error), usage);
            }
            self.explain(wait, &error);
            if error.verdict() == Verdict::Transient {
                // The outage may be only a stretch of bad lines, which a fresh line would show.
                drop(place);
                sleep(wait).await;
                place = self.places.acquire().await;
            } else {
                sleep(wait).await;
            }
        }
    }

    /// Says why the job waits, once for all the prompts that wait together.
    fn explain(&self, wait: Duration, error: &Error) {
        let is_news = self
            .explained
            .get()
            .is_none_or(|(at, wait)| at.elapsed() >= wait);
        if wait >= LONG && is_news {
            self.explained.set(Some((Instant::now(), wait)));
            self.bar
                .suspend(|| eprintln!("waiting {wait:.0?}: {error}"));
        }
    }

    fn has_queue(&self) -> bool {
        let mut limiters = self
            .client
            .providers()
            .filter_map(|name| self.client.limiter(&name));
        limiters.any(|limiter| limiter.status().queued > 0)
    }

    fn lacked_quota(&self, error: &Error, request: &ChatRequest, was_queued: bool) -> bool {
        let is_quota = |error: &Error| {
            error.verdict() == Verdict::Throttled
                || matches!(
                    error.rejection(),
                    Some(Rejection::QuotaSpent | Rejection::QueueFull)
                )
        };
        // A request that queued for most of its deadline had no time left for the reply.
        let was_cut = request.options().deadline.is_none()
            && error
                .downcast_ref::<TimedOut>()
                .is_some_and(|cut| cut.setting() == "deadline")
            && (was_queued || self.has_queue());
        error.verdict() != Verdict::Invalid
            && (is_quota(error) || error.failures().any(|(_, error)| is_quota(error)) || was_cut)
    }

    /// A failure at a provider whose circuit is still closed is the prompt's own: waiting will not help.
    fn can_wait_out(&self, error: &Error, wait: Duration) -> bool {
        let is_down = |name: &str| {
            self.client
                .breaker(name)
                .is_some_and(|b| b.state() != State::Closed)
        };
        let cannot_take_it = |name: &str| {
            let mut failures = error.failures();
            failures.any(|(said, error)| said == name && error.verdict() == Verdict::Unfit)
        };
        let is_outage = match error.verdict() {
            Verdict::Rejected => true,
            Verdict::Transient => self
                .client
                .providers()
                .all(|name| is_down(&name) || cannot_take_it(&name)),
            _ => false,
        };
        is_outage && {
            let since = self.down_since.get().unwrap_or_else(Instant::now);
            self.down_since.set(Some(since));
            since.elapsed().saturating_add(wait) <= self.outage_wait
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use futures_util::future::join_all;
    use futures_util::{StreamExt, stream};
    use tower_ai::{ClientBuilder, Provider};
    use tower_ai_testkit::{MockProvider, Reply};

    use super::*;

    fn provider(name: &str, mock: &MockProvider) -> Provider {
        Provider::openai_compatible(name, "http://127.0.0.1/v1", "m").http_service(mock.clone())
    }

    fn patience(mock: &MockProvider, requests_per_minute: u64, deadline: u64) -> Patience {
        let provider = provider("a", mock).requests_per_minute(requests_per_minute);
        let client = Client::builder()
            .provider(provider)
            .deadline(Duration::from_secs(deadline));
        patient(client)
    }

    fn patient(client: ClientBuilder) -> Patience {
        let minute = Duration::from_secs(60);
        Patience::new(client.build().unwrap(), 64, minute, ProgressBar::hidden())
    }

    async fn answered(patience: &Patience, prompts: usize) -> usize {
        let results = join_all((0..prompts).map(|n| patience.chat(n.to_string()))).await;
        results.iter().filter(|(result, _)| result.is_ok()).count()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_quota_is_waited_for_and_filled() {
        for deadline in [10, 61, 120] {
            let mock = MockProvider::new(Reply::echo().delay(Duration::from_secs(2)));
            let start = Instant::now();
            assert_eq!(answered(&patience(&mock, 2, deadline), 64).await, 64);
            assert!(
                start.elapsed() < Duration::from_secs(33 * 61),
                "{:?}",
                start.elapsed()
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_outage_is_sat_out_and_a_long_one_is_not() {
        for (outage, expected) in [(20, 64), (3600, 0)] {
            let mock = MockProvider::new(Reply::status(503));
            let patience = patience(&mock, 1000, 120);
            tokio::spawn(async move {
                sleep(Duration::from_secs(outage)).await;
                mock.set(Reply::echo());
            });
            assert_eq!(answered(&patience, 64).await, expected);
        }
    }

    /// Runs `lines` as the job does, 64 at a time, and gives those that failed.
    async fn failures(mock: &MockProvider, lines: std::ops::Range<u32>) -> Vec<u32> {
        let client = Client::builder().retry(|retry| retry.seed(1));
        let patience = patient(client.provider(provider("a", mock)));
        let run = async |line: u32| patience.chat(line.to_string()).await.0.err().map(|_| line);
        let results = stream::iter(lines)
            .map(run)
            .buffer_unordered(64 + READ_AHEAD);
        let mut failed: Vec<_> = results.filter_map(async |it| it).collect().await;
        failed.sort_unstable();
        failed
    }

    fn failing(fails: impl Fn(u32) -> bool + Send + Sync + 'static) -> MockProvider {
        MockProvider::new(Reply::from_fn(move |request| {
            match fails(request.prompt().parse().unwrap()) {
                true => Reply::status(500).delay(Duration::from_millis(50)),
                false => Reply::echo().delay(Duration::from_secs(4)),
            }
        }))
    }

    #[tokio::test(start_paused = true)]
    async fn adjacent_lines_that_always_fail_take_no_others_with_them() {
        for bad in [0..20, 100..120, 300..400] {
            let lines = bad.clone();
            let mock = failing(move |line| lines.contains(&line));
            assert_eq!(failures(&mock, 0..600).await, Vec::from_iter(bad));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenth_of_errors_hardly_slows_the_job() {
        let (calls, start) = (AtomicU32::new(0), Instant::now());
        let mock = failing(move |_| calls.fetch_add(1, Relaxed).is_multiple_of(10));
        assert!(failures(&mock, 0..640).await.len() <= 2);
        // With no errors it takes 40 s.
        assert!(start.elapsed() < Duration::from_secs(48));
    }

    #[tokio::test(start_paused = true)]
    async fn an_absurd_hint_costs_minutes() {
        let (mock, start) = (MockProvider::new(Reply::echo()), Instant::now());
        mock.push(Reply::status(429).header("retry-after", "1800000000"));
        assert!(failures(&mock, 0..200).await.is_empty());
        assert!(start.elapsed() < Duration::from_secs(180));
    }

    #[tokio::test(start_paused = true)]
    async fn a_quota_with_room_does_not_lift_the_deadline() {
        let (mock, start) = (MockProvider::new(Reply::hang()), Instant::now());
        assert_eq!(answered(&patience(&mock, 1000, 10), 1).await, 0);
        assert_eq!((mock.calls(), start.elapsed().as_secs()), (1, 10));
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_sat_out_when_the_other_provider_cannot_take_the_prompts() {
        let (a, b) = (
            MockProvider::new(Reply::status(503)),
            MockProvider::new(Reply::status(413)),
        );
        let client = Client::builder()
            .provider(provider("a", &a))
            .provider(provider("b", &b));
        let patience = patient(client);
        tokio::spawn(async move {
            sleep(Duration::from_secs(20)).await;
            a.set(Reply::echo());
        });
        assert_eq!(answered(&patience, 64).await, 64);
    }
}
