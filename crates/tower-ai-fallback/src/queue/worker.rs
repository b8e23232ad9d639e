use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;
use tower_ai_core::kit::{Judged, Within, after};
use tower_ai_core::{Deadline, Error, Outcome, Verdict};

use super::Backend;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LAST_BACKOFF: Duration = Duration::from_secs(30);

pub(super) struct Job<Req, Res> {
    pub(super) id: u64,
    pub(super) request: Req,
    pub(super) reply: oneshot::Sender<Result<Res, Error>>,
    pub(super) expires: Instant,
    pub(super) hint: Option<Duration>,
    pub(super) failure: String,
    pub(super) _place: OwnedSemaphorePermit,
}

/// Runs a [`Queue`](super::Queue)'s deferred requests. Spawn its [`run`](Self::run).
///
/// After a failure it waits for the hint, or backs off from 1 s to 30 s, and tries one request.
/// Each success lets it run one more at once.
#[must_use = "deferred requests run only while the worker does"]
pub struct Worker<Req, Res> {
    pub(super) backend: Arc<Backend<Req, Res>>,
    pub(super) inbox: mpsc::UnboundedReceiver<Job<Req, Res>>,
    pub(super) concurrency: usize,
}

tower_ai_core::opaque_debug!(Worker<Req, Res>);

enum Event<Req, Res> {
    Arrived(Job<Req, Res>),
    Ran(u64, Option<Judged<Res>>),
    Stop,
}

/// When the next request may start, and how many may run.
struct Pace {
    resume: Instant,
    backoff: Duration,
    width: usize,
}

impl Pace {
    fn slow_down(&mut self, hint: Option<Duration>) {
        let now = Instant::now();
        let hint = hint.filter(|hint| !hint.is_zero());
        // Requests that fail together say one thing, and lengthen the backoff once.
        if hint.is_some() || now >= self.resume {
            self.resume = self.resume.max(after(now, hint.unwrap_or(self.backoff)));
            self.backoff = (self.backoff * 2).min(LAST_BACKOFF);
        }
        self.width = 1;
    }
}

impl<Req: Clone, Res> Worker<Req, Res> {
    /// Works until `shutdown` resolves, or until every `Queue` is dropped and nothing is left.
    ///
    /// It returns the unfinished requests with their tickets' ids, oldest first. Those include any
    /// that were running, which may have reached the service.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Vec<(u64, Req)> {
        let Self {
            backend,
            mut inbox,
            concurrency,
        } = self;
        let mut shutdown = pin!(shutdown);
        let mut jobs = BTreeMap::<u64, Job<Req, Res>>::new();
        let mut waiting = VecDeque::new();
        let mut running = FuturesUnordered::new();
        let mut pace = Pace {
            resume: Instant::now(),
            backoff: FIRST_BACKOFF,
            width: 1,
        };
        loop {
            let now = Instant::now();
            while let Some(oldest) = jobs.first_entry().filter(|job| job.get().expires <= now) {
                let Job {
                    id, reply, failure, ..
                } = oldest.remove();
                waiting.retain(|other| *other != id);
                let message =
                    format!("deferred for longer than `max_age`; last failure: {failure}");
                let _ = reply.send(Err(Error::new(Outcome::new(Verdict::Transient), message)));
            }
            while now >= pace.resume
                && running.len() < pace.width
                && let Some(job) = waiting.pop_front().and_then(|id| jobs.get(&id))
            {
                let (id, deadline) = (job.id, Deadline::after(job.expires - now));
                let call = Within::new(
                    Some(job.expires),
                    backend.run(job.request.clone(), deadline),
                );
                running.push(async move { (id, call.await) });
            }

            let expiry = jobs.first_key_value().map(|(_, job)| job.expires);
            let wake = expiry.map(|at| {
                if pace.resume > now {
                    at.min(pace.resume)
                } else {
                    at
                }
            });
            let is_idle = jobs.is_empty();
            let event = poll_fn(|cx| {
                if shutdown.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(Event::Stop);
                }
                if let Poll::Ready(Some((id, judged))) = running.poll_next_unpin(cx) {
                    return Poll::Ready(Event::Ran(id, judged));
                }
                match inbox.poll_recv(cx) {
                    Poll::Ready(Some(job)) => Poll::Ready(Event::Arrived(job)),
                    Poll::Ready(None) if is_idle => Poll::Ready(Event::Stop),
                    _ => Poll::Pending,
                }
            });
            match Within::new(wake, event).await {
                Some(Event::Stop) => break,
                Some(Event::Arrived(job)) => {
                    if is_idle {
                        pace.slow_down(job.hint);
                    }
                    waiting.push_back(job.id);
                    jobs.insert(job.id, job);
                }
                Some(Event::Ran(id, Some(judged))) => {
                    let Some(mut job) = jobs.remove(&id) else {
                        continue;
                    };
                    if !backend.may_defer(&job.request, &judged) {
                        pace.backoff = FIRST_BACKOFF;
                        pace.width = (pace.width + 1).min(concurrency);
                        let _ = job.reply.send(judged.result);
                        continue;
                    }
                    pace.slow_down(judged.outcome.retry_after());
                    // A request that always fails must not hold up those behind it.
                    match judged.outcome.verdict() {
                        Verdict::Transient => waiting.push_back(id),
                        _ => waiting.push_front(id),
                    }
                    job.failure = judged.describe(&*backend.classifier);
                    jobs.insert(id, job);
                }
                Some(Event::Ran(_, None)) | None => {}
            }
        }
        inbox.close();
        while let Some(job) = inbox.recv().await {
            jobs.insert(job.id, job);
        }
        jobs.into_iter()
            .map(|(id, job)| (id, job.request))
            .collect()
    }
}
