//! A ticket now, and the answer when capacity returns.

pub(crate) mod backend;
mod backlog;
mod builder;
mod job;
mod pace;
mod ticket;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, mpsc};
use tower_ai_core::{Context, Error, Patience, Rejection};
use tower_service::Service;

use backend::Backend;
pub use builder::QueueBuilder;
use job::DeferredJob;
pub use ticket::{Submitted, Ticket};
pub use worker::Worker;

/// Puts off the requests that a service cannot serve now, for a [`Worker`] to run later.
///
/// A request is tried once with no waiting, for quota or for a retry. If that ends `Transient`,
/// `Throttled` or `Rejected`, the caller gets a [`Ticket`], unless the failure's hint outlasts
/// `max_age`. The ticket's report lists the attempts from the first. The queue lives in memory.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower_ai_fallback::BoxError> {
/// use tokio::time::{Duration, Instant};
/// use tower_ai_fallback::{Queue, Submitted};
///
/// let back_at = Instant::now() + Duration::from_secs(10);
/// let mailer = tower::service_fn(move |to: &'static str| async move {
///     if Instant::now() < back_at { Err("down") } else { Ok(format!("sent to {to}")) }
/// });
/// let (queue, worker) = Queue::builder(mailer).capacity(100).build()?;
/// tokio::spawn(worker.run(std::future::pending())); // Or until a shutdown signal.
///
/// let Submitted::Deferred(ticket) = queue.submit("sales").await? else { panic!("it is down") };
/// assert_eq!(ticket.await?, "sent to sales");
/// # Ok(()) }
/// ```
pub struct Queue<Req, Res> {
    backend: Arc<Backend<Req, Res>>,
    /// Bounds the jobs that wait or run, and so the channel.
    room: Arc<Semaphore>,
    jobs: mpsc::UnboundedSender<DeferredJob<Req, Res>>,
}

tower_ai_core::opaque_debug!(Queue<Req, Res>);

impl<Req: Clone + Send + 'static, Res: Send + 'static> Queue<Req, Res> {
    /// Answers `request` now or defers it.
    ///
    /// It fails if the queue is full, if waiting cannot help, or if the worker is gone.
    pub async fn submit(&self, request: Req) -> Result<Submitted<Res>, Error> {
        self.submit_in(Context::new(), request).await
    }

    async fn submit_in(&self, context: Context, request: Req) -> Result<Submitted<Res>, Error> {
        let backend = &*self.backend;
        let no_waiting = context.with_patience(Patience::None);
        let mut judged = backend.run(request.clone(), no_waiting, None).await;
        let repeat = context.repeat(&*backend.classifier, &request);
        if self.jobs.is_closed() || !backend.may_defer(repeat, &judged.outcome, backend.max_age) {
            return judged.result.map(Submitted::Answered);
        }
        let hint = judged.outcome.retry_after();
        let Ok(place) = Arc::clone(&self.room).try_acquire_owned() else {
            let mut full = Error::rejected("deferred".into(), Rejection::QueueFull, hint);
            full.report_mut().attempts = judged.take_attempts(&*backend.classifier);
            return Err(context.stamp(full));
        };
        let id = backend.tickets.fetch_add(1, Relaxed);
        let (mut job, ticket) = DeferredJob::new(id, request, repeat, backend, place);
        job.put_off(backend, judged);
        self.jobs.send(job).map_err(|_| ticket::shut_down())?;
        Ok(Submitted::Deferred(ticket))
    }
}

impl<Req, Res> Clone for Queue<Req, Res> {
    fn clone(&self) -> Self {
        Self {
            backend: Arc::clone(&self.backend),
            room: Arc::clone(&self.room),
            jobs: self.jobs.clone(),
        }
    }
}

impl<Req: Clone + Send + 'static, Res: Send + 'static> Service<Req> for Queue<Req, Res> {
    type Response = Submitted<Res>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Submitted<Res>, Error>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (queue, context) = (self.clone(), Context::current());
        Box::pin(async move { queue.submit_in(context, request).await })
    }
}
