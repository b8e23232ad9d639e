use std::fmt;
use std::sync::Arc;

use tower_ai_breaker::Breaker;
use tower_ai_budget::Budget;
use tower_ai_core::SettingError;
use tower_ai_ratelimit::store::Store;

use crate::link::LiveLink;
use crate::settings::FleetSettings;
use crate::store::FleetStore;
use crate::worker::Followed;
use crate::{circuit, spending, worker};

/// This replica's membership of a fleet. Clones share it; make one for each process.
///
/// It talks to Redis from a thread of its own, so it needs no runtime and nothing spawned. The
/// thread ends when the fleet, its stores, breakers and budgets have all been dropped.
#[derive(Clone)]
pub struct Fleet {
    live: Arc<LiveLink>,
    followed: Arc<Followed>,
}

/// A snapshot of a fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether Redis is answering.
    pub connected: bool,
    /// The number of replicas, as stated or last seen. `None` until it is known.
    pub replicas: Option<u32>,
}

impl Fleet {
    /// Joins the fleet at `redis://[user:password@]host[:port][/db]`, with the default settings.
    ///
    /// It fails on a malformed URL, and not because Redis is down.
    pub fn new(url: impl Into<String>) -> Result<Self, SettingError> {
        Self::builder(url).build()
    }

    pub(crate) fn start(
        client: redis::Client,
        settings: FleetSettings,
    ) -> Result<Self, SettingError> {
        let followed = Arc::default();
        let live = worker::start(client, settings, Arc::clone(&followed))
            .map_err(|error| SettingError::new("url", format!("cannot be used: {error}")))?;
        Ok(Self {
            live: Arc::new(live),
            followed,
        })
    }

    /// The quotas and pause called `name`, for [`LimiterBuilder::store`].
    ///
    /// The name is part of a Redis key, so it must hold no secret.
    ///
    /// [`LimiterBuilder::store`]: tower_ai_ratelimit::LimiterBuilder::store
    pub fn store(&self, name: &str) -> impl Store + use<> {
        FleetStore::new(Arc::clone(&self.live), &self.followed.quotas, name)
    }

    /// The same, but it costs Redis nothing between its calls. Use it where names are many, as for tenants.
    ///
    /// If Redis goes down, it knows only what the fleet had spent at its own last call.
    pub fn store_on_demand(&self, name: &str) -> impl Store + use<> {
        FleetStore::new(Arc::clone(&self.live), &self.followed.on_demand, name)
    }

    /// Opens and closes `breaker` together with those of its name in the other replicas, and has
    /// them take turns to probe. Call it once for each breaker.
    pub fn share_breaker(&self, breaker: &Breaker) {
        circuit::share(Arc::clone(&self.live), &self.followed.circuits, breaker);
    }

    /// Has `budget` count what those of its name spend in every replica, and outlive them all.
    ///
    /// Call it before the budget is used. The name is part of a Redis key, so it must hold no secret.
    pub fn share_budget(&self, budget: &Budget) {
        spending::share(&self.live, budget);
    }

    /// Whether Redis is answering, and how many replicas there are.
    pub fn status(&self) -> Status {
        let link = &self.live.link;
        Status {
            connected: link.is_connected(),
            replicas: link.replicas(),
        }
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet")
            .field("status", &self.status())
            .finish_non_exhaustive()
    }
}
