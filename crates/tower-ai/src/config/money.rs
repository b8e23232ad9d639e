//! The keys for prices and tenants.

use humantime_serde::re::humantime::parse_duration;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use tower_ai_budget::Period;
use tower_ai_core::{Priority, SettingError};

use super::keys::{Optionally, choose};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub(super) struct PriceTable {
    input: Option<f64>,
    output: Option<f64>,
    call: Option<f64>,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    long_cache_write: Option<f64>,
    above: Option<Tier>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Tier {
    tokens: u64,
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    long_cache_write: Option<f64>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TenantTable {
    #[serde(default)]
    pub(super) name: String,
    requests_per_minute: Option<u64>,
    tokens_per_minute: Option<u64>,
    budget: Option<BudgetTable>,
    priority: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BudgetTable {
    dollars: f64,
    per: String,
}

/// The rates in a price's keys, or in its tier's.
macro_rules! rates {
    ($keys:ident, $input:expr, $output:expr) => {
        crate::Price::per_million($input, $output)
            .set($keys.cache_read, crate::Price::cache_read)
            .set($keys.cache_write, crate::Price::cache_write)
            .set($keys.long_cache_write, crate::Price::long_cache_write)
    };
}

impl<'de> Deserialize<'de> for PriceTable {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let keys = Self::deserialize(from)?;
        // A price for the call alone needs no rates for tokens.
        match (keys.call, keys.input, keys.output) {
            (None, None, _) => Err(D::Error::missing_field("input")),
            (None, _, None) => Err(D::Error::missing_field("output")),
            _ => Ok(keys),
        }
    }
}

pub(super) fn price(keys: PriceTable) -> crate::Price {
    let (input, output) = (keys.input.unwrap_or(0.0), keys.output.unwrap_or(0.0));
    let price = rates!(keys, input, output).set(keys.call, crate::Price::call);
    price.set(keys.above, |price, tier| {
        price.above(tier.tokens, rates!(tier, tier.input, tier.output))
    })
}

pub(super) fn budget(keys: BudgetTable) -> Result<(f64, Period), SettingError> {
    let problem =
        |_| SettingError::new("budget.per", "must be \"month\", or a time such as \"30d\"");
    let per = match keys.per.trim().eq_ignore_ascii_case("month") {
        true => Period::Month,
        false => parse_duration(&keys.per).map_err(problem)?.into(),
    };
    Ok((keys.dollars, per))
}

pub(super) fn tenant(keys: TenantTable) -> Result<crate::Tenant, SettingError> {
    let priorities = [
        ("background", Priority::Background),
        ("normal", Priority::Normal),
        ("high", Priority::High),
    ];
    let priority = (keys.priority).map(|name| choose("priority", Some(&name), &priorities));
    let budget = keys.budget.map(budget).transpose()?;
    Ok(crate::Tenant::new(keys.name)
        .set(keys.requests_per_minute, crate::Tenant::requests_per_minute)
        .set(keys.tokens_per_minute, crate::Tenant::tokens_per_minute)
        .set(budget, |tenant, (dollars, per)| tenant.budget(dollars, per))
        .set(priority.transpose()?, crate::Tenant::priority))
}
