//! A client as one set of settings makes it. It never changes: a reload makes the next, and the
//! requests that began with this one end with it.

use std::sync::Arc;
use std::time::Duration;

use ai_http_service::{EmbeddingRequest, RerankRequest};
use tower_ai_budget::{Budget, Purse};
use tower_ai_core::{
    BoxError, Context, Deadline, Error, OutageWait, Outcome, Priority, Repeat, Verdict,
};
use tower_ai_fallback::Route;
use tower_ai_health::Reason;

use super::admission::admit;
use super::catalog::{Catalog, Model};
use super::demands::Demands;
use super::deployment::{Deployment, named};
use super::request::{ClientCall, ReplyFuture, RequestState, Stack};
use super::stale::AnswerCache;
use super::{affinity, choice};
use crate::client::billing::open_record::{OpenRecord, RecordReaders};
use crate::client::billing::tenant_events::TenantId;
use crate::client::billing::tenants::Tenants;
use crate::client::operation::Operation;
use crate::client::record::check_labels;
use crate::client::settings::provider::is_valid_cost;
use crate::client::settings::spend_home::SpendHome;

pub(crate) struct Setup {
    pub(crate) catalog: Catalog,
    /// Each provider's embeddings, whether or not a space uses them.
    pub(crate) embedders: Vec<Deployment>,
    pub(crate) cache: Option<AnswerCache>,
    pub(crate) cache_settings: (u64, Option<Duration>),
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) budget: Option<Budget>,
    pub(crate) spend_home: SpendHome,
    pub(crate) readers: Arc<RecordReaders>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) max_cost: Option<f64>,
    pub(crate) max_p95: Option<Duration>,
}

impl Setup {
    /// Every provider's chat, then its embeddings, and then its rerank.
    pub(crate) fn deployments(&self) -> impl Iterator<Item = &Deployment> {
        self.catalog
            .everyone
            .deployments
            .iter()
            .chain(&self.embedders)
            .chain(&self.catalog.everyone.rerankers)
    }

    pub(crate) fn deployment(&self, name: &str) -> Option<&Deployment> {
        self.deployments().find(|it| it.name() == name)
    }

    /// Sends a chat or a stream through the stack that `stack` picks from its model.
    pub(crate) fn send_chat<R: Operation>(
        &self,
        mut request: R,
        stack: fn(&Model) -> &Stack<R>,
        demands: Demands,
    ) -> ReplyFuture<R> {
        let model = match choice::model(&self.catalog, request.settings()) {
            Ok(model) => model,
            Err(unknown) => return self.refuse(&request, unknown),
        };
        let stateful = request.as_chat().filter(|it| it.uses_stored_state());
        if let Some(api) = stateful.map(|it| it.native_api())
            && let Err(mistake) = choice::keep_to_store(model, api, request.settings())
        {
            return self.refuse(&request, mistake);
        }
        self.send(stack(model), &model.deployments, request, demands)
    }

    pub(crate) fn send_rerank(&self, mut request: RerankRequest) -> ReplyFuture<RerankRequest> {
        match choice::model(&self.catalog, request.settings()) {
            Ok(model) => self.send(&model.rerank, &model.rerankers, request, Demands::default()),
            Err(unknown) => self.refuse(&request, unknown),
        }
    }

    pub(crate) fn send_embeddings(
        &self,
        mut request: EmbeddingRequest,
    ) -> ReplyFuture<EmbeddingRequest> {
        match choice::space(&self.catalog, request.settings()) {
            Ok(space) => self.send(
                &space.stack,
                &space.deployments,
                request,
                Demands::default(),
            ),
            Err(unknown) => self.refuse(&request, unknown),
        }
    }

