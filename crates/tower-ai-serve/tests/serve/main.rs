//! The service over mock providers, on paused time.

mod errors;
mod loops;
mod options;
mod passing;
mod replies;
mod requests;
mod rerank;
mod stored;
mod streams;
mod support;
