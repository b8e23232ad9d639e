//! A batch has more time than any one request: it waits for a quota, and sits out a short outage.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join;
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep};
use tower_ai::breaker::State;
use tower_ai::{ChatReply, ChatRequest, Client, Error, Rejection, TimedOut, Usage, Verdict};

/// The wait when an error gives no hint.
const PAUSE: Duration = Duration::from_secs(1);

/// A wait this long is explained, or the job would look stuck.
const LONG: Duration = Duration::from_secs(5);

pub(crate) struct Patience {
    client: Client,
    outage_wait: Duration,
    /// When a prompt first met the current outage. Any answer ends it.
    down_since: Cell<Option<Instant>>,
    bar: ProgressBar,
    /// When a wait was last explained, and how long it was.
    explained: Cell<Option<(Instant, Duration)>>,
}

impl Patience {
    pub(crate) fn new(client: Client, outage_wait: Duration, bar: ProgressBar) -> Self {
        Self {
            client,
            outage_wait,
            down_since: Cell::new(None),
            bar,
            explained: Cell::new(None),
        }
    }

    /// The prompt's final result, and what all its tries used.
    pub(crate) async fn chat(&self, prompt: String) -> (Result<ChatReply, Error>, Usage) {
        let (mut request, mut usage) = (ChatRequest::from(prompt), Usage::default());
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
            let wait = error.retry_after().unwrap_or(PAUSE);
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
            sleep(wait).await;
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
            .filter_map(|name| self.client.limiter(name));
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
        let is_down = |name| {
            self.client
                .breaker(name)
                .is_some_and(|b| b.state() != State::Closed)
        };
        let cannot_take_it = |name| {
            let mut failures = error.failures();
            failures.any(|(said, error)| said == name && error.verdict() == Verdict::Unfit)
        };
        let is_outage = match error.verdict() {
            Verdict::Rejected => true,
            Verdict::Transient => self
                .client
                .providers()
                .all(|name| is_down(name) || cannot_take_it(name)),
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
    use futures_util::future::join_all;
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
        Patience::new(client.build().unwrap(), minute, ProgressBar::hidden())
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
