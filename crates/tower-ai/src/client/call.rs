//! A request on its way through a client, with the state that its attempts share.

use tower::util::BoxCloneSyncService;
use tower_ai_budget::Purse;
use tower_ai_core::Error;
use tower_ai_fallback::Route;

use super::demands::Demands;
use super::operation::Operation;
use super::tab::{Bill, Tab};

#[derive(Clone)]
pub(super) struct ClientCall<R> {
    pub(super) request: R,
    pub(super) route: Route,
    pub(super) tab: Tab,
    pub(super) purse: Option<Purse>,
    /// One attempt's own, if there is a purse to pay it from.
    pub(super) bill: Option<Bill>,
    pub(super) demands: Demands,
}

pub(super) type Stack<R> = BoxCloneSyncService<ClientCall<R>, <R as Operation>::Reply, Error>;
