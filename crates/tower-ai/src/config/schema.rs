//! The keys of a configuration file. Users keep such files, so a key is never renamed or removed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::keys::Time;
use super::money::{BudgetTable, PriceTable, TenantTable};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub(super) preset: Option<String>,
    pub(super) deadline: Time,
    pub(super) static_answer: Option<String>,
    pub(super) static_answer_for: Option<Vec<String>>,
    pub(super) serve_stale_for: Time,
    pub(super) cache_bytes: Option<u64>,
    pub(super) max_cost: Option<f64>,
    pub(super) budget: Option<BudgetTable>,
    pub(super) spend_file: Option<PathBuf>,
    pub(super) spend_in_memory: bool,
    /// The spend file if no key names one. Only a config that was loaded from a file has it.
    #[serde(skip)]
    pub(super) spend_beside_config: Option<PathBuf>,
    pub(super) retry: Option<tower_ai_retry::Settings>,
    pub(super) hedge_after: Time,
    pub(super) second_opinion: Option<bool>,
    pub(super) rivals: Option<bool>,
    pub(super) redis: Option<String>,
    pub(super) redis_prefix: Option<String>,
    pub(super) redis_when_down: Option<String>,
    pub(super) account: Vec<AccountTable>,
    pub(super) provider: Vec<ProviderTable>,
    pub(super) model: Vec<ModelTable>,
    pub(super) tenant: Vec<TenantTable>,
    pub(super) default_tenant: Option<TenantTable>,
    pub(super) health: HealthTable,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HealthTable {
    pub(super) max_p95: Time,
}

/// A table with an account's keys beside its own. `serde(flatten)` would let unknown keys pass.
macro_rules! with_account_keys {
    (struct $table:ident { $($own:tt)* }) => {
        #[derive(Clone, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $table {
            pub(super) name: String,
            $($own)*
            pub(super) api: Option<String>,
            pub(super) api_key_env: Option<String>,
            pub(super) api_key_file: Option<PathBuf>,
            pub(super) key_header: Option<String>,
            #[serde(default)]
            pub(super) headers: BTreeMap<String, String>,
            #[serde(default)]
            pub(super) query: BTreeMap<String, String>,
            pub(super) host_rules: Option<String>,
            pub(super) requests_per_minute: Option<u64>,
            pub(super) tokens_per_minute: Option<u64>,
            pub(super) input_tokens_per_minute: Option<u64>,
            pub(super) output_tokens_per_minute: Option<u64>,
            pub(super) shed_overload: Option<bool>,
            pub(super) adaptive_concurrency: Option<bool>,
            pub(super) max_in_flight: Option<u32>,
            pub(super) limiter: Option<tower_ai_ratelimit::Settings>,
            pub(super) max_idle: Option<usize>,
            pub(super) proxy: Option<String>,
            pub(super) extra_ca: Option<PathBuf>,
        }
    };
}

with_account_keys! {
    struct AccountTable {
        pub(super) base_url: String,
        #[serde(default)]
        pub(super) timeouts: TransportTimeouts,
    }
}

with_account_keys! {
    struct ProviderTable {
        pub(super) base_url: Option<String>,
        pub(super) account: Option<String>,
        pub(super) model: String,
        #[serde(default)]
        pub(super) params: BTreeMap<String, serde_json::Value>,
        pub(super) drop_params: Option<Vec<String>>,
        pub(super) max_output_tokens: Option<u32>,
        pub(super) output_cap_field: Option<String>,
        pub(super) weight: Option<u32>,
        pub(super) maintenance: Option<bool>,
        pub(super) tenants_may_store: Option<bool>,
        pub(super) price: Option<PriceTable>,
        pub(super) embedding_model: Option<String>,
        pub(super) embedding_space: Option<String>,
        pub(super) embedding_price: Option<f64>,
        #[serde(default)]
        pub(super) breaker: tower_ai_breaker::Settings,
        pub(super) retry: Option<tower_ai_retry::Settings>,
        #[serde(default)]
        pub(super) timeouts: TimeoutsTable,
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ModelTable {
    pub(super) name: String,
    pub(super) providers: Vec<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TimeoutsTable {
    pub(super) connect: Time,
    pub(super) write: Time,
    pub(super) read: Time,
    pub(super) pool: Time,
    pub(super) first_token: Time,
    pub(super) idle: Time,
    pub(super) reply: Time,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TransportTimeouts {
    pub(super) connect: Time,
    pub(super) write: Time,
    pub(super) read: Time,
    pub(super) pool: Time,
}
