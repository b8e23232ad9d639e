//! Users' own HTTP clients behind the layers: over loopback sockets, or over a `Client` in this process.

#[macro_use]
mod every_client;

mod async_openai;
mod failover;
mod hyper_util;
mod plain_api;
mod reqwest;
#[cfg(feature = "rig")]
mod rig;
mod support;
