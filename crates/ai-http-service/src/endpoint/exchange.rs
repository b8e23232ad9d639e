//! Sends a request, and adapts it to a server that refuses something harmless in it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::Either;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use tower_ai_core::kit::lock;
use tower_ai_core::{Error, Repeat, Verdict};

use super::cap::{Cap, money_left};
use super::{Endpoint, ReplyBody, unpriced};
use crate::dialect::{Chat, Notes, refused_sampling};
use crate::error::unsent;
use crate::fields::{CAP_NAMES, Fields, PER_PROVIDER};
use crate::inspect::{BodyReader, Clock, Judge};
use crate::quirks::{ADDED, DEARER, INNER_HINTS, Objection, PLAINEST, Quirk};
use crate::read::reader::Reader;
use crate::reasoning::ReasoningKeeper;
use crate::secrets::Secrets;
use crate::{ChatRequest, EmbeddingRequest, ProviderError, RerankRequest};

/// Most servers name one fault at a time. This is enough for a stream from another provider's tool
/// loop: `stream_options`, the cap's name, the plainest form, the reasoning and two hints.
const MAX_RESENDS: usize = 6;

/// A response with its body still to be read.
///
/// It is large, so it is boxed once and then worked on in place.
pub(super) struct OpenResponse {
    pub(super) judge: Judge,
    pub(super) source: BodyReader<ReplyBody>,
    pub(super) reader: Reader,
    pub(super) warnings: Vec<String>,
    pub(super) cap: Option<Cap>,
}

/// A response whose status is a success, or else why there is none.
pub(super) type Sent = Result<Box<OpenResponse>, FailedExchange>;

/// A failure, with the body that the server sent, if it sent one.
pub(super) struct FailedExchange {
    pub(super) error: Error,
    body: Vec<u8>,
}

impl From<Error> for FailedExchange {
    fn from(error: Error) -> Self {
        Self {
            error,
            body: Vec::new(),
        }
    }
}

impl Endpoint {
    /// A native request as this provider needs it, with what that left out. `None` if it needs no change.
    pub(super) fn translated(
        &self,
        request: &ChatRequest,
    ) -> Result<Option<(ChatRequest, Vec<String>)>, Error> {
        let Some(native) = request.native.as_ref().filter(|it| it.api != self.api()) else {
            return Ok(None);
        };
        let mut warnings = Vec::new();
        let mut translated = (native.translate)(&native.body, &mut warnings)?;
        *translated.options_mut() = request.options().clone();
        Ok(Some((translated, warnings)))
    }

