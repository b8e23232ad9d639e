//! Most of these start a `redis-server` of their own, and so run in real time.
//! `REDIS_SERVER` names another program to start, such as `valkey-server`.
#![cfg(unix)]

mod budgets;
mod circuits;
#[cfg(feature = "cluster")]
mod cluster;
mod keys;
mod outages;
mod processes;
mod quotas;
mod released;
mod rollbacks;
mod settings;
mod shield;
mod support;
#[cfg(feature = "tls")]
mod tls;
