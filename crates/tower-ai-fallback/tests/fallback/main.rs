//! Each step through its public API, on paused time.

mod answer;
mod cache;
mod chain;
mod failures;
mod operating;
mod over_http;
mod pair;
mod queue;
mod repeats;
mod rivals;
mod routes;
mod second_opinion;
mod settings;
mod support;
mod validate;
mod waiting;
mod worker;