    pub(super) async fn send_chat(
        &self,
        request: &ChatRequest,
        stream: bool,
        clock: Clock,
    ) -> Result<Box<OpenResponse>, Error> {
        let translated = self.translated(request)?;
        let (request, left_out) = match &translated {
            Some((request, left_out)) => (request, &left_out[..]),
            None => (request, &[][..]),
        };
        let own = checked_own_fields(request, self.name())?;
        let uri = if stream { &self.0.stream } else { &self.0.chat };
        let (cap, native) = (self.cap(request, &own), request.native.as_deref());
        let write = |quirks: &[Quirk]| self.write(request, &own, cap, quirks, stream);
        let mut quirks = self.known_quirks(request, &own)?;
        let (mut lessons, mut resends) = (Vec::new(), 0);
        loop {
            let (body, notes) = write(&quirks)?;
            let (warnings, labels_calls) = (notes.warnings.into_inner(), notes.labels_calls.get());
            let (mut sent, cap) = (notes.sent.into_inner(), cap.map(|it| it.under(&quirks)));
            let refused = match self.send(uri, Some(request), body.clone(), clock).await {
                Ok(mut received) => {
                    if native.is_none() {
                        sent.extend(inner_hints(request, &quirks));
                        received.reader.keeper =
                            ReasoningKeeper::new(Arc::clone(&self.0.name), labels_calls);
                    }
                    self.remember(request, &own, &sent, &lessons);
                    received.reader.is_relayed = native.is_some();
                    (received.warnings, received.cap) = (warnings, cap);
                    received.warnings.extend_from_slice(left_out);
                    return Ok(received);
                }
                Err(refused) => refused,
            };
            let is_about_request =
                matches!(refused.error.verdict(), Verdict::Invalid | Verdict::Unfit);
            if !is_about_request || resends == MAX_RESENDS {
                return Err(blaming_extras(refused.error, request, self.model()));
            }
            let objection = Objection::read(&refused.body);
            let complaint = refused.error.downcast_ref::<ProviderError>();
            let is_explained = complaint.is_some_and(|it| it.prompt_fault.is_some())
                || (request.fields.iter()).any(|(name, _)| objection.names(name));
            // Only a quirk that changes the body can be worth another call.
            let changes_body = |&quirk: &Quirk| {
                !quirks.contains(&quirk)
                    && write(&[&quirks[..], &[quirk]].concat())
                        .is_ok_and(|(adapted, _)| says_otherwise(&adapted, &body))
            };
            // What we or the operator put in is suspected only once nothing of the caller's is named.
            let suspects = [
                objection.suggestions(&self.0.cap_field),
                self.own_suspects(&objection, cap),
                Vec::from_iter(PLAINEST.into_iter().filter(|_| !is_explained)),
            ];
            let mut suspects = suspects.into_iter().map(|mut quirks| {
                quirks.retain(changes_body);
                quirks
            });
            let Some(found) = suspects.find(|found| !found.is_empty()) else {
                return Err(refused.error);
            };
            tracing::debug!(provider = self.name(), quirks = ?found, "sending an adapted request");
            quirks = [&quirks[..], &found].concat().into();
            lessons.extend(
                found
                    .into_iter()
                    .filter(|&quirk| objection.is_lasting(quirk)),
            );
            resends += 1;
        }
    }

    /// What is left out of `request` or changed in it before any refusal.
    fn known_quirks(&self, request: &ChatRequest, own: &Fields) -> Result<Arc<[Quirk]>, Error> {
        let mut more = match request.native {
            Some(_) => Vec::new(),
            None => refused_sampling(self.model(), [own, &request.fields, &self.0.params]),
        };
        if money_left(request).is_some() {
            if let Some(item) = request.reach.unpriced_item {
                return Err(unpriced::refusal(item));
            }
            more.extend(unpriced::left_out([&request.fields, own], &self.0.params)?);
        }
        let learned = lock(&self.0.quirks).quirks(request.options().tenant.as_deref());
        Ok(match more.is_empty() {
            true => learned,
            false => [&learned[..], &more].concat().into(),
        })
    }

    pub(super) async fn send_rerank(
        &self,
        request: &RerankRequest,
        clock: Clock,
    ) -> Result<Box<OpenResponse>, Error> {
        let sent = self.send(&self.0.rerank, None, request.body_for(self.model()), clock);
        sent.await.map_err(|refused| refused.error)
    }

    pub(super) async fn send_embeddings(
        &self,
        request: &EmbeddingRequest,
        clock: Clock,
    ) -> Result<Box<OpenResponse>, Error> {
        let body = self.api().embeddings(request, self.embedding_model())?;
        let sent = self.send(&self.0.embeddings, None, body, clock).await;
        sent.map_err(|refused| refused.error)
    }

