//! What requests use and cost, and which tenant pays.

pub(crate) mod bill;
pub(crate) mod open_record;
pub(crate) mod reserve;
mod story;
pub(crate) mod tenant_events;
pub(crate) mod tenant_permit;
pub(crate) mod tenant_usage;
pub(crate) mod tenants;
pub(crate) mod turn;
pub(crate) mod typical;
