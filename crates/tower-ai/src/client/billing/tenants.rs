//! Every tenant of a client, by name. It outlives reloads.
//!
//! Tenants are kept for as long as they have settings of their own. Any other gets a place in a bounded
//! table, which gives it away only when the tenant has nothing to be remembered for. One that finds no
//! place shares its limits with the requests that have no tenant.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use ai_http_service::RequestOptions;
use tower_ai_budget::{Budget, Period};
use tower_ai_core::SettingError;
use tower_ai_core::kit::{Keyed, lock};
use tower_ai_health::BudgetLeft;

use super::tenant_usage::{TenantLimits, TenantUsage};
use crate::client::settings::tenant::{SHARED, Tenant, WHOLE_CLIENT};
use crate::client::sharing::Sharing;

pub(crate) const MAX_UNLISTED: usize = 250_000;

const MAX_LISTED_SHOWN: usize = 100;

/// A longer name gets no place, since the table would otherwise have no bound in bytes.
const MAX_NAME_BYTES: usize = 256;

pub(crate) struct Tenants {
    sharing: Sharing,
    settings: Mutex<TenantSettings>,
    unlisted: Keyed<String, Arc<TenantUsage>>,
    shared: Arc<TenantUsage>,
    /// It holds the budget of the whole client.
    whole: Arc<TenantUsage>,
}

#[derive(Default)]
struct TenantSettings {
    named: HashMap<String, Named>,
    default: Option<Arc<Tenant>>,
}

struct Named {
    usage: Arc<TenantUsage>,
    /// Whether the table holds it too, and so will remember what it has used.
    has_place: bool,
    /// From the last build or reload.
    listed: Option<Arc<Tenant>>,
    /// From `set` since, which wins.
    set: Option<Arc<Tenant>>,
}

impl Tenants {
    pub(crate) fn new(sharing: Sharing, max_unlisted: usize) -> Self {
        Self {
            sharing,
            settings: Mutex::default(),
            unlisted: Keyed::new(max_unlisted),
            shared: TenantUsage::new(SHARED),
            whole: TenantUsage::new(WHOLE_CLIENT),
        }
    }

    /// Takes the settings of a build or a reload. One that repeats a tenant's must not undo `set`.
    pub(crate) fn configure(
        &self,
        listed: &[Tenant],
        default: Option<&Tenant>,
    ) -> Result<(), SettingError> {
        let mut settings = lock(&self.settings);
        let nameless = |it: &Tenant| Tenant {
            name: String::new(),
            ..it.clone()
        };
        settings.default = default.map(nameless).map(Arc::new);
        for tenant in listed {
            self.name(&mut settings, &tenant.name);
        }
        let listed: HashMap<_, _> = listed.iter().map(|it| (&it.name, it)).collect();
        for (name, named) in &mut settings.named {
            let new = listed.get(name).map(|&it| Arc::new(it.clone()));
            named.set.take_if(|_| named.listed != new);
            named.listed = new;
        }
        (settings.named).retain(|_, it| {
            it.listed.is_some() || it.set.is_some() || !(it.has_place || it.usage.is_idle())
        });
        drop(settings);
        // Now, so that those who wait for a limit that was raised need no further request to go.
        (listed.keys()).try_for_each(|name| self.limits(Some(name), true).map(drop))
    }

    pub(crate) fn set(&self, tenant: Tenant) -> Result<(), SettingError> {
        let name = tenant.name.clone();
        self.name(&mut lock(&self.settings), &name).set = Some(Arc::new(tenant));
        self.limits(Some(&name), true).map(drop)
    }