    fn send<R: Operation>(
        &self,
        stack: &Stack<R>,
        deployments: &[Deployment],
        mut request: R,
        demands: Demands,
    ) -> ReplyFuture<R> {
        let options = request.settings();
        options.max_cost = options.max_cost.or(self.max_cost);
        let deadline = Deadline::configured_or_default(self.deadline);
        let deadline = match options.deadline {
            // One impatient caller must not open a circuit for all.
            Some(own) if own < deadline.length() => Deadline::after(own),
            own => own.map_or(deadline, Deadline::configured),
        };
        let outer = Deadline::current().map(Deadline::seen_from_guard);
        let deadline = outer.map_or(deadline, |outer| deadline.min(outer));
        let tenant = match self.tenants.of(options) {
            Ok(tenant) => tenant,
            Err(mistake) => return self.refuse(&request, mistake),
        };
        let purse = (options.max_cost.is_some() || self.budget.is_some())
            .then(|| Purse::new(options.max_cost, self.budget.clone()));
        let tenant_purse = (tenant.budget.clone()).map(|budget| Purse::new(None, Some(budget)));
        let must_pay = purse.is_some() || tenant_purse.is_some();
        let mistake = match (options.max_cost, &options.prefer) {
            (Some(cap), _) if !is_valid_cost(cap) => {
                Some("`max_cost` must be finite and not negative")
            }
            _ if must_pay && deployments.iter().all(|it| it.endpoint.price().is_none()) => {
                Some(R::UNPRICED)
            }
            (_, Some(name)) if named(&self.catalog.everyone.deployments, name).is_none() => {
                Some("the preferred provider is not one of this client's")
            }
            _ => check_labels(options).err(),
        };
        let route = match mistake.map_or_else(|| choice::route(deployments, options), Err) {
            Ok(route) => route,
            Err(mistake) => return self.refuse(&request, mistake),
        };
        tenant.apply(options);
        let tenant_id = TenantId::of(options.tenant.as_deref());
        let has_limits = tenant.quota.is_some() || tenant.budget.is_some() || self.budget.is_some();
        let model = options.model.clone();
        let outage_wait = match options.priority {
            Priority::Background => OutageWait::Whole,
            _ => OutageWait::NextProbe,
        };
        let record = OpenRecord::open(&self.readers, &request, model);
        let prompt_tokens = request.prompt_tokens();
        let has_peers = deployments.iter().any(|it| it.weight.is_some());
        let chat = request.as_chat().filter(|_| has_peers);
        let affinity = chat.and_then(|chat| affinity::key(chat, prompt_tokens));
        let route = affinity.into_iter().fold(route, Route::affinity);
        let capped = purse.clone().filter(|it| it.cap_left().is_some());
        let state = Arc::new(RequestState {
            prompt_tokens,
            request,
            route,
            record: record.clone(),
            tenant,
            tenant_id,
            tenant_purse,
            purse,
            demands,
        });
        let mut context = Context::current().with_outage_wait(outage_wait);
        if state.request.as_chat().is_some_and(|it| it.has_effects()) {
            context = context.with_repeat(Repeat::IfUnsentOrThrottled);
        }
        let allowed = deployments
            .iter()
            .filter(|it| choice::allows(state.request.options(), it));
        // The route leaves these out, so they have no turn in which to be skipped.
        for out in allowed.clone().take_while(|it| it.maintenance().is_on()) {
            record.skip(out.provider(), Reason::Maintenance);
        }
        let admission = has_limits.then(|| admit(context, &state, allowed));
        let reply = context.enter(|| stack.send(ClientCall::new(state)));
        Box::pin(deadline.scope(async move {
            let admitted = async {
                if let Some(admission) = admission {
                    record.settle_later(admission.await?);
                }
                reply.await
            };
            let mut result = admitted.await;
            if let (Err(error), Some(purse)) = (&mut result, capped) {
                error.report_mut().cap_left = purse.cap_left();
            }
            record.conclude(&result);
            result
        }))
    }

    fn refuse<R: Operation>(&self, request: &R, mistake: impl Into<BoxError>) -> ReplyFuture<R> {
        let error = Error::new(Outcome::new(Verdict::Invalid).unsent(), mistake);
        OpenRecord::open(&self.readers, request, None).fail(&error);
        Box::pin(std::future::ready(Err(Context::current().stamp(error))))
    }
}
