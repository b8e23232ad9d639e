//! The main job, as a user's own project would run it.

use tower_ai::{BoxError, Client, Provider};
use tower_ai_testkit::{MockProvider, Reply};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let down = MockProvider::new(Reply::status(503)).listen().await?;
    let up = MockProvider::new(Reply::echo()).listen().await?;
    let ai = Client::builder()
        .provider(Provider::openai_compatible("first", down.url(), "demo"))
        .provider(Provider::openai_compatible("second", up.url(), "demo"))
        .build()?;
    let reply = ai.chat("Hello").await?;
    println!("{} (from {})", reply.text(), reply.source());
    assert_eq!((reply.text(), reply.source().as_str()), ("Hello", "second"));
    Ok(())
}
