//! `compare`, with two peers that cannot join the main workspace. seatbelt needs a newer Rust, and
//! liter-llm turns on a feature of reqwest with which any other client panics when it is built.

mod clients;
mod layers;

fn main() -> anyhow::Result<()> {
    liter_llm::ensure_crypto_provider();
    benches::compare::run(|case| match case {
        "breaker" | "breaker-rate" => Ok(layers::breaker(1)),
        "breaker-2t" => Ok(layers::breaker(2)),
        "retry" => Ok(layers::retry()),
        "stack" => Ok(layers::stack(1)),
        "stack-2t" => Ok(layers::stack(2)),
        "client-1kb" => clients::chat(1 << 10),
        "client-1mb" => clients::chat(1 << 20),
        "client-2t" => clients::chat_on_two_threads(),
        _ => Ok(Vec::new()),
    })
}
