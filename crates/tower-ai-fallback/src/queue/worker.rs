use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tower_ai_core::kit::{Judged, Within};
use tower_ai_core::{Context, Deadline, Error, Outcome, Repeat, Verdict};

use super::backend::{Backend, may_pass};
use super::backlog::Backlog;
use super::job::DeferredJob;
use super::pace::DrainPace;

/// Runs a [`Queue`](super::Queue)'s deferred requests. Spawn its [`run`](Self::run).
///
/// After a failure it waits for the hint, or backs off from 1 s to 30 s, and tries one request of that
/// [group](super::QueueBuilder::group_by). Each success lets it run one more at once. An attempt may last until `max_age`, so give the
/// service a timeout. A panic in the service fails that request's ticket alone.
#[must_use = "deferred requests run only while the worker does"]
pub struct Worker<Req, Res, Back = Req> {
    pub(super) backend: Arc<Backend<Req, Res>>,
    pub(super) inbox: mpsc::UnboundedReceiver<DeferredJob<Req, Res>>,
    pub(super) hand_back: fn(Req) -> Back,
    pub(super) concurrency: usize,
}

tower_ai_core::opaque_debug!(Worker<Req, Res, Back>);

enum WorkerEvent<Req, Res> {
    Arrived(DeferredJob<Req, Res>),
    Ran {
        id: u64,
        group: u64,
        judged: Option<Judged<Res>>,
    },
    Stop,
}

impl<Req: Clone, Res, Back> Worker<Req, Res, Back> {
    /// Works until `shutdown` resolves, or until every `Queue` is dropped and nothing is left.
    ///
    /// It returns the unfinished requests with their tickets' ids, oldest first. Those include any
    /// that were running, which may have reached the service.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> Vec<(u64, Back)> {
        let (backend, mut shutdown) = (Arc::clone(&self.backend), pin!(shutdown));
        let mut backlog = Backlog::<Req, Res>::new();
        let mut running = FuturesUnordered::new();
        loop {
            let now = Instant::now();
            while let Some(job) = backlog.pop_expired(now) {
                job.expire();
            }
            let mut wake = backlog.next_expiry();
            while running.len() < self.concurrency {
                let job = match backlog.start_next(now) {
                    Ok(job) => job,
                    Err(start) => {
                        wake = wake.into_iter().chain(start).min();
                        break;
                    }
                };
                let (id, group) = (job.id, job.group);
                let call = attempt(&backend, job.request.clone(), job.repeat, job.expires);
                running.push(call.map(move |judged| WorkerEvent::Ran { id, group, judged }));
            }

            let is_idle = backlog.is_empty();
            let event = poll_fn(|cx| {
                if shutdown.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(WorkerEvent::Stop);
                }
                if let Poll::Ready(Some(ran)) = running.poll_next_unpin(cx) {
                    return Poll::Ready(ran);
                }
                match self.inbox.poll_recv(cx) {
                    Poll::Ready(Some(job)) => Poll::Ready(WorkerEvent::Arrived(job)),
                    Poll::Ready(None) if is_idle => Poll::Ready(WorkerEvent::Stop),
                    _ => Poll::Pending,
                }
            });
            match Within::new(wake, event).await {
                Some(WorkerEvent::Stop) => break,
                Some(WorkerEvent::Arrived(job)) => backlog.push_back(job),
                Some(WorkerEvent::Ran { id, group, judged }) => {
                    let pace = backlog.stop_running(group);
                    if let Some((pace, judged)) = pace.zip(judged) {
                        self.adjust(pace, &judged.outcome);
                        self.settle(&mut backlog, id, judged);
                    }
                }
                None => {}
            }
        }
        self.inbox.close();
        while let Some(job) = self.inbox.recv().await {
            backlog.push_back(job);
        }
        let hand_back = |(id, request)| (id, (self.hand_back)(request));
        backlog.into_requests().map(hand_back).collect()
    }

    fn adjust(&self, pace: &mut DrainPace, outcome: &Outcome) {
        if may_pass(outcome) {
            // A hint that no request could outlast would stop the group for good.
            let hint = outcome
                .retry_after()
                .filter(|&hint| hint < self.backend.max_age);
            pace.slow_down(Instant::now(), hint);
        } else {
            pace.speed_up(self.concurrency);
        }
    }

    /// Answers a job that has run, or has it wait again.
    fn settle(&self, backlog: &mut Backlog<Req, Res>, id: u64, judged: Judged<Res>) {
        let Some((turn, mut job)) = backlog.remove(id) else {
            return;
        };
        let (backend, outcome, now) = (&*self.backend, judged.outcome, Instant::now());
        let context = Context::new().with_repeat(job.repeat);
        let repeat = context.repeat(&*backend.classifier, &job.request);
        if !backend.may_defer(repeat, &outcome, job.expires - now) {
            return job.finish(&*backend.classifier, judged);
        }
        job.put_off(backend, judged);
        match outcome.verdict() {
            // A request that always fails must not hold up those behind it.
            Verdict::Transient => backlog.push_back(job),
            _ => backlog.put_back(turn, job),
        }
    }
}

/// Runs a job's request once. It has no result if the job expires first.
async fn attempt<Req, Res>(
    backend: &Backend<Req, Res>,
    request: Req,
    repeat: Repeat,
    expires: Instant,
) -> Option<Judged<Res>> {
    let deadline = Deadline::after(expires - Instant::now());
    let call = backend.run(request, Context::new().with_repeat(repeat), Some(deadline));
    let call = AssertUnwindSafe(call).catch_unwind().map(|judged| {
        judged.unwrap_or_else(|_| {
            let error = Error::new(Verdict::Unfit, "the service panicked");
            Judged::new(&*backend.classifier, Err(error))
        })
    });
    Within::new(Some(expires), call).await
}
