//! The output cap that a call is sent with, and the most that it can cost.
//!
//! A cap makes a call's worst case known, but may cut its answer. So while the money left covers the
//! longest answer of any model, none is added. Below that, one is added that is worth a third of what
//! is left, so that a retry or a rival can still be paid for.
//!
//! At $10 for a million tokens, $2 covers 200,000, and no cap is sent. With $0.30 left it is 10,000.
//!
//! A request's own cap is sent as it is. One that has none gets the first of these that applies.
//!
//! | When | The cap sent | Set aside |
//! |---|---|---|
//! | the provider has `max_output_tokens` | that | that |
//! | the money left covers 128,000 tokens | none, or Anthropic's default | 4,096 tokens |
//! | it does not | a third of that money's worth, and at least 100 tokens | that |
//!
//! If the model refuses a cap of our choosing as too high, it is lowered, as far as 4,096.
//! OpenAI-compatible providers hold the whole cap in their token quota, so it also keeps to an eighth
//! of a set quota, or 4,096.

use tower_ai_core::Usage;

use super::Endpoint;
use crate::ChatRequest;
use crate::fields::{CAP_NAMES, Fields, USUAL_CAP};
use crate::quirks::Quirk;
use crate::read::Loose;
use crate::tokens::{MOST_ATTACHMENT_TOKENS, attachments, most_json_tokens, most_tokens};

const LONGEST_ANSWER: f64 = 128_000.0;
const SHARE_OF_MONEY: f64 = 1.0 / 3.0;

/// About a paragraph. A call that cannot afford this is better refused.
const LEAST_CAP: u32 = 100;

/// A provider may take the whole cap from its quota, so ours leaves room for this many calls.
const CALLS_IN_QUOTA: u64 = 8;

/// How much a call may write.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct OutputBounds {
    /// What to set aside, for all choices.
    pub most: u64,
    /// The cap that is sent, for all choices.
    pub cap: Option<u64>,
    /// Whether the request has a cap of its own.
    pub is_callers: bool,
    /// How many answers it asks for.
    pub choices: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Cap {
    pub(super) tokens: u32,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Caller,
    /// `params` or `max_output_tokens`.
    Settings,
    Money,
    /// The API needs one.
    Default,
    TenantQuota,
}

impl Cap {
    /// The quirk to try if it was refused. Nobody tells us a model's limit, but most are a power of two.
    pub(super) fn lowered(self) -> Option<Quirk> {
        (self.is_our_choice() && self.tokens > USUAL_CAP)
            .then(|| Quirk::CapAtMost(1 << (self.tokens - 1).ilog2()))
    }

    fn is_our_choice(self) -> bool {
        matches!(self.origin, Origin::Money | Origin::Default)
    }

    pub(super) fn under(mut self, quirks: &[Quirk]) -> Self {
        for quirk in quirks {
            if let (&Quirk::CapAtMost(most), true) = (quirk, self.is_our_choice()) {
                self.tokens = self.tokens.min(most);
            }
        }
        self
    }

    /// What to tell a caller whose reply reached it, unless it is the caller's own.
    pub(super) fn warning(self) -> Option<String> {
        let reason = match self.origin {
            Origin::Caller => return None,
            Origin::Settings => "the provider's settings give",
            Origin::Money => "the money left allows",
            Origin::Default => "is sent unless `max_output_tokens` is set",
            Origin::TenantQuota => "the tenant's `tokens_per_minute` allows",
        };
        let tokens = self.tokens;
        Some(format!(
            "the reply was cut at an output cap of {tokens} tokens, which {reason}"
        ))
    }
}

/// The dollars that `request` may spend on output, if it has a cap or a budget.
pub(super) fn money_left(request: &ChatRequest) -> Option<f64> {
    request
        .options()
        .limits
        .dollars
        .or(request.options().max_cost)
}

fn narrow(tokens: u64) -> u32 {
    tokens.try_into().unwrap_or(u32::MAX)
}

impl Endpoint {
    /// The output cap that will be sent with `request`.
    ///
    /// It is the request's, or else the one among the endpoint's parameters. With neither, one is added
    /// if the API needs it, or if a `max_cost` or a budget is short of 128,000 tokens or
    /// `max_output_tokens` is set beside it.
    pub fn output_cap(&self, request: &ChatRequest) -> Option<u32> {
        Some(self.cap(request, &self.own_fields(request))?.tokens)
    }

    pub(super) fn own_fields(&self, request: &ChatRequest) -> Fields {
        request.fields.only_for(self.name()).unwrap_or_default()
    }

