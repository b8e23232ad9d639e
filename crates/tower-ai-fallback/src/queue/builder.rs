use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tower_ai_core::{Classify, Plain, SettingError};

use super::{Backend, Queue, Worker};
use crate::erased::{DynClassifier, Erased};

/// The settings of a [`Queue`].
#[must_use]
pub struct QueueBuilder<Req, Res> {
    service: Box<dyn Erased<Req, Res>>,
    classifier: Box<DynClassifier<Req, Res>>,
    capacity: usize,
    concurrency: usize,
    max_age: Duration,
}

tower_ai_core::opaque_debug!(QueueBuilder<Req, Res>);

impl<Req, Res> QueueBuilder<Req, Res> {
    pub(super) fn new(service: Box<dyn Erased<Req, Res>>) -> Self {
        let max_age = Duration::from_secs(3600);
        Self {
            service,
            classifier: Box::new(Plain),
            capacity: 1000,
            concurrency: 16,
            max_age,
        }
    }

    /// Sets what counts as a failure. By default any `Err` does.
    pub fn classifier(
        mut self,
        classifier: impl Classify<Req, Res> + Send + Sync + 'static,
    ) -> Self {
        self.classifier = Box::new(classifier);
        self
    }

    /// How many requests may be deferred at once. The default is 1,000.
    pub fn capacity(mut self, requests: usize) -> Self {
        self.capacity = requests;
        self
    }

    /// How many deferred requests the worker runs at once while they succeed. The default is 16.
    pub fn concurrency(mut self, requests: usize) -> Self {
        self.concurrency = requests;
        self
    }

    /// How long a request may stay deferred before its ticket fails. The default is an hour.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.max_age = age;
        self
    }

    /// Builds the queue and the worker to spawn for it, or names the setting that cannot work.
    #[allow(clippy::type_complexity)]
    pub fn build(self) -> Result<(Queue<Req, Res>, Worker<Req, Res>), SettingError> {
        let Self {
            service,
            classifier,
            capacity,
            concurrency,
            max_age,
        } = self;
        SettingError::check(capacity > 0, "capacity", "must be at least 1")?;
        SettingError::check(concurrency > 0, "concurrency", "must be at least 1")?;
        SettingError::check(!max_age.is_zero(), "max_age", "must be longer than zero")?;
        let room = Arc::new(Semaphore::new(capacity.min(Semaphore::MAX_PERMITS)));
        let backend = Arc::new(Backend {
            service,
            classifier,
            room,
            max_age,
            tickets: 1.into(),
        });
        let (jobs, inbox) = mpsc::unbounded_channel();
        Ok((
            Queue {
                backend: Arc::clone(&backend),
                jobs,
            },
            Worker {
                backend,
                inbox,
                concurrency,
            },
        ))
    }
}
