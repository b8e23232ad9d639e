//! A request's path. It starts in `dispatch`, and goes through `model_stack` and then `provider_stack`.

pub(crate) mod admission;
pub(crate) mod affinity;
pub(crate) mod catalog;
pub(crate) mod choice;
pub(crate) mod conclusion;
pub(crate) mod demands;
pub(crate) mod deployment;
pub(crate) mod dispatch;
pub(crate) mod maintenance;
pub(crate) mod meter;
pub(crate) mod model_stack;
pub(crate) mod parts;
pub(crate) mod prepare;
pub(crate) mod provider_stack;
pub(crate) mod request;
pub(crate) mod restart;
pub(crate) mod stale;
