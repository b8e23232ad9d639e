//! From settings to a running client, at a build or a reload.

pub(crate) mod assemble;
pub(crate) mod checked_deployment;
pub(crate) mod checked_settings;
pub(crate) mod kept;
pub(crate) mod models;
