//! What a user sets. Nothing here runs.

pub(crate) mod account;
pub(crate) mod builder;
pub(crate) mod fleet;
pub(crate) mod preset;
pub(crate) mod provider;
pub(crate) mod shared_methods;
pub(crate) mod spend_home;
pub(crate) mod tenant;
pub(crate) mod waits;
