use std::time::SystemTime;

use serde::Serialize;

use crate::spend::OVERFLOW_NAME;
use crate::summary::Summary;
use crate::{BudgetLeft, Headline, Incident, Request, Spend, wire};

/// A snapshot of a [`Health`](crate::Health). `None` always means that there is no data.
///
/// It serializes with durations in seconds and times in RFC 3339.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// When it was taken.
    #[serde(serialize_with = "wire::time")]
    pub at: SystemTime,
    /// When counting began. Counts, tokens, costs and spend cover the time since.
    #[serde(serialize_with = "wire::time")]
    pub since: SystemTime,
    /// What callers are getting now, in a sentence.
    pub headline: Headline,
    /// Every open incident, the gravest first, then the latest 50 that have closed.
    pub incidents: Vec<Incident>,
    /// What callers saw. See [`Health::overall`](crate::Health::overall).
    pub overall: Summary,
    /// Each provider, in the order first named.
    pub providers: Vec<Summary>,
    /// The requests that it was [told of](crate::Health::record_request), by model, dearest first.
    pub models: Vec<Spend>,
    /// The same by tenant, for the requests that had one.
    pub tenants: Vec<Spend>,
    /// The [watched](crate::Health::watch_budgets) budgets, the emptiest first.
    pub budgets: Vec<BudgetLeft>,
    /// Up to 30 recent requests that have a [concern](crate::Concern), taken from each tenant in turn,
    /// the latest first. Or else those that were [looked for](crate::Health::finding).
    pub requests: Vec<Request>,
}

impl Status {
    /// The provider with this name.
    pub fn provider(&self, name: &str) -> Option<&Summary> {
        self.providers.iter().find(|summary| summary.name == name)
    }

    /// Takes out what only an operator or another tenant may see.
    pub(crate) fn restrict_to(&mut self, tenant: &str) {
        self.models.clear();
        self.budgets
            .retain(|it| it.tenant.as_deref() == Some(tenant));
        let messages = self.requests.iter_mut().flat_map(Request::messages);
        messages.for_each(|message| *message = None);
        self.tenants
            .retain(|it| it.name == tenant && it.name != OVERFLOW_NAME);
        for summary in self.providers.iter_mut().chain([&mut self.overall]) {
            // A total less its own part would tell a tenant what the others spend.
            (summary.input_tokens, summary.output_tokens) = (None, None);
            (summary.cost, summary.lost_cost) = (None, None);
            summary
                .last_failure
                .iter_mut()
                .for_each(|it| it.message = None);
        }
        let causes = self.incidents.iter_mut().filter_map(|it| it.cause.as_mut());
        causes.for_each(|cause| cause.message = None);
    }
}
