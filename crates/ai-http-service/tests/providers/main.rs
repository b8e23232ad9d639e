//! Endpoints and inspection against scripted providers, on paused time.

mod cases;
mod costs;
mod dialects;
mod embeddings;
mod endings;
mod gateway;
mod layer;
mod limits;
mod mending;
mod properties;
mod quirks;
mod reasoning;
mod replies;
mod settings;
mod streams;
mod support;
mod translation;
mod wording;
