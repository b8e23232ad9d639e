use tower_ai_core::{SettingError, Usage};

/// What a model costs, in dollars for a million tokens.
///
/// ```
/// use ai_http_service::{Price, Usage};
///
/// let price = Price::per_million(2.0, 8.0)
///     .cache_read(0.2)
///     .cache_write(2.5)
///     .above(200_000, Price::per_million(4.0, 12.0));
///
/// let mut usage = Usage::new(100_000, 0);
/// assert_eq!(price.cost(&usage), 0.2);
/// usage.cached_tokens = 100_000;
/// assert_eq!(price.cost(&usage), 0.02);
/// assert_eq!(price.cost(&Usage::new(500_000, 250_000)), 5.0);
/// ```
///
/// All of a call's tokens are counted at it, those of Anthropic's compaction and advisor models
/// included. Without one, the cost that a reply states is used. With your own key at OpenRouter, that
/// is its fee plus the upstream cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    rates: Rates,
    /// The rates for a call whose prompt has more than this many tokens.
    tier: Option<(u64, Rates)>,
    has_many_tiers: bool,
    /// Dollars for one call, whatever its tokens.
    call: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Rates {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    long_cache_write: Option<f64>,
}

impl Price {
    /// Dollars for a million input tokens, and for a million output tokens.
    pub const fn per_million(input: f64, output: f64) -> Self {
        Self {
            rates: Rates {
                input,
                output,
                cache_read: None,
                cache_write: None,
                long_cache_write: None,
            },
            tier: None,
            has_many_tiers: false,
            call: None,
        }
    }

    /// Adds dollars for each call, which is how rerank is sold. Without it, a rerank has no price.
    #[must_use]
    pub const fn call(mut self, dollars: f64) -> Self {
        self.call = Some(dollars);
        self
    }

    /// The dollars for each call, if they were set.
    pub const fn for_call(&self) -> Option<f64> {
        self.call
    }

    /// Sets the rate for input read from the provider's cache. The default is the input rate.
    #[must_use]
    pub const fn cache_read(mut self, per_million: f64) -> Self {
        self.rates.cache_read = Some(per_million);
        self
    }

    /// Sets the rate for input written to the provider's cache. The default is the input rate.
    #[must_use]
    pub const fn cache_write(mut self, per_million: f64) -> Self {
        self.rates.cache_write = Some(per_million);
        self
    }

    /// Sets the rate for writes that are kept an hour or more. The default is that of other writes.
    #[must_use]
    pub const fn long_cache_write(mut self, per_million: f64) -> Self {
        self.rates.long_cache_write = Some(per_million);
        self
    }

    /// Charges the whole call at `price` if its prompt has more than `input_tokens`.
    ///
    /// A cache rate that `price` leaves unset keeps its proportion to the input rate. A price has
    /// one such tier: an endpoint with more fails to build.
    #[must_use]
    pub const fn above(mut self, input_tokens: u64, price: Self) -> Self {
        self.has_many_tiers |= self.tier.is_some() || price.tier.is_some();
        self.tier = Some((input_tokens, price.rates));
        self
    }

    /// The cost of `usage`.
    pub fn cost(&self, usage: &Usage) -> f64 {
        let rates = self.rates_for(usage.input_tokens);
        let [fresh, read, write, long_write] = rates.for_input();
        // Each count is a part of the one before, even if a provider's figures do not add up.
        let reads = usage.cached_tokens.min(usage.input_tokens);
        let writes = usage.cache_write_tokens.min(usage.input_tokens - reads);
        let long_writes = usage.long_cache_write_tokens.min(writes);
        let parts = [
            (usage.input_tokens - reads - writes, fresh),
            (reads, read),
            (writes - long_writes, write),
            (long_writes, long_write),
            (usage.output_tokens, rates.output),
        ];
        let millionths = parts.map(|(tokens, rate)| tokens as f64 * rate);
        millionths.iter().sum::<f64>() / 1e6 + self.call.unwrap_or(0.0)
    }

    /// The most that a call of up to this many tokens can cost, whatever the cache does.
    pub fn most(&self, input_tokens: u64, output_tokens: u64) -> f64 {
        let at = |input_tokens: u64| {
            let rates = self.rates_for(input_tokens);
            let dearest = rates.for_input().into_iter().fold(0.0, f64::max);
            (input_tokens as f64 * dearest + output_tokens as f64 * rates.output) / 1e6
        };
        // Nothing says that the tier is the dearer of the two.
        let below_tier = self.tier.map_or(0, |(from, _)| from.min(input_tokens));
        at(input_tokens).max(at(below_tier)) + self.call.unwrap_or(0.0)
    }

    /// The most that this many tokens of output cost, however long the prompt.
    pub(crate) fn most_for_output(&self, tokens: u64) -> f64 {
        let rate = self.rates.output.max(self.rates_for(u64::MAX).output);
        tokens as f64 * rate / 1e6
    }

    fn rates_for(&self, input_tokens: u64) -> Rates {
        let base = self.rates;
        let Some((_, tier)) = self.tier.filter(|(from, _)| input_tokens > *from) else {
            return base;
        };
        let rise = Some(tier.input / base.input).filter(|rise| rise.is_finite());
        let or_raised = |own: Option<f64>, base: Option<f64>| own.or_else(|| Some(base? * rise?));
        Rates {
            cache_read: or_raised(tier.cache_read, base.cache_read),
            cache_write: or_raised(tier.cache_write, base.cache_write),
            long_cache_write: or_raised(tier.long_cache_write, base.long_cache_write),
            ..tier
        }
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let is_valid = [0, u64::MAX]
            .map(|input_tokens| self.rates_for(input_tokens))
            .iter()
            .flat_map(|rates| rates.for_input().into_iter().chain([rates.output]))
            .chain(self.call)
            .all(|rate| rate.is_finite() && rate >= 0.0);
        SettingError::check(is_valid, "price", "must be finite and not negative")?;
        let problem = "may have one tier for long prompts, and no more";
        SettingError::check(!self.has_many_tiers, "price", problem)
    }
}

impl Rates {
    /// For input that is fresh, read from the cache, written to it, and written to it for long.
    fn for_input(&self) -> [f64; 4] {
        let write = self.cache_write.unwrap_or(self.input);
        [
            self.input,
            self.cache_read.unwrap_or(self.input),
            write,
            self.long_cache_write.unwrap_or(write),
        ]
    }
}

/// Gives `usage` its cost. A price that was set beats a cost that the provider stated.
pub(crate) fn priced(mut usage: Usage, price: Option<Price>) -> Usage {
    usage.cost = price.map(|price| price.cost(&usage)).or(usage.cost);
    usage
}
