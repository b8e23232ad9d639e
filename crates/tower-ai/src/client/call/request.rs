//! A request on its way through a client, with the state that its attempts share.

use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::Service;
use tower_ai_budget::Purse;
use tower_ai_core::Error;
use tower_ai_core::parts::ReadyCall;
use tower_ai_fallback::Route;

use super::demands::Demands;
use crate::client::billing::bill::Bill;
use crate::client::billing::open_record::OpenRecord;
use crate::client::billing::tenant_events::TenantId;
use crate::client::billing::tenant_usage::TenantLimits;
use crate::client::billing::turn::Turn;
use crate::client::operation::Operation;

pub(crate) type ReplyFuture<R> = BoxFuture<'static, Result<<R as Operation>::Reply, Error>>;

/// What all of a request's attempts have in common.
pub(crate) struct RequestState<R> {
    pub(crate) request: R,
    /// A guess at its prompt's tokens, which takes a pass over the prompt.
    pub(crate) prompt_tokens: u64,
    pub(crate) route: Route,
    pub(crate) record: OpenRecord,
    pub(crate) tenant: TenantLimits,
    pub(crate) tenant_id: TenantId,
    /// For the tenant's budget, which pays for no outage.
    pub(crate) tenant_purse: Option<Purse>,
    /// For `max_cost` and the whole client's budget, which count everything.
    pub(crate) purse: Option<Purse>,
    pub(crate) demands: Demands,
}

impl<R> RequestState<R> {
    /// A copy that adds to the same record and spends the same money, for a restart or a part.
    pub(crate) fn for_another_call(&self) -> Self
    where
        R: Clone,
    {
        Self {
            request: self.request.clone(),
            route: self.route.clone(),
            record: self.record.clone(),
            tenant: self.tenant.clone(),
            tenant_purse: self.tenant_purse.clone(),
            purse: self.purse.clone(),
            demands: Demands::default(),
            ..*self
        }
    }

    /// The tenant's first, so that its flood waits in its own line and holds nobody else's money.
    pub(crate) fn purses(&self) -> impl Iterator<Item = &Purse> {
        self.tenant_purse.iter().chain(&self.purse)
    }
}

/// What one call to one provider is allowed.
pub(crate) struct CallTerms<R> {
    /// The request, with the limits from which its output cap follows.
    pub(crate) request: R,
    pub(crate) worst: f64,
    pub(crate) margin: f64,
    pub(crate) bill: Bill,
}

/// Three pointers, since every layer moves it and several keep a clone.
#[derive(Clone)]
pub(crate) struct ClientCall<R> {
    pub(crate) state: Arc<RequestState<R>>,
    /// These two are set for each provider.
    pub(crate) terms: Option<Arc<CallTerms<R>>>,
    pub(crate) turn: Option<Arc<Turn>>,
}

impl<R> ClientCall<R> {
    pub(crate) fn new(state: Arc<RequestState<R>>) -> Self {
        let (terms, turn) = (None, None);
        Self { state, terms, turn }
    }

    /// The request as it goes to the provider.
    pub(crate) fn to_send(&self) -> &R {
        self.terms.as_ref().map_or(&self.request, |it| &it.request)
    }
}

impl<R> Deref for ClientCall<R> {
    type Target = RequestState<R>;

    fn deref(&self) -> &Self::Target {
        &self.state
    }
}

/// Some layers behind one type. A clone of it copies a pointer, where a boxed service's would copy
/// every layer beneath, again at each level.
#[derive(Clone)]
pub(crate) struct Stack<R: Operation>(Arc<dyn Fn(ClientCall<R>) -> ReplyFuture<R> + Send + Sync>);

impl<R: Operation> Stack<R> {
    pub(crate) fn new(service: impl Layers<R>) -> Self {
        Self::from_fn(move |call| Box::pin(ReadyCall::new(service.clone(), call)))
    }

    pub(crate) fn from_fn(
        send: impl Fn(ClientCall<R>) -> ReplyFuture<R> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(send))
    }

    pub(crate) fn send(&self, call: ClientCall<R>) -> ReplyFuture<R> {
        (self.0)(call)
    }
}

impl<R: Operation> Service<ClientCall<R>> for Stack<R> {
    type Response = R::Reply;
    type Error = Error;
    type Future = ReplyFuture<R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: ClientCall<R>) -> Self::Future {
        self.send(call)
    }
}

/// Any part of a client's stack.
pub(crate) trait Layers<R: Operation>:
    Service<ClientCall<R>, Response = R::Reply, Error = Error, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<R: Operation, S> Layers<R> for S where
    S: Service<ClientCall<R>, Response = R::Reply, Error = Error, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}
