//! A request with its options, in a form that can be stored.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use tower_ai_core::Priority;

use crate::{ChatRequest, RequestOptions};

const VERSION: u32 = 1;

/// A [`ChatRequest`] that serialises whole: with its model, tenant, providers, cap and other options.
///
/// A `ChatRequest`'s own JSON has none of those, since servers read their callers' bodies with it. So
/// read this only from a store that you trust. It needs a format that describes itself, such as JSON.
///
/// ```
/// use ai_http_service::{ChatRequest, SavedRequest};
///
/// let request = ChatRequest::from("Summarise my notes").tenant("acme").only(["private"]);
/// let json = serde_json::to_string(&SavedRequest::from(request))?;
/// let request: ChatRequest = serde_json::from_str::<SavedRequest>(&json)?.into();
/// assert_eq!(request.options().only, Some(vec!["private".to_owned()]));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SavedRequest(pub ChatRequest);

/// An unknown key may be a later release's restriction, so it is refused and not ignored.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    #[serde(with = "StoredOptions")]
    options: RequestOptions,
    request: ChatRequest,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RequestOptions", deny_unknown_fields)]
struct StoredOptions {
    model: Option<String>,
    only: Option<Vec<String>>,
    prefer: Option<String>,
    deadline: Option<Duration>,
    max_cost: Option<f64>,
    tenant: Option<String>,
    is_tenant_unchecked: bool,
    #[serde(with = "priority")]
    priority: Priority,
    id: Option<String>,
    tags: BTreeMap<String, String>,
    #[serde(skip)]
    limits: crate::CallLimits,
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => Err(de::Error::custom(format!(
            "the request was saved in version {other}, and this release reads {VERSION}"
        ))),
    }
}

mod priority {
    use super::*;

    pub(super) fn serialize<S: Serializer>(priority: &Priority, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(match priority {
            Priority::Background => "background",
            Priority::High => "high",
            _ => "normal",
        })
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Priority, D::Error> {
        match &*String::deserialize(from)? {
            "background" => Ok(Priority::Background),
            "normal" => Ok(Priority::Normal),
            "high" => Ok(Priority::High),
            _ => Err(de::Error::custom("an unknown priority")),
        }
    }
}

impl Serialize for SavedRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (options, request) = (self.options().clone(), self.0.clone());
        if request.native.is_some() {
            return Err(ser::Error::custom("a native request cannot be saved"));
        }
        // JSON would write null, which reads as no cap.
        if options.max_cost.is_some_and(|cap| !cap.is_finite()) {
            return Err(ser::Error::custom("`max_cost` must be finite"));
        }
        let stored = Stored {
            version: VERSION,
            options,
            request,
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SavedRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut stored = Stored::deserialize(deserializer)?;
        *stored.request.options_mut() = stored.options;
        Ok(Self(stored.request))
    }
}

impl From<ChatRequest> for SavedRequest {
    fn from(request: ChatRequest) -> Self {
        Self(request)
    }
}

impl From<SavedRequest> for ChatRequest {
    fn from(saved: SavedRequest) -> Self {
        saved.0
    }
}

impl Deref for SavedRequest {
    type Target = ChatRequest;

    fn deref(&self) -> &ChatRequest {
        &self.0
    }
}

impl DerefMut for SavedRequest {
    fn deref_mut(&mut self) -> &mut ChatRequest {
        &mut self.0
    }
}
