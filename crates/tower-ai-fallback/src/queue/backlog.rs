//! The unfinished jobs, and whose turn it is.
//!
//! Each group of jobs has its own line and its own pace, so one that must wait holds up no other. Of
//! the groups that may start a job, the one with the fewest running goes first.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::job::DeferredJob;
use super::pace::DrainPace;

pub(super) struct Backlog<Req, Res> {
    /// Those that wait or run, each with its turn. By id, and so oldest first.
    jobs: BTreeMap<u64, (u64, DeferredJob<Req, Res>)>,
    groups: BTreeMap<u64, Group>,
    turns: u64,
}

struct Group {
    /// The turn and id of each job that waits.
    waiting: BTreeSet<(u64, u64)>,
    running: usize,
    pace: DrainPace,
}

impl<Req, Res> Backlog<Req, Res> {
    pub(super) fn new() -> Self {
        Self {
            jobs: BTreeMap::new(),
            groups: BTreeMap::new(),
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
        // Later arrivals leave the pace alone, or a stream of them would stall it.
        let group = self.groups.entry(job.group).or_insert_with(|| {
            let now = Instant::now();
            let mut pace = DrainPace::new(now);
            pace.slow_down(now, job.not_before.checked_duration_since(now));
            Group {
                waiting: BTreeSet::new(),
                running: 0,
                pace,
            }
        });
        group.waiting.insert((turn, job.id));
        self.jobs.insert(job.id, (turn, job));
    }

    /// Marks the job whose turn it is as running, or says when one may start.
    pub(super) fn start_next(
        &mut self,
        now: Instant,
    ) -> Result<&DeferredJob<Req, Res>, Option<Instant>> {
        (self.groups).retain(|_, group| group.running > 0 || !group.waiting.is_empty());
        let with_room = (self.groups.values_mut()).filter(|it| it.pace.has_room(it.running));
        let first_jobs = with_room.filter_map(|group| {
            let (turn, job) = self.jobs.get(&group.waiting.first()?.1)?;
            let start = now.max(group.pace.resume()).max(job.not_before);
            Some(((start, group.running, *turn), group, job))
        });
        match first_jobs.min_by_key(|(order, ..)| *order) {
            Some(((start, ..), group, job)) if start == now => {
                group.waiting.pop_first();
                group.running += 1;
                Ok(job)
            }
            later => Err(later.map(|((start, ..), ..)| start)),
        }
    }

    /// Notes that one of a group's jobs no longer runs, and gives the group's pace.
    pub(super) fn stop_running(&mut self, group: u64) -> Option<&mut DrainPace> {
        let group = self.groups.get_mut(&group)?;
        group.running -= 1;
        Some(&mut group.pace)
    }

    /// Takes out a job with its turn, unless it has expired.
    pub(super) fn remove(&mut self, id: u64) -> Option<(u64, DeferredJob<Req, Res>)> {
        let (turn, job) = self.jobs.remove(&id)?;
        if let Some(group) = self.groups.get_mut(&job.group) {
            group.waiting.remove(&(turn, id));
        }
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

    pub(super) fn into_requests(self) -> impl Iterator<Item = (u64, Req)> {
        self.jobs
            .into_iter()
            .map(|(id, (_, job))| (id, job.request))
    }
}
