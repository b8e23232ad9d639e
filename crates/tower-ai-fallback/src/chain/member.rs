//! A chain's members and settings, as its requests see them.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_ai_core::Error;
use tower_ai_core::latency::Latency;

use super::rivals::Rivals;
use super::route::Route;
use super::status::ChainJournal;
use crate::erased::{DynClassifier, Erased};

/// Pays for an attempt, after this failure if there was one.
pub(super) type Pay = Box<dyn Fn(Option<&Error>) -> bool + Send + Sync>;

/// What lets a member be asked again.
pub(super) struct Repeats {
    pub(super) latency: Latency,
    pub(super) pay: Pay,
}

impl<Req, Res> ChainMember<Req, Res> {
    /// Whether it is known to have answered a call that was sent after `time`.
    pub(super) fn has_answered_since(&self, time: Instant) -> bool {
        (self.repeats.as_ref()).is_some_and(|it| it.latency.last_answered() > Some(time))
    }
}

type RouteOf<Req> = Box<dyn Fn(&Req) -> Option<Route> + Send + Sync>;

pub(super) struct ChainInner<Req, Res> {
    pub(super) name: Arc<str>,
    pub(super) journal: ChainJournal,
    pub(super) members: Vec<ChainMember<Req, Res>>,
    pub(super) classifier: Box<DynClassifier<Req, Res>>,
    pub(super) route: Option<RouteOf<Req>>,
    pub(super) seeks_second_opinion: bool,
    pub(super) rng: Mutex<fastrand::Rng>,
}

pub(super) struct ChainMember<Req, Res> {
    pub(super) name: Arc<str>,
    /// Members of one rank are equals, and share traffic by weight.
    pub(super) rank: usize,
    pub(super) weight: AtomicU32,
    /// Its calls in flight, which are counted only if it has equals.
    pub(super) calls: Option<AtomicU64>,
    pub(super) rivals: Option<Rivals>,
    pub(super) repeats: Option<Repeats>,
    pub(super) service: Box<dyn Erased<Req, Res>>,
}
