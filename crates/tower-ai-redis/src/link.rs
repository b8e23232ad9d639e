//! The state of the connection, and what is shared over it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use redis::{FromRedisValue, ScriptInvocation};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tower_ai_core::kit::lock;

use crate::builder::Settings;
use crate::circuit::SharedCircuit;
use crate::connection::{Connection, describe};
use crate::store::Account;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The first connection is being made, and callers wait for it.
    Starting,
    Down,
    /// Connected again, but other replicas may not yet have reported what they spent meanwhile.
    Rejoining,
    Up,
}

pub(crate) struct Link {
    pub(crate) settings: Settings,
    /// Tells this replica from the others.
    pub(crate) id: String,
    pub(crate) phase: watch::Sender<Phase>,
    /// The replicas last counted in Redis, or zero.
    pub(crate) counted: AtomicU32,
    pub(crate) accounts: Mutex<BTreeMap<String, Weak<Account>>>,
    pub(crate) circuits: Mutex<Vec<Weak<SharedCircuit>>>,
    /// Tells the worker not to wait for its next round.
    pub(crate) news: Notify,
    runtime: Handle,
    session: Mutex<Option<Arc<Connection>>>,
    has_warned: AtomicBool,
    /// Whether the present outage's cause has been logged.
    pub(crate) is_explained: AtomicBool,
}

impl Link {
    pub(crate) fn new(settings: Settings, runtime: Handle) -> Self {
        // std seeds this from the system, so replicas that start in the same instant still differ.
        let id = RandomState::new().hash_one(());
        Self {
            settings,
            id: format!("{id:016x}"),
            phase: watch::Sender::new(Phase::Starting),
            counted: AtomicU32::new(0),
            accounts: Mutex::default(),
            circuits: Mutex::default(),
            news: Notify::new(),
            runtime,
            session: Mutex::default(),
            has_warned: AtomicBool::new(false),
            is_explained: AtomicBool::new(false),
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(crate) fn is_connected(&self) -> bool {
        matches!(self.phase(), Phase::Rejoining | Phase::Up)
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
        *lock(&self.session) = Some(Arc::new(connection));
        self.has_warned.store(false, Relaxed);
    }

    pub(crate) fn is_attached(&self) -> bool {
        lock(&self.session).is_some()
    }

    /// Drops the connection. The worker makes a new one.
    pub(crate) fn fail(&self, cause: &str) {
        *lock(&self.session) = None;
        self.phase.send_replace(Phase::Down);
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
        let session = lock(&self.session).clone().ok_or("not connected")?;
        let mut connection = Connection::clone(&session);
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
        let is_current = |current: &Arc<Connection>| Arc::ptr_eq(current, &session);
        if lock(&self.session).as_ref().is_some_and(is_current) {
            self.fail(&cause);
        }
        Err(cause)
    }
}
