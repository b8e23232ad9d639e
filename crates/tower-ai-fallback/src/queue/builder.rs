use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tower_ai_core::{Classify, Error, Plain, SettingError};

use super::{Backend, BetweenTries, GroupOf, Queue, Worker};
use crate::erased::{DynClassifier, Erased};

/// The settings of a [`Queue`].
///
/// Its worker hands unfinished requests back as `Back`.
#[must_use]
pub struct QueueBuilder<Req, Res, Back = Req> {
    service: Box<dyn Erased<Req, Res>>,
    classifier: Box<DynClassifier<Req, Res>>,
    group_of: GroupOf<Req>,
    between_tries: BetweenTries<Req>,
    hand_back: fn(Req) -> Back,
    capacity: usize,
    concurrency: usize,
    max_age: Duration,
}

tower_ai_core::opaque_debug!(QueueBuilder<Req, Res, Back>);

impl<Req, Res> QueueBuilder<Req, Res> {
    pub(super) fn new(service: Box<dyn Erased<Req, Res>>) -> Self {
        let max_age = Duration::from_secs(3600);
        Self {
            service,
            classifier: Box::new(Plain),
            group_of: Box::new(|_| 0),
            between_tries: Box::new(|_, _| ()),
            hand_back: |request| request,
            capacity: 1000,
            concurrency: 16,
            max_age,
        }
    }

    /// Has the worker hand unfinished requests back as another type, such as one that can be stored.
    pub fn handing_back<Back: From<Req>>(self) -> QueueBuilder<Req, Res, Back> {
        QueueBuilder {
            service: self.service,
            classifier: self.classifier,
            group_of: self.group_of,
            between_tries: self.between_tries,
            hand_back: Back::from,
            capacity: self.capacity,
            concurrency: self.concurrency,
            max_age: self.max_age,
        }
    }
}

impl<Req, Res, Back> QueueBuilder<Req, Res, Back> {
    /// Paces the requests of each `key`, such as a tenant, apart. One's failures then delay no other's.
    pub fn group_by<K: Hash>(mut self, key: impl Fn(&Req) -> K + Send + Sync + 'static) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        self.group_of = Box::new(move |request| hasher.hash_one(key(request)));
        self
    }

    /// Has `change` edit a request after each error that defers it, as to lower what it may still cost.
    pub fn between_tries(
        mut self,
        change: impl Fn(&mut Req, &Error) + Send + Sync + 'static,
    ) -> Self {
        self.between_tries = Box::new(change);
        self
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
    pub fn build(self) -> Result<(Queue<Req, Res>, Worker<Req, Res, Back>), SettingError> {
        let Self {
            service,
            classifier,
            group_of,
            between_tries,
            hand_back,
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
            group_of,
            between_tries,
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
                hand_back,
                concurrency,
            },
        ))
    }
}