    pub(super) fn cap(&self, request: &ChatRequest, own: &Fields) -> Option<Cap> {
        let (inner, dialect) = (&*self.0, self.api().dialect());
        let default = dialect.default_cap(self.model(), [own, &request.fields, &inner.params]);
        let is_needed = default.is_some() || money_left(request).is_some();
        if !is_needed && (inner.drop_params.iter()).any(|name| CAP_NAMES.contains(&&**name)) {
            return None;
        }
        let of = |origin| move |tokens| Cap { tokens, origin };
        let set =
            (self.native_cap(&inner.params)).or(inner.max_output_tokens.filter(|_| is_needed));
        let ours = || {
            let affordable = self.affordable_cap(request, own).map(of(Origin::Money));
            let caps = affordable
                .into_iter()
                .chain(default.map(of(Origin::Default)));
            caps.min_by_key(|cap| cap.tokens)
        };
        let cap = (self.callers_cap(request, own).map(of(Origin::Caller)))
            .or(set.map(of(Origin::Settings)))
            .or_else(ours)?;
        let each = |tokens: u64| narrow(tokens / self.choices(request, own)).max(1);
        let allowed = request.options().limits.tenant_quota.map(each);
        let lower = allowed.filter(|tokens| *tokens < cap.tokens);
        Some(lower.map_or(cap, of(Origin::TenantQuota)))
    }

    fn stated_cap(&self, fields: &Fields) -> Option<u32> {
        fields.cap().or_else(|| fields.get(&self.0.cap_field))
    }

    fn native_cap(&self, fields: &Fields) -> Option<u32> {
        (self.stated_cap(fields)).or_else(|| self.api().dialect().native_cap(fields))
    }

    fn callers_cap(&self, request: &ChatRequest, own: &Fields) -> Option<u32> {
        (self.native_cap(own)).or_else(|| self.stated_cap(&request.fields))
    }

    fn affordable_cap(&self, request: &ChatRequest, own: &Fields) -> Option<u32> {
        let dollars = money_left(request)?;
        let tokens = dollars / self.price()?.most_for_output(self.choices(request, own));
        let in_quota = request.options().limits.provider_quota;
        let in_quota = in_quota.map_or(u32::MAX, |it| narrow(it / CALLS_IN_QUOTA).max(USUAL_CAP));
        (tokens < LONGEST_ANSWER)
            .then(|| ((tokens * SHARE_OF_MONEY) as u32).clamp(LEAST_CAP, in_quota))
    }

    fn choices(&self, request: &ChatRequest, own: &Fields) -> u64 {
        let stated = |fields: &Fields| {
            // Lenient servers take `"5"` and `5.0` too.
            let choices = fields.get::<Loose<'_>>("n").and_then(|it| it.number());
            choices.max(self.api().dialect().native_choices(fields))
        };
        let all = [own, &request.fields, &self.0.params];
        all.into_iter().find_map(stated).unwrap_or(1).max(1)
    }

    /// What to set aside for `request`: a high guess at its prompt, and the cap for each choice.
    ///
    /// Its cost takes the prompt at the dearest rate, which may be that for writing to the cache.
    /// Where no cap is chosen, `max_output_tokens` stands in for it. The data of a sound or a file
    /// counts as text, since nothing else in the request bounds it.
    pub fn worst_case(&self, request: &ChatRequest) -> Usage {
        let input = request.tokens(most_json_tokens, most_tokens);
        let mut usage = Usage::new(input, self.output_bounds(request).most);
        usage.cost = (self.price()).map(|price| price.most(input, usage.output_tokens));
        usage
    }

    /// The dollars that `request`'s attachments may add to its [worst case](Self::worst_case), at a
    /// model that counts an image as 50,000 tokens.
    pub fn attachment_margin(&self, request: &ChatRequest) -> f64 {
        let count: u64 = request
            .messages
            .read()
            .iter()
            .map(|it| attachments(it))
            .sum();
        let tokens = count * MOST_ATTACHMENT_TOKENS;
        self.price()
            .map_or(0.0, |price| price.most(tokens, 0) - price.most(0, 0))
    }

    /// What `request` may write, without reading its prompt.
    pub fn output_bounds(&self, request: &ChatRequest) -> OutputBounds {
        let own = self.own_fields(request);
        let (cap, choices) = (self.cap(request, &own), self.choices(request, &own));
        let for_all = |tokens: u32| u64::from(tokens).saturating_mul(choices);
        let chosen = cap.filter(|it| it.origin != Origin::Default);
        let most = chosen.map(|it| it.tokens).or(self.0.max_output_tokens);
        OutputBounds {
            most: for_all(most.unwrap_or(USUAL_CAP)),
            cap: cap.map(|it| for_all(it.tokens)),
            is_callers: self.callers_cap(request, &own).is_some(),
            choices,
        }
    }
}
