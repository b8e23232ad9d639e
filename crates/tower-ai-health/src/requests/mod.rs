//! What happened to single requests.

pub(crate) mod log;
pub(crate) mod step;
pub(crate) mod unanswered;

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use tower_ai_core::kit::wire::ending;
use tower_ai_core::{Usage, Verdict};

use crate::call::Got;
use crate::wire;
use step::{Reason, Step, StepKind};

/// One request that has ended, for [`Health::record_request`](crate::Health::record_request).
#[derive(Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Request {
    /// The id by which it is [found](crate::Health::finding).
    pub id: String,
    /// Providers' ids for its calls, which find it too. The last 20 are kept.
    pub provider_ids: Vec<String>,
    /// When it ended. `record_request` sets it.
    #[serde(serialize_with = "wire::time")]
    pub at: SystemTime,
    /// How long it took.
    #[serde(serialize_with = "wire::seconds")]
    pub elapsed: Duration,
    /// Whom it was for.
    pub tenant: Option<String>,
    /// The model that it asked for.
    pub model: Option<String>,
    /// How it ended, or `None` if its caller left.
    #[serde(with = "ending")]
    pub verdict: Option<Verdict>,
    /// Who answered: a provider's name, `cache` or `static`.
    pub source: Option<String>,
    /// The tokens and cost of all its calls.
    pub usage: Usage,
    /// The error that its caller got. A provider may quote a prompt here, so `Debug` leaves it out.
    pub message: Option<String>,
    /// Why it is listed, if it is. `record_request` sets it.
    pub concern: Option<Concern>,
    /// What happened, in order. Of a long story, the first 20 steps and the last 20 are kept.
    pub steps: Vec<Step>,
    /// How many were left out between those.
    pub steps_left_out: usize,
}

/// Why a [`Request`] is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Concern {
    /// It had no answer, or its stream broke.
    Failed,
    /// The first provider that it went to is not the one that answered.
    FellBack,
    /// Its answer was [slow](crate::AlertKind::Latency) to begin for the provider that gave it, waits included.
    Slow,
}

impl Request {
    /// One whose caller left as it began, just now. Set the other fields to say otherwise.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            provider_ids: Vec::new(),
            at: SystemTime::now(),
            elapsed: Duration::ZERO,
            tenant: None,
            model: None,
            verdict: None,
            source: None,
            usage: Usage::default(),
            message: None,
            concern: None,
            steps: Vec::new(),
            steps_left_out: 0,
        }
    }

    pub(crate) fn got(&self) -> Got {
        match (self.verdict, self.source.as_deref()) {
            (None, None) => Got::Nothing,
            (None | Some(Verdict::Success), Some("cache" | "static")) => Got::StandIn,
            (None | Some(Verdict::Success), _) => Got::Answer,
            (Some(Verdict::Rejected), _) => Got::Refusal,
            (Some(Verdict::Invalid | Verdict::Unfit), _) => Got::Invalid,
            _ => Got::Failure,
        }
    }

    /// The limit that turned it away before it went to any provider, if one did.
    pub(crate) fn refused_for(&self) -> Option<Reason> {
        match self.steps.last().filter(|it| it.provider.is_none())?.kind {
            StepKind::Skip { reason } => Some(reason),
            _ => None,
        }
    }

    /// A provider in maintenance is nobody's choice.
    pub(crate) fn first_choice(&self) -> Option<&str> {
        let reason = Reason::Maintenance;
        let mut steps = self
            .steps
            .iter()
            .filter(|it| it.kind != StepKind::Skip { reason });
        steps.find_map(|it| it.provider.as_deref())
    }

    /// `slow_after` is that of the provider that answered.
    pub(crate) fn judge(&self, slow_after: Option<Duration>) -> Option<Concern> {
        let answered_after = self.steps.iter().rev().find_map(|it| match it.kind {
            StepKind::Call { first_token, .. } => Some(it.start + first_token?),
            _ => None,
        });
        let waited = answered_after.unwrap_or(self.elapsed);
        let is_first_choice =
            (self.first_choice()).is_none_or(|it| self.source.as_deref() == Some(it));
        match self.got() {
            Got::Answer if is_first_choice => {
                slow_after.filter(|it| waited > *it).map(|_| Concern::Slow)
            }
            Got::Answer | Got::StandIn => Some(Concern::FellBack),
            _ => Some(Concern::Failed),
        }
    }

    pub(crate) fn messages(&mut self) -> impl Iterator<Item = &mut Option<String>> {
        (self.steps.iter_mut().map(|it| &mut it.message)).chain([&mut self.message])
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("id", &self.id)
            .field("verdict", &self.verdict)
            .field("source", &self.source)
            .field("steps", &self.steps)
            .finish_non_exhaustive()
    }
}
