//! A request's wait for its tenant's quota and for the budgets.
//!
//! It comes above the whole stack. One tenant that has run out is then no outage: it gets no degraded
//! answer, and is not among the callers in overall health.

use futures_util::future::BoxFuture;
use tower_ai_core::{Context, Error, Priority};
use tower_ai_health::{Reason, StepKind};
use tower_ai_ratelimit::Cost;

use super::deployment::Deployment;
use super::request::RequestState;
use crate::client::billing::tenant_permit::TenantPermit;
use crate::client::billing::turn::Turn;
use crate::client::operation::Operation;

/// Waits for the tenant's quota, and then for the budgets to cover a call to any of `deployments`.
pub(crate) fn admit<'a, R: Operation>(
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
    let (quota, record) = (tenant.quota.clone(), state.record.clone());
    let purses = [
        (state.tenant_purse.clone(), Reason::TenantBudget),
        (state.purse.clone(), Reason::Budget),
    ];
    let wait = async move |turn: &Turn| {
        let purses = purses
            .iter()
            .filter_map(|(purse, reason)| Some((purse.as_ref()?, *reason)));
        let purses: Vec<_> = purses.collect();
        // A budget seems spent, and that refusal is not worth waiting in line for.
        for (purse, reason) in &purses {
            if purse.left() == 0.0 {
                turn.wait_for(*reason);
                context.enter(|| purse.prepay(&[])).await?;
            }
        }
        let mut admission = None;
        if let Some((limiter, reserve)) = quota {
            turn.wait_for(Reason::TenantQuota);
            let permit = Some(context.enter(|| limiter.acquire(cost)).await?);
            admission = Some(TenantPermit {
                permit,
                reserve,
                tokens,
            });
        }
        for (purse, reason) in &purses {
            turn.wait_for(*reason);
            context.enter(|| purse.prepay(&worst_cases)).await?;
        }
        Ok(admission)
    };
    Box::pin(async move {
        let reason = Reason::TenantQuota;
        let turn = Turn::new(&record, None, StepKind::Wait { reason });
        wait(&turn).await.inspect_err(|error| turn.fail(error))
    })
}
