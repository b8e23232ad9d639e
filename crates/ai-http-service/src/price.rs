use tower_ai_core::{SettingError, Usage};

/// What a model costs, in dollars.
///
/// ```
/// use ai_http_service::Price;
/// use ai_http_service::Usage;
///
/// assert_eq!(Price::per_million(2.0, 8.0).cost(&Usage::new(500_000, 250_000)), 3.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    input: f64,
    output: f64,
}

impl Price {
    /// Dollars for a million input tokens, and for a million output tokens.
    pub const fn per_million(input: f64, output: f64) -> Self {
        Self { input, output }
    }

    /// The cost of `usage`. Cached tokens are charged in full, since discounts vary.
    pub fn cost(&self, usage: &Usage) -> f64 {
        (usage.input_tokens as f64 * self.input + usage.output_tokens as f64 * self.output) / 1e6
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let valid = |rate: f64| rate.is_finite() && rate >= 0.0;
        let problem = "must be finite and not negative";
        SettingError::check(valid(self.input) && valid(self.output), "price", problem)
    }
}

pub(crate) fn priced(mut usage: Usage, price: Option<Price>) -> Usage {
    usage.cost = price.map(|price| price.cost(&usage));
    usage
}
