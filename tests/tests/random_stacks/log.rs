//! Records every call to every node, and for which call of the node above it was made.
//!
//! A [`Logged`] service calls inward from `call`, as a layer does, so it is no boundary.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::{JoinHandle, unconstrained};
use tokio::time::Instant;
use tower::{BoxError, Service};
use tower_ai::ratelimit::Limiter;
use tower_ai::{Deadline, Error, Rejection};

use crate::user::{Act, Reply, Request, Stack, find};

/// A task that spins never lets paused time move, so only a count can end it.
const MOST_STEPS: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Answered(u32),
    Failed,
    Rejected(Rejection),
    Dropped,
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) node: usize,
    pub(crate) request: Request,
    pub(crate) children: Vec<usize>,
    pub(crate) began: Moment,
    pub(crate) ended: Option<(Moment, End)>,
    pub(crate) act: Option<Act>,
    /// The deadline that was in scope for the act.
    pub(crate) deadline: Option<Duration>,
    /// Whether the node's limiter was paused as the call ended.
    pub(crate) left_a_pause: bool,
    /// Whether it failed with our error, and that said that nothing was sent.
    pub(crate) is_called_unsent: bool,
}

impl Call {
    pub(crate) fn end(&self) -> Option<End> {
        self.ended.map(|(_, end)| end)
    }
}

/// The time since the start, and the number of steps so far, which orders those of one instant.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Moment(pub(crate) Duration, usize);

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Call,
    Poll,
    Drop,
}

#[derive(Clone, Default)]
pub(crate) struct Records {
    pub(crate) calls: Vec<Call>,
    pub(crate) steps: Vec<(Duration, usize, Step)>,
    pub(crate) has_panicked: bool,
}

#[derive(Clone)]
pub(crate) struct Log {
    pub(crate) start: Instant,
    records: Arc<Mutex<Records>>,
}

impl Log {
    pub(crate) fn new() -> Self {
        Self {
            start: Instant::now(),
            records: Arc::default(),
        }
    }

    pub(crate) fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap()
    }

    pub(crate) fn act(&self, request: Request, act: Act) {
        let call = &mut self.records().calls[request.within.unwrap()];
        call.act = Some(act);
        call.deadline = Deadline::effective(None).map(|deadline| deadline.instant() - self.start);
    }

    /// Notes a panic even if nobody awaits the task. It is unconstrained, since a yield that tokio
    /// forces on it would not recur in a replay.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let log = self.clone();
        tokio::spawn(
            AssertUnwindSafe(unconstrained(task))
                .catch_unwind()
                .map(move |result| {
                    log.records().has_panicked |= result.is_err();
                    result.unwrap_or_else(|panic| resume_unwind(panic))
                }),
        )
    }

    fn step(&self, call: usize, step: Step) -> Moment {
        let (steps, now) = (&mut self.records().steps, self.start.elapsed());
        steps.push((now, call, step));
        Moment(now, steps.len())
    }
}

#[derive(Clone)]
pub(crate) struct Logged {
    pub(crate) log: Log,
    pub(crate) node: usize,
    pub(crate) limiter: Option<Limiter>,
    pub(crate) inner: Stack,
}

impl Service<Request> for Logged {
    type Response = u32;
    type Error = BoxError;
    type Future = Reply;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Reply {
        let call = self.log.records().calls.len();
        let began = self.log.step(call, Step::Call);
        let mut records = self.log.records();
        records.calls.push(Call {
            node: self.node,
            request,
            children: Vec::new(),
            began,
            ended: None,
            act: None,
            deadline: None,
            left_a_pause: false,
            is_called_unsent: false,
        });
        if let Some(parent) = request.within {
            records.calls[parent].children.push(call);
        }
        drop(records);
        let reply = self.inner.call(Request {
            within: Some(call),
            ..request
        });
        Box::pin(Running {
            log: self.log.clone(),
            call,
            limiter: self.limiter.clone(),
            reply,
        })
    }
}

struct Running {
    log: Log,
    call: usize,
    limiter: Option<Limiter>,
    reply: Reply,
}

impl Future for Running {
    type Output = Result<u32, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Moment(now, steps) = self.log.step(self.call, Step::Poll);
        assert!(steps < MOST_STEPS, "a task spins");
        let result = ready!(self.reply.as_mut().poll(cx));
        let ours = result.as_ref().err().and_then(find::<Error>);
        let end = match &result {
            Ok(answer) => End::Answered(*answer),
            Err(_) => ours
                .and_then(Error::rejection)
                .map_or(End::Failed, End::Rejected),
        };
        let records = &mut *self.log.records();
        let call = &mut records.calls[self.call];
        call.ended = Some((Moment(now, records.steps.len()), end));
        call.left_a_pause = self
            .limiter
            .as_ref()
            .is_some_and(|it| it.status().paused_for.is_some());
        call.is_called_unsent = ours.is_some_and(|error| !error.outcome().was_sent());
        Poll::Ready(result)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let now = self.log.step(self.call, Step::Drop);
        self.log.records().calls[self.call]
            .ended
            .get_or_insert((now, End::Dropped));
    }
}
