//! The second half of a build or a reload: joins checked settings to what is kept, and stacks the layers.

use std::sync::Arc;

use ai_http_service::ChatReply;
use tower_ai_core::SettingError;

use super::checked_deployment::CheckedDeployment;
use super::checked_settings::CheckedSettings;
use super::kept::KeptState;
use crate::client::billing::open_record::RecordReaders;
use crate::client::call::catalog::{Catalog, Model};
use crate::client::call::dispatch::Setup;
use crate::client::call::model_stack::Stacks;
use crate::client::settings::builder::ClientBuilder;

impl Setup {
    /// It changes `kept`, so whatever could make it fail must have been checked before.
    pub(crate) fn assemble(
        client: &ClientBuilder,
        checked: CheckedSettings,
        kept: &KeptState,
        previous: Option<&Self>,
    ) -> Result<Self, SettingError> {
        (kept.sharing).prepare(&client.spend_home, client.has_long_budget())?;
        checked.retry.apply_to(&kept.retry)?;
        let accounts = checked.accounts.into_iter();
        let accounts = accounts.map(|(name, settings)| kept.keep_account(&name, settings));
        let accounts = accounts.collect::<Result<Vec<_>, _>>()?;
        let (mut deployments, mut embedders, mut rerankers) = (Vec::new(), Vec::new(), Vec::new());
        for (provider, checked) in client.providers.iter().zip(checked.providers) {
            let account = &accounts[checked.account];
            let chat = (checked.chat).deploy(provider, account, None, client, kept)?;
            let beside_chat =
                |it: CheckedDeployment| it.deploy(provider, account, Some(&chat), client, kept);
            embedders.push(beside_chat(checked.embeddings)?);
            rerankers.push(beside_chat(checked.rerank)?);
            chat.maintenance().configure(provider.is_in_maintenance);
            deployments.push(chat);
        }

        let cache_settings = (client.cache_bytes, client.serve_stale_for);
        let same_cache = previous.filter(|it| it.cache_settings == cache_settings);
        let stacks = Stacks {
            retry: kept.retry.clone(),
            has_rivals: client.has_rivals,
            seeks_second_opinion: client.seeks_second_opinion,
            hedge: client.hedge.clone(),
            cache: same_cache.map_or(checked.cache, |it| it.cache.clone()),
            static_answer: client.static_answer.clone().map(ChatReply::from_text),
            static_answer_if: client.static_answer_if.clone(),
            overall: kept.health.overall(),
        };
        (kept.tenants).configure(&client.tenants, client.default_tenant.as_ref())?;
        let readers = RecordReaders {
            health: kept.health.clone(),
            hook: (client.on_record.clone()).or_else(|| previous?.readers.hook.clone()),
        };
        let setup = Self {
            catalog: Catalog::new(client, deployments, &embedders, rerankers, &stacks)?,
            embedders,
            cache: stacks.cache,
            cache_settings,
            tenants: Arc::clone(&kept.tenants),
            budget: kept.tenants.whole_budget(client.budget)?,
            spend_home: client.spend_home.clone(),
            readers: Arc::new(readers),
            deadline: client.deadline,
            max_cost: client.max_cost,
            max_p95: client.max_p95,
        };
        setup.show_in_health(kept, previous);
        Ok(setup)
    }

    fn show_in_health(&self, kept: &KeptState, previous: Option<&Self>) {
        // Only a change is passed on, or a reload would undo what a user's own `Health` was built with.
        if self.max_p95 != previous.and_then(|it| it.max_p95) {
            kept.health.set_max_p95(self.max_p95);
        }
        let providers = |model: &Model| {
            model
                .deployments
                .iter()
                .map(|it| it.provider().to_owned())
                .collect()
        };
        let models = self.catalog.models.iter();
        kept.health.watch_models(
            models
                .map(|(name, model)| (name.clone(), providers(model)))
                .collect(),
        );
        let tenants = Arc::downgrade(&self.tenants);
        (kept.health).watch_budgets(move |shown| {
            tenants
                .upgrade()
                .map_or_else(Vec::new, |it| it.budgets_left(shown))
        });
        for old in previous.into_iter().flat_map(Self::deployments) {
            let shown_as = old.monitor.name();
            if self.deployments().all(|it| it.monitor.name() != shown_as) {
                kept.health.remove(shown_as);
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
}
