use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tower_ai_core::kit::Spare;
use tower_ai_core::{Classify, Error, Plain, SettingError};
use tower_service::Service;

use super::backend::Backend;
use super::{Queue, Worker};

/// The settings of a [`Queue`].
///
/// Its worker hands unfinished requests back as `Back`.
#[must_use]
pub struct QueueBuilder<Req, Res, Back = Req> {
    backend: Backend<Req, Res>,
    hand_back: fn(Req) -> Back,
    capacity: usize,
    concurrency: usize,
}

tower_ai_core::opaque_debug!(QueueBuilder<Req, Res, Back>);

impl<Req, Res> QueueBuilder<Req, Res> {
    /// Has the worker hand unfinished requests back as another type, such as one that can be stored.
    pub fn handing_back<Back: From<Req>>(self) -> QueueBuilder<Req, Res, Back> {
        QueueBuilder {
            backend: self.backend,
            hand_back: Back::from,
            capacity: self.capacity,
            concurrency: self.concurrency,
        }
    }
}

impl<Req, Res, Back> QueueBuilder<Req, Res, Back> {
    /// Paces the requests of each `key`, such as a tenant, apart. One's failures then delay no other's.
    pub fn group_by<K: Hash>(mut self, key: impl Fn(&Req) -> K + Send + Sync + 'static) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        self.backend.group_of = Box::new(move |request| hasher.hash_one(key(request)));
        self
    }

    /// Has `change` edit a request after each error that defers it, as to lower what it may still cost.
    pub fn between_tries(
        mut self,
        change: impl Fn(&mut Req, &Error) + Send + Sync + 'static,
    ) -> Self {
        self.backend.between_tries = Box::new(change);
        self
    }

    /// Sets what counts as a failure. By default any `Err` does.
    pub fn classifier(
        mut self,
        classifier: impl Classify<Req, Res> + Send + Sync + 'static,
    ) -> Self {
        self.backend.classifier = Box::new(classifier);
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
        self.backend.max_age = age;
        self
    }

    /// Builds the queue and the worker to spawn for it, or names the setting that cannot work.
    #[allow(clippy::type_complexity)]
    pub fn build(self) -> Result<(Queue<Req, Res>, Worker<Req, Res, Back>), SettingError> {
        let check = SettingError::check;
        check(self.capacity > 0, "capacity", "must be at least 1")?;
        check(self.concurrency > 0, "concurrency", "must be at least 1")?;
        let has_age = !self.backend.max_age.is_zero();
        check(has_age, "max_age", "must be longer than zero")?;
        let room = Arc::new(Semaphore::new(self.capacity.min(Semaphore::MAX_PERMITS)));
        let (backend, (jobs, inbox)) = (Arc::new(self.backend), mpsc::unbounded_channel());
        let worker = Worker {
            backend: Arc::clone(&backend),
            inbox,
            hand_back: self.hand_back,
            concurrency: self.concurrency,
        };
        Ok((
            Queue {
                backend,
                room,
                jobs,
            },
            worker,
        ))
    }
}

impl<Req: Clone + Send + 'static, Res: Send + 'static> Queue<Req, Res> {
    /// A queue in front of `service`.
    pub fn builder<S>(service: S) -> QueueBuilder<Req, Res>
    where
        S: Service<Req, Response = Res, Error: Into<crate::BoxError>, Future: Send>,
        S: Clone + Send + 'static,
    {
        let backend = Backend {
            service: Box::new(Spare::new(service)),
            classifier: Box::new(Plain),
            group_of: Box::new(|_| 0),
            between_tries: Box::new(|_, _| ()),
            max_age: Duration::from_secs(3600),
            tickets: 1.into(),
        };
        QueueBuilder {
            backend,
            hand_back: |request| request,
            capacity: 1000,
            concurrency: 16,
        }
    }
}
