//! Users' own HTTP clients behind the layers, over loopback sockets.

#[macro_use]
mod every_client;

mod async_openai;
mod hyper_util;
mod plain_api;
mod reqwest;
#[cfg(feature = "rig")]
mod rig;
mod support;
