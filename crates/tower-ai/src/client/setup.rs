//! A client as one set of settings makes it. It never changes: a reload makes the next, and the
//! requests that began with this one end with it.

use std::sync::Arc;
use std::time::Duration;

use ai_http_service::{ChatReply, EmbeddingRequest};
use tower_ai_budget::{Budget, Purse};
use tower_ai_core::{
    BoxError, Context, Deadline, Error, OutageWait, Outcome, Priority, SettingError, Verdict,
};
use tower_ai_fallback::Route;

use super::admission::admit;
use super::builder::ClientBuilder;
use super::call::{ClientCall, ReplyFuture, RequestState, Stack};
use super::catalog::{Catalog, Model};
use super::choice;
use super::demands::Demands;
use super::deployment::Deployment;
use super::draft::Draft;
use super::lasting::Lasting;
use super::operation::Operation;
use super::record::check_labels;
use super::spend_home::SpendHome;
use super::stack::{ChainEntry, Stacks};
use super::stale::AnswerCache;
use super::tab::{Books, Tab};
use super::tenants::Tenants;
use super::witnesses::TenantId;
use super::{affinity, deployments, is_valid_cost, named};

pub(super) struct Setup {
    pub(super) catalog: Catalog,
    /// Each provider's embeddings, whether or not a space uses them.
    embedders: Vec<ChainEntry>,
    cache: Option<AnswerCache>,
    cache_settings: (u64, Option<Duration>),
    tenants: Arc<Tenants>,
    pub(super) budget: Option<Budget>,
    pub(super) spend_home: SpendHome,
    books: Arc<Books>,
    deadline: Option<Duration>,
    max_cost: Option<f64>,
}

impl Setup {
    /// The second half of a build or a reload. It changes `lasting`, so whatever could make it fail
    /// must have been checked for the draft.
    pub(super) fn assemble(
        client: &ClientBuilder,
        draft: Draft,
        lasting: &Lasting,
        previous: Option<&Self>,
    ) -> Result<Self, SettingError> {
        (lasting.sharing).prepare(&client.spend_home, client.has_long_budget())?;
        lasting.retry.adopt(&draft.retry);
        let accounts = draft.accounts.into_iter();
        let accounts = accounts.map(|(name, settings)| lasting.keep_account(&name, settings));
        let accounts = accounts.collect::<Result<Vec<_>, _>>()?;
        let (mut entries, mut embedders) = (Vec::new(), Vec::new());
        for (provider, draft) in client.providers.iter().zip(draft.providers) {
            let account = &accounts[draft.account];
            let chat = (draft.chat).deploy(provider, account, None, client, lasting)?;
            let embeddings =
                (draft.embeddings).deploy(provider, account, Some(&chat), client, lasting)?;
            chat.maintenance().configure(provider.is_in_maintenance);
            let weight = provider.weight;
            let entry = |deployment| ChainEntry { deployment, weight };
            entries.push(entry(chat));
            embedders.push(entry(embeddings));
        }

        let cache_settings = (client.cache_bytes, client.serve_stale_for);
        let same_cache = previous.filter(|it| it.cache_settings == cache_settings);
        let stacks = Stacks {
            retry: lasting.retry.clone(),
            has_rivals: client.has_rivals,
            seeks_second_opinion: client.seeks_second_opinion,
            hedge: client.hedge.clone(),
            cache: same_cache.map_or(draft.cache, |it| it.cache.clone()),
            static_answer: client.static_answer.clone().map(ChatReply::from_text),
            static_answer_if: client.static_answer_if.clone(),
            overall: lasting.health.overall(),
        };
        (lasting.tenants).configure(&client.tenants, client.default_tenant.as_ref())?;
        let books = Books {
            health: lasting.health.clone(),
            hook: (client.on_record.clone()).or_else(|| previous?.books.hook.clone()),
        };
        let setup = Self {
            catalog: Catalog::new(client, entries, &embedders, &stacks)?,
            embedders,
            cache: stacks.cache,
            cache_settings,
            tenants: Arc::clone(&lasting.tenants),
            budget: lasting.tenants.whole_budget(client.budget)?,
            spend_home: client.spend_home.clone(),
            books: Arc::new(books),
            deadline: client.deadline,
            max_cost: client.max_cost,
        };
        setup.show_in_health(lasting, previous);
        Ok(setup)
    }

