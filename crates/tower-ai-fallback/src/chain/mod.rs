mod builder;
mod call;
pub(crate) mod member;
mod moving;
mod order;
pub(crate) mod passes;
mod race;
mod repeats;
mod rivals;
mod route;
mod status;
mod walk;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use tower_ai_core::{Context, Deadline, Error, SettingError};
use tower_service::Service;

pub use builder::ChainBuilder;
use member::{ChainInner, Repeats};
pub use rivals::Rivals;
pub use route::Route;
use status::ChainJournal;
pub use status::{ChainEvent, ChainStatus, MemberStatus};

/// Services in order of priority. Each request goes to the first that answers it.
///
/// A member that is unready, paused or behind an open circuit is skipped without delay, and one whose
/// quota is spent is waited for only briefly. If nobody else answers, the request goes back and
/// waits for such a member. Every request starts at the top, so the first member is used again as
/// soon as it recovers.
///
/// While another member is untried, an attempt gets at most half of what is left of the
/// [`Deadline`]. It is then cut, or with [`Rivals`] raced. When all fail,
/// the error [lists](Error::failures) each one's reason.
///
/// The chain itself is always ready: its members' backpressure is met in the response future.
pub struct Chain<Req, Res>(Arc<ChainInner<Req, Res>>);

impl<Req, Res> Chain<Req, Res> {
    /// The chain's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How each member's calls have ended.
    pub fn status(&self) -> ChainStatus {
        self.0.journal.status()
    }

    /// Calls `listener` when a member fails, and for what the chain does about it.
    ///
    /// It runs on the request's own task, outside any lock, and may use the chain.
    pub fn on_event(&self, listener: impl Fn(&ChainEvent) + Send + Sync + 'static) {
        self.0.journal.listeners.add(listener);
    }

    /// Changes a member's weight among its equals, for the requests that begin from now on.
    pub fn set_weight(&self, member: &str, weight: u32) -> Result<(), SettingError> {
        let found = self.0.members.iter().find(|it| *it.name == *member);
        let found = found.ok_or_else(|| SettingError::new(member, "is not in the chain"))?;
        found.weight.store(weight, Relaxed);
        Ok(())
    }
}

impl<Req, Res> Service<Req> for Chain<Req, Res>
where
    Req: Clone + Send + 'static,
    Res: Send + 'static,
{
    type Response = Res;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Res, Error>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (chain, context) = (Arc::clone(&self.0), Context::current());
        let deadline = Deadline::effective(chain.classifier.deadline(&request));
        Box::pin(async move {
            passes::walk(&chain, request, context, Deadline::effective(deadline)).await
        })
    }
}

impl<Req, Res> Clone for Chain<Req, Res> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<Req, Res> fmt::Debug for Chain<Req, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.0.members.iter().map(|member| &member.name).collect();
        f.debug_tuple("Chain").field(&names).finish()
    }
}
