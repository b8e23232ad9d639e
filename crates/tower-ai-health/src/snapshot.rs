//! Puts a [`Status`] together.

use std::cmp::Reverse;
use std::sync::Arc;

use tokio::time::Instant;
use tower_ai_core::kit::lock;

use crate::hub::Hub;
use crate::spend::Consumed;
use crate::subject::Subject;
use crate::timeline::Timeline;
use crate::{BudgetLeft, Condition, Headline, Incident, Request, Status};

const MAX_CLOSED_INCIDENTS: usize = 50;

impl Hub {
    /// The status for a tenant or else an operator, with the requests that have this `id` or else the
    /// troubled ones. Also what `read` takes from each timeline: the providers', then the overall one.
    pub(crate) fn snapshot<T>(
        &self,
        tenant: Option<&str>,
        id: Option<&str>,
        read: impl Fn(&Timeline) -> T,
    ) -> (Status, Vec<T>) {
        let now = Instant::now();
        self.sweep(now);
        let (subjects, mut consumed) = {
            let providers = lock(&self.providers);
            (providers.clone(), *lock(&self.removed))
        };
        let mut incidents = Vec::new();
        let mut describe = |it: &Arc<Subject>| it.summary(&mut incidents, &read);
        let (providers, mut readings): (Vec<_>, Vec<_>) =
            subjects.iter().map(&mut describe).unzip();
        let (mut overall, reading) = describe(&self.overall);
        readings.push(reading);

        // Callers do not see what failed attempts consumed, and a cached answer consumed nothing.
        for provider in &providers {
            consumed += Consumed::of(provider);
        }
        if let Some(usage) = consumed.usage {
            overall.input_tokens = Some(usage.input_tokens);
            overall.output_tokens = Some(usage.output_tokens);
            overall.cost = usage.cost.or(overall.cost);
            overall.calls.unpriced = consumed.unpriced;
        }
        (overall.calls.lost, overall.lost_cost) = (consumed.lost, consumed.lost_cost);

        let mut status = Status {
            at: self.epoch.date(now),
            since: self.epoch.date(self.epoch.start_of(0)),
            headline: Headline::default(),
            incidents: gravest_first(incidents),
            models: lock(&self.models).rows(),
            tenants: lock(&self.tenants).rows(),
            budgets: Vec::new(),
            requests: self.requests(tenant, id),
            overall,
            providers,
        };
        status.budgets = self.budgets(&status, tenant);
        tenant.inspect(|tenant| status.restrict_to(tenant));
        status.headline = Headline::new(&status);
        (status, readings)
    }

    fn requests(&self, tenant: Option<&str>, id: Option<&str>) -> Vec<Request> {
        let is_wanted = |it: &Request| {
            tenant.is_none_or(|_| it.tenant.as_deref() == tenant)
                && id.is_none_or(|wanted| {
                    it.id == wanted || it.provider_ids.iter().any(|it| it == wanted)
                })
        };
        let mut requests = lock(&self.troubled_requests).latest(is_wanted);
        if id.is_some() {
            requests.extend(lock(&self.other_requests).latest(is_wanted));
        }
        requests
    }

    /// The emptiest first.
    fn budgets(&self, status: &Status, tenant: Option<&str>) -> Vec<BudgetLeft> {
        let rows = status.tenants.iter().map(|it| &*it.name);
        let shown = rows.chain(status.requests.iter().filter_map(|it| it.tenant.as_deref()));
        let names: Vec<_> = tenant.map_or_else(|| shown.collect(), |it| vec![it]);
        let read = lock(&self.budgets).clone();
        let mut budgets = read.map_or_else(Vec::new, |read| read(&names));
        let share_left = |it: &BudgetLeft| it.left / it.limit.max(f64::MIN_POSITIVE);
        budgets.sort_by(|a, b| {
            share_left(a)
                .total_cmp(&share_left(b))
                .then_with(|| a.tenant.cmp(&b.tenant))
        });
        budgets
    }
}

/// Open ones first: ongoing before ended, callers' before providers', and down before degraded.
fn gravest_first(mut incidents: Vec<Incident>) -> Vec<Incident> {
    incidents.sort_by_key(|it| {
        let is_ongoing = it.ended.is_none();
        let gravity = (it.provider.is_none(), it.condition == Condition::Down);
        Reverse((it.open, is_ongoing.then_some(gravity), it.ended))
    });
    let open = incidents.iter().filter(|it| it.open).count();
    incidents.truncate(open + MAX_CLOSED_INCIDENTS);
    incidents
}
