use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::kit::lock;
use crate::{Outcome, Usage};

type Callback = Box<dyn FnOnce(Option<&Outcome>, Option<Usage>) + Send>;

#[allow(
    clippy::large_enum_variant,
    reason = "every state ends, so a box would only add an allocation"
)]
enum CompletionState {
    Running {
        on_end: Vec<Callback>,
        /// `None` once there has been content.
        on_content: Option<Vec<Box<dyn FnOnce() + Send>>>,
    },
    Ended(LateVerdict),
}

struct LateVerdict {
    outcome: Option<Outcome>,
    /// The outcome's, or an estimate.
    usage: Option<Usage>,
    /// What went wrong, in words, if that was said.
    failure: Option<String>,
}

/// The verdict on a response whose body is still arriving. It comes late, and once.
///
/// The layer that reads the body holds the [`Completer`]; the others hang their bookkeeping here.
///
/// ```
/// use tower_ai_core::{Completion, Verdict};
///
/// let (completer, completion) = Completion::channel();
/// let (seen, verdicts) = std::sync::mpsc::channel();
/// completion.on_end(move |outcome| seen.send(outcome.map(|o| o.verdict())).unwrap());
/// completer.complete(Verdict::Transient);
/// assert_eq!(verdicts.try_recv(), Ok(Some(Verdict::Transient)));
/// ```
#[derive(Clone)]
pub struct Completion(Arc<CompletionInner>);

struct CompletionInner {
    state: Mutex<CompletionState>,
    silences: Mutex<Silences>,
}

#[derive(Default)]
struct Silences {
    present_since: Option<Instant>,
    longest_ended: Duration,
}

/// Ends a [`Completion`]. Dropping it says that the caller abandoned the body.
#[derive(Debug)]
pub struct Completer(Completion);

impl Completion {
    /// The two ends of a late verdict.
    pub fn channel() -> (Completer, Self) {
        Self::start(None)
    }

    /// The same, for a response of which only the head has come.
    #[cfg(feature = "grpc")]
    pub(crate) fn before_content() -> (Completer, Self) {
        Self::start(Some(Vec::new()))
    }

    fn start(on_content: Option<Vec<Box<dyn FnOnce() + Send>>>) -> (Completer, Self) {
        let on_end = Vec::new();
        let completion = Self(Arc::new(CompletionInner {
            state: Mutex::new(CompletionState::Running { on_end, on_content }),
            silences: Mutex::default(),
        }));
        (Completer(completion.clone()), completion)
    }

    /// Calls `callback` at the body's first content, or now if that has come and the body runs on.
    pub fn on_content(&self, callback: impl FnOnce() + Send + 'static) {
        match &mut *lock(&self.0.state) {
            CompletionState::Running {
                on_content: Some(callbacks),
                ..
            } => return callbacks.push(Box::new(callback)),
            CompletionState::Running { .. } => {}
            CompletionState::Ended(..) => return,
        }
        callback();
    }

    /// Calls `callback` when the body ends, or now if it has. It gets `None` for an abandoned body.
    pub fn on_end(&self, callback: impl FnOnce(Option<&Outcome>) + Send + 'static) {
        self.on_billed(|outcome, _| callback(outcome));
    }

    /// The same, with what the call consumed. Where no outcome states that, as for an abandoned
    /// body, it may be an [estimate](Usage::is_estimate).
    pub fn on_billed(
        &self,
        callback: impl FnOnce(Option<&Outcome>, Option<Usage>) + Send + 'static,
    ) {
        let (outcome, usage) = match &mut *lock(&self.0.state) {
            CompletionState::Running { on_end, .. } => return on_end.push(Box::new(callback)),
            CompletionState::Ended(ending) => (ending.outcome, ending.usage),
        };
        callback(outcome.as_ref(), usage);
    }

    /// What went wrong, in words, if the body has ended with [`Completer::fail`].
    pub fn failure(&self) -> Option<String> {
        match &*lock(&self.0.state) {
            CompletionState::Running { .. } => None,
            CompletionState::Ended(ending) => ending.failure.clone(),
        }
    }

    /// How long its reader has been waiting for more of the body, if it [says so](Completer::note_silent).
    pub fn silent_for(&self) -> Duration {
        let since = lock(&self.0.silences).present_since;
        since.map_or(Duration::ZERO, |it| it.elapsed())
    }

    /// The longest such wait that has ended.
    pub fn longest_silence(&self) -> Duration {
        lock(&self.0.silences).longest_ended
    }

    fn end(&self, outcome: Option<Outcome>, estimate: Option<Usage>, failure: Option<String>) {
        let usage = outcome.and_then(|it| it.usage()).or(estimate);
        let mut state = lock(&self.0.state);
        let CompletionState::Running { on_end, .. } = &mut *state else {
            return;
        };
        let callbacks = std::mem::take(on_end);
        *state = CompletionState::Ended(LateVerdict {
            outcome,
            usage,
            failure,
        });
        drop(state);
        for callback in callbacks {
            callback(outcome.as_ref(), usage);
        }
    }
}

impl Completer {
    #[cfg(feature = "grpc")]
    pub(crate) fn note_content(&self) {
        let callbacks = match &mut *lock(&self.0.0.state) {
            CompletionState::Running { on_content, .. } => on_content.take(),
            CompletionState::Ended(..) => None,
        };
        callbacks.into_iter().flatten().for_each(|it| it());
    }

    /// Says that the reader is waiting, and has had nothing new `since` then. A status page shows the stall.
    pub fn note_silent(&self, since: Instant) {
        lock(&self.0.0.silences).present_since = Some(since);
    }

    /// Says that the wait is over, after this long.
    pub fn note_heard(&self, after: Duration) {
        let silences = &mut *lock(&self.0.0.silences);
        silences.present_since = None;
        silences.longest_ended = silences.longest_ended.max(after);
    }

    /// Reports how the body ended.
    pub fn complete(self, outcome: impl Into<Outcome>) {
        self.0.end(Some(outcome.into()), None, None);
    }

    /// Reports how the body ended, or `None` if it was abandoned, with a guess at its usage.
    pub fn complete_with_estimate(self, outcome: Option<Outcome>, estimate: Usage) {
        self.0.end(outcome, Some(estimate), None);
    }

    /// Reports that the body ended badly, and why. A status page shows the words.
    pub fn fail(self, outcome: impl Into<Outcome>, why: impl fmt::Display) {
        self.0
            .end(Some(outcome.into()), None, Some(why.to_string()));
    }
}

impl Drop for Completer {
    fn drop(&mut self) {
        self.0.end(None, None, None);
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
