//! A request's wait for its tenant's quota and for the budgets.
//!
//! It comes above the whole stack. One tenant that has run out is then no outage: it gets no degraded
//! answer, and health does not hear of it.

use futures_util::future::BoxFuture;
use tower_ai_core::{Context, Error, Outcome, Priority, Usage, Verdict};
use tower_ai_ratelimit::{Cost, Permit};

use super::call::RequestState;
use super::deployment::Deployment;
use super::operation::Operation;
use super::record::Record;
use super::reserve::Reserve;

/// Waits for the tenant's quota, and then for the budgets to cover a call to any of `deployments`.
pub(super) fn admit<'a, R: Operation>(
    context: Context,
    state: &RequestState<R>,
    deployments: impl Iterator<Item = &'a Deployment>,
) -> BoxFuture<'static, Result<Option<TenantPermit>, Error>> {
    let (tenant, prompt) = (&state.tenant, state.prompt_tokens);
    let (mut worst_cases, mut output) = (Vec::new(), 0);
    for deployment in deployments {
        let terms = deployment.terms(state);
        let request = terms.as_ref().map_or(&state.request, |it| &it.request);
        let most = request.output_bounds(&deployment.endpoint).most;
        // What a provider's quota will hold for it, its own must too, or it could hold everyone's.
        let is_held_in_full = request.options().limits.tenant_quota.is_some()
            && request.is_charged_in_full(&deployment.endpoint);
        output = output.max(match is_held_in_full {
            true => most,
            false => most.min(tenant.likely_output(prompt)),
        });
        worst_cases.extend(terms.map(|it| it.worst + it.margin));
    }
    let tokens = prompt.saturating_add(output);
    let cost = Cost::tokens(tokens).at_least(prompt / 2);
    // Background calls are paced to leave room for others, and such a tenant has no others.
    let cost = match tenant.priority() {
        Some(Priority::Background) => cost,
        _ => cost.priority(state.request.options().priority),
    };
    let (quota, purses) = (
        tenant.quota.clone(),
        Vec::from_iter(state.purses().cloned()),
    );
    Box::pin(async move {
        // A budget seems spent, and that refusal is not worth waiting in line for.
        for purse in purses.iter().filter(|purse| purse.left() == 0.0) {
            context.enter(|| purse.prepay(&[])).await?;
        }
        let mut admission = None;
        if let Some((limiter, reserve)) = quota {
            let permit = Some(context.enter(|| limiter.acquire(cost)).await?);
            admission = Some(TenantPermit {
                permit,
                reserve,
                tokens,
            });
        }
        for purse in &purses {
            context.enter(|| purse.prepay(&worst_cases)).await?;
        }
        Ok(admission)
    })
}

/// A request's share of its tenant's quota. It comes back whole if no provider was called.
pub(super) struct TenantPermit {
    permit: Option<Permit>,
    reserve: Reserve,
    tokens: u64,
}

impl TenantPermit {
    pub(super) fn settle(mut self, record: &Record) {
        let Some(permit) = self.permit.take_if(|_| !record.attempts.is_empty()) else {
            return;
        };
        let used = |usage| Outcome::new(Verdict::Success).with_usage(usage);
        // The provider's quota keeps all that it reserved for a call that was not finished.
        if record.usage.is_estimate && record.verdict != Some(Verdict::Success) {
            return permit.record(used(Usage::new(
                record.usage.total_tokens().max(self.tokens),
                0,
            )));
        }
        if record.usage.output_tokens > 0 {
            self.reserve.learn(&used(record.usage));
        }
        permit.record(used(record.usage));
    }
}

impl Drop for TenantPermit {
    fn drop(&mut self) {
        if let Some(permit) = self.permit.take() {
            permit.record(Outcome::new(Verdict::Rejected));
        }
    }
}
