//! What one request came to, for bills and logs.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ai_http_service::RequestOptions;
use serde::{Deserialize, Serialize};
use tower_ai_core::kit::wire::{ending, seconds};
use tower_ai_core::{Usage, Verdict};
use tower_ai_health::Step;

const MAX_TAGS: usize = 16;
const MAX_LABEL_BYTES: usize = 256;

/// What one request came to. It holds no prompt, no answer and no error's text.
///
/// Each request gives exactly one to [`on_record`](super::ClientBuilder::on_record), when it has
/// ended or been dropped. Written as JSON, it can be read back to
/// [restore](super::Client::restore) a budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The caller's [id](crate::ChatRequest::id) for the request, or else a [new one](Self::new_id).
    /// It is empty in a record that was stored without one.
    #[serde(default)]
    pub id: String,
    /// When the request ended.
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// Whom it was for.
    pub tenant: Option<String>,
    /// The caller's [tags](crate::ChatRequest::tag).
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    /// `chat`, `embeddings` or `rerank`.
    pub operation: String,
    /// The name that it asked for, or the default. `None` in a client with no
    /// [models](super::ClientBuilder::model).
    pub model: Option<String>,
    /// How it ended, or `None` if the caller dropped it or its stream.
    #[serde(with = "ending")]
    pub verdict: Option<Verdict>,
    /// Who answered: a provider's name, `cache` or `static`.
    pub source: Option<String>,
    /// That provider's id for the call, or else the id of the last call that has one.
    pub request_id: Option<String>,
    /// How long it took, to its stream's end if it had one.
    #[serde(rename = "seconds", with = "seconds")]
    pub elapsed: Duration,
    /// The tokens and cost of all its attempts. The cost is `None` if none of those used has a price.
    pub usage: Usage,
    /// The dollars of that cost that its tenant's budget was not charged, since they went on calls
    /// that got nothing from a provider that was answering nobody.
    #[serde(default)]
    pub waived: f64,
    /// The calls to providers, in the order that they ended. A provider that was skipped has none.
    pub attempts: Vec<RecordedAttempt>,
    /// Its story, in order: each wait of 20 ms or more, each call, and each provider that was skipped.
    /// It is empty in a record that was stored without one.
    #[serde(default)]
    pub steps: Vec<Step>,
}

impl Record {
    /// 32 random hex digits, for a server that must know a request's id before it is sent.
    pub fn new_id() -> String {
        // std seeds each thread's keys from the system, and steps them on each time.
        let keys = RandomState::new();
        format!("{:016x}{:016x}", keys.hash_one(0), keys.hash_one(1))
    }
}

/// Says what is wrong with a request's id or tags.
pub(crate) fn check_labels(options: &RequestOptions) -> Result<(), &'static str> {
    let mut texts = (options.id.iter())
        .chain(options.tags.keys())
        .chain(options.tags.values());
    match options.tags.len() {
        tags if tags > MAX_TAGS => Err("a request may have 16 tags at most"),
        _ if texts.any(|it| it.len() > MAX_LABEL_BYTES) => {
            Err("a request's id, and a tag's name and value, may have 256 bytes each at most")
        }
        _ => Ok(()),
    }
}

/// One call to a provider, in a [`Record`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecordedAttempt {
    /// The provider's name.
    pub provider: String,
    /// The model that the provider named, or else the one that it was asked for.
    pub model: String,
    /// How it ended, or `None` if it was dropped.
    #[serde(with = "ending")]
    pub verdict: Option<Verdict>,
    /// Whether it was cancelled because it lost a race.
    pub lost_to_rival: bool,
    /// The provider's id for the call.
    pub request_id: Option<String>,
    /// Its tokens and cost.
    pub usage: Usage,
}

pub(crate) type Hook = Arc<dyn Fn(&Record) + Send + Sync>;
