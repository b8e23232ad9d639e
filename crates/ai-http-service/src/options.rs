use std::collections::BTreeMap;
use std::time::Duration;

use tower_ai_core::Priority;

/// Settings for one request, which a client acts on. They are never sent to a provider.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RequestOptions {
    /// The client's own name for what should answer: a model, a provider or an embedding model.
    pub model: Option<String>,
    /// The names of the only providers that may be sent the request.
    pub only: Option<Vec<String>>,
    /// The name of the provider to ask first.
    pub prefer: Option<String>,
    /// The time allowed, to a reply or a stream's first content.
    pub deadline: Option<Duration>,
    /// The most that the request may cost, in dollars.
    pub max_cost: Option<f64>,
    /// Whom the request is for. Tenants share no cached answers, and take turns in a queue.
    pub tenant: Option<String>,
    /// The caller could have made `tenant` up, so it gets no copy of the default tenant to itself.
    pub is_tenant_unchecked: bool,
    /// Who goes first when requests have to wait for a provider's quota.
    pub priority: Priority,
    /// The request's id in its record. With none, the client makes one up.
    pub id: Option<String>,
    /// Names and values for its record.
    pub tags: BTreeMap<String, String>,
    /// What the client allows the call that is being made.
    #[doc(hidden)]
    pub limits: CallLimits,
}

/// The methods of a request that has an `options` field.
macro_rules! option_methods {
    () => {
        /// Asks a client for one of its models, for one provider alone, or for an embedding model.
        ///
        /// A client with no models takes any name. It first asks the provider that has it or runs it.
        #[must_use]
        pub fn model(mut self, name: impl Into<String>) -> Self {
            self.options.model = Some(name.into());
            self
        }

        /// Keeps the request from all other providers, even when these fail.
        #[must_use]
        pub fn only(mut self, providers: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.options.only = Some(providers.into_iter().map(Into::into).collect());
            self
        }

        /// Asks the provider with this name first.
        #[must_use]
        pub fn prefer(mut self, provider: impl Into<String>) -> Self {
            self.options.prefer = Some(provider.into());
            self
        }

        /// Sets the time allowed, to a reply or a stream's first content.
        #[must_use]
        pub fn deadline(mut self, deadline: std::time::Duration) -> Self {
            self.options.deadline = Some(deadline);
            self
        }

        /// Sets the most that the request may cost, in dollars.
        #[must_use]
        pub fn max_cost(mut self, dollars: f64) -> Self {
            self.options.max_cost = Some(dollars);
            self
        }

        /// Says whom the request is for.
        #[must_use]
        pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
            self.options.tenant = Some(tenant.into());
            self
        }

        /// Sets who goes first when requests have to wait for a provider's quota.
        #[must_use]
        pub fn priority(mut self, priority: tower_ai_core::Priority) -> Self {
            self.options.priority = priority;
            self
        }

        /// Gives the request your own id, of up to 256 bytes, for its record.
        #[must_use]
        pub fn id(mut self, id: impl Into<String>) -> Self {
            self.options.id = Some(id.into());
            self
        }

        /// Adds a name and a value, of up to 256 bytes each, to its record. A request may have 16.
        #[must_use]
        pub fn tag(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.options.tags.insert(name.into(), value.into());
            self
        }

        /// The settings that are not sent to a provider.
        pub fn options(&self) -> &$crate::RequestOptions {
            &self.options
        }

        /// Those settings, to change.
        pub fn options_mut(&mut self) -> &mut $crate::RequestOptions {
            &mut self.options
        }
    };
}
pub(crate) use option_methods;

/// What a client allows one call.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallLimits {
    /// The money left for its output, under a cap or a budget.
    pub dollars: Option<f64>,
    /// The provider's tightest quota of tokens.
    pub provider_quota: Option<u64>,
    /// The most output that its tenant's quota can take.
    pub tenant_quota: Option<u64>,
}