    /// Every provider's chat, and then every provider's embeddings.
    pub(super) fn deployments(&self) -> impl Iterator<Item = &Deployment> {
        deployments(&self.catalog.everyone.entries).chain(deployments(&self.embedders))
    }

    pub(super) fn deployment(&self, name: &str) -> Option<&Deployment> {
        self.deployments().find(|it| it.name() == name)
    }

    fn show_in_health(&self, lasting: &Lasting, previous: Option<&Self>) {
        for old in previous.into_iter().flat_map(Self::deployments) {
            let shown_as = old.monitor.name();
            if self.deployments().all(|it| it.monitor.name() != shown_as) {
                lasting.health.remove(shown_as);
            }
        }
        for deployment in self.deployments() {
            let (name, monitor) = (deployment.name(), &deployment.monitor);
            monitor.set_maintenance(deployment.maintenance().is_on());
            let old = previous.and_then(|setup| setup.deployment(name));
            if old.is_none_or(|old| old.monitor.name() != monitor.name()) {
                monitor.watch_breaker(&deployment.circuit.breaker);
            }
            if monitor.name() == name {
                monitor.watch_limiter(&deployment.share.limiter);
            }
        }
    }

    /// Sends a chat or a stream through the stack that `stack` picks from its model.
    pub(super) fn send_chat<R: Operation>(
        &self,
        mut request: R,
        stack: fn(&Model) -> &Stack<R>,
        demands: Demands,
    ) -> ReplyFuture<R> {
        match choice::model(&self.catalog, request.settings()) {
            Ok(model) => self.send(stack(model), &model.entries, request, demands),
            Err(unknown) => self.refuse(&request, unknown),
        }
    }

    pub(super) fn send_embeddings(
        &self,
        mut request: EmbeddingRequest,
    ) -> ReplyFuture<EmbeddingRequest> {
        match choice::space(&self.catalog, request.settings()) {
            Ok(space) => self.send(&space.stack, &space.entries, request, Demands::default()),
            Err(unknown) => self.refuse(&request, unknown),
        }
    }

    fn send<R: Operation>(
        &self,
        stack: &Stack<R>,
        entries: &[ChainEntry],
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
            _ if must_pay && deployments(entries).all(|it| it.endpoint.price().is_none()) => {
                Some(R::UNPRICED)
            }
            (_, Some(name)) if named(&self.catalog.everyone.entries, name).is_none() => {
                Some("the preferred provider is not one of this client's")
            }
            _ => check_labels(options).err(),
        };
        let route = match mistake.map_or_else(|| choice::route(entries, options), Err) {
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
        let tab = Tab::open(&self.books, &request, model);
        let prompt_tokens = request.prompt_tokens();
        let has_peers = entries.iter().any(|it| it.weight.is_some());
        let chat = request.as_chat().filter(|_| has_peers);
        let affinity = chat.and_then(|chat| affinity::key(chat, prompt_tokens));
        let route = affinity.into_iter().fold(route, Route::affinity);
        let capped = purse.clone().filter(|it| it.cap_left().is_some());
        let state = Arc::new(RequestState {
            prompt_tokens,
            request,
            route,
            tab: tab.clone(),
            tenant,
            tenant_id,
            tenant_purse,
            purse,
            demands,
        });
        let context = Context::current().with_outage_wait(outage_wait);
        let allowed = deployments(entries).filter(|it| choice::allows(state.request.options(), it));
        let admission = has_limits.then(|| admit(context, &state, allowed));
        let reply = context.enter(|| stack.send(ClientCall { state, terms: None }));
        Box::pin(deadline.scope(async move {
            let admitted = async {
                if let Some(admission) = admission {
                    tab.settle_later(admission.await?);
                }
                reply.await
            };
            let mut result = admitted.await;
            if let (Err(error), Some(purse)) = (&mut result, capped) {
                error.report_mut().cap_left = purse.cap_left();
            }
            tab.conclude(&result);
            result
        }))
    }

    fn refuse<R: Operation>(&self, request: &R, mistake: impl Into<BoxError>) -> ReplyFuture<R> {
        Tab::open(&self.books, request, None).end(Some(Verdict::Invalid));
        let error = Error::new(Outcome::new(Verdict::Invalid).unsent(), mistake);
        Box::pin(std::future::ready(Err(Context::current().stamp(error))))
    }
}
