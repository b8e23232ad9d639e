//! Rerank has no standard, so its requests and replies pass unread.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tower_ai_core::opaque_debug;

use crate::compact::MAX_VALUES;
use crate::fields::Fields;
use crate::options::option_methods;
use crate::receipt::{Receipt, receipt_methods};
use crate::tokens::{likely_tokens, most_tokens};
use crate::{RequestOptions, estimate_tokens};

/// Documents to be ranked against a query. Clones share them.
///
/// It deserialises from any body that has a `query`, and goes to an OpenAI-compatible provider's
/// `rerank` with that provider's model.
#[derive(Clone)]
pub struct RerankRequest {
    fields: Arc<Fields>,
    options: RequestOptions,
}

opaque_debug!(RerankRequest);

impl RerankRequest {
    option_methods!();

    /// A guess at its tokens. See [`estimate_tokens`].
    pub fn estimated_tokens(&self) -> u64 {
        self.tokens(|text| estimate_tokens(text))
    }

    /// The same, but right on average in any script, where that errs high outside English.
    pub fn likely_tokens(&self) -> u64 {
        self.tokens(likely_tokens)
    }

    /// A guess that errs high, for a cost cap.
    pub fn most_tokens(&self) -> u64 {
        self.tokens(most_tokens)
    }

    fn tokens(&self, count: fn(&str) -> u64) -> u64 {
        self.fields.iter().map(|(_, json)| count(json.get())).sum()
    }

    pub(crate) fn body_for(&self, model: &str) -> Bytes {
        let mut fields = Fields::clone(&self.fields);
        fields.set("model", &model);
        serde_json::to_vec(&fields.0).unwrap_or_default().into()
    }
}

impl<'de> Deserialize<'de> for RerankRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (query, mut fields) = Fields::split(deserializer, "query", MAX_VALUES)?;
        let query = RawValue::from_string(query.json).map_err(serde::de::Error::custom)?;
        fields.0.insert("query".into(), query);
        Ok(Self {
            fields: fields.into(),
            options: RequestOptions::default(),
        })
    }
}

/// The answer to a [`RerankRequest`].
#[derive(Clone)]
pub struct RerankReply {
    pub(crate) json: Bytes,
    pub(crate) receipt: Box<Receipt>,
}

receipt_methods!(RerankReply);

impl RerankReply {
    /// The body as it came.
    pub fn json(&self) -> &Bytes {
        &self.json
    }
}