    fn own_suspects(&self, objection: &Objection, cap: Option<Cap>) -> Vec<Quirk> {
        let memory = lock(&self.0.quirks);
        let is_good_param = |name: &'static str| {
            self.0.params.0.contains_key(name) && memory.is_disproved(Quirk::Refuses(name))
        };
        let fields = objection.fields().filter(|name| !is_good_param(name));
        let lower_cap = cap
            .filter(|_| objection.is_about_cap())
            .and_then(Cap::lowered);
        fields.map(Quirk::Refuses).chain(lower_cap).collect()
    }

    /// Takes in a request that was accepted with the fields `sent`, after the refusals behind `lessons`.
    fn remember(
        &self,
        request: &ChatRequest,
        own: &Fields,
        sent: &[&'static str],
        lessons: &[Quirk],
    ) {
        lock(&self.0.quirks).note_accepted(sent);
        let tenant = request.options().tenant.as_deref();
        let is_set = |name| {
            [own, &request.fields, &self.0.params]
                .iter()
                .any(|it| it.0.contains_key(name))
        };
        for &quirk in lessons {
            let is_ours =
                matches!(quirk, Quirk::Refuses(name) if ADDED.contains(&name) && !is_set(name));
            if lock(&self.0.quirks).learn(quirk, tenant, is_ours) {
                tracing::info!(provider = self.name(), ?quirk, "learned from a refusal");
            }
        }
    }

    fn write(
        &self,
        request: &ChatRequest,
        own: &Fields,
        cap: Option<Cap>,
        quirks: &[Quirk],
        stream: bool,
    ) -> Result<(Bytes, Notes), Error> {
        let chat = Chat {
            request: &match request.native {
                Some(_) => ChatRequest::from("-"),
                // A clone, so that the request itself does not stay parsed while it waits.
                None => request.clone(),
            },
            provider: self.name(),
            model: self.model(),
            params: &self.0.params,
            own,
            drop_params: &self.0.drop_params,
            quirks,
            cap: cap.map(|it| it.under(quirks).tokens),
            cap_field: &self.0.cap_field,
            stream,
            is_on_vertex: self.0.is_on_vertex,
            notes: Notes::default(),
        };
        let body = match &request.native {
            Some(native) => self.api().native(&chat, native)?,
            None => self.api().chat(&chat)?,
        };
        Ok((body, chat.notes))
    }

    fn send(
        &self,
        uri: &Uri,
        chat: Option<&ChatRequest>,
        body: Bytes,
        clock: Clock,
    ) -> impl Future<Output = Sent> {
        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = uri.clone();
        *request.headers_mut() = self.0.headers.clone();
        if let Some(native) = chat.and_then(|it| it.native.as_ref()) {
            add_callers_headers(request.headers_mut(), &native.headers);
        }
        // Our calls create nothing, so the transport may send them again.
        if chat.is_none_or(|it| !it.has_effects()) {
            request.extensions_mut().insert(Repeat::Always);
        }
        match &self.0.signer {
            // Boxed, so that every other call's future stays small.
            Some(signer) => Either::Left(Box::pin(self.send_signed(signer, request, clock))),
            None => Either::Right(self.transmit(request, Arc::clone(&self.0.secrets), clock)),
        }
    }

    pub(super) fn transmit(
        &self,
        request: Request<Bytes>,
        secrets: Arc<Secrets>,
        clock: Clock,
    ) -> impl Future<Output = Sent> {
        let response = (self.0.sender)(request.map(Full::new));
        async move {
            let response = clock.run(response).await?;
            let response = response.map_err(|error| secrets.clean(error))?;
            let received = self.receive_head(response, secrets);
            match received.judge.status.is_success() {
                true => Ok(received),
                false => Err(Box::pin(self.read_refusal(received, clock)).await),
            }
        }
    }

    fn receive_head(
        &self,
        response: Response<ReplyBody>,
        secrets: Arc<Secrets>,
    ) -> Box<OpenResponse> {
        let (head, body) = response.into_parts();
        Box::new(OpenResponse {
            judge: Judge {
                rules: self.0.rules,
                secrets,
                status: head.status,
                headers: head.headers,
            },
            source: BodyReader::new(body),
            reader: Reader::new(self.api()),
            warnings: Vec::new(),
            cap: None,
        })
    }

    async fn read_refusal(&self, mut received: Box<OpenResponse>, clock: Clock) -> FailedExchange {
        let OpenResponse { judge, source, .. } = &mut *received;
        let mut error = judge.refusal(source, clock).await;
        if self.0.base_has_operation
            && matches!(
                judge.status,
                StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED
            )
        {
            error = blaming_base_url(error);
        }
        FailedExchange {
            error,
            body: received.source.held,
        }
    }
}

