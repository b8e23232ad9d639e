//! The state of the connection to Redis. It knows nothing of what is shared over it.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{FromRedisValue, ScriptInvocation};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio::time::Instant;
use tower_ai_core::kit::lock;

use crate::connection::{Connection, describe};
use crate::settings::FleetSettings;

/// The longest gap between two of the worker's rounds.
pub(crate) const ROUND_GAP: Duration = Duration::from_millis(250);

/// How many scripts that no caller waits for are in flight at once.
pub(crate) const BATCH: usize = 64;

// Set on the worker's thread, so that a breaker's listener can tell who changed the circuit.
thread_local!(pub(crate) static IS_WORKER: Cell<bool> = const { Cell::new(false) });

/// A link, with a hold on the thread that serves it. Dropping this ends the thread.
pub(crate) struct LiveLink {
    pub(crate) link: Arc<Link>,
    pub(crate) _stop: oneshot::Sender<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkPhase {
    /// The first connection is being made, and callers wait for it.
    Starting,
    Down,
    /// Connected again, but other replicas may not yet have reported what they spent meanwhile.
    Rejoining,
    Up,
}

pub(crate) struct Link {
    pub(crate) settings: FleetSettings,
    /// Tells this replica from the others.
    pub(crate) id: String,
    pub(crate) phase: watch::Sender<LinkPhase>,
    /// The replicas last counted in Redis, or zero.
    pub(crate) counted: AtomicU32,
    /// Tells the worker not to wait for its next round.
    pub(crate) news: Notify,
    /// When the latest connection was made, if it was not the first.
    pub(crate) reconnected: watch::Sender<Option<Instant>>,
    has_connected: AtomicBool,
    /// Keeps budgets that are at rest from all talking to Redis at once.
    pub(crate) idle_turns: Semaphore,
    runtime: Handle,
    connection: Mutex<Option<Arc<Connection>>>,
    /// Whether a refused script has been logged on this connection.
    has_warned: AtomicBool,
    /// Whether the present outage's cause has been logged.
    pub(crate) is_explained: AtomicBool,
}

impl Link {
    pub(crate) fn new(settings: FleetSettings, runtime: Handle) -> Self {
        // std seeds this from the system, so replicas that start in the same instant still differ.
        let id = RandomState::new().hash_one(());
        Self {
            settings,
            id: format!("{id:016x}"),
            phase: watch::Sender::new(LinkPhase::Starting),
            counted: AtomicU32::new(0),
            news: Notify::new(),
            reconnected: watch::Sender::new(None),
            has_connected: AtomicBool::new(false),
            idle_turns: Semaphore::new(BATCH),
            runtime,
            connection: Mutex::default(),
            has_warned: AtomicBool::new(false),
            is_explained: AtomicBool::new(false),
        }
    }

    pub(crate) fn phase(&self) -> LinkPhase {
        *self.phase.borrow()
    }

    pub(crate) fn is_connected(&self) -> bool {
        matches!(self.phase(), LinkPhase::Rejoining | LinkPhase::Up)
    }

    pub(crate) fn replicas(&self) -> Option<u32> {
        let counted = Some(self.counted.load(Relaxed)).filter(|&counted| counted > 0);
        self.settings.replicas.or(counted)
    }

    /// Runs `task` on the worker's thread.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    pub(crate) fn attach(&self, connection: Connection) {
        *lock(&self.connection) = Some(Arc::new(connection));
        let is_again = self.has_connected.swap(true, Relaxed);
        self.reconnected.send_replace(is_again.then(Instant::now));
        self.has_warned.store(false, Relaxed);
    }

    pub(crate) fn is_attached(&self) -> bool {
        lock(&self.connection).is_some()
    }

    /// Drops the connection. The worker makes a new one.
    pub(crate) fn fail(&self, cause: &str) {
        *lock(&self.connection) = None;
        self.phase.send_replace(LinkPhase::Down);
        if !self.is_explained.swap(true, Relaxed) {
            let policy = self.settings.when_down;
            tracing::warn!(cause, ?policy, "Redis is unavailable; sharing has stopped");
        }
    }

    /// Runs `script`, or says why not. After a failure it may or may not have taken effect.
    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, String> {
        let used = lock(&self.connection).clone().ok_or("not connected")?;
        let mut connection = Connection::clone(&used);
        let reply = tokio::time::timeout(self.settings.timeout, connection.run(script)).await;
        let cause = match reply {
            Ok(Ok(reply)) => return Ok(reply),
            // The server is there, so one bad key must not stop the sharing of the others.
            Ok(Err(error)) if error.code().is_some() => {
                let cause = describe(&error);
                if self.is_connected() && !self.has_warned.swap(true, Relaxed) {
                    tracing::warn!(cause, "Redis refused a script");
                }
                return Err(cause);
            }
            Ok(Err(error)) => describe(&error),
            Err(_) => "no answer within `timeout`".into(),
        };
        let is_current = |current: &Arc<Connection>| Arc::ptr_eq(current, &used);
        if lock(&self.connection).as_ref().is_some_and(is_current) {
            self.fail(&cause);
        }
        Err(cause)
    }
}