    /// Keeps a tenant by name, with what it has used as a copy of the default.
    fn name<'a>(&self, settings: &'a mut TenantSettings, name: &String) -> &'a mut Named {
        settings.named.entry(name.clone()).or_insert_with(|| {
            let place = self.place(name);
            Named {
                has_place: place.is_ok(),
                usage: place.unwrap_or_else(|unkept| unkept),
                listed: None,
                set: None,
            }
        })
    }

    fn place(&self, name: &String) -> Result<Arc<TenantUsage>, Arc<TenantUsage>> {
        (self.unlisted).get(name, |name| TenantUsage::new(name), TenantUsage::is_idle)
    }

    pub(crate) fn of(&self, options: &RequestOptions) -> Result<TenantLimits, SettingError> {
        self.limits(options.tenant.as_ref(), !options.is_tenant_unchecked)
    }

    pub(crate) fn limits(
        &self,
        name: Option<&String>,
        is_checked: bool,
    ) -> Result<TenantLimits, SettingError> {
        let settings = lock(&self.settings);
        let named = name.and_then(|name| settings.named.get(name));
        let own = named.and_then(|it| it.set.clone().or(it.listed.clone()));
        let (usage, limits) = (
            named.map(|it| Arc::clone(&it.usage)),
            own.or(settings.default.clone()),
        );
        let may_have_place = |name: &&String| {
            is_checked
                && (1..=MAX_NAME_BYTES).contains(&name.len())
                && ![SHARED, WHOLE_CLIENT].contains(&name.as_str())
        };
        let usage = usage.or_else(|| self.place(name.filter(may_have_place)?).ok());
        drop(settings);
        (usage.unwrap_or_else(|| Arc::clone(&self.shared))).limits(limits, &self.sharing)
    }

    /// The whole client's budget, with this limit from now on.
    pub(crate) fn whole_budget(
        &self,
        limit: Option<(f64, Period)>,
    ) -> Result<Option<Budget>, SettingError> {
        let limited = |(dollars, per)| Tenant::default().budget(dollars, per);
        let settings = Some(Arc::new(limit.map(limited).unwrap_or_default()));
        Ok(Arc::clone(&self.whole)
            .limits(settings, &self.sharing)?
            .budget)
    }

    /// What is left of the whole budget, and of those of the tenants `shown` and of the first listed ones.
    ///
    /// There may be 250,000, which are too many to read each second.
    pub(crate) fn budgets_left(&self, shown: &[&str]) -> Vec<BudgetLeft> {
        let settings = lock(&self.settings);
        let mut names = BTreeSet::from_iter(settings.named.keys().take(MAX_LISTED_SHOWN).cloned());
        names.extend(shown.iter().map(|&name| name.to_owned()));
        let usages = names
            .iter()
            .filter_map(|name| match settings.named.get(name) {
                Some(named) => Some(Arc::clone(&named.usage)),
                None => self.unlisted.find(name),
            });
        let usages: Vec<_> = usages
            .chain([&self.shared, &self.whole].map(Arc::clone))
            .collect();
        drop(settings);
        let describe = |budget: Budget| {
            let (status, mut left) = (budget.status(), BudgetLeft::default());
            left.tenant = Some(budget.name().to_owned()).filter(|it| it != WHOLE_CLIENT);
            (left.limit, left.left) = (status.limit, (status.limit - status.spent).max(0.0));
            (left.period, left.renews_in) = (status.period, status.renews_in);
            left
        };
        usages
            .iter()
            .filter_map(|usage| usage.budget_in_force())
            .map(describe)
            .collect()
    }

    /// Every budget that has been kept, some of them twice.
    pub(crate) fn budgets(&self) -> Vec<Budget> {
        let unlisted = self.unlisted.entries();
        let settings = lock(&self.settings);
        let named = settings.named.values().map(|it| &it.usage);
        let all = named.chain(unlisted.iter().map(|(_, usage)| usage));
        let all = all.chain([&self.shared, &self.whole]);
        all.filter_map(|usage| usage.budget()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::client::settings::fleet::FleetChoice;

    #[tokio::test(start_paused = true)]
    async fn a_full_table_gives_away_only_the_place_of_a_tenant_with_nothing_spent() {
        let (day, sharing) = (
            Duration::from_secs(24 * 3600),
            Sharing::join(&FleetChoice::default()),
        );
        let tenants = Tenants::new(sharing.unwrap(), 2);
        let default = Tenant::default().requests_per_minute(1).budget(1.0, day);
        tenants.configure(&[], Some(&default)).unwrap();
        let budget = |name: &str| {
            tenants
                .limits(Some(&name.into()), true)
                .unwrap()
                .budget
                .unwrap()
        };
        drop(budget("spender").charge(0.5).reserve().await.unwrap());
        assert_eq!(
            [budget("browser").name(), budget("late").name()],
            ["browser", SHARED]
        );

        tokio::time::advance(day / 2).await;
        assert_eq!(
            [budget("late").name(), budget("later").name()],
            ["late", SHARED]
        );
        assert_eq!(budget("spender").status().spent, 0.5);

        tenants.set(Tenant::new("later").budget(2.0, day)).unwrap();
        assert_eq!(budget("later").name(), "later");
    }
}