/// The hints in `request`'s messages and their parts, but for those that `quirks` leave out.
fn inner_hints(request: &ChatRequest, quirks: &[Quirk]) -> Vec<&'static str> {
    let messages = request.messages.read();
    let parts = (messages.iter()).flat_map(|it| it["content"].as_array().into_iter().flatten());
    let objects = (messages.iter().map(|it| &**it))
        .chain(parts)
        .filter_map(|it| it.as_object());
    let names = objects.flat_map(|it| it.keys());
    let hints = names.filter_map(|name| INNER_HINTS.into_iter().find(|hint| hint == name));
    let is_left_out = |hint| {
        quirks.contains(&Quirk::Refuses(hint)) || quirks.contains(&Quirk::RefusesCallers(hint))
    };
    hints.filter(|hint| !is_left_out(hint)).collect()
}

/// Whether two bodies differ in more than the order of their keys.
fn says_otherwise(one: &[u8], other: &[u8]) -> bool {
    let parsed = |json| serde_json::from_slice::<serde_json::Value>(json).ok();
    one != other && (one.len() != other.len() || parsed(one) != parsed(other))
}

/// Betas add to the provider's own. A version that the operator set, which is marked secret, stays.
fn add_callers_headers(headers: &mut HeaderMap, callers: &HeaderMap) {
    for (name, value) in callers {
        let value = match headers.get(name) {
            Some(set) if name.as_str().ends_with("-beta") => {
                let both = [set.as_bytes(), value.as_bytes()].join(&b',');
                let mut both = HeaderValue::from_bytes(&both).unwrap_or_else(|_| set.clone());
                both.set_sensitive(set.is_sensitive());
                both
            }
            Some(set) if set.is_sensitive() => continue,
            _ => value.clone(),
        };
        headers.insert(name, value);
    }
}

/// A caller's stored state, hosted tool, beta or tier may be missing, forbidden or over a quota of its
/// own. That says nothing of our key or `model`, and must not shut the provider for everyone.
fn blaming_extras(error: Error, request: &ChatRequest, model: &str) -> Error {
    let Some(complaint) = error.downcast_ref::<ProviderError>() else {
        return error;
    };
    let has_tier = DEARER.iter().any(|it| request.fields.0.contains_key(*it));
    let mut headers = request.native.iter().flat_map(|it| it.headers.keys());
    let has_extras =
        request.reach.has_hosted_tools || headers.any(|it| it.as_str().ends_with("-beta"));
    let words = complaint.message.to_lowercase();
    let is_about_us = words.contains(&model.to_lowercase()) || words.contains("key");
    let is_bare = error.outcome().is_tentative();
    let verdict = match (error.verdict(), complaint.status().map(|it| it.as_u16())) {
        (Verdict::Throttled, _) if has_tier => return error.tentative(),
        (Verdict::Unusable, Some(403 | 404)) if request.uses_stored_state() && is_bare => {
            Verdict::Invalid
        }
        (Verdict::Unusable, Some(401 | 403 | 404)) if has_extras && !is_about_us => Verdict::Unfit,
        _ => return error,
    };
    let cause = error.downcast::<ProviderError>();
    cause.map_or_else(|error| error, |cause| Error::new(verdict, cause))
}

fn blaming_base_url(error: Error) -> Error {
    let outcome = error.outcome();
    match error.downcast::<ProviderError>() {
        Ok(mut cause) => {
            cause.message += " (`base_url` should end at the API's root, such as `/v1`)";
            Error::new(outcome, cause)
        }
        Err(error) => error,
    }
}

/// The request's fields for `provider` alone, unless it has a field that no API would take.
fn checked_own_fields(request: &ChatRequest, provider: &str) -> Result<Fields, Error> {
    let invalid = |problem| unsent(Verdict::Invalid, problem);
    let own = request.fields.only_for(provider);
    let own = own.ok_or_else(|| {
        invalid(format!(
            "`{PER_PROVIDER}` must hold an object for each provider"
        ))
    })?;
    for (fields, name) in [&*request.fields, &own]
        .into_iter()
        .flat_map(|it| CAP_NAMES.map(|name| (it, name)))
    {
        if fields.0.contains_key(name) && fields.get::<Option<u32>>(name).is_none() {
            return Err(invalid(format!("`{name}` must be a whole number")));
        }
    }
    Ok(own)
}
