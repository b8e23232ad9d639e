//! The unfinished jobs, and whose turn it is.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::job::DeferredJob;

pub(super) struct Backlog<Req, Res> {
    /// Those that wait or run, each with its turn. By id, and so oldest first.
    jobs: BTreeMap<u64, (u64, DeferredJob<Req, Res>)>,
    /// The turn and id of each that waits.
    waiting: BTreeSet<(u64, u64)>,
    turns: u64,
}

impl<Req, Res> Backlog<Req, Res> {
    pub(super) fn new() -> Self {
        Self {
            jobs: BTreeMap::new(),
            waiting: BTreeSet::new(),
            turns: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(super) fn push_back(&mut self, job: DeferredJob<Req, Res>) {
        self.turns += 1;
        self.put_back(self.turns, job);
    }

    pub(super) fn put_back(&mut self, turn: u64, job: DeferredJob<Req, Res>) {
        self.waiting.insert((turn, job.id));
        self.jobs.insert(job.id, (turn, job));
    }

    /// The job whose turn it is.
    pub(super) fn next(&self) -> Option<&DeferredJob<Req, Res>> {
        let (_, id) = self.waiting.first()?;
        self.jobs.get(id).map(|(_, job)| job)
    }

    /// Marks the [`next`](Self::next) job as running.
    pub(super) fn advance(&mut self) {
        self.waiting.pop_first();
    }

    /// Takes out a job with its turn, unless it has expired.
    pub(super) fn remove(&mut self, id: u64) -> Option<(u64, DeferredJob<Req, Res>)> {
        let (turn, job) = self.jobs.remove(&id)?;
        self.waiting.remove(&(turn, id));
        Some((turn, job))
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.jobs.values().next().map(|(_, job)| job.expires)
    }

    pub(super) fn pop_expired(&mut self, now: Instant) -> Option<DeferredJob<Req, Res>> {
        let (_, oldest) = self.jobs.values().next()?;
        let id = (oldest.expires <= now).then_some(oldest.id)?;
        self.remove(id).map(|(_, job)| job)
    }

    pub(super) fn into_requests(self) -> Vec<(u64, Req)> {
        let request = |(id, (_, job)): (u64, (u64, DeferredJob<Req, Res>))| (id, job.request);
        self.jobs.into_iter().map(request).collect()
    }
}
